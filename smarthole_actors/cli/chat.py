"""`chat`: the built-in agent, the host's responder or a cluster, in a terminal."""

import asyncio
import functools
import json
import signal
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Annotated

import anyio
import regex
import typer
from anyio.abc import TaskStatus

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.agent.assistant import assistant
from smarthole_actors.agent.mcp import open_mcp_tools
from smarthole_actors.cli.command import (
    ExitStatus,
    command,
    on_signal,
    until_terminated,
)
from smarthole_actors.cli.display import (
    complain,
    out,
    plain,
    say,
    show_retrospection,
    tool_line,
    write,
)
from smarthole_actors.cli.jobs import report_failures
from smarthole_actors.cli.options import (
    BaseUrlOption,
    ClusterOption,
    IdleTimeoutOption,
    McpOption,
    ModelOption,
    RetrospectionOption,
    VaultOption,
    leave_to_workers,
    load_code,
    load_settings,
)
from smarthole_actors.cli.prompts import at_terminal, line_reader
from smarthole_actors.cluster import Cluster, connect
from smarthole_actors.conversation.lifecycle import decision_id
from smarthole_actors.conversation.turn import Responder
from smarthole_actors.errors import InvalidInput, InvalidSettings, TurnFailed, ViewLagged
from smarthole_actors.events import (
    ApprovalChanged,
    Delta,
    Ended,
    Event,
    MessageAdded,
    Outcome,
    Reply,
    Retrospection,
    ToolUsed,
    TurnFailure,
)
from smarthole_actors.journal.database import open_storage
from smarthole_actors.records import Approval
from smarthole_actors.retrospection.actor import RETROSPECTION
from smarthole_actors.runtime import Blueprint, Runtime, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.text import one_line

_KEY = "chat"
_KEYS_TO_PRESS = "/end ends the conversation, Ctrl-C stops a reply, and /quit or Ctrl-D leaves."
_WAITING = "Waiting for the retrospection. Ctrl-C leaves now."
_HOW_TO_DECIDE = "Answer /approve, or /deny and if you like a reason. Other lines are messages."
_POLL_SECONDS = 0.2
# These would hide or reorder part of what a person approves.
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Default_Ignorable_Code_Point}]")
_ENDINGS = {"explicit": "The conversation ended.", "idle": "The conversation went idle and ended."}


@command(log_jobs=True)
async def chat(
    vault: VaultOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    retrospection: RetrospectionOption = None,
    idle_timeout: IdleTimeoutOption = None,
    mcp: McpOption = None,
    responder: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="Your responder, in place of the built-in agent."),
    ] = None,
    cluster: ClusterOption = None,
    key: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --cluster, the chat to join.")
    ] = None,
) -> ExitStatus:
    flags: dict[str, object] = {
        "vault": vault,
        "model": model,
        "base_url": base_url,
        "enable_conversation_retrospection": retrospection,
        "idle_timeout": idle_timeout,
    }
    if responder is not None and (mcp or cluster is not None):
        raise InvalidSettings("--responder cannot go with --mcp or --cluster.")
    if cluster is not None:
        leave_to_workers(flags, mcp)
        return await _chat_with_cluster(cluster, _KEY if key is None else key)
    if key is not None:
        raise InvalidInput("--key needs --cluster.")
    settings = load_settings(None, **flags)
    if responder is not None:
        return await _chat_here(settings, load_code("--responder", responder), responder)
    if settings.model == "offline":
        raise InvalidSettings(
            "chat needs a model. Pass --model anthropic:NAME, or --model openai:NAME with "
            "--base-url for a local server, or set SMARTHOLE_MODEL."
        )
    async with open_mcp_tools(mcp or ()) as tools:
        return await _chat_here(settings, assistant(settings, tools), settings.model)


async def _chat_here(settings: Settings, responder: Responder, name: str) -> ExitStatus:
    storage = functools.partial(open_storage, owner="chat")
    blueprint = Blueprint(settings.replace(on_busy="queue"), responder, storage=storage)
    # The printer outlives the runtime, to show what finishes while that drains.
    async with open_nursery() as tasks, assemble(blueprint) as runtime:
        printer = _EventPrinter(runtime, _KEY)
        left_unanswered = await tasks.start(printer.follow)
        with until_terminated() as scope:
            all_went_well = await _LocalChat(runtime, _KEY, printer).run(name, left_unanswered)
    if scope.cancelled_caught:
        return ExitStatus.TERMINATED
    return ExitStatus.DONE if all_went_well or at_terminal() else ExitStatus.FAILED


