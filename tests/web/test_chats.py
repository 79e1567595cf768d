import base64

import pytest

from smarthole_actors import Settings, open_runtime
from smarthole_actors.web import Access, ChatApp
from tests.hosts import obey, transcripts
from tests.support import real_time
from tests.web.serving import TOKEN, events, listening, serving

MESSAGES = "/api/chats/ann/messages"


@real_time
async def test_a_message_is_accepted_once_and_its_reply_can_be_waited_for(configure):
    async with serving(configure()) as (client, runtime):
        message = {"text": "Héllo", "id": "m1"}
        first, again = [await client.post(MESSAGES, json=message) for _ in range(2)]
        reply = await client.post(MESSAGES, json=message, params={"reply": "true"})
        failed = await client.post(MESSAGES, json={"text": "fail"}, params={"reply": "true"})
        assert await transcripts(runtime, "ann") == [["Héllo", "re Héllo", "fail"]]
    assert (first.status_code, again.status_code, reply.status_code) == (202, 202, 200)
    assert first.json() == {"key": "ann", "message_id": "m1", "duplicate": False}
    assert again.json()["duplicate"] is True
    assert reply.json().items() >= {"type": "reply", "text": "re Héllo", "message_id": "m1"}.items()
    assert failed.status_code == 502
    assert "ValueError: boom" in failed.json()["error"]


@real_time
async def test_status_cancel_and_end():
    async def status():
        return (await client.get("/api/chats/ann/status")).json()

    async with serving() as (client, runtime), events(client) as stream:
        assert (await status()).items() >= {"conversation_id": None, "busy": False}.items()
        await client.post(MESSAGES, json={"text": "say:Half hang"})
        await stream.until("delta")
        assert (await status()).items() >= {"busy": True, "idle_at": None}.items()
        assert (await client.get("/api/statistics")).json()["running_turns"] == 1
        cancels = [await client.post("/api/chats/ann/cancel") for _ in range(2)]
        assert [each.json()["cancelled"] for each in cancels] == [True, False]
        (conversation,) = await runtime.history("ann")
        assert (await status())["idle_at"] == f"{conversation.idle_at:%FT%T.%f}"[:-3] + "Z"
        assert (await client.post("/api/chats/ann/end", json={"title": "Done"})).status_code == 200
        assert (await runtime.history("ann"))[0].title == "Done"
        assert (await client.post("/api/chats/ann/end")).status_code == 200


@real_time
async def test_conversations_come_in_pages_and_without_the_hosts_data():
    async def page(**params):
        answer = (
            await client.get("/api/chats/a%2Fb%20%C3%A9%3F/conversations", params=params)
        ).json()
        return [each["messages"][0]["text"] for each in answer["conversations"]], answer["more"]

    async with serving() as (client, runtime):
        ids = [
            (await runtime.ask("a/b é?", f"{n} bye", data="HOST")).conversation_id for n in "123"
        ]
        assert await page() == (["1 bye", "2 bye", "3 bye"], False)
        assert await page(limit=2) == (["2 bye", "3 bye"], True)
        assert await page(limit=1, before=ids[2]) == (["2 bye"], True)
        assert await page(before=ids[1]) == (["1 bye"], False)
        assert await page(before="dropped") == ([], False)
        assert "HOST" not in (await client.get("/api/chats/a/b é%3F/conversations")).text


@real_time
async def test_paging_back_gives_each_conversation_once_and_reads_only_as_far_as_it_must():
    async def history(key, *, limit=None):
        read.append(len(found := await real_history(key, limit=limit)))
        return found

    async with serving() as (client, runtime):
        ids = [(await runtime.ask("ann", "bye")).conversation_id for _ in range(25)]
        read, real_history, runtime.history = [], runtime.history, history
        seen, more = ids[-1:], True
        while more:
            params = {"limit": 2, "before": seen[0]}
            page = (await client.get("/api/chats/ann/conversations", params=params)).json()
            seen, more = [each["id"] for each in page["conversations"]] + seen, page["more"]
    assert seen == ids
    assert read[0] == 6


