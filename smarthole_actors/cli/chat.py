"""`chat`: the built-in agent in a terminal."""

import functools
import signal
from contextlib import suppress

import anyio
from anyio.abc import TaskStatus

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.cli.display import complain, out, plain, say, show_retrospection, tool_line
from smarthole_actors.cli.keyboard import at_terminal, line_reader
from smarthole_actors.cli.running import FAILED, on_signal, until_terminated
from smarthole_actors.errors import InvalidInput, InvalidSettings, TurnFailed, ViewLagged
from smarthole_actors.events import Delta, Ended, Event, Reply, Retrospection, ToolUsed, TurnFailure
from smarthole_actors.runtime import Blueprint, Runtime, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.storage import open_storage

KEY = "chat"


async def chat(settings: Settings) -> int:
    if settings.model == "offline":
        raise InvalidSettings(
            "chat needs a model. Pass --model anthropic:NAME, or --model openai:NAME with "
            "--base-url for a local server, or set SMARTHOLE_MODEL."
        )
    storage = functools.partial(open_storage, owner="chat")
    screen = _Screen()
    blueprint = Blueprint(settings.replace(on_busy="queue"), storage=storage)
    async with open_nursery() as tasks, assemble(blueprint) as runtime:
        await tasks.start(screen.follow, runtime)
        if at_terminal():
            _greet(settings)
        with until_terminated():
            await _converse(runtime, screen)
    return FAILED if screen.failures and not at_terminal() else 0


def _greet(settings: Settings) -> None:
    say(f"Chatting with {settings.model}.", "bold")
    say("/end ends the conversation, Ctrl-C stops a reply, and /quit or Ctrl-D leaves.", "dim")
    if not settings.enable_conversation_retrospection:
        say("Retrospection is off. Turn it on with --retrospection.", "dim")


async def _converse(runtime: Runtime, screen: "_Screen") -> None:
    read_line = line_reader()
    while (line := await read_line()) is not None and line.strip() != "/quit":
        if line.strip() == "/end":
            await runtime.end(KEY)
        elif line.strip():
            await _take_turn(runtime, screen, line)
    await runtime.end(KEY)
    if at_terminal() and runtime.settings.enable_conversation_retrospection:
        say("Finishing any retrospection. Ctrl-C leaves now.", "dim")
    await runtime.wait_settled()


async def _take_turn(runtime: Runtime, screen: "_Screen", text: str) -> None:
    async with open_nursery() as tasks:
        with on_signal(signal.SIGINT, lambda: tasks.start_soon(runtime.cancel, KEY)):
            screen.turn_shown = anyio.Event()
            try:
                with suppress(TurnFailed):
                    await runtime.ask(KEY, text)
            except InvalidInput as refusal:
                screen.failures += 1
                complain(str(refusal))
            else:
                await screen.turn_shown.wait()


class _Screen:
    """Prints the chat's events. A retrospection waits until no reply is half written."""

    def __init__(self) -> None:
        self.turn_shown = anyio.Event()
        self.failures = 0
        self._mid_line = False
        self._held: list[Retrospection] = []

    async def follow(self, runtime: Runtime, *, task_status: TaskStatus[None]) -> None:
        cursor = None
        while True:
            try:
                async with runtime.view(KEY, after=cursor) as view:
                    if cursor is None:
                        task_status.started()
                    async for event in view:
                        self._show(event)
                return
            except ViewLagged as lagged:
                cursor = lagged.cursor

    def _show(self, event: Event) -> None:
        match event:
            case Delta():
                if not self._mid_line:
                    out.print(plain("assistant: ", "bold green"), end="")
                text = event.text if self._mid_line else event.text.lstrip()
                out.print(plain(text), end="", soft_wrap=True)
                self._mid_line = True
            case ToolUsed():
                self._end_line()
                say(f"tool: {tool_line(event.call)}", "dim")
            case Reply() | TurnFailure():
                self._end_turn(event)
            case Ended():
                say(
                    f"The conversation {'went idle' if event.reason == 'idle' else 'ended'}.",
                    "yellow",
                )
            case Retrospection():
                self._held.append(event)
        while self._held and not self._mid_line:
            held = self._held.pop(0)
            show_retrospection(held.title, held.text)

    def _end_turn(self, outcome: Reply | TurnFailure) -> None:
        self._end_line()
        if isinstance(outcome, TurnFailure):
            self.failures += 1
            complain(outcome.error)
        elif outcome.status != "complete":
            say("Stopped.", "dim")
        self.turn_shown.set()

    def _end_line(self) -> None:
        if self._mid_line:
            out.print()
            self._mid_line = False