async def _chat_with_cluster(url: str, key: str) -> ExitStatus:
    async with open_nursery() as tasks, connect(url) as cluster:
        printer = _EventPrinter(cluster, key)
        await tasks.start(printer.follow)
        with until_terminated() as scope:
            all_answered = await _ClusterChat(cluster, key, printer).run()
    if scope.cancelled_caught:
        return ExitStatus.TERMINATED
    return ExitStatus.DONE if all_answered or at_terminal() else ExitStatus.FAILED


class _EventPrinter:
    """Prints a chat's events. What comes by itself waits until no reply is half written.

    Attributes:
        approvals: Those that wait, by id. The user is asked about one at a time, the oldest.
        asked: The id of the last one that was shown. No other may be decided here.
    """

    def __init__(self, runtime: Runtime | Cluster, key: str) -> None:
        self._runtime = runtime
        self._key = key
        self._outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        self._held: list[Retrospection | Reply] = []
        self.asked: str | None = None
        self.approvals: dict[str, Approval] = {}
        self._mid_reply = self._streamed = self._deciding = self._by_timer = False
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

    def ask_for_approval(self) -> None:
        """The arguments are shown whole, since they are what is approved."""
        approval = next(iter(self.approvals.values()), None)
        if approval is not None and approval.id != self.asked and not self._deciding:
            self.asked = approval.id
            arguments = json.dumps(approval.arguments, ensure_ascii=False)
            question = f"Approve {one_line(approval.tool, 200)} {arguments}?"
            say(_INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], question), "bold yellow")
            say(_HOW_TO_DECIDE, "dim")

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
            case Reply(proactive=True) | Retrospection():
                self._held.append(event)
            case MessageAdded() if event.message.timer is not None:
                self._by_timer = True
                say(f"timer: {one_line(event.message.timer, 120)}", "dim")
            case MessageAdded() if event.message.decision is not None:
                self._deciding = True
                say(one_line(event.text, 200), "dim")
            case ApprovalChanged() if event.state != "pending":
                self.approvals.pop(event.approval.id, None)
            case Reply() | TurnFailure():
                self._end_turn(event)
            case Ended():
                say(_ENDINGS[event.reason], "yellow")
        self._show_held()

    def _show_held(self) -> None:
        while self._held and not self._mid_reply:
            held = self._held.pop(0)
            if isinstance(held, Retrospection):
                show_retrospection(held.title, held.text)
            elif held.text.strip():
                out.print(plain("assistant: ", "bold green"), end="")
                write(f"{held.text.strip()}\n")

    def _end_turn(self, outcome: Outcome) -> None:
        if not self._streamed:  # A cluster sends a turn only as a whole.
            where = outcome.key, outcome.conversation_id, outcome.at
            for call in outcome.tool_calls:
                self._show(ToolUsed(*where, call))
            self._show(Delta(*where, outcome.text))
        self._streamed = self._deciding = False
        self._end_line()
        if isinstance(outcome, TurnFailure):
            complain(outcome.error)
        elif outcome.status != "complete":
            say("Stopped.", "dim")
        elif outcome.approvals:
            self.approvals |= {each.id: each for each in outcome.approvals}
        elif not (outcome.text.strip() or outcome.tool_calls or self._by_timer):
            say("The model said nothing.", "dim")
        self._by_timer = False
        self.ask_for_approval()
        self._outcomes.put_nowait(outcome)

    def _end_line(self) -> None:
        if self._mid_reply:
            write("\n")
            self._mid_reply = False


