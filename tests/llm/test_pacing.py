import anyio
import httpx
import pytest

from smarthole_actors.llm import OpenAIModel
from smarthole_actors.llm.pacing import BUSY_PAUSE, QUIET_PAUSE, read_pacer
from smarthole_actors.llm.transport import WHOLE_READS
from tests.llm.mock import HELLO
from tests.llm.streams import stream
from tests.support import virtual_time


async def lateness_of_pieces(words, interval, *, whole_reads):
    """Each word arrives on its own. A read takes all that have arrived, or else only the next."""
    began, shown = anyio.current_time(), []
    text = "".join(f"{number} " for number in range(words))
    events = stream("openai", text, (), None, "call")
    first = next(index for index, event in enumerate(events) if b'"0' in event)
    due = [began + 1 + interval * (index - first) for index in range(len(events))]

    async def body():
        sent = 0
        while sent < len(events):
            await anyio.sleep_until(due[sent])
            arrived = sum(at <= anyio.current_time() for at in due) if whole_reads else 0
            piece, sent = events[sent : max(arrived, sent + 1)], max(arrived, sent + 1)
            yield b"".join(piece)

    async def show(piece):
        shown.append(anyio.current_time() - due[first + int(piece.split()[0])])

    response = httpx.Response(
        200, content=body(), extensions={WHOLE_READS: True} if whole_reads else {}
    )
    async with httpx.AsyncClient(transport=httpx.MockTransport(lambda _: response)) as client:
        model = OpenAIModel(client, "any", base_url="http://127.0.0.1/v1")
        assert (await model.complete(HELLO, show)).text == text
    return shown


@virtual_time
async def test_the_first_text_is_not_held_back_and_later_text_only_briefly():
    lateness = await lateness_of_pieces(200, 0.02, whole_reads=True)
    assert lateness[0] == pytest.approx(0, abs=1e-6)
    assert max(lateness) <= QUIET_PAUSE + 1e-6
    assert len(lateness) < 65


@virtual_time
async def test_a_short_answer_is_hardly_delayed():
    assert max(await lateness_of_pieces(20, 0.001, whole_reads=True)) < 0.01


@virtual_time
async def test_a_transport_that_gives_a_token_at_a_time_is_never_paused():
    lateness = await lateness_of_pieces(200, 0.02, whole_reads=False)
    assert lateness == [pytest.approx(0, abs=1e-6)] * 200


@virtual_time
async def test_a_cancelled_stream_leaves_no_other_waiting():
    async def pause(seconds):
        with anyio.move_on_after(seconds) as scope:
            await read_pacer().pause(now - 10, now)
        finished.append(not scope.cancelled_caught)

    now, finished = anyio.current_time(), []
    async with anyio.create_task_group() as streams:
        streams.start_soon(pause, 0.02)
        await anyio.sleep(0.001)
        streams.start_soon(pause, 5)
    assert finished == [False, True]


@pytest.mark.parametrize(("streams", "longest"), [(40, QUIET_PAUSE), (320, BUSY_PAUSE)])
@virtual_time
async def test_many_streams_on_a_late_loop_are_read_less_often_until_it_recovers(
    monkeypatch, streams, longest
):
    async def read_on():
        while (now := anyio.current_time()) < began + 7:
            await read_pacer().pause(began - 10, now)

    def late_at_first(deadline):
        pauses.append(deadline - anyio.current_time())
        return sleep_until(deadline + (0.025 if deadline < began + 2 else 0))

    began, pauses, sleep_until = anyio.current_time(), [], anyio.sleep_until
    monkeypatch.setattr(anyio, "sleep_until", late_at_first)
    async with anyio.create_task_group() as tasks:
        for number in range(streams):
            tasks.start_soon(read_on)
            if number % 20 == 0:
                await anyio.sleep(0.01)
    assert max(pauses) == pytest.approx(longest, abs=0.011)
    assert pauses[-1] <= QUIET_PAUSE + 1e-6
