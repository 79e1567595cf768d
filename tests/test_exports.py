"""The public surface changes on purpose or not at all."""

import importlib
import re
from importlib.resources import files

import pytest

from smarthole_actors import SmartHoleError, errors
from tests.support import ROOT

PAGES = {
    "smarthole_actors": "reference.md",
    "smarthole_actors.actors": "actors.md",
    "smarthole_actors.agent": "agent.md",
    "smarthole_actors.cluster": "scaling.md",
    "smarthole_actors.llm": "models.md",
    "smarthole_actors.reflection.flow": "learning.md",
    "smarthole_actors.reflection.weekly": "weekly.md",
    "smarthole_actors.web": "web.md",
    "smarthole_actors.testing": "testing.md",
}


@pytest.mark.parametrize(("name", "page"), PAGES.items())
def test_every_export_exists_and_is_in_the_manual(name, page):
    module = importlib.import_module(name)
    words = set(re.findall(r"\w+", (ROOT / "docs" / page).read_text(encoding="utf-8")))
    assert [each for each in module.__all__ if not hasattr(module, each)] == []
    assert set(module.__all__) - words == set()


def test_every_error_is_exported_and_has_the_one_base():
    exported = importlib.import_module("smarthole_actors").__all__
    classes = [each for each in vars(errors).values() if isinstance(each, type)]
    assert all(issubclass(each, SmartHoleError) and each.__name__ in exported for each in classes)


def test_the_package_says_that_it_is_typed():
    assert files("smarthole_actors").joinpath("py.typed").is_file()