class _TerminalChat(ABC):
    """Reads lines until the user leaves, and waits for the reply to each."""

    def __init__(self, chats: Runtime | Cluster, key: str, printer: _EventPrinter) -> None:
        self._chats = chats
        self._key = key
        self._printer = printer
        self._failures = 0

    @abstractmethod
    async def _is_open(self) -> bool: ...

    async def _converse(self) -> None:
        read_line = line_reader()
        await self._take_up_approvals()
        while (line := await read_line()) is not None and line.strip() != "/quit":
            if line.strip() == "/end":
                await self._end()
            elif (words := line.split(maxsplit=1)) and words[0] in ("/approve", "/deny"):
                await self._decide(words[0] == "/approve", "".join(words[1:]).strip() or None)
            elif words:
                await self._send(line)
        await self._chats.end(self._key)

    async def _take_up_approvals(self) -> None:
        """Those that were asked for before this chat began."""
        if await self._is_open():
            for conversation in await self._chats.history(self._key, limit=1):
                self._printer.approvals |= {each.id: each for each in conversation.approvals}
            self._printer.ask_for_approval()

    async def _decide(self, approve: bool, reason: str | None) -> None:
        waiting, approvals = self._printer.asked, self._printer.approvals
        if waiting is None or waiting not in approvals:
            say("That is settled already." if approvals else "Nothing waits for approval.", "dim")
            return
        try:
            async with self._stoppable():
                with suppress(TurnFailed):  # The printer shows it.
                    await self._chats.decide(self._key, waiting, approve=approve, reason=reason)
        except InvalidInput as refusal:
            complain(str(refusal))
        else:
            await self._await_reply(decision_id(waiting))

    async def _end(self) -> None:
        if not await self._is_open():
            say("No conversation is open.", "dim")
        await self._chats.end(self._key)
        self._printer.approvals.clear()

    async def _send(self, text: str) -> None:
        try:
            receipt = await self._chats.tell(self._key, text)
        except InvalidInput as refusal:
            self._failures += 1
            complain(str(refusal))
        else:
            await self._await_reply(receipt.message_id)

    async def _await_reply(self, message_id: str | None = None) -> None:
        async with self._stoppable():
            outcome = await self._printer.next_outcome()
            while message_id not in (None, *outcome.message_ids):
                outcome = await self._printer.next_outcome()
        self._failures += outcome.type == "turn_failed"

    @asynccontextmanager
    async def _stoppable(self) -> AsyncIterator[None]:
        async with open_nursery() as tasks:
            stop_reply = functools.partial(tasks.start_soon, self._chats.cancel, self._key)
            # In a pipeline, Ctrl-C means the whole command.
            with on_signal(signal.SIGINT, stop_reply) if at_terminal() else nullcontext():
                yield


class _LocalChat(_TerminalChat):
    _chats: Runtime

    async def run(self, name: str, left_unanswered: int) -> bool:
        """Returns whether every message was answered and no job failed."""
        runtime = self._chats
        failed_before = {job.id for job in await runtime.jobs() if job.error}
        if at_terminal():
            self._greet(name)
        for _ in range(left_unanswered):
            say("Answering the message that the last chat left unanswered.", "dim")
            await self._await_reply()

        await self._converse()
        now, reviewing = runtime.statistics(), runtime.settings.enable_conversation_retrospection
        if at_terminal() and reviewing and now.owed_jobs + now.running_jobs:
            say(_WAITING, "dim")
        await runtime.wait_settled()
        left = [job for job in await runtime.jobs() if job.error and job.id not in failed_before]
        report_failures([job for job in left if job.state == "owed"])
        return not (self._failures or left)

    async def _is_open(self) -> bool:
        return bool(self._chats.statistics().open_conversations)

    def _greet(self, name: str) -> None:
        settings = self._chats.settings
        say(f"Chatting with {name}.", "bold")
        say(_KEYS_TO_PRESS, "dim")
        if not settings.enable_conversation_retrospection:
            say("Retrospection is off. Turn it on with --retrospection.", "dim")
        if settings.vault is None:
            say("Nothing is saved. Name a folder with --vault to keep it.", "dim")
        if self._chats.statistics().open_conversations:
            say("The last chat left its conversation open.", "dim")


class _ClusterChat(_TerminalChat):
    _chats: Cluster

    async def run(self) -> bool:
        if at_terminal():
            say(f"Chatting with a cluster, as {self._key}.", "bold")
            say(_KEYS_TO_PRESS, "dim")
            if await self._is_open():
                say("A conversation is open already.", "dim")
        await self._converse()
        if at_terminal() and await self._awaits_review():
            say(_WAITING, "dim")
        while await self._awaits_review():  # noqa: ASYNC110 (one that fails sends no event)
            await anyio.sleep(_POLL_SECONDS)
        last = (await self._chats._standing(self._key)).read_to
        while int(self._printer.cursor) < last:  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS / 10)
        return not self._failures

    async def _is_open(self) -> bool:
        return (await self._chats._standing(self._key)).is_open

    async def _awaits_review(self) -> bool:
        standing = await self._chats._standing(self._key)
        owed = set(standing.owed) - set(standing.delayed)
        return any(name.startswith(f"{RETROSPECTION} ") for name in owed)
