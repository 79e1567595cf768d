import hashlib
import json

import anyio
import pytest

from smarthole_actors import open_runtime
from smarthole_actors.reflection.signals import (
    SIGNAL_LOG,
    Watcher,
    append_signals,
    read_signals,
    signals_in,
)
from smarthole_actors.vault.files import Folder, MemoryFiles
from tests.reflection.learning_kit import conversation, did, failed, worked
from tests.support import real_time, virtual_time


def fired(*calls, threshold=3):
    signals = signals_in(conversation("c1", "Go", did(*calls)), threshold)
    return [(each.kind, each.fingerprint, each.detail) for each in signals]


def sha(text):
    return hashlib.sha1(text.encode()).hexdigest()[:12]


def test_a_command_is_the_same_whatever_its_flags_paths_and_hashes():
    lines = ["CI=1 git show abc1234", "git show ./a --stat b", "git show --x=1 /tmp/b", "git show"]
    calls = [worked("Bash", command=line) for line in lines]
    assert fired(*calls) == [("repeat-command", sha("git show"), {"cmd": lines[2], "count": 3})]
    assert fired(*calls[:2]) == []
    assert fired(*calls[:2], threshold=2)[0][0] == "repeat-command"


def test_other_tools_repeat_only_with_the_same_arguments():
    assert fired(*(worked("search", query=word) for word in "abc")) == []
    same = [worked("search", a=1, b=2), worked("search", b=2, a=1)] * 3
    assert [kind for kind, _, _ in fired(*same)] == ["repeat-command"]


def test_a_retry_after_a_failure_fires_once_even_if_it_passes():
    calls = [failed("bash", "no", command="make"), *[worked("bash", command="make -j2")] * 3]
    assert fired(*calls, threshold=9) == [
        ("fail-retry", sha("make"), {"cmd": "make -j2", "count": 2, "fails": 1})
    ]


def test_the_same_error_fires_across_tools_and_an_empty_one_never():
    error = "E" * 200
    calls = [failed(f"tool{n}", f"{error}{n}") for n in range(4)]
    assert fired(*calls) == [("error-signature", sha(error), {"stderrPrefix": error, "count": 3})]
    assert fired(*(failed(f"tool{n}", " ") for n in range(4))) == []


def test_a_file_is_thrashed_by_writes_and_not_by_reads():
    edits = [
        worked(name, path="Src/A.py", n=n) for n, name in enumerate(["Write", "edit_file"] * 2)
    ]
    assert fired(*edits) == [("file-thrash", "src-a-py", {"filePath": "Src/A.py", "count": 3})]
    assert fired(*(worked("read_file", path="a", n=n) for n in range(3))) == []
    korean = [worked("Edit", file_path=path, n=n) for path in ("노트", "일기") for n in range(3)]
    assert len({fingerprint for _, fingerprint, _ in fired(*korean)}) == 2


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_other_programs_lines_are_kept_and_read(start, end):
    theirs = (
        b'{"ts":"x","session_id":"s","kind":"Fail-Retry","fingerprint":"f","detail":{},"more":1}'
    )
    files = MemoryFiles()
    files.contents[SIGNAL_LOG] = before = start + end.join([theirs, b"[1]", b"\xff", b'{"cut":'])
    signals = signals_in(conversation("c1", did(*[worked("a", text="x\u2028y")] * 3)), 3)
    for _ in range(2):
        append_signals(files, signals)
    assert files.contents[SIGNAL_LOG].startswith(before + end)
    assert len(files.text(SIGNAL_LOG).splitlines()) == 5
    assert [each.kind for each in read_signals(files)] == ["fail-retry", "repeat-command"]


async def fail_a_call(turn):
    turn.record_tool_call("fetch", {"url": "a"}, error="refused")
    if turn.text == "crash":
        raise ValueError("boom")


@real_time
async def test_signals_are_logged_while_the_conversation_is_open_and_across_a_restart(with_vault):
    settings = with_vault(enable_struggle_signals=True)
    for texts in (["one", "two"], ["crash"], ["four"]):
        async with open_runtime(settings, responder=fail_a_call) as runtime:
            for text in texts:
                await runtime.tell("ann", text)
            await runtime.wait_settled()
            (talk,) = await runtime.history("ann")
    lines = [json.loads(line) for line in (settings.vault / SIGNAL_LOG).read_text().splitlines()]
    assert [line["kind"] for line in lines] == ["fail-retry", "repeat-command", "error-signature"]
    assert list(lines[0]) == ["ts", "session_id", "kind", "fingerprint", "detail"]
    assert {line["session_id"] for line in lines} == {talk.id}
    assert lines[0]["ts"].endswith("Z")


@virtual_time
async def test_a_log_that_cannot_be_written_harms_no_turn(with_vault, caplog):
    settings = with_vault(enable_struggle_signals=True)
    (settings.vault / SIGNAL_LOG).mkdir(parents=True)
    async with open_runtime(settings, responder=fail_a_call) as runtime:
        assert [(await runtime.ask("ann", "go")).status for _ in range(3)] == ["complete"] * 3
    assert "Struggle signals were not logged" in caplog.text


@pytest.fixture
def slow_watcher(monkeypatch):
    receive = Watcher.receive

    async def receive_late(self, message):
        await anyio.sleep(5)
        await receive(self, message)

    monkeypatch.setattr(Watcher, "receive", receive_late)


@virtual_time
async def test_no_turn_waits_for_the_watcher_and_a_later_one_makes_up_the_count(
    with_vault, slow_watcher, monkeypatch
):
    monkeypatch.setattr("smarthole_actors.reflection.signals.MAX_WAITING_TURNS", 1)
    settings = with_vault(enable_struggle_signals=True, struggle_threshold=6)
    async with open_runtime(settings, responder=fail_a_call) as runtime:
        assert [(await runtime.ask("ann", "go")).status for _ in range(8)] == ["complete"] * 8
        await runtime.wait_settled()
        assert [each.kind for each in read_signals(Folder(settings.vault))] == ["fail-retry"]
        await runtime.ask("ann", "go")
        await runtime.wait_settled()
    logged = [each.kind for each in read_signals(Folder(settings.vault))]
    assert logged == ["fail-retry", "repeat-command", "error-signature"]


@virtual_time
async def test_no_line_of_a_forgotten_user_is_written_late(with_vault, slow_watcher):
    settings = with_vault(enable_struggle_signals=True)
    async with open_runtime(settings, responder=fail_a_call) as runtime:
        for key in ("bob", "bob", "ann", "ann", "ann"):
            await runtime.ask(key, "go")
        await runtime.forget("ann")
        await runtime.wait_settled()
        (bobs,) = await runtime.history("bob")
    assert [each.session_id for each in read_signals(Folder(settings.vault))] == [bobs.id]


def test_a_line_of_the_log_is_parsed_once_however_often_the_log_grows(monkeypatch):
    files, parsed, loads = MemoryFiles(), [], json.loads
    talks = [conversation(f"grows{n}", did(*[worked("a")] * 3)) for n in range(20)]
    batches = [signals_in(each, 3) for each in talks]
    monkeypatch.setattr(json, "loads", lambda line: parsed.append(line) or loads(line))
    for signals in batches:
        append_signals(files, signals)
        read_signals(files)
    assert len(parsed) == 20
