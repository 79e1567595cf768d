"""The public surface changes on purpose or not at all."""

import importlib
from importlib.resources import files

import pytest

from smarthole_actors import SmartHoleError, errors
from tests.support import ROOT

PAGES = {
    "smarthole_actors": "core.md",
    "smarthole_actors.actors": "actors.md",
    "smarthole_actors.agent": "agent.md",
    "smarthole_actors.cluster": "cluster.md",
    "smarthole_actors.llm": "llm.md",
    "smarthole_actors.reflection.flow": "reflection.md",
    "smarthole_actors.reflection.weekly": "reflection.md",
    "smarthole_actors.retrospection.findings": "findings.md",
    "smarthole_actors.transcripts": "findings.md",
    "smarthole_actors.web": "web.md",
    "smarthole_actors.testing": "testing.md",
}


@pytest.mark.parametrize(("name", "page"), PAGES.items())
def test_every_export_exists_and_is_in_the_reference(name, page):
    module = importlib.import_module(name)
    lines = (ROOT / "docs/reference" / page).read_text(encoding="utf-8").splitlines()
    assert [each for each in module.__all__ if not hasattr(module, each)] == []
    assert f"::: {name}" in lines


def test_every_error_is_exported_and_has_the_one_base():
    exported = importlib.import_module("smarthole_actors").__all__
    classes = [
        each
        for each in vars(errors).values()
        if isinstance(each, type) and each.__module__ == errors.__name__
    ]
    assert all(issubclass(each, SmartHoleError) and each.__name__ in exported for each in classes)


def test_the_package_says_that_it_is_typed():
    assert files("smarthole_actors").joinpath("py.typed").is_file()
