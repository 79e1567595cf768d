"""What a turn pays for its memories, and how often the needed one is among them."""

import json
import random
import time
from pathlib import Path

import anyio

from benchmarks.contenders.ours import scratch_settings
from benchmarks.measuring import Figures, require
from smarthole_actors import Settings, Turn, open_runtime
from smarthole_actors.reflection.memories.scopes import Scope

_WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in ("ara", "eli", "uno") for c in "bdgklmpt"]


async def _show_memories(turn: Turn) -> str:
    return str(turn.context.get("memories", ""))


def _write(settings: Settings, user: str, texts: list[str]) -> None:
    folder = Path(str(settings.vault), Scope.of(settings, user, user).path)
    folder.mkdir(parents=True)
    for number, text in enumerate(texts):
        note = f"---\ntype: user\nupdated: 2026-03-02\n---\n{text}\n"
        (folder / f"user_{number}.md").write_text(note, encoding="utf-8")


async def cost(memories: int, turns: int) -> Figures:
    """CPU time of a turn with memories, less that of a turn without, once they have been read."""
    chance, cpu = random.Random(0), {}
    texts = [" ".join([f"item{n}", *chance.sample(_WORDS, 12)]) for n in range(memories)]
    async with scratch_settings() as settings:
        _write(settings, "ann", texts)
        async with open_runtime(settings, responder=_show_memories) as runtime:
            for is_on in (False, True):
                await runtime.reconfigure(enable_memories=is_on)
                await anyio.sleep(0.1)
                await runtime.ask("ann", texts[0])
                start = time.process_time()
                for text in chance.choices(texts, k=turns):
                    reply = await runtime.ask("ann", text)
                    require((text in reply.text) == is_on, "the memory was not recalled")
                cpu[is_on] = time.process_time() - start
    return {"recall_cpu_ms": (cpu[True] - cpu[False]) / turns * 1e3}


async def quality(file: str, **changes: str) -> Figures:
    """`file` maps names to sets: `memories` with a `text`, and `questions` with `q` and `gold`."""
    sets, found = json.loads(await anyio.Path(file).read_bytes()), []
    async with scratch_settings() as scratch:
        settings = scratch.replace(enable_memories=True, memory_budget=1_000, **changes)
        async with open_runtime(settings, responder=_show_memories) as runtime:
            for user, each in sets.items():
                texts = [memory["text"] for memory in each["memories"]]
                _write(settings, user, texts)
                for question in each["questions"]:
                    reply = await runtime.ask(user, question["q"])
                    found.append(any(texts[at] in reply.text for at in question["gold"]))
                    await runtime.end(user)
                    await runtime.wait_settled()
    return {"found_percent": 100 * sum(found) / len(found)}
