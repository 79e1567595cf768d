from importlib.util import find_spec

from tests.cli.conftest import model, servers, shell, vault

__all__ = ["model", "servers", "shell", "vault"]

collect_ignore = [] if find_spec("playwright") else ["browser"]
