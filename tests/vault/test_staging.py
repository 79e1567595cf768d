import pytest

from smarthole_actors import StorageError
from smarthole_actors.vault.files import Folder, MemoryFiles, rewrite
from smarthole_actors.vault.staging import all_or_nothing


def add_to_both(files):
    for path in ("a", "b/c"):
        rewrite(files, path, lambda content: (content or b"") + b"+")


def test_a_failed_write_takes_back_the_earlier_ones(tmp_path):
    files = Folder(tmp_path)
    files.prepare()
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "c").touch(0o444)
    with pytest.raises(StorageError, match="read-only"):
        all_or_nothing(files, add_to_both)
    assert not (tmp_path / "a").exists()


def test_an_editors_save_is_built_on():
    files, saves = MemoryFiles(), [b"typed"]

    def work(staged):
        add_to_both(staged)
        assert staged.names("b") == ["c"]
        if saves:
            files.contents["b/c"] = saves.pop()

    all_or_nothing(files, work)
    assert files.contents == {"a": b"+", "b/c": b"typed+"}
