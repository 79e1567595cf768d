from smarthole_actors.reflection.memories.recall import MemoryCache, recall
from smarthole_actors.vault.files import Folder
from tests.reflection.memories.test_folder import folder_of


def test_recall_puts_the_relevant_first_and_keeps_to_its_budget():
    filler = {f"topic{n}": f"Cares about subject{n} on flights" for n in range(50)}
    memories = folder_of("", **filler, seat="Prefers aisle seats on flights").read().items
    text = recall(memories, "Book me a seat on the flight", 500)
    assert text.splitlines()[1] == "- (user) Prefers aisle seats on flights More on seat."
    assert 400 < len(text) <= 500
    assert recall([], "Hi", 500) is None


def test_the_cache_keeps_the_latest_folders_that_fit_and_still_reads_the_others(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("smarthole_actors.reflection.memories.recall.CACHE_BYTES", 5_000)
    for user, body in {"ann": "Tea", "bob": "Jazz", "cy": "Chess", "huge": "x" * 9_000}.items():
        (tmp_path / user).mkdir()
        (tmp_path / user / "user_a.md").write_text(f"---\ntype: user\n---\n{body}\n")
    cache, files = MemoryCache(), Folder(tmp_path)
    first = {user: cache.read(files, user) for user in ("ann", "bob", "cy", "huge")}
    again = {user: cache.read(files, user) for user in reversed(first)}
    assert again == first
    assert first["huge"][0].body == "x" * 9_000
    assert [user for user in first if again[user] is first[user]] == ["bob", "cy"]
