import functools
import os

import pytest
from hypothesis import HealthCheck, settings

from smarthole_actors import Settings
from tests import support

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **common)
settings.register_profile("long", max_examples=1_000, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=support.LOOPS)
def loop(request):
    support.current["loop"] = request.param
    return request.param


@pytest.fixture(params=["memory", "vault"])
def configure(request, tmp_path):
    """Makes settings. A test that asks for it runs once in memory and once with a vault."""
    vault = tmp_path / "vault" if request.param == "vault" else None
    return functools.partial(Settings, vault=vault)


@pytest.fixture
def with_vault(tmp_path):
    return functools.partial(Settings, vault=tmp_path / "vault")


@pytest.fixture(autouse=True)
def _no_settings_from_the_environment(monkeypatch):
    for name in list(os.environ):
        if (
            name.startswith(("ANTHROPIC_", "OPENAI_", "SMARTHOLE_"))
            and name != "SMARTHOLE_LIVE_URL"
        ):
            monkeypatch.delenv(name)
