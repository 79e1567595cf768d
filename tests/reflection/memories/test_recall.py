import json
import os

import pytest

from smarthole_actors.reflection.memories.cache import CachedFolder, MemoryCache
from smarthole_actors.reflection.memories.recall import recall
from smarthole_actors.vault.files import Folder
from tests.reflection.learning_kit import conversation
from tests.reflection.memories.test_folder import folder_of
from tests.support import sample

FILLER = {f"topic{n}": f"Cares about subject{n} on flights" for n in range(50)}


def cached(folder):
    return CachedFolder(folder.read_all(), {})


@pytest.mark.parametrize(
    ("fact", "message"),
    [
        ("Prefers aisle seats", "Book me a seat on the flight"),
        ("Spielt Klavier", "Welches Klavierstück?"),
        ("Vive en Málaga", "el tiempo en malaga"),
        ("猫を飼っている", "猫の餌は"),
        ("땅콩을 못 먹는다", "땅콩이 있어?"),
    ],
)
def test_the_relevant_comes_first_within_the_budget_and_stays_for_a_follow_up(fact, message):
    folder = cached(folder_of("", **FILLER, x=fact))
    text = recall(folder, message, 500)
    assert fact in text.splitlines()[1]
    assert 400 < len(text) <= 500
    assert fact not in recall(folder, "And then?", 500)
    assert fact in recall(folder, "And then?", 500, conversation("c", message).messages)


def test_a_standing_instruction_is_first_whatever_matches():
    folder = folder_of("", **FILLER)
    folder.files.contents["z.md"] = b"---\ntype: feedback\n---\nBe brief"
    assert recall(cached(folder), "flights", 500).splitlines()[1] == "- (feedback) Be brief"


def test_if_all_fit_the_message_changes_nothing():
    folder = cached(folder_of("", a="Tea", b="Jazz"))
    assert recall(folder, "tea", 500) == recall(folder, "jazz", 500)


def test_words_alone_answer_half_of_the_sample_questions():
    found = []
    for each in json.loads(sample("recall.json").read_bytes()).values():
        folder = folder_of("")
        for n, memory in enumerate(each["memories"]):
            folder.files.contents[f"{n}.md"] = f"---\ntype: user\n---\n{memory['text']}".encode()
        folder = cached(folder)
        for question in each["questions"]:
            needed = each["memories"][question["gold"][0]]["text"]
            found.append(needed in recall(folder, question["q"], 1_000))
    assert sum(found) >= len(found) / 2


def test_in_a_large_folder_an_edit_in_place_shows_once_its_turn_comes(tmp_path, monkeypatch):
    monkeypatch.setattr("smarthole_actors.reflection.memories.cache.FILES_CHECKED_PER_TURN", 2)
    for n in range(6):
        (tmp_path / f"{n}.md").write_text("---\ntype: user\n---\nTea")
    os.utime(tmp_path, (0, 0))
    cache, files = MemoryCache(), Folder(tmp_path)
    assert cache.read(files, "") is cache.read(files, "")
    (tmp_path / "3.md").write_text("---\ntype: user\n---\nCoffee")
    latest = [cache.read(files, "") for _ in range(3)][-1]
    assert "Coffee" in [each.text for each in latest.memories]
    (tmp_path / "3.md").unlink()
    assert len(cache.read(files, "").memories) == 5


def test_the_nearest_in_meaning_is_not_crowded_out_by_those_that_share_a_word():
    folder = cached(folder_of("", **FILLER, x="Cannot eat peanuts"))
    nearest = sorted(range(51), key=lambda at: folder.memories[at].name != "x")
    assert "peanuts" in recall(folder, "Which snacks on flights?", 500, nearest=nearest)
