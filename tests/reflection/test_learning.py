"""The parts together, in a runtime."""

import threading

import anyio
import pytest

from smarthole_actors import Agent, InvalidSettings, Settings, TurnFailed, open_runtime
from smarthole_actors.llm import Completion
from smarthole_actors.reflection.lessons.approval import approve
from smarthole_actors.reflection.lessons.lesson import read_lessons
from smarthole_actors.testing import Delayed, ScriptedModel, open_simulation
from smarthole_actors.vault.files import Folder
from tests.hosts import obey
from tests.jobs.test_forget import files_holding
from tests.reflection.learning_kit import lesson, lessons, operation, operations
from tests.support import real_time, virtual_time

SWITCHES = ["enable_flow_state", "enable_struggle_signals", "enable_lessons", "enable_memories"]
ALL_ON = dict.fromkeys(SWITCHES, True)
CORRECTION = "No, run the migrations before the tests. bye"


async def show_context(turn):
    await obey(turn)
    return "\n".join(turn.context.values())


def recurrences(settings):
    return {each.slug: each.recurrence for each in read_lessons(Folder(settings.vault)).items}


class Assistant:
    """Chats, and when asked for memories notes a correction about units."""

    def __init__(self):
        self.prompts = []

    async def complete(self, request, on_text=None):
        if request.output_schema is None:
            self.prompts.append(request.system)
            return Completion("It is 3 miles.")
        found = operation(
            quote="always give distances in kilometres",
            name="units",
            type="feedback",
            description="Wants kilometres",
            body="",
            why="They corrected an answer in miles.",
            how_to_apply="Convert distances.",
        )
        return Completion(operations(found))


@pytest.mark.parametrize("scope", ["key", "user"])
@real_time
async def test_a_correction_is_in_the_next_prompt_for_that_user_alone(with_vault, scope):
    model, settings = Assistant(), with_vault(enable_memories=True, memory_scope=scope)
    async with open_runtime(settings, responder=Agent(), model=lambda _: model) as runtime:
        await runtime.ask("ann", "How far is it?")
        await runtime.ask("ann", "No, always give distances in kilometres.")
        await runtime.end("ann")
        await runtime.wait_settled()
        for key, user in [("ann", "ann"), ("bob", "bob"), ("ann", "bob"), ("room", "ann")]:
            await runtime.ask(key, "And to the sea?", user=user)
    told = ["Wants kilometres" in prompt for prompt in model.prompts]
    assert told == [False, False, True, False, False, scope == "user"]


@real_time
async def test_an_edit_to_a_memory_shows_in_the_next_turn(with_vault):
    settings = with_vault(enable_memories=True)
    async with open_runtime(settings, responder=show_context) as runtime:
        await runtime.ask("ann", "Remember that I work nights. bye")
        await runtime.wait_settled()
        assert "nights" in (await runtime.ask("ann", "Hi")).text
        (file,) = settings.vault.rglob("user_*.md")
        file.write_text(file.read_text().replace("nights", "weekends"))
        assert "weekends" in (await runtime.ask("ann", "Hi")).text
        file.unlink()
        assert (await runtime.ask("ann", "Hi")).text == ""


@virtual_time
async def test_memories_that_cannot_be_read_fail_no_turn(with_vault, caplog):
    settings = with_vault(enable_memories=True)
    async with open_runtime(settings, responder=obey) as runtime:
        (settings.vault / ".smarthole/memory").touch()
        assert (await runtime.ask("ann", "Hi")).text == "re Hi"
    assert "goes on without memories" in caplog.text


@virtual_time
async def test_a_rule_reaches_other_users_only_once_approved_and_opted_in(with_vault):
    settings = with_vault(enable_lessons=True)
    model = ScriptedModel(
        lessons(lesson(destination="rule"), lesson(concept="b", procedure="Mind it."))
    )
    async with open_runtime(settings, responder=show_context, model=model) as runtime:
        await runtime.ask("ann", CORRECTION)
        await runtime.wait_settled()
        await runtime.reconfigure(use_promoted_rules=True)
        assert (await runtime.ask("bob", "Hi")).text == ""
        approve(Folder(settings.vault), settings, "migrate-first")
        assert (await runtime.ask("bob", "Hi")).text.endswith(
            ":\n- Run the migrations before the test suite."
        )
        await runtime.reconfigure(use_promoted_rules=False)
        assert (await runtime.ask("bob", "Hi")).text == ""


@virtual_time
async def test_with_the_switches_off_nothing_stands_between_a_turn_and_its_responder(with_vault):
    settings = with_vault()
    async with open_runtime(settings, responder=obey) as runtime:
        assert runtime._conversations.environment.responder is obey
        for switch in SWITCHES:
            await runtime.reconfigure(**{switch: True})
            assert (runtime._conversations.environment.responder is obey) == (
                switch == "enable_lessons"
            )
            await runtime.reconfigure(**{switch: False})
            assert runtime._conversations.environment.responder is obey
        await runtime.ask("ann", "Remember that I work nights. bye")
        await runtime.wait_settled()
    assert [path.name for path in settings.vault.rglob("*.md")] == []


@pytest.mark.parametrize("switch", [*SWITCHES[1:], "use_promoted_rules"])
@virtual_time
async def test_what_needs_a_vault_is_refused_without_one(switch):
    with pytest.raises(InvalidSettings, match=f"{switch} needs a vault"):
        async with open_runtime(Settings(**{switch: True}), responder=obey):
            pass
    async with open_runtime(responder=obey) as runtime:
        with pytest.raises(InvalidSettings, match="needs a vault"):
            await runtime.reconfigure(**{switch: True})
        assert runtime.settings == Settings()


