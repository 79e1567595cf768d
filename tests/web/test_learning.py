from smarthole_actors import open_runtime
from smarthole_actors.web import Access, ChatApp
from tests.hosts import obey
from tests.support import real_time
from tests.web.serving import events, listening, serving


def by_name(request):
    name = request.headers.get("x-name", "root")
    return Access("room", user=name, operator=name == "root")


@real_time
async def test_in_a_shared_chat_each_user_reaches_only_their_own_memories(with_vault):
    async def call(name, method, route, /, **body):
        path, headers = f"/api/chats/room/{route}", {"x-name": name}
        return await client.request(method, path, json=body, headers=headers)

    async def memories(name):
        return (await call(name, "GET", "memories")).json()["memories"]

    async with (
        serving(with_vault(enable_memories=True), authorize=by_name) as (client, runtime),
        events(client, "/api/chats/room/events", x_name="bob") as bobs,
    ):
        reply = await runtime.ask("room", "Remember that I live in Oslo. bye", user="ann")
        await runtime.wait_settled()
        (memory,) = await memories("ann")
        assert memory["conversation_id"] == reply.conversation_id
        name = memory["name"]
        assert await memories("bob") == []
        assert (await call("bob", "POST", "forget-memory", name=name)).json()["forgotten"] is False
        assert (await call("bob", "POST", "memories", name=name, text="No")).status_code == 422
        assert (await call("bob", "POST", "memories", text="No", user="ann")).status_code == 422
        await call("ann", "POST", "memories", name=name, text="Lives in Bergen")
        assert [each["text"] for each in await memories("ann")] == ["Lives in Bergen"]
        assert (await call("ann", "POST", "forget-memory", name=name)).json()["forgotten"] is True
        await runtime.reconfigure(enable_memories=False)
        assert (await call("ann", "POST", "memories", text="More")).status_code == 409
        await runtime.ask("room", "Hi", user="ann")
        got = await bobs.until("reply") + await bobs.until("reply")
    assert "memory_saved" not in [event["type"] for event in got]


@real_time
async def test_a_memory_comes_back_as_it_was_typed(with_vault):
    texts = [
        "I use List<int> and <b>bold</b>",
        r"My notes are in C:\notes\*.md",
        "Write ![alt](url), 100%% and $$",
        "My template has <% tp.date %> and `$= dv.x`",
        "Wrap names in <name> tags" + ", and keep them there" * 20,
    ]
    path = "/api/chats/ann/memories"
    async with serving(with_vault(enable_memories=True)) as (client, _):
        for text in texts:
            await client.post(path, json={"text": text})
        found = (await client.get(path)).json()["memories"]
    assert sorted(each["text"] for each in found) == sorted(texts)


@real_time
async def test_in_a_shared_chat_each_user_sees_only_their_own_timers_and_the_chats():
    async def respond(turn):
        turn.schedule(turn.text, after="1h")

    async def timers(name):
        answer = await client.get("/api/chats/room/timers", headers={"x-name": name})
        return {each["name"] for each in answer.json()["timers"]}

    async with serving(None, respond, authorize=by_name) as (client, runtime):
        await runtime.schedule("room", "stand-up", after="1h")
        await runtime.ask("room", "doctor", user="ann")
        assert await timers("bob") == {"stand-up"}
        assert await timers("ann") == await timers("root") == {"stand-up", "doctor"}


@real_time
async def test_the_operators_routes_answer_without_a_vault_too(configure):
    async with serving(configure()) as (client, runtime):
        await client.post("/api/chats/ann/messages", json={"text": "fail"})
        await runtime.end("ann")
        (conversation,) = await runtime.history("ann")
        found = (await client.get("/api/findings")).json()
        assert (await client.get("/api/pending")).json() == {"changes": []}
        jobs = (await client.get("/api/jobs")).json()
        assert jobs == {"failed": 0, "owed": 0, "jobs": [], "chats": []}
        assert (await client.get("/api/chats/ann/memories")).json() == {"memories": []}
        assert (await client.post("/api/pending/reject", json={"id": "x"})).status_code == 422
    assert [each["kind"] for each in found["findings"]["ranked"]] == ["failed_turn"]
    assert found["conversations"] == {conversation.id: {"key": "ann", "title": "fail"}}


@real_time
async def test_an_operator_is_led_only_to_the_chats_that_they_may_use():
    async def archive(_context):
        raise ValueError("refused")

    app = ChatApp(authorize=by_name)
    async with (
        listening(app) as client,
        open_runtime(responder=obey, reflections=[archive]) as runtime,
        app.attach(runtime),
    ):
        for key in ("room", "ann"):
            await runtime.tell(key, "fail")
            await runtime.end(key)
        await runtime.wait_settled()
        jobs, found = [(await client.get(f"/api/{each}")).json() for each in ("jobs", "findings")]
    assert (len(jobs["jobs"]), jobs["chats"]) == (2, ["room"])
    assert found["findings"]["conversations"] == 2
    assert [each["key"] for each in found["conversations"].values()] == ["room"]
