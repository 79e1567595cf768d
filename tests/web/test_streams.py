import anyio

from smarthole_actors import Settings, open_runtime
from smarthole_actors.views import view
from smarthole_actors.web import Access, ChatApp, streams
from tests.hosts import obey
from tests.support import real_time
from tests.web.serving import TOKEN, events, listening, serving


def outline(events):
    return [(event["type"], event.get("text")) for event in events]


@real_time
async def test_every_kind_of_event_arrives_and_only_the_keys_own(configure):
    text = "two\n\ndata: lines\u2028 bye"

    async def respond(turn):
        turn.record_tool_call("look", {"for": "milk"}, error="none left")
        await turn.emit("Hm")
        return await obey(turn)

    settings = configure(enable_conversation_retrospection=True)
    async with serving(settings, respond) as (client, runtime), events(client) as stream:
        await runtime.ask("bob", "Not hers")
        await runtime.tell("ann", "fail")
        failed = await stream.until("turn_failed")
        await runtime.tell("ann", text, data="HOST")
        got = await stream.until("retrospection")
    assert failed[-1]["error"] == "ValueError: boom"
    assert outline(got[:-1]) == [
        ("message", text),
        ("tool", None),
        ("delta", "Hm"),
        ("reply", f"re {text}"),
        ("ended", None),
    ]
    assert got[1]["call"]["arguments"] == {"for": "milk"}
    assert {event["key"] for event in failed + got} == {"ann"}
    assert stream.last_id == got[-1]["cursor"]
    assert "HOST" not in str(got)


@real_time
async def test_a_stream_resumes_without_gaps_or_repeats_also_after_a_restart(with_vault):
    async with serving(with_vault()) as (client, runtime):
        await runtime.ask("ann", "Before")
        async with events(client) as quiet:
            pass
        await runtime.ask("ann", "One")
        async with events(client, last_event_id=quiet.last_id) as first:
            assert outline(await first.until("message")) == [("message", "One")]
        await runtime.ask("ann", "Two")
    async with (
        serving(with_vault()) as (client, _),
        events(client, f"/api/chats/ann/events?after={first.last_id}") as second,
    ):
        got = await second.until("reply") + await second.until("reply")
    assert outline(got) == [("reply", "re One"), ("message", "Two"), ("reply", "re Two")]


@real_time
async def test_a_reader_that_falls_behind_misses_nothing(monkeypatch):
    monkeypatch.setattr(view, "BUFFER_SIZE", 2)

    async def respond(turn):
        for number in range(50):
            turn.record_tool_call(str(number))
        await seen.wait()

    seen = anyio.Event()
    async with serving(None, respond) as (client, runtime), events(client) as stream:
        await runtime.tell("ann", "Go")
        names = [(await stream.until("tool"))[-1]["call"]["name"] for _ in range(50)]
        seen.set()
        assert outline(await stream.until("reply")) == [("reply", "")]
    assert names == [str(number) for number in range(50)]


@real_time
async def test_streams_are_limited_and_one_that_is_left_frees_its_place(monkeypatch):
    monkeypatch.setattr(streams, "STREAMS_PER_KEY", 1)
    async with serving() as (client, runtime):
        async with events(client):
            assert (await client.get("/api/chats/ann/events")).status_code == 429
        while runtime.statistics().views:
            await client.get("/api/session")
        answer = await client.head("/api/chats/ann/events")
        assert answer.headers["content-type"] == "text/event-stream"


@real_time
async def test_leaving_attach_ends_the_streams():
    app = ChatApp(token=TOKEN)
    async with listening(app) as client, open_runtime() as runtime:
        attached = app.attach(runtime)
        await attached.__aenter__()
        async with events(client) as stream:
            await attached.__aexit__(None, None, None)
            assert await stream.frame() is None


@real_time
async def test_a_stream_has_a_heartbeat_until_its_reader_loses_access(monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.01)
    access = Access("ann")
    async with serving(authorize=lambda _: access) as (client, _), events(client) as stream:
        assert await stream.frame() == {}
        access = Access("bob")
        assert await stream.until("the end") == []


@real_time
async def test_retrospections_can_be_kept_from_a_visitor():
    settings = Settings(enable_conversation_retrospection=True)
    access = Access("ann", retrospections=False)
    async with (
        serving(settings, authorize=lambda _: access) as (client, runtime),
        events(client) as stream,
    ):
        await runtime.ask("ann", "bye")
        await runtime.wait_settled()
        assert (await runtime.history("ann"))[0].retrospection
        await runtime.ask("ann", "Again")
        got = await stream.until("reply") + await stream.until("reply")
        ended, _ = (await client.get("/api/chats/ann/conversations")).json()["conversations"]
    assert [event["type"] for event in got] == ["message", "reply", "ended", "message", "reply"]
    assert (ended["title"], ended["retrospection"]) == (None, None)
