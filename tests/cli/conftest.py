from contextlib import ExitStack

import pytest

from tests.cli.harness import Shell, record
from tests.llm.fake_server import fake_server


@pytest.fixture
def vault(tmp_path):
    return tmp_path / "vault"


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def shell(tmp_path, vault, servers):
    """Its commands work on `vault`, and are killed before the servers stop."""
    with ExitStack() as cleanup:
        shell = Shell(tmp_path, cleanup)
        shell.env["SMARTHOLE_VAULT"] = vault.name
        yield shell


@pytest.fixture
def model(shell, servers):
    """Gives the shell's later commands a model that answers from this script."""

    def serve(*script, provider="openai"):
        server = servers.enter_context(fake_server(*script))
        shell.use(server, provider)
        return server

    return serve


@pytest.fixture
def three(tmp_path):
    """A file of three records."""
    file = tmp_path / "three.jsonl"
    file.write_text("".join(record(f"Question {n}", f"Answer {n}") for n in range(3)))
    return file
