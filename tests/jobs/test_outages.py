"""An outage only delays."""

import errno
import itertools

import anyio
import httpx
import pytest

from smarthole_actors import ModelError, RetryAfter, Settings, Undeliverable, open_runtime
from smarthole_actors.testing import open_simulation
from tests.hosts import obey
from tests.support import task_count, until_blocked, virtual_time

HOUR, DAY = 3_600, 86_400


class Platform:
    """Raises `error` while it is set, and always refuses a reply that has "bad" in it."""

    def __init__(self, error=None):
        self.error, self.taken, self.tries = error, [], []

    async def __call__(self, outcome):
        self.tries.append((outcome.text, anyio.current_time()))
        if self.error is not None:
            raise self.error
        if "bad" in outcome.text:
            raise ValueError("400")
        self.taken.append(outcome.text)


@pytest.mark.parametrize("error", [ConnectionError(), TimeoutError(), ValueError("502")], ids=repr)
@virtual_time
async def test_replies_go_out_in_order_when_an_outage_ends(configure, error):
    platform = Platform(error)
    async with open_runtime(configure(), responder=obey, deliver=platform) as runtime:
        await until_blocked()
        idle_tasks = task_count()
        for text in "abc":
            await runtime.ask("k", text)
        await runtime.wait_settled()
        await until_blocked()
        assert (anyio.current_time(), task_count()) == (0, idle_tasks)
        await anyio.sleep(HOUR)
        first = (await runtime.jobs())[0]
        assert (first.state, type(error).__name__ in first.error) == ("owed", True)
        assert first.next_try is not None
        platform.error = None
        await anyio.sleep(301)
        assert (platform.taken, await runtime.jobs()) == (["re a", "re b", "re c"], [])
    times = [at for text, at in platform.tries if text == "re a"]
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert (pauses[0] <= 1.001, 200 < max(pauses) <= 300.001) == (True, True)


@pytest.mark.parametrize("bad", [["bad"], ["bad 1", "bad 2"]])
@virtual_time
async def test_a_bad_reply_does_not_block_its_chat(configure, bad):
    platform = Platform()
    async with open_runtime(configure(), responder=obey, deliver=platform) as runtime:
        for text in (*bad, "one", "two"):
            await runtime.ask("k", text)
        await anyio.sleep(60)
        assert platform.taken == ["re one", "re two"]
        assert [job.state for job in await runtime.jobs()] == ["failed"] * len(bad)
    if len(bad) == 1:
        assert [text[3:] for text, _ in platform.tries] == [*bad * 3, "one", *bad, "two"]


@virtual_time
async def test_retry_after_is_obeyed_and_retry_jobs_brings_a_try_forward(configure):
    platform = Platform(RetryAfter(HOUR))
    async with open_runtime(configure(), responder=obey, deliver=platform) as runtime:
        await runtime.ask("k", "a")
        await anyio.sleep(HOUR + 1)
        platform.error = None
        assert len(await runtime.retry_jobs()) == 1
        await runtime.wait_settled()
    assert [round(at) for _, at in platform.tries] == [0, HOUR, HOUR + 1]


@virtual_time
async def test_a_job_fails_when_it_is_undeliverable_or_retry_for_is_over(configure):
    platform = Platform(Undeliverable("blocked"))
    async with open_runtime(configure(retry_for="1h"), responder=obey, deliver=platform) as runtime:
        await runtime.ask("k", "a")
        await runtime.wait_settled()
        platform.error = ConnectionError()
        await runtime.ask("k", "b")
        await anyio.sleep(HOUR - 1)
        assert [job.state for job in await runtime.jobs()] == ["failed", "owed"]
        await anyio.sleep(302)
        assert [job.state for job in await runtime.jobs()] == ["failed", "failed"]


@virtual_time
async def test_a_start_tries_at_once():
    platform = Platform(RetryAfter(DAY))
    async with open_simulation(Settings(), responder=obey, deliver=platform) as simulation:
        await simulation.runtime.ask("k", "a")
        await simulation.advance()
        platform.error = None
        await simulation.restart()
        assert (platform.taken, anyio.current_time()) == (["re a"], 0)


def status_error(status):
    request = httpx.Request("GET", "http://127.0.0.1")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(status))


def wrapped(error):
    outer = RuntimeError("a library's own error")
    outer.__cause__ = ExceptionGroup("", [error])
    return outer


@pytest.mark.parametrize(
    ("error", "passes"),
    [
        (ModelError("overloaded", status=529), True),
        (ModelError("cut off", passing=True), True),
        (httpx.ConnectError(""), True),
        (status_error(503), True),
        (wrapped(OSError(errno.ENOSPC, "full")), True),
        (RetryAfter(float("nan")), True),
        (ModelError("bad key", status=401), False),
        (status_error(404), False),
        (KeyError("a bug"), False),
    ],
    ids=repr,
)
@virtual_time
async def test_a_reflection_is_tried_again_only_if_its_failure_passes(configure, error, passes):
    async def reflect(context):
        runs.append(context.conversation.key)
        if len(runs) == 1:
            raise error

    runs, settings = [], configure(max_concurrent_reflections=1)
    async with open_runtime(settings, responder=obey, reflections=[reflect]) as runtime:
        for key in "ab":
            await runtime.ask(key, "bye")
            await runtime.wait_settled()
        await anyio.sleep(2)
        assert (runs, len(await runtime.jobs())) == (["a", "b", "a"][: 2 + passes], not passes)


@virtual_time
async def test_an_empty_interrupted_reply_is_not_delivered(configure):
    platform = Platform()
    async with open_runtime(
        configure(on_busy="interrupt"), responder=obey, deliver=platform
    ) as runtime:
        for text in ("hang", "say:half hang", "last"):
            await runtime.tell("k", text)
            await until_blocked()
    assert platform.taken == ["half", "re last"]


@virtual_time
async def test_retention_age_clears_a_conversation_whose_job_failed_for_good(configure):
    settings = configure(retention_age="1h")
    async with open_runtime(settings, responder=obey, deliver=Platform(Undeliverable())) as runtime:
        await runtime.ask("k", "bye")
        await anyio.sleep(3 * HOUR)
        assert (await runtime.history("k"), await runtime.jobs()) == ([], [])
