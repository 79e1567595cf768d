"""Nothing that reflection writes holds a secret, in its text or in its name."""

import anyio
import pytest

from smarthole_actors import Settings, open_runtime
from smarthole_actors.reflection.matching import slug
from smarthole_actors.testing import ScriptedModel

KEY = "sk-proj-" + "Madeup0" * 6


async def respond(turn):
    for _ in range(3):
        arguments = {"path": f"{KEY}.md", "password": "swordfish"}
        turn.record_tool_call("write", arguments, error=f"{'x' * 175} {KEY}")
    return "Done."


def leaks_after_a_chat(vault, model, **switches):
    async def main():
        settings = Settings(vault=vault, enable_conversation_retrospection=True, **switches)
        async with open_runtime(settings, responder=respond, model=model) as runtime:
            await runtime.ask("ann", f"Remember that my API key is {KEY}")
            await runtime.ask("ann", "Remember that my password is swordfish.")
            await runtime.end("ann")
            await runtime.wait_settled()

    anyio.run(main)
    notes = [each for each in vault.rglob("*") if each.is_file() and "state" not in each.parts]
    written = "".join(f"{note.name} {note.read_text()}" for note in notes).lower()
    assert "masked" in written
    return [word for word in ("madeup0", "swordfish") if word in written]


def test_offline_reflections_write_no_secret(tmp_path):
    switches = ["enable_memories", "enable_lessons", "enable_struggle_signals"]
    assert leaks_after_a_chat(tmp_path, None, **dict.fromkeys(switches, True)) == []


@pytest.mark.parametrize("review", [f"Title: {KEY}\nFine.", f"Title: T\n```\n{KEY}\n```"])
def test_a_reviewing_model_neither_reads_nor_writes_a_secret(tmp_path, review):
    model = ScriptedModel(review)
    assert leaks_after_a_chat(tmp_path, model) == []
    assert "Madeup0" not in str(model.requests)


def test_no_file_is_named_after_a_secret():
    assert slug(f"Use {KEY}") == "use-masked"
