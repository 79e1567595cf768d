import codecs
import errno
import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path

import pytest

from smarthole_actors.errors import StorageError
from smarthole_actors.vault.files import MemoryFiles
from smarthole_actors.vault.retrospections import PATH, Entry, Removal, RetrospectionFile
from tests.support import sample

ARCHIVE = ".smarthole/retrospection-2026-12-25.md"
OLD_ENTRY = "## Alt — 5. Feb. 2026, 0:05\n\n## Gaps\n\n---\n\nCafé.\n\n---\n\n"


class Crash(BaseException):
    """The process dies here: no handler gets to tidy up."""


class Watched:
    """Files that call `hook(moment, operation, path)` before and after each operation."""

    def __init__(self, files, hook):
        self.locked, self._files, self._hook = files.locked, files, hook

    def __getattr__(self, operation):
        def call(path, *args, **kwargs):
            self._hook("before", operation, path)
            result = getattr(self._files, operation)(path, *args, **kwargs)
            self._hook("after", operation, path)
            return result

        return call


def failing_at(files, *step, error=Crash):
    def hook(*reached):
        if reached == step:
            raise error("injected")

    return Watched(files, hook)


def entry(number, maybe_written=False):
    at = datetime(2026, 2, 5, 15, 33).astimezone()
    return Entry(f"c{number}", f"Title {number}", f"Text {number}.", at, maybe_written)


def entries(count, maybe_written=False):
    return [entry(number, maybe_written) for number in range(count)]


def rendered(*numbers):
    return "".join(entry(number).render() for number in numbers)


def small(files):
    """Holds about ten entries."""
    return RetrospectionFile(files, limit=900, today=lambda: date(2026, 12, 25))


def everything(files):
    """The main file, then the archives from the newest to the oldest."""
    archives = [name for name in files.names(".smarthole") if name.startswith("retrospection-")]
    archives.sort(key=lambda name: (len(name), name), reverse=True)
    paths = [PATH, *(f".smarthole/{name}" for name in archives)]
    return b"".join(files.read(path) or b"" for path in paths).decode()


def holding(content):
    files = MemoryFiles()
    files.contents[PATH] = content if isinstance(content, bytes) else content.encode()
    return files


def test_a_batch_is_one_write_with_the_last_entry_on_top(folder):
    steps = []
    RetrospectionFile(Watched(folder, lambda *step: steps.append(step))).prepend(entries(3))
    assert everything(folder) == rendered(2, 1, 0)
    assert steps.count(("before", "replace", PATH)) == 1


def test_nothing_to_write_makes_no_file(folder):
    RetrospectionFile(folder).prepend([])
    assert RetrospectionFile(folder).remove(["c0"]) == Removal(0, ())
    assert folder.read(PATH) is None


def test_the_plugins_file_is_kept_byte_for_byte():
    original = sample("smarthole-vault/.smarthole/retrospection.md").read_bytes()
    files = holding(original)
    RetrospectionFile(files).prepend([entry(0)])
    assert files.read(PATH) == rendered(0).encode() + original


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("front_matter", ["", "---\ntags: [ai]\n---\n\n", "---\n---\n"])
@pytest.mark.parametrize(
    ("bom", "codec", "damage"),
    [
        (b"", "utf-8", b""),
        (b"", "utf-8", b"caf\xe9 \xff"),
        (codecs.BOM_UTF8, "utf-8", b""),
        (codecs.BOM_UTF16_LE, "utf-16-le", b"\x00\xd8!"),
        (codecs.BOM_UTF16_BE, "utf-16-be", b""),
    ],
)
def test_a_file_stays_as_it_was_saved(bom, codec, damage, front_matter, newline):
    def saved(new):
        return bom + (front_matter + new + OLD_ENTRY).replace("\n", newline).encode(codec) + damage

    files = holding(saved(""))
    file = RetrospectionFile(files)
    file.prepend(entries(2))
    assert files.read(PATH) == saved(rendered(1, 0))
    assert file.remove(["c0", "c1"]) == Removal(2, ())
    assert files.read(PATH) == saved("")

    small(files).prepend(entries(20))
    assert files.read(PATH).startswith(bom)
    assert files.text(PATH).startswith((front_matter + rendered(19)).replace("\n", newline))
    assert files.read(ARCHIVE).startswith(bom + "## ".encode(codec))
    assert files.read(ARCHIVE).endswith(OLD_ENTRY.replace("\n", newline).encode(codec) + damage)
    assert len(file.conversation_ids()) == 20


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("---\na: 1\n---", "---\na: 1\n---\n" + rendered(1)),
        ("---\n\n" + rendered(0), rendered(1) + "---\n\n" + rendered(0)),
    ],
    ids=["no final line end", "a leftover rule"],
)
def test_the_edges_of_front_matter(before, after):
    files = holding(before)
    RetrospectionFile(files).prepend([entry(1)])
    assert files.text(PATH) == after


