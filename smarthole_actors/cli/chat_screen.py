"""Prints a chat's events as they happen."""

import asyncio

from anyio.abc import TaskStatus

from smarthole_actors.cli.display import (
    complain,
    out,
    plain,
    say,
    show_retrospection,
    tool_line,
    write,
)
from smarthole_actors.cluster import Cluster
from smarthole_actors.errors import ViewLagged
from smarthole_actors.events import (
    Delta,
    Ended,
    Event,
    Outcome,
    Reply,
    Retrospection,
    ToolUsed,
    TurnFailure,
)
from smarthole_actors.runtime import Runtime

_ENDINGS = {"explicit": "The conversation ended.", "idle": "The conversation went idle and ended."}


class Screen:
    """A retrospection waits until no reply is half written."""

    def __init__(self, runtime: Runtime | Cluster, key: str) -> None:
        self._runtime = runtime
        self._key = key
        self._outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        self._held: list[Retrospection] = []
        self._mid_reply = self._streamed = False
        self.cursor = ""

    async def next_outcome(self) -> Outcome:
        """Wait until one more turn has been shown to its end."""
        return await self._outcomes.get()

    async def follow(self, *, task_status: TaskStatus[int]) -> None:
        """Runs until the runtime closes. It starts with the number of turns already under way."""
        cursor = None
        while True:
            try:
                async with self._runtime.view(self._key, after=cursor) as view:
                    if cursor is None:
                        task_status.started(self._under_way())
                    self.cursor = view.cursor
                    async for event in view:
                        self._show(event)
                        self.cursor = event.cursor
                return
            except ViewLagged as lagged:
                cursor = lagged.cursor
            finally:
                self._end_line()

    def _under_way(self) -> int:
        if isinstance(self._runtime, Cluster):
            return 0
        now = self._runtime.statistics()
        return now.queued_mail + now.running_turns

    def _show(self, event: Event) -> None:
        self._streamed |= isinstance(event, Delta | ToolUsed)
        match event:
            case Delta() if self._mid_reply:
                write(event.text)
            case Delta() if event.text.strip():
                out.print(plain("assistant: ", "bold green"), end="")
                write(event.text.lstrip())
                self._mid_reply = True
            case ToolUsed():
                self._end_line()
                say(tool_line(event.call), "dim")
            case Reply() | TurnFailure():
                self._end_turn(event)
            case Ended():
                say(_ENDINGS[event.reason], "yellow")
            case Retrospection():
                self._held.append(event)
        while self._held and not self._mid_reply:
            held = self._held.pop(0)
            show_retrospection(held.title, held.text)

    def _end_turn(self, outcome: Outcome) -> None:
        if not self._streamed:  # A cluster sends a turn only as a whole.
            where = outcome.key, outcome.conversation_id, outcome.at
            for call in outcome.tool_calls:
                self._show(ToolUsed(*where, call))
            self._show(Delta(*where, outcome.text))
        self._streamed = False
        self._end_line()
        if isinstance(outcome, TurnFailure):
            complain(outcome.error)
        elif outcome.status != "complete":
            say("Stopped.", "dim")
        elif not (outcome.text.strip() or outcome.tool_calls):
            say("The model said nothing.", "dim")
        self._outcomes.put_nowait(outcome)

    def _end_line(self) -> None:
        if self._mid_reply:
            write("\n")
            self._mid_reply = False
