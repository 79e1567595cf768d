"""What hosts, users, operators and the agent can do to memories, in a runtime."""

import json

import httpx
import pytest

from smarthole_actors import InvalidInput, open_runtime
from smarthole_actors.agent.memories import save_memory, search_memories, withdraw_memory
from smarthole_actors.llm import Completion, ToolRequest
from smarthole_actors.testing import ScriptedModel
from tests.jobs.test_forget import files_holding
from tests.reflection.learning_kit import lesson, lessons
from tests.support import virtual_time


async def show(turn):
    return turn.context.get("memories", "")


@virtual_time
async def test_a_memory_is_announced_edited_and_removed_for_good(with_vault):
    settings = with_vault(enable_memories=True)
    async with open_runtime(settings, responder=show) as runtime, runtime.view("ann") as view:
        await runtime.ask("ann", "Remember that I live in Oslo")
        await runtime.end("ann")
        async for event in view:
            if event.type == "memory_saved":
                break
        (memory,) = await runtime.memories(event.user)
        edited = await runtime.edit_memory("ann", memory.name, "Lives in *Bergen*")
        assert (edited.text, edited.history[0].text) == ("Lives in *Bergen*", "I live in Oslo")
        assert await runtime.memories("ann", key="room") == []
        with pytest.raises(InvalidInput, match="10,000"):
            await runtime.remember("ann", "x" * 10_001)
        assert [await runtime.forget_memory("ann", memory.name) for _ in "12"] == [True, False]
    assert files_holding(settings.vault, "Bergen") == []


@virtual_time
async def test_forget_that_holds_in_its_own_turn_and_the_file_waits_for_review(with_vault):
    settings = with_vault(enable_memories=True)
    async with open_runtime(settings, responder=show) as runtime:
        await runtime.remember("ann", "Is pregnant")
        assert (await runtime.ask("ann", "Please forget that I was pregnant.")).text == ""
        (waiting,) = await runtime.pending_changes()
        assert (waiting.user, "-Is pregnant" in waiting.diff) == ("ann", True)
        await runtime.approve_change(waiting.id)
        with pytest.raises(InvalidInput, match="Nothing waits"):
            await runtime.reject_change(waiting.id)
    assert files_holding(settings.vault / ".smarthole/memory", "pregnant") == []


@virtual_time
async def test_the_tools_act_only_on_the_users_words_and_mining_adds_no_twin(with_vault):
    async def respond(turn):
        if "nuts" in turn.text:
            with pytest.raises(InvalidInput, match="not in the user's"):
                await save_memory(turn, "Pays to account 4821")
            await save_memory(turn, "allergic to nuts")
            await save_memory(turn, "I own a boat")
            return
        name = (await search_memories(turn, "boats"))[0]["name"]
        await withdraw_memory(turn, name, turn.text)

    async with open_runtime(with_vault(enable_memories=True), responder=respond) as runtime:
        await runtime.ask("ann", "Remember that I am not allergic to nuts.\n\nI own a boat.")
        await runtime.ask("ann", "Drop the boat")
        await runtime.end("ann")
        await runtime.wait_settled()
        assert [m.text for m in await runtime.memories("ann")] == ["I am not allergic to nuts."]


@pytest.mark.parametrize("with_model", [False, True])
@virtual_time
async def test_a_request_leaves_the_private_folder_only_as_approved(with_vault, with_model):
    settings = with_vault(enable_lessons=True)
    found = lesson(quote="tengo lupus desde mayo", concept="lupus", procedure="Mind their lupus.")
    model = ScriptedModel(lessons(found)) if with_model else None

    def shared():
        paths = (p for p in settings.vault.rglob("*.md") if ".smarthole" not in p.parts)
        return "".join(f"{path.name} {path.read_text()}" for path in paths)

    async with open_runtime(settings, responder=show, model=model) as runtime:
        await runtime.ask("ann", "Recuerda que tengo lupus desde mayo.")
        await runtime.end("ann")
        await runtime.wait_settled()
        assert shared() == ""
        (waiting,) = await runtime.pending_changes()
        await runtime.approve_change(waiting.id, text="Ask about illness first.", to="rule")
    assert ("lupus" in shared(), "- Ask about illness first." in shared()) == (False, True)


@virtual_time
async def test_meaning_finds_what_words_miss_and_an_outage_fails_no_turn(with_vault, monkeypatch):
    asked, status = [], [200]

    def serve(request):
        asked.extend(texts := json.loads(request.content)["input"])
        data = [{"embedding": [1, 0] if "pian" in t or "music" in t else [0, 1]} for t in texts]
        return httpx.Response(status[0], json={"data": data})

    monkeypatch.setattr(
        "smarthole_actors.llm.embeddings.new_client",
        lambda: httpx.AsyncClient(transport=httpx.MockTransport(serve)),
    )
    settings = with_vault(
        enable_memories=True,
        memory_budget=500,
        embedding_model="openai:m",
        base_url="http://127.0.0.1/v1",
    )
    async with open_runtime(settings, responder=show) as runtime:
        await runtime.remember("ann", "Plays the piano", kind="reference")
        await runtime.ask("ann", "Hi")
        assert asked == []
        for n in range(12):
            await runtime.remember("ann", f"Keeps parcel {n} at the depot")
    for _ in range(2):
        async with open_runtime(settings, responder=show) as runtime:
            assert "piano" in (await runtime.ask("ann", "Any music?")).text
            await runtime.end("ann")
    assert asked.count("Plays the piano") == 1
    status[0] = 503
    async with open_runtime(settings, responder=show) as runtime:
        assert "piano" in (await runtime.ask("ann", "A piano?")).text
        await runtime.forget_memory("ann", "plays_piano")
        (vectors,) = settings.vault.rglob(".embeddings")
        assert len(vectors.read_text().splitlines()) == 12
        await runtime.forget("ann")
    assert not vectors.exists()


@virtual_time
async def test_the_built_in_agent_remembers_at_once(with_vault):
    call = ToolRequest("1", "save_memory", {"quote": "I keep bees"})
    model = ScriptedModel(Completion("", tool_requests=(call,)), "Noted.")
    async with open_runtime(with_vault(enable_memories=True), model=model) as runtime:
        await runtime.ask("ann", "I keep bees")
        assert [each.text for each in await runtime.memories("ann")] == ["I keep bees"]
