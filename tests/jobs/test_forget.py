import anyio
import pytest

from smarthole_actors import InvalidInput, RetryAfter, WouldDeadlock, open_runtime
from smarthole_actors.llm import Completion
from smarthole_actors.testing import Delayed, ScriptedModel
from tests.hosts import arrived, entry_ids, obey, transcripts
from tests.support import real_time, until_blocked, virtual_time

ON = {"enable_conversation_retrospection": True}


class Parrot:
    async def complete(self, request, on_text=None):
        return Completion(request.messages[0].text)


def files_holding(vault, word):
    return [p.name for p in vault.rglob("*") if p.is_file() and word.encode() in p.read_bytes()]


@real_time
async def test_no_byte_of_the_user_is_left_in_the_vault(with_vault):
    settings = with_vault(**ON, retention_count=1)
    async with open_runtime(settings, responder=obey, model=lambda _: Parrot()) as runtime:
        for _ in range(3):
            await runtime.ask("mallory", "zanzibar bye", data={"also": "zanzibar"})
        await runtime.ask("room", "hello", user="bob")
        await runtime.ask("room", "zanzibar bye", user="mallory")
        kept = await runtime.ask("bob", "bye")
        await runtime.wait_settled()
        own = settings.vault / ".smarthole"
        (own / "retrospection.md").rename(own / "retrospection-2026-01-01.md")
        await runtime.ask("mallory", "zanzibar bye")
        await runtime.ask("mallory", "zanzibar still open")
        await runtime.wait_settled()
        assert len(files_holding(settings.vault, "zanzibar")) >= 3

        forgotten = await runtime.forget("mallory")

        assert files_holding(settings.vault, "zanzibar") == []
        assert files_holding(settings.vault, "mallory") == []
        assert (forgotten.messages, forgotten.entries) == (3, 5)
        assert "1 shared conversation" in forgotten.not_removed[0]
        assert kept.conversation_id in (own / "retrospection-2026-01-01.md").read_text()
        assert await transcripts(runtime, "room") == [["hello", "re hello"]]
        assert runtime.statistics().open_conversations == 0


@virtual_time
async def test_nothing_in_flight_is_written_back(configure):
    delivered = []

    async def deliver(outcome):
        await anyio.sleep(20)
        delivered.append(outcome.text)

    model = ScriptedModel(default=Delayed(20, "A review."))
    settings = configure(**ON, max_concurrent_reflections=1)
    async with open_runtime(settings, responder=obey, model=model, deliver=deliver) as runtime:
        start = await runtime.ask("other", "hush")
        for text in ("reviewing bye", "owed bye", "sleep:20 bye", "queued"):
            await runtime.tell("ann", text, message_id=text)
        await until_blocked()
        forgotten = await runtime.forget("ann")
        assert (forgotten.messages, anyio.current_time()) == (4, 0)
        await anyio.sleep(100)
        assert (await runtime.history("ann"), await runtime.jobs(), delivered) == ([], [], [])
        async with runtime.view_all(after=start.cursor) as view:
            assert await arrived(view) == []
        assert (await runtime.ask("ann", "new", message_id="queued")).text == "re new"
    assert len(model.requests) == 1
    assert settings.vault is None or entry_ids(settings) == []


@virtual_time
async def test_an_open_group_chat_goes_on_without_the_user(configure):
    histories = []

    async def respond(turn):
        histories.append([message.text for message in turn.history])
        return f"re {turn.text}"

    async with open_runtime(configure(), responder=respond) as runtime:
        first = await runtime.ask("room", "from ann", user="ann")
        await runtime.ask("room", "from bob", user="bob")
        await runtime.forget("ann")
        assert (
            await runtime.ask("room", "more", user="bob")
        ).conversation_id == first.conversation_id
    assert histories[-1] == ["from bob", "re from bob"]


@virtual_time
async def test_what_cannot_be_removed_is_reported_and_found_again(with_vault):
    settings = with_vault(**ON)
    path = settings.vault / ".smarthole" / "retrospection.md"
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("ann", "bye")
        await runtime.wait_settled()
        path.rename(path.with_suffix(".away"))
        path.mkdir()
        assert "retrospection.md" in (await runtime.forget("ann")).not_removed[0]
        path.rmdir()
        path.with_suffix(".away").rename(path)
        assert (await runtime.forget("ann")).entries == 1
        nobody = await runtime.forget("nobody")
        assert (nobody.messages, nobody.jobs, nobody.entries) == (0, 0, 0)


