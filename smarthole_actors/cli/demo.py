"""`demo`: three short conversations, three ways to end, three retrospections."""

import functools
from pathlib import Path
from typing import Literal

import anyio

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.cli.command import ExitStatus, command, until_terminated
from smarthole_actors.cli.display import say, show_line, show_retrospection, tool_line
from smarthole_actors.cli.findings import show_top_findings
from smarthole_actors.cli.jobs import report_failures
from smarthole_actors.cli.options import (
    BaseUrlOption,
    ModelOption,
    VaultOption,
    load_settings,
    required_vault,
)
from smarthole_actors.conversation.validation import random_id
from smarthole_actors.events import Ended, Event, MessageAdded, Reply, Retrospection, ToolUsed
from smarthole_actors.journal.database import open_storage
from smarthole_actors.records import ToolCall
from smarthole_actors.runtime import Blueprint, Runtime, assemble
from smarthole_actors.transcripts import RecordedTurn, Recording
from smarthole_actors.transcripts.playback import RecordedResponder, for_playback
from smarthole_actors.vault.retrospections import PATH

_IDLE_SECONDS = 2
_ENDINGS = {
    "tool": "ended by the end_conversation tool",
    "host": "ended by the host",
    "idle": f"ended by its idle deadline of {_IDLE_SECONDS} s",
}
_WRONG_PATH = ToolCall(
    "read_file", {"path": "Shopping.md"}, error="Shopping.md does not exist in the vault"
)
_SCRIPT: dict[str, tuple[Literal["tool", "host", "idle"], tuple[RecordedTurn, ...]]] = {
    "shopping": (
        "tool",
        (
            RecordedTurn(
                "Add oat milk to my shopping list.",
                (_WRONG_PATH, _WRONG_PATH),
                "I can't find a shopping list. Shall I start one?",
            ),
            RecordedTurn(
                "No, that's wrong. It is in Lists/Groceries.md, as always.",
                (
                    ToolCall(
                        "edit_file", {"path": "Lists/Groceries.md", "add": "oat milk"}, "Saved"
                    ),
                ),
                "Added oat milk to Lists/Groceries.md.",
            ),
            RecordedTurn(
                "That's all, thanks.",
                (ToolCall("end_conversation", {"reason": "the user is done"}, "Ended"),),
                "Bye!",
            ),
        ),
    ),
    "recipe": (
        "host",
        (
            RecordedTurn(
                "How many grams is a cup of flour?", (), "About 125 g, spooned and levelled."
            ),
        ),
    ),
    "dentist": (
        "idle",
        (
            RecordedTurn(
                "Move my dentist appointment to Friday.",
                (ToolCall("find_event", {"title": "dentist"}, error="No calendar is connected"),),
                "I can't reach your calendar. Do you want a reminder note instead?",
            ),
        ),
    ),
}


@command()
async def demo(
    vault: VaultOption = None, model: ModelOption = None, base_url: BaseUrlOption = None
) -> ExitStatus:
    settings = load_settings(Path("smarthole-demo"), vault=vault, model=model, base_url=base_url)
    folder = required_vault(settings)
    settings = for_playback(settings).replace(idle_timeout=_IDLE_SECONDS)
    responder = RecordedResponder(obey_end_calls=True)
    suffix = random_id()[-6:]
    names = {f"demo-{name}-{suffix}": name for name in _SCRIPT}
    storage = functools.partial(open_storage, owner="demo")
    async with assemble(Blueprint(settings, responder, storage=storage)) as runtime:
        say(f"Three conversations at once, each reviewed by the model '{settings.model}'.", "bold")
        with until_terminated() as scope:
            await _play_and_show(runtime, responder, names)
        failed = [job for job in await runtime.jobs() if job.key in names and job.error]
    report_failures(failed)
    if scope.cancelled_caught:
        return ExitStatus.TERMINATED
    if len(failed) < len(names):
        say(f"The retrospections are in {(folder / PATH).absolute()}", "bold")
    await show_top_findings(settings)
    return ExitStatus.FAILED if failed else ExitStatus.DONE


async def _play_and_show(
    runtime: Runtime, responder: RecordedResponder, names: dict[str, str]
) -> None:
    ended = {key: anyio.Event() for key in names}

    async def play(key: str) -> None:
        ending, turns = _SCRIPT[names[key]]
        await responder.play(runtime, key, Recording("demo", names[key], None, turns))
        if ending == "host":
            await runtime.end(key)
        await ended[key].wait()

    async def watch() -> None:
        async for event in view:
            if event.key in names:
                _show(names[event.key], event)
                if isinstance(event, Ended):
                    ended[event.key].set()

    async with runtime.view_all() as view, open_nursery() as watcher:
        watcher.start_soon(watch)
        async with open_nursery() as playing:
            for key in names:
                playing.start_soon(play, key)
        await runtime.wait_settled()
        view.close()


def _show(name: str, event: Event) -> None:
    match event:
        case MessageAdded():
            show_line(f"{name:>8}  user:", event.text, "cyan")
        case ToolUsed():
            say(f"{name:>8}  {tool_line(event.call)}", "dim")
        case Reply():
            show_line(f"{name:>8}  assistant:", event.text, "green")
        case Ended():
            ending = "idle" if event.reason == "idle" else _SCRIPT[name][0]
            say(f"{name:>8}  {_ENDINGS[ending]}", "yellow")
        case Retrospection():
            show_retrospection(event.title, event.text)
