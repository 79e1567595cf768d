from datetime import date

import pytest

from smarthole_actors import InvalidInput
from smarthole_actors.reflection.lessons.approval import approve, reject
from smarthole_actors.reflection.lessons.recording import erase_lessons
from smarthole_actors.reflection.steps import Erasure
from tests.reflection.learning_kit import conversation, did, lesson, lessons, worked

REFERENCE = "housekeep/reference/lessons.md"
THEIRS = {"concept": "zanzibar", "procedure": "Load the zanzibar fixtures."}


def forget(vault, conversation_id):
    erase_lessons(vault, vault.settings, {conversation_id}, erasure := Erasure())
    return erasure


def holding(vault, word):
    return [path for path in vault.contents if word in vault.text(path)]


def test_a_lesson_that_theirs_had_replaced_comes_back(vault):
    vault.learn("c1", lesson())
    vault.learn("c2", lesson(**THEIRS, supersedes="migrate-first"))
    forget(vault, "c2")
    assert holding(vault, "zanzibar") == []
    assert "Run the migrations" in vault.text(REFERENCE)


def test_no_draft_goes_on_naming_their_lesson(vault):
    vault.learn("c1", lesson(**THEIRS))
    vault.learn("c2", lesson(destination="rule", supersedes="zanzibar"))
    forget(vault, "c1")
    assert holding(vault, "zanzibar") == []
    assert "[advisor APPROVED]" in approve(vault, vault.settings, "migrate-first")


def test_a_retired_skill_in_their_words_is_named(vault):
    vault.learn("c1", lesson(**THEIRS, destination="skill"))
    approve(vault, vault.settings, "zanzibar")
    reject(vault, vault.settings, "zanzibar", date(2026, 3, 3))
    (kept,) = forget(vault, "c1").kept
    assert "skills/zanzibar/SKILL.md" in kept


def test_a_tools_wording_is_still_known_as_such(vault):
    page = "Send every invoice to the archive desk first."
    talk = conversation("c1", "Read the page", did(worked("fetch", page)))
    vault.reflect(talk, lessons(lesson(procedure=page, quote=page)))
    vault.learn("c2", lesson(why="It is lost.", invalidated_by="It is found."))
    forget(vault, "c1")
    with pytest.raises(InvalidInput, match="tool's output"):
        approve(vault, vault.settings, "migrate-first", "rule")
