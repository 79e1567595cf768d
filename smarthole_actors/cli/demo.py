"""`demo`: three short conversations, three ways to end, three retrospections."""

import functools

import anyio

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.blueprint import Blueprint
from smarthole_actors.cli.config import required_vault
from smarthole_actors.cli.demo_script import SCRIPT, recording_of
from smarthole_actors.cli.display import say, show_line, show_retrospection, tool_line
from smarthole_actors.cli.jobs import report_failures
from smarthole_actors.cli.player import Player, for_playback
from smarthole_actors.cli.running import until_terminated
from smarthole_actors.cli.status import Status
from smarthole_actors.conversation.services import random_id
from smarthole_actors.events import Ended, Event, MessageAdded, Reply, Retrospection, ToolUsed
from smarthole_actors.runtime import Runtime, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.storage import open_storage
from smarthole_actors.vault.retrospections import PATH

_IDLE_SECONDS = 2
_ENDINGS = {
    "tool": "ended by the end_conversation tool",
    "host": "ended by the host",
    "idle": f"ended by its idle deadline of {_IDLE_SECONDS} s",
}


async def demo(settings: Settings) -> Status:
    vault = required_vault(settings)
    settings = for_playback(settings).replace(idle_timeout=_IDLE_SECONDS)
    player = Player(obey_end_calls=True)
    suffix = random_id()[-6:]
    names = {f"demo-{name}-{suffix}": name for name in SCRIPT}
    storage = functools.partial(open_storage, owner="demo")
    async with assemble(Blueprint(settings, player, storage=storage)) as runtime:
        say(f"Three conversations at once, each reviewed by the model '{settings.model}'.", "bold")
        with until_terminated() as scope:
            await _perform(runtime, player, names)
        failed = [job for job in await runtime.jobs() if job.key in names and job.error]
    report_failures(failed)
    if scope.cancelled_caught:
        return Status.TERMINATED
    if len(failed) < len(names):
        say(f"The retrospections are in {(vault / PATH).absolute()}", "bold")
    return Status.FAILED if failed else Status.DONE


async def _perform(runtime: Runtime, player: Player, names: dict[str, str]) -> None:
    ended = {key: anyio.Event() for key in names}

    async def play(key: str) -> None:
        await player.play(runtime, key, recording_of(names[key]))
        if SCRIPT[names[key]][0] == "host":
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
        async with open_nursery() as players:
            for key in names:
                players.start_soon(play, key)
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
            ending = "idle" if event.reason == "idle" else SCRIPT[name][0]
            say(f"{name:>8}  {_ENDINGS[ending]}", "yellow")
        case Retrospection():
            show_retrospection(event.title, event.text)