@real_time
async def test_a_full_mailbox_is_429():
    async with serving(Settings(mailbox_size=1, shutdown_grace=0)) as (client, _):
        answers = [await client.post(MESSAGES, json={"text": "hang"}) for _ in range(3)]
    assert [each.status_code for each in answers] == [202, 202, 429]
    assert answers[2].headers["retry-after"] == "1"
    assert answers[2].json() == {"error": "This chat's mailbox is full. Try again after a reply."}


@real_time
async def test_malformed_and_oversized_input_is_refused_with_its_cause():
    async def endless():
        for _ in range(33):
            yield b" " * 1_000_000

    cases = [
        (b"{", 400, "not valid JSON"),
        (b'{"text": "\xff"}', 400, "not valid JSON"),
        (b"[" * 100_000, 400, "not valid JSON"),
        (b'{"text": ' + b"1" * 5_000 + b"}", 400, "not valid JSON"),
        (b"[]", 422, "must be a JSON object"),
        (b"", 422, "text: It is missing"),
        (b'{"text": 5}', 422, "text: Input should be a valid string"),
        (b'{"text": " "}', 422, "empty or blank"),
        (b'{"text": "a", "id": ""}', 422, "message_id is empty"),
        (b'{"text": "a", "id": "m1:reply"}', 422, "belong to replies"),
        (b'{"text": "a", "id": 5}', 422, "id: Input should be a valid string"),
        (b'{"text": "a", "user": "bob"}', 422, "user: Extra inputs"),
        (b'{"text": "%s"}' % ("é" * 51).encode(), 413, "limit of 100 bytes"),
        (b" " * 33_000_000, 413, "body is larger"),
        (endless(), 413, "body is larger"),
    ]
    async with serving(Settings(max_message_bytes=100)) as (client, runtime):
        for body, status, cause in cases:
            answer = await client.post(MESSAGES, content=body)
            assert (answer.status_code, cause in answer.json()["error"]) == (status, True), cause
        for path, status in [
            ("chats/ann/conversations?limit=0", 422),
            ("chats/ann/events?after=nonsense", 422),
            ("chats//conversations", 422),
            ("chats/ann/messages", 405),
            ("nothing", 404),
        ]:
            answer = await client.get(f"/api/{path}")
            assert (answer.status_code, list(answer.json())) == (status, ["error"])
        assert answer.json()["error"] == "There is no route '/api/nothing'."
        assert await runtime.history("ann") == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@real_time
async def test_a_body_as_powershell_saves_it_is_read(encoding):
    async with serving() as (client, _):
        body = '{\r\n"text": "thé"}\r\n'.encode(encoding)
        answer = await client.post(f"{MESSAGES}?reply=1", content=body)
    assert answer.json()["text"] == "re thé"


@real_time
async def test_the_chat_routes_need_no_more_than_the_six_public_calls():
    class Remote:
        def __init__(self, runtime):
            for name in ("ask", "tell", "end", "cancel", "history", "view"):
                setattr(self, name, getattr(runtime, name))

    app = ChatApp(token=TOKEN)
    async with (
        listening(app) as client,
        open_runtime(responder=obey) as runtime,
        app.attach(Remote(runtime)),
        events(client) as stream,
    ):
        await client.post(MESSAGES, json={"text": "Hi"})
        assert (await stream.until("reply"))[-1]["text"] == "re Hi"
        assert (await client.get("/api/session")).json()["operator"] is False
        assert (await client.get("/api/settings")).status_code == 501


def attached(content, media_type="text/html"):
    return {"content": base64.encodebytes(content).decode(), "media_type": media_type, "name": "a"}


