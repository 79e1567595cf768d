import anyio
import pytest

from smarthole_actors import InvalidInput, ViewLagged, open_runtime
from tests.hosts import arrived, obey, types
from tests.support import until_blocked, virtual_time


@virtual_time
async def test_a_view_gets_its_own_key_from_when_it_opened(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        await runtime.ask("a", "before")
        async with runtime.view("a") as one, runtime.view("a") as two, runtime.view_all() as every:
            await runtime.ask("a", "say:x say:y bye")
            await runtime.ask("b", "elsewhere")
            events = await arrived(one)
            assert types(events) == ["message", "delta", "delta", "reply", "ended"]
            assert await arrived(two) == events
            assert [event.key for event in await arrived(every)] == ["a"] * 5 + ["b"] * 2
            assert runtime.statistics().views == 3
        assert runtime.statistics().views == 0


@virtual_time
async def test_resuming_from_any_event_misses_and_repeats_nothing(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        async with runtime.view_all() as view:
            for key, text in (
                ("a", "say:x bye"),
                ("b", "fail"),
                ("a", "say:1 say:2 hang"),
                ("b", "hi"),
            ):
                await runtime.tell(key, text)
                await until_blocked()
            events = await arrived(view)
        still_known = [event for event in events if event.type != "delta" or event.text != "x"]
        for event in events:
            async with runtime.view_all(after=event.cursor) as view:
                resumed = await arrived(view)
            later = [each for each in events[events.index(event) + 1 :] if each in still_known]
            for is_delta in (True, False):
                got, wanted = (
                    [each for each in found if (each.type == "delta") is is_delta]
                    for found in (resumed, later)
                )
                if is_delta:
                    assert "".join(e.text for e in got) == "".join(e.text for e in wanted)
                else:
                    assert [e.cursor for e in got] == [e.cursor for e in wanted]
                    assert got == wanted
        await runtime.cancel("a")


@virtual_time
async def test_joining_mid_turn_gives_the_text_so_far(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        await runtime.tell("a", "say:one say:two sleep:5 say:three")
        await runtime.ask("b", "sleep:1")
        async with runtime.view("a") as view:
            so_far = await anext(view)
        async with runtime.view("a", after=so_far.cursor) as view:
            await runtime.wait_settled()
            rest = await arrived(view)
    assert (so_far.type, so_far.text) == ("delta", "onetwo")
    assert (types(rest), rest[0].text) == (["delta", "reply"], "three")


@pytest.mark.parametrize("read", range(4))
@virtual_time
async def test_a_view_that_joined_mid_turn_can_resume_before_it_has_read_all(configure, read):
    async with open_runtime(configure(), responder=obey) as runtime:
        for key in "abc":
            await runtime.tell(key, f"say:{key} sleep:5")
            await until_blocked()
        await runtime.ask("d", "moves the position on")
        async with runtime.view_all() as view:
            events = [await anext(view) for _ in range(read)]
        async with runtime.view_all(after=view.cursor) as view:
            events += await arrived(view)
    assert [(event.type, event.text) for event in events] == [("delta", key) for key in "abc"]


@virtual_time
async def test_a_cursor_survives_a_restart(with_vault):
    async with open_runtime(with_vault(), responder=obey) as runtime:
        seen = await runtime.ask("a", "seen")
        await runtime.ask("a", "missed")
    async with (
        open_runtime(with_vault(), responder=obey) as runtime,
        runtime.view("a", after=seen.cursor) as view,
    ):
        await runtime.ask("a", "live")
        assert [e.text for e in await arrived(view)] == ["missed", "re missed", "live", "re live"]


@virtual_time
async def test_a_view_that_falls_behind_is_told_and_can_resume(configure):
    texts = []

    async def read(view):
        async for event in view:
            texts.append(event.text)

    async with open_runtime(configure(), responder=obey) as runtime:
        async with runtime.view("a") as view:
            for number in range(700):
                await runtime.ask("a", str(number))
            await until_blocked()
            assert runtime.statistics().views == 0
            with pytest.raises(ViewLagged) as caught:
                await read(view)
        assert len(texts) == 1_024
        async with runtime.view("a", after=caught.value.cursor) as view:
            texts += [event.text for event in await arrived(view)]
    assert texts == [text for number in range(700) for text in (str(number), f"re {number}")]


@virtual_time
async def test_a_reader_who_keeps_up_is_not_overrun_by_a_burst(configure):
    async with open_runtime(configure(), responder=obey) as runtime, runtime.view_all() as view:
        async with anyio.create_task_group() as senders:
            for key in range(1_500):
                senders.start_soon(runtime.tell, str(key), "bye")
            events = [await anext(view) for _ in range(4_500)]
        assert [int(event.cursor) for event in events] == sorted({int(e.cursor) for e in events})


@virtual_time
async def test_a_view_is_safe_in_a_generator_and_finishes_with_the_runtime(configure):
    async def stream():
        async with runtime.view("a") as view:
            yield "open"
            async for event in view:
                yield event.type

    async with open_runtime(configure(), responder=obey) as runtime:
        events = stream()
        async with anyio.create_task_group() as other_task:
            other_task.start_soon(anext, events)
        await runtime.tell("a", "sleep:1")
    assert [kind async for kind in events] == ["message", "reply"]


@virtual_time
async def test_misuse_is_named():
    async with open_runtime() as runtime:
        for cursor in ("", "abc", "-1", "1" * 30, 5):
            with pytest.raises(InvalidInput, match="not a cursor"):
                runtime.view("a", after=cursor)
        with pytest.raises(InvalidInput, match="key must be a str"):
            runtime.view(None)
        with pytest.raises(InvalidInput, match="Enter the view first"):
            await anext(runtime.view("a"))


def token_by_token(count, pause):
    async def respond(turn):
        for number in range(count):
            emitted[number] = anyio.current_time()
            await turn.emit(f"{number} ")
            await anyio.sleep(pause)

    emitted = {}
    return respond, emitted


@pytest.mark.parametrize(("pause", "most_deltas"), [(0, 2), (0.002, 12), (0.05, 200)])
@virtual_time
async def test_the_first_text_goes_at_once_and_later_text_is_joined_briefly(pause, most_deltas):
    respond, emitted = token_by_token(200, pause)
    deltas, lateness = [], []
    async with open_runtime(responder=respond) as runtime, runtime.view("a") as view:
        await runtime.tell("a", "go")
        while (event := await anext(view)).type != "reply":
            if event.type == "delta":
                deltas.append(event.text)
                lateness += [anyio.current_time() - emitted[int(n)] for n in event.text.split()]
    assert (deltas[0], lateness[0]) == ("0 ", 0)
    assert "".join(deltas) == event.text
    assert len(deltas) <= most_deltas
    assert max(lateness) <= (0.0401 if pause < 0.04 else 0)


@virtual_time
async def test_held_text_keeps_its_place_and_the_next_reply_starts_at_once(configure):
    async def respond(turn):
        for piece in "abc":
            await turn.emit(piece)
        turn.record_tool_call("look")
        await turn.emit("d")

    async with open_runtime(configure(), responder=respond) as runtime, runtime.view("a") as view:
        for _ in range(2):
            await runtime.ask("a", "go")
            shown = [getattr(event, "text", event.type) for event in await arrived(view)]
            assert shown == ["go", "a", "bc", "tool", "d", "abcd"]


@virtual_time
async def test_a_responder_that_only_emits_lets_other_tasks_run():
    async def respond(turn):
        while True:
            turn.record_tool_call("look")
            await turn.emit("x")

    async with open_runtime(responder=respond) as runtime, runtime.view("a") as view:
        await runtime.tell("a", "go")
        while (await anext(view)).type != "delta":
            pass
        assert await runtime.cancel("a")


@virtual_time
async def test_a_slow_reader_gets_joined_deltas_in_place_of_an_error():
    respond, _ = token_by_token(2_000, 0.05)
    async with open_runtime(responder=respond) as runtime, runtime.view("a") as view:
        await runtime.tell("a", "go")
        await anyio.sleep(90.01)
        _, *deltas = await arrived(view)
        async with runtime.view("a", after=view.cursor) as resumed:
            await runtime.wait_settled()
            *rest, reply = await arrived(resumed)
    assert len(deltas) == 3
    assert "".join(delta.text for delta in deltas + rest) == reply.text