def test_a_failed_read_wipes_nothing(folder, monkeypatch):
    file = RetrospectionFile(folder)
    file.prepend(entries(5))
    read_bytes = Path.read_bytes

    def flaky(path):
        if path == folder.root / PATH:
            monkeypatch.undo()
            raise OSError(errno.EIO, "Input/output error")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", flaky)
    with pytest.raises(StorageError, match="Input/output error"):
        file.prepend([entry(5)])
    assert everything(folder) == rendered(4, 3, 2, 1, 0)


def test_an_edit_during_the_write_is_kept(folder):
    saves = [b"My own line.\n"]

    def editor(*step):
        if step == ("before", "replace", PATH) and saves:
            (folder.root / PATH).write_bytes(saves.pop())

    RetrospectionFile(Watched(folder, editor)).prepend([entry(0)])
    assert everything(folder) == rendered(0) + "My own line.\n"


def test_fifty_that_finish_together_leave_fifty_entries(folder):
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(small(folder).prepend, ([one] for one in entries(50))))
    assert everything(folder).count("## Title") == len(small(folder).conversation_ids()) == 50


def test_several_processes_lose_nothing(folder):
    script = (
        "import datetime, sys\n"
        "from smarthole_actors.vault import files, retrospections\n"
        "from smarthole_actors.vault.retrospections import Entry\n"
        "file = retrospections.RetrospectionFile(files.Folder(sys.argv[1]), limit=2000)\n"
        "sys.stdin.read()\n"
        "for n in range(20):\n"
        "    file.prepend([Entry(f'{sys.argv[2]}{n}', 'T', 'x', datetime.datetime.now())])"
    )
    command = [sys.executable, "-c", script, folder.root]
    writers = [subprocess.Popen([*command, name], stdin=subprocess.PIPE) for name in "abcd"]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 4
    found = re.findall(r"conversation: (\w+)", everything(folder))
    assert sorted(found) == sorted(f"{name}{n}" for name in "abcd" for n in range(20))


def test_the_oldest_entries_move_to_numbered_archives(folder):
    for one in entries(25):
        small(folder).prepend([one])
        assert len(folder.read(PATH)) <= 900
    assert everything(folder) == rendered(*reversed(range(25)))
    assert folder.read(ARCHIVE).decode() == rendered(6, 5, 4, 3, 2, 1, 0)
    assert folder.read(ARCHIVE.replace(".md", "-2.md")).startswith(b"## Title 13")


def test_the_plugins_entries_move_whole_and_equal_ones_all_stay():
    files = holding(OLD_ENTRY * 30)
    small(files).prepend([])
    assert everything(files) == OLD_ENTRY * 30
    assert files.text(PATH) == OLD_ENTRY * 7


@pytest.mark.parametrize(
    "ending",
    [" — 15 Sept 2026, 15:30", " — Feb 5, 2026, 3:33\u202fPM", "\xa0—\xa05.2.2026 0.05", " - 9:00"],
)
def test_headings_are_known_in_any_locale(ending):
    files = holding(f"## Old{ending}\n\nText.\n\n---\n\n" * 40)
    small(files).prepend([])
    assert files.text(ARCHIVE).startswith("## Old")


def test_the_newest_entry_stays_however_large():
    files = MemoryFiles()
    RetrospectionFile(files, limit=10).prepend([entry(0)])
    assert list(files.contents) == [PATH]


def test_a_doubtful_entry_is_written_only_if_it_is_nowhere(folder):
    small(folder).prepend(entries(12))
    small(folder).prepend([*entries(13, maybe_written=True), entry(12, maybe_written=True)])
    assert everything(folder) == rendered(*reversed(range(13)))


def test_archives_are_read_only_in_doubt(folder):
    small(folder).prepend(entries(12))
    file = small(failing_at(folder, "before", "read", ARCHIVE, error=StorageError))
    file.prepend([entry(12), entry(11, maybe_written=True)])
    with pytest.raises(StorageError):
        file.prepend([entry(0, maybe_written=True)])


