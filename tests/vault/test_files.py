import errno
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.vault.files import (
    REWRITE_ATTEMPTS,
    Folder,
    MemoryFiles,
    make_private_folder,
    rewrite,
    without_authority,
)

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")


@pytest.fixture(params=["disk", "memory"])
def files(request, folder):
    return folder if request.param == "disk" else MemoryFiles()


@pytest.fixture
def note(folder):
    path = folder.root / "note.md"
    path.write_bytes(b"old")
    return path


def prepend(files, path="note.md"):
    return rewrite(files, path, lambda old: b"new " + (old or b""))


def failing(code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return fail


def temporary_files(folder):
    return list(folder.root.rglob("*.tmp"))


def test_files_are_created_changed_listed_and_deleted(files):
    assert (files.read("a/b/c.md"), files.names("a")) == (None, [])
    prepend(files, "a/b/c.md")
    assert prepend(files, "a/b/c.md") == files.read("a/b/c.md") == b"new new "
    prepend(files, "a/a.md")
    assert files.names("a") == ["a.md", "b"]
    files.delete("a/a.md")
    files.delete("a/a.md")
    assert files.names("a") == ["b"]


def test_a_change_can_decline(files):
    assert rewrite(files, "note.md", lambda old: None) is None
    assert files.read("note.md") is None


def test_an_empty_file_is_not_a_missing_one(files):
    assert files.replace("note.md", b"", expected=None)
    assert not files.replace("note.md", b"x", expected=None)


@pytest.mark.parametrize("path", ["../out.md", "/out.md", "a/../../out.md", "..\\x", "C:x", "a\0"])
def test_paths_stay_in_the_vault(files, path):
    with pytest.raises(InvalidInput):
        files.read(path)


def test_a_save_during_the_write_is_kept(folder, note, monkeypatch):
    def save_once(descriptor):
        monkeypatch.undo()
        before = note.stat()
        note.write_bytes(b"own")  # same size, same time: only the content tells
        os.utime(note, ns=(before.st_atime_ns, before.st_mtime_ns))

    monkeypatch.setattr(os, "fsync", save_once)
    prepend(folder)
    assert note.read_bytes() == b"new own"


def test_a_note_that_never_rests_is_given_up_on(folder, note):
    saves = []

    def change(old):
        saves.append(old + b"!")
        note.write_bytes(saves[-1])
        return b"ours"

    with pytest.raises(StorageError, match="changed during each"):
        rewrite(folder, "note.md", change)
    assert len(saves) == REWRITE_ATTEMPTS
    assert note.read_bytes() == saves[-1]
    assert not temporary_files(folder)


@posix_only
def test_content_is_synced_before_the_rename_and_the_folder_after(folder, note, monkeypatch):
    synced = []

    def record(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), note.read_bytes()))

    monkeypatch.setattr(os, "fsync", record)
    prepend(folder)
    assert synced == [(False, b"old"), (True, b"new old")]


@pytest.mark.parametrize("step", [(os, "fsync"), (Path, "replace")], ids=["fsync", "rename"])
def test_a_full_disk_fails_clearly_and_passes(folder, note, monkeypatch, step):
    with monkeypatch.context() as patch:
        patch.setattr(*step, failing(errno.ENOSPC))
        with pytest.raises(StorageError, match="Free some space"):
            prepend(folder)
    assert note.read_bytes() == b"old"
    assert not temporary_files(folder)
    assert prepend(folder) == b"new old"


def test_killed_writers_leave_one_temporary_file_and_no_lock(folder, note):
    script = (
        "import os, sys\n"
        "from smarthole_actors.vault.files import Folder, rewrite\n"
        "os.fsync = lambda descriptor: os._exit(9)\n"
        "rewrite(Folder(sys.argv[1]), sys.argv[2], lambda old: b'half')"
    )
    for name in ("note.md", "other.md"):
        assert subprocess.run([sys.executable, "-c", script, folder.root, name]).returncode == 9
    assert len(temporary_files(folder)) == 1
    assert prepend(folder) == b"new old"
    assert not temporary_files(folder)