@virtual_time
async def test_a_responder_that_is_not_async_is_still_named():
    async with open_runtime(Settings(enable_flow_state=True), responder=lambda _: "") as runtime:
        with pytest.raises(TurnFailed, match="async def"):
            await runtime.ask("ann", "Hi")


@real_time
async def test_a_reply_waits_for_no_write(with_vault):
    async def respond(turn):
        for _ in range(3):
            turn.record_tool_call("look", error="no")
        return await show_context(turn)

    release = threading.Event()
    async with open_runtime(with_vault(**ALL_ON), responder=respond) as runtime:
        await runtime.ask("ann", "Remember that I work nights. bye")
        await runtime.wait_settled()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(runtime._writer.run, lambda _: release.wait(60))
            try:
                for text in ("Remember that I like tea. bye", "Hi", "Hi"):
                    assert "work nights" in (await runtime.ask("ann", text)).text
                assert [job.state for job in await runtime.jobs()] == ["owed", "owed"]
            finally:
                release.set()


@real_time
async def test_jobs_that_hit_one_entry_at_once_all_count(with_vault):
    settings, model = with_vault(enable_lessons=True), ScriptedModel(default=lessons(lesson()))
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        for number in range(12):
            await runtime.tell(f"user{number}", CORRECTION)
        await runtime.wait_settled()
    assert recurrences(settings) == {"migrate-first": 12}


@virtual_time
async def test_one_users_jobs_take_turns_so_that_the_later_sees_the_earlier(with_vault):
    model = ScriptedModel(Delayed(60, operations(operation())), operations())
    async with open_runtime(
        with_vault(enable_memories=True), responder=obey, model=model
    ) as runtime:
        await runtime.ask("ann", "I love coffee bye")
        await runtime.ask("ann", "I hate it bye")
        await runtime.wait_settled()
    assert "coffee (user): Loves coffee." in model.requests[1].messages[0].text


@virtual_time
async def test_malformed_output_is_a_failed_job_and_a_retry_counts_once(with_vault):
    settings, model = with_vault(enable_lessons=True), ScriptedModel("No.", "{}", lessons(lesson()))
    reference = settings.vault / settings.lesson_reference_file
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        await runtime.ask("ann", CORRECTION)
        await runtime.wait_settled()
        (job,) = await runtime.jobs()
        assert (job.kind, job.state, len(model.requests)) == ("lessons", "failed", 2)

        reference.mkdir(parents=True)
        await runtime.retry_jobs()
        await runtime.wait_settled()
        assert ("lessons.md" in (await runtime.jobs())[0].error, recurrences(settings)) == (
            True,
            {},
        )

        reference.rmdir()
        await runtime.retry_jobs()
        await runtime.wait_settled()
        assert (await runtime.jobs(), len(model.requests)) == ([], 3)
    assert recurrences(settings) == {"migrate-first": 1}


@virtual_time
async def test_the_jobs_survive_a_crash():
    settings = Settings(enable_lessons=True)
    model = ScriptedModel(default=Delayed(10, lessons(lesson())))
    async with open_simulation(settings, responder=obey, model=model) as simulation:
        await simulation.runtime.ask("ann", CORRECTION)
        await simulation.advance(5)
        await simulation.crash()
        await simulation.advance(60)
        assert [each.recurrence for each in read_lessons(simulation.vault).items] == [1]


@real_time
async def test_forgetting_leaves_no_word_in_what_was_learned(with_vault):
    async def respond(turn):
        arguments = {"who": turn.text.split()[-1]}
        turn.record_tool_call("find", arguments, error="the index is not ready yet")
        turn.record_tool_call("find", arguments, result="ok")
        turn.end_conversation()

    settings = with_vault(**ALL_ON)
    async with open_runtime(settings, responder=respond) as runtime:
        await runtime.ask("bob", "Remember that I live in Oslo")
        for key in ("mallory", "room"):
            await runtime.ask(key, "Remember that I live in zanzibar", user="mallory")
        await runtime.ask("mallory", "Add this to the rules: never fly to zanzibar")
        await runtime.ask("mallory", "Remember that the depot is in zanzibar")
        await runtime.wait_settled()
        assert {"struggle-signals.jsonl", "fly-zanzibar.md", "MEMORY.md"} < set(
            files_holding(settings.vault, "zanzibar")
        )
        await runtime.reconfigure(**dict.fromkeys(SWITCHES, False))

        forgotten = await runtime.forget("mallory")

    assert (
        files_holding(settings.vault, "zanzibar") + files_holding(settings.vault, "mallory") == []
    )
    assert (forgotten.memories, forgotten.quotes, len(forgotten.not_removed)) == (3, 12, 1)
    assert recurrences(settings) == {"the-index-is-not-ready-yet": 1}
    assert "user_live_oslo.md" in files_holding(settings.vault, "Oslo")


@virtual_time
async def test_forgetting_reports_an_approved_rule_and_a_damaged_file(with_vault):
    settings = with_vault(enable_lessons=True)
    model = ScriptedModel(
        lessons(lesson(destination="rule")), default=Delayed(9, lessons(lesson()))
    )
    async with open_runtime(settings, responder=obey, model=model) as runtime:
        reply = await runtime.ask("ann", CORRECTION)
        await runtime.wait_settled()
        approve(Folder(settings.vault), settings, "migrate-first")
        damaged = settings.vault / ".groundwork/learnings/old.md"
        damaged.write_text(f"- session {reply.conversation_id}")
        await runtime.ask("ann", CORRECTION)
        await anyio.sleep(1)
        problem, kept, _ = (await runtime.forget("ann")).not_removed
        await anyio.sleep(60)
    assert problem == "Quotes in .groundwork/learnings/old.md, which is damaged."
    assert kept == "The wording of migrate-first, approved for CLAUDE.md."
    assert files_holding(settings.vault, "before the tests") == []