@pytest.mark.parametrize("error", [Crash, StorageError])
def test_after_a_fault_at_any_step_each_entry_is_there_once(folder, error):
    for fault in itertools.count():
        steps = itertools.count()

        def hook(*step, steps=steps, fault=fault):
            if next(steps) == fault:
                raise error("injected")

        folder.delete(ARCHIVE)
        (folder.root / PATH).write_bytes(rendered(*reversed(range(10))).encode())
        owed = []
        try:
            small(Watched(folder, hook)).prepend([entry(10), entry(11)])
        except error:
            owed = [entry(10, maybe_written=True), entry(11, maybe_written=True)]
        assert small(folder).conversation_ids() >= {f"c{n}" for n in range(10)}
        small(folder).prepend(owed)
        assert everything(folder) == rendered(*reversed(range(12)))
        assert len(folder.read(PATH)) <= 900
        if next(steps) <= fault:
            break
    assert fault > 20


def test_a_failure_to_archive_is_logged_not_raised(folder, caplog):
    small(failing_at(folder, "before", "replace", ARCHIVE, error=StorageError)).prepend(entries(12))
    assert "Archiving failed" in caplog.text
    assert everything(folder) == rendered(*reversed(range(12)))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("Text 2.", "Text 2, which I reworded."),
        lambda text: text.replace(rendered(11, 10, 9, 8), ""),
        lambda text: text.replace("\n", "\r\n").rstrip(),
        lambda text: text + "My own line.\n",
    ],
    ids=["reworded", "now under the limit", "line ends", "appended"],
)
def test_a_move_is_finished_even_if_the_file_was_edited_after_the_crash(edit):
    files = MemoryFiles()
    with pytest.raises(Crash):
        small(failing_at(files, "after", "replace", ARCHIVE)).prepend(entries(12))
    edited = edit(files.text(PATH))
    files.contents[PATH] = edited.encode()
    small(files).prepend([])
    assert sorted(everything(files).split()) == sorted(edited.split())


def test_removal_reaches_the_archives(folder):
    small(folder).prepend(entries(12))
    assert small(folder).remove(["c0", "c3", "c11", "c99"]) == Removal(3, ())
    assert everything(folder) == rendered(10, 9, 8, 7, 6, 5, 4, 2, 1)


def test_removal_spares_the_users_text_and_other_entries():
    mine = "## My notes\n\nKeep this.\n\n"
    files = holding(mine + rendered(1) + mine + rendered(10) + OLD_ENTRY + rendered(0).rstrip())
    assert RetrospectionFile(files).remove(["c1", "c0"]) == Removal(2, ())
    assert files.text(PATH) == mine + mine + rendered(10) + OLD_ENTRY


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("## Title 1 — Feb 5, 2026, 3:33 PM", ""),
        ("## Title 1 — Feb 5, 2026, 3:33 PM", "## My notes"),
        ("Text 1.", "Text 1.\n\n---\n\nMine."),
        ("c1 -->", "c1 -->\n\nMine."),
        ("<!-- conversation: c1", "Mine. <!-- conversation: c1"),
    ],
)
def test_an_entry_with_unclear_bounds_is_reported_and_left(old, new):
    files = holding(rendered(2, 1, 0).replace(old, new))
    removal = RetrospectionFile(files).remove(["c1", "c0"])
    assert removal.removed == len(removal.problems) == 1
    assert f"c1 in {PATH}" in removal.problems[0]
    assert files.text(PATH) == rendered(2, 1).replace(old, new)


@pytest.mark.parametrize(
    "step", [("read", ARCHIVE), ("replace", ARCHIVE), ("replace", PATH), ("names", ".smarthole")]
)
def test_removal_reports_a_failing_file_and_does_the_rest(folder, step):
    small(folder).prepend(entries(12))
    file = small(failing_at(folder, "before", *step, error=StorageError))
    assert file.remove(["c0", "c11"]) == Removal(1, ("injected",))


def test_a_move_that_version_0_1_left_unfinished_is_finished():
    files = holding(rendered(1, 0).encode())
    files.contents[ARCHIVE] = rendered(0).encode()
    files.contents[".smarthole/state/archiving"] = ARCHIVE.rpartition("/")[2].encode()
    RetrospectionFile(files).prepend(entries(3)[2:])
    assert files.contents == {PATH: rendered(2, 1).encode(), ARCHIVE: rendered(0).encode()}