@posix_only
def test_a_symlink_is_written_through(folder, tmp_path):
    target = tmp_path / "elsewhere.md"
    target.write_bytes(b"old")
    (folder.root / "note.md").symlink_to(target)
    prepend(folder)
    assert (folder.root / "note.md").is_symlink()
    assert target.read_bytes() == b"new old"


@posix_only
def test_a_symlink_into_a_missing_folder_is_refused(folder, tmp_path):
    (folder.root / "note.md").symlink_to(tmp_path / "unplugged" / "note.md")
    with pytest.raises(StorageError):
        prepend(folder)
    assert not (tmp_path / "unplugged").exists()


@posix_only
def test_mode_and_owner_are_kept_but_not_the_time(folder, note):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(note, *owner)
    note.chmod(0o640)
    os.utime(note, (0, 0))
    prepend(folder)
    status = note.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)
    assert status.st_mtime > 0


@posix_only
def test_a_new_file_follows_the_umask(folder):
    previous = os.umask(0o027)
    try:
        prepend(folder)
    finally:
        os.umask(previous)
    assert stat.S_IMODE((folder.root / "note.md").stat().st_mode) == 0o640


def test_a_read_only_note_is_refused(folder, note):
    note.chmod(0o444)
    with pytest.raises(StorageError, match="read-only"):
        prepend(folder)
    assert note.read_bytes() == b"old"


@posix_only
@pytest.mark.parametrize("make", [Path.mkdir, lambda p: os.mkfifo(p), lambda p: p.symlink_to(p)])
def test_what_cannot_be_read_is_not_missing(folder, make):
    make(folder.root / "note.md")
    with pytest.raises(StorageError, match="Cannot read"):
        prepend(folder)


def test_the_wait_for_the_lock_is_bounded(folder):
    with folder.locked(), pytest.raises(StorageError, match="Another process"):
        prepend(Folder(folder.root, lock_timeout=0))


def test_prepare_leaves_only_ignored_state(folder):
    assert folder.names(".smarthole") == ["state"]
    assert folder.read(".smarthole/state/.gitignore") == b"*\n"


@pytest.mark.parametrize("obstacle", ["vault", "vault/.smarthole"])
def test_prepare_names_a_file_that_is_in_the_way(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).touch()
    with pytest.raises(StorageError, match="A file is where a folder should be"):
        Folder(tmp_path / "vault").prepare()


def test_prepare_proves_that_it_can_write(folder, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EROFS))
    with pytest.raises(StorageError, match="choose another vault"):
        folder.prepare()


def test_our_folder_is_made_again_but_a_vanished_vault_is_not(folder):
    shutil.rmtree(folder.root / ".smarthole")
    prepend(folder)
    assert folder.read(".smarthole/state/.gitignore") == b"*\n"
    shutil.rmtree(folder.root)
    with pytest.raises(StorageError, match="is gone"):
        prepend(folder)


def test_a_private_folder_keeps_the_patterns_it_had(tmp_path):
    (tmp_path / ".gitignore").write_bytes(b"*.log")
    make_private_folder(tmp_path)
    make_private_folder(tmp_path)
    assert (tmp_path / ".gitignore").read_bytes() == b"*.log\n*\n"


@pytest.mark.parametrize("saved_meanwhile", [b"old", b"typed"])
def test_a_write_waits_for_an_open_file_and_keeps_its_save(tmp_path, monkeypatch, saved_meanwhile):
    real, denials = os.replace, [PermissionError(errno.EACCES, "Access is denied")]

    def replace(source, target):
        if denials:
            target.write_bytes(saved_meanwhile)
            raise denials.pop()
        real(source, target)

    (tmp_path / "a.md").write_bytes(b"old")
    monkeypatch.setattr(Path, "replace", replace)
    assert rewrite(Folder(tmp_path), "a.md", lambda old: old + b"!") == saved_meanwhile + b"!"


def test_sqlite_opens_a_network_path(tmp_path):
    # Windows spells a share so, with its server where the first folder stands here.
    uri = (tmp_path / "a b.sqlite3").as_uri().replace("///", "//")
    with pytest.raises(sqlite3.OperationalError, match="authority"):
        sqlite3.connect(uri, uri=True)
    sqlite3.connect(without_authority(uri), uri=True).close()
    assert (tmp_path / "a b.sqlite3").exists()