@virtual_time
async def test_mail_sent_behind_the_call_is_new_and_is_answered(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        await runtime.ask("room", "old", user="ann")
        await runtime.tell("room", "sleep:5", user="bob")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(runtime.forget, "ann")
            await anyio.sleep(1)
            assert (await runtime.ask("room", "new", user="ann")).text == "re new"
        assert await transcripts(runtime, "room") == [["sleep:5", "re sleep:5", "new", "re new"]]


@virtual_time
async def test_waiting_senders_and_queued_records_go_too(configure):
    async def send_late():
        with pytest.raises(InvalidInput, match="forgotten"):
            await runtime.tell("room", "late", user="ann", message_id="sent twice")

    async with (
        open_runtime(configure(mailbox_size=1), responder=obey) as runtime,
        anyio.create_task_group() as tasks,
    ):
        for key in ("room", "hall"):
            await runtime.tell(key, "sleep:5", user="bob")
        await runtime.tell("room", "queued", user="bob")
        tasks.start_soon(send_late)
        tasks.start_soon(send_late)
        tasks.start_soon(lambda: runtime.record("hall", "user", "noted", user="ann"))
        await until_blocked()
        await runtime.forget("ann")
        await runtime.wait_settled()
        history = await runtime.history("room") + await runtime.history("hall")
        assert {message.user for each in history for message in each.messages} == {"bob", None}


@virtual_time
async def test_a_long_turn_in_one_chat_keeps_no_delivery_alive_in_another(configure):
    delivered = []

    async def deliver(outcome):
        await anyio.sleep(5)
        delivered.append(outcome.user)

    async with open_runtime(configure(), responder=obey, deliver=deliver) as runtime:
        await runtime.ask("room", "hush", user="ann")
        await runtime.tell("room", "sleep:50", user="bob")
        for key in "abcdefgh":
            await runtime.ask(key, "hello", user="ann")
        await runtime.forget("ann")
        await runtime.wait_settled()
    assert delivered == ["bob"]


@pytest.mark.parametrize("caller", ["deliver", "reflection", "impatient host"])
@virtual_time
async def test_it_finishes_although_its_caller_is_cancelled(with_vault, caller):
    async def deliver(outcome):
        if caller == "deliver" and outcome.text == "re last bye":
            await runtime.forget("ann")

    async def tidy(context):
        if caller == "reflection" and context.conversation.messages[0].text == "last bye":
            await runtime.forget("ann")

    settings = with_vault(**ON)
    async with open_runtime(
        settings, responder=obey, deliver=deliver, reflections=[tidy]
    ) as runtime:
        await runtime.ask("room", "first bye", user="ann")
        await runtime.wait_settled()
        assert len(entry_ids(settings)) == 1
        await runtime.tell("room", "sleep:5", user="bob")
        await runtime.ask("ann", "last bye")
        if caller == "impatient host":
            with anyio.move_on_after(1):
                await runtime.forget("ann")
        await runtime.wait_settled()
        assert (entry_ids(settings), await runtime.history("ann")) == ([], [])


@virtual_time
async def test_a_users_own_turn_cannot_forget_them():
    async def respond(turn):
        with pytest.raises(WouldDeadlock, match="from outside"):
            await runtime.forget(turn.user)
        return "still here"

    async with open_runtime(responder=respond) as runtime:
        assert (await runtime.ask("ann", "forget me")).text == "still here"


@virtual_time
async def test_replies_that_waited_behind_the_users_go_out(configure):
    async def deliver(outcome):
        if outcome.user == "ann":
            raise RetryAfter(30)
        delivered.append(outcome.text)

    delivered = []
    async with open_runtime(configure(), responder=obey, deliver=deliver) as runtime:
        for user in ("ann", "bob"):
            await runtime.ask("room", user, user=user)
        await anyio.sleep(1)
        await runtime.forget("ann")
        await runtime.wait_settled()
        assert delivered == ["re bob"]


@virtual_time
async def test_records_about_the_user_and_titles_go_from_shared_chats(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for key in ("noted", "titled"):
            await runtime.ask(key, "hello", user="bob")
        await runtime.record("noted", "system", "SECRET", user="ann")
        await runtime.ask("titled", "SECRET", user="ann")
        await runtime.end("titled", title="SECRET")
        await runtime.ask("own", "SECRET", user="ann")
        await runtime.record("own", "assistant", "SECRET", user="staff")
        await runtime.forget("ann")
        for key in ("noted", "titled"):
            assert await transcripts(runtime, key) == [["hello", "re hello"]]
            assert "SECRET" not in repr(await runtime.history(key))
        assert await runtime.history("own") == []


@virtual_time
async def test_a_state_that_outlasts_its_conversations_goes_only_with_its_one_user(configure):
    async def respond(turn):
        turn.state["cart"] = turn.user
        turn.end_conversation()

    settings = configure(retention_age="1h", dedupe_window="1h")
    async with open_runtime(settings, responder=respond) as runtime:
        for key, user in (("chat:1", "ann"), ("chat:2", "ann"), ("room", "bob"), ("room", "ann")):
            await runtime.ask(key, "hi", user=user)
        await anyio.sleep(3 * 3600)
        assert await runtime.conversations() == []
        await runtime.forget("ann")
        states = [await runtime.state(key) for key in ("chat:1", "chat:2", "room")]
    assert states == [{}, {}, {"cart": "ann"}]
