import os

import pytest
from hypothesis import HealthCheck, settings

from tests import support

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **common)
settings.register_profile("long", max_examples=2_000, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=support.LOOPS)
def loop(request):
    support.current["loop"] = request.param
    return request.param