@real_time
async def test_attachments_go_in_up_to_the_limit_and_come_back_only_as_downloads(configure):
    async def respond(turn):
        return str([(each.media_type, len(each.content)) for each in turn.attachments])

    async def send(*attachments):
        return await client.post(f"{MESSAGES}?reply=true", json={"attachments": attachments})

    page, limit = b"<script>1</script>", 20 << 20
    async with serving(configure(), respond) as (client, runtime):
        reply = await send(attached(page), attached(bytes(limit - len(page)), "image/png"))
        assert reply.json()["text"] == str([("text/html", 18), ("image/png", limit - 18)])
        for attachment, status, cause in [
            (attached(bytes(limit + 1)), 413, "limit of 20 MiB"),
            (attached(b""), 422, "is empty"),
            (attached(page, "html"), 422, "no media type"),
            (attached(page) | {"content": "data:,é"}, 422, "not valid base64"),
        ]:
            answer = await send(attachment)
            assert (answer.status_code, cause in answer.json()["error"]) == (status, True), cause
        id_ = (await runtime.history("ann"))[0].messages[0].attachments[0].id
        own, foreign = [
            await client.get(f"/api/chats/{key}/attachment?id={id_}") for key in ("ann", "bob")
        ]
    assert (own.content, foreign.status_code) == (page, 404)
    assert own.headers["content-type"] == "application/octet-stream"
    assert own.headers["content-disposition"] == "attachment"


@real_time
async def test_withdrawing_deciding_and_rating_follow_the_visitors_rights():
    async def respond(turn):
        if turn.text == "ask":
            turn.request_approval("refund", {})
        return f"approved: {turn.decision.approved}" if turn.decision else await obey(turn)

    def authorize(request):
        name = request.headers.get("x-name")
        return Access("room", user=name, approvals=name == "cy")

    async def post(name, route, **body):
        return await client.post(f"/api/chats/room/{route}", json=body, headers={"x-name": name})

    async with serving(None, respond, authorize=authorize) as (client, runtime):
        for text in ("hang", "Two"):
            await post("ann", "messages", text=text, id=text)
        waiting = (await client.get("/api/chats/room/unanswered")).json()
        assert [each["id"] for each in waiting["messages"]] == ["hang", "Two"]
        assert (await post("bob", "withdraw", id="Two")).status_code == 403
        assert (await post("ann", "withdraw", id="Two")).json()["withdrawn"] is True
        await runtime.cancel("room")

        reply = await runtime.ask("room", "ask", user="ann")
        assert (await client.get("/api/chats/room/status")).json()["busy"] is False
        decision = {"id": reply.approvals[0].id, "approve": True}
        assert (await post("ann", "decide", **decision)).status_code == 403
        assert (await post("cy", "decide", **decision)).json()["text"] == "approved: True"

        others = (await runtime.ask("bob", "Hi")).conversation_id
        for id_, score, status in [(others, 1, 404), (reply.conversation_id, 2, 422)]:
            answer = await post("ann", "rate", conversation_id=id_, score=score)
            assert answer.status_code == status
        await post("ann", "rate", conversation_id=reply.conversation_id, score=1)
        assert [(await runtime.history(key))[0].score for key in ("room", "bob")] == [1, None]


@real_time
async def test_search_finds_only_the_chats_own_conversations_in_pages(configure):
    async def search(**params):
        answer = (await client.get("/api/chats/ann/search", params=params)).json()
        return [each["title"] for each in answer["found"]], answer["more"]

    async with serving(configure()) as (client, runtime):
        await runtime.ask("bob", "Café 0 bye")
        ids = [(await runtime.ask("ann", f"Café {n} bye")).conversation_id for n in "123"]
        assert await search(q="CAFE", limit=2) == (["Café 3 bye", "Café 2 bye"], True)
        assert await search(q="CAFE", before=ids[1]) == (["Café 1 bye"], False)
        assert (await client.get("/api/chats/ann/search?q=+")).status_code == 422
