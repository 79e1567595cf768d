"""`chat`: the built-in agent in a terminal."""

import functools
import signal
from abc import ABC, abstractmethod
from contextlib import nullcontext

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.blueprint import Blueprint
from smarthole_actors.cli.assistant import assistant
from smarthole_actors.cli.chat_screen import Screen
from smarthole_actors.cli.display import complain, say
from smarthole_actors.cli.keyboard import at_terminal, line_reader
from smarthole_actors.cli.running import on_signal, until_terminated
from smarthole_actors.cli.status import Status
from smarthole_actors.cluster import Cluster
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.runtime import Runtime, assemble
from smarthole_actors.settings import Settings
from smarthole_actors.storage import open_storage

KEY = "chat"
KEYS_TO_PRESS = "/end ends the conversation, Ctrl-C stops a reply, and /quit or Ctrl-D leaves."
WAITING = "Waiting for the retrospection. Ctrl-C leaves now."


async def chat(settings: Settings) -> Status:
    if settings.model == "offline":
        raise InvalidSettings(
            "chat needs a model. Pass --model anthropic:NAME, or --model openai:NAME with "
            "--base-url for a local server, or set SMARTHOLE_MODEL."
        )
    storage = functools.partial(open_storage, owner="chat")
    blueprint = Blueprint(settings.replace(on_busy="queue"), assistant(settings), storage=storage)
    # The screen outlives the runtime, to show what finishes while that drains.
    async with open_nursery() as tasks, assemble(blueprint) as runtime:
        screen = Screen(runtime, KEY)
        left_unanswered = await tasks.start(screen.follow)
        with until_terminated() as scope:
            all_went_well = await _Chat(runtime, KEY, screen).run(left_unanswered)
    if scope.cancelled_caught:
        return Status.TERMINATED
    return Status.DONE if all_went_well or at_terminal() else Status.FAILED


class Prompt(ABC):
    """Reads lines until the user leaves, and waits for the reply to each."""

    def __init__(self, chats: Runtime | Cluster, key: str, screen: Screen) -> None:
        self._chats = chats
        self._key = key
        self._screen = screen
        self._failures = 0

    @abstractmethod
    async def _is_open(self) -> bool: ...

    async def _converse(self) -> None:
        read_line = line_reader()
        while (line := await read_line()) is not None and line.strip() != "/quit":
            if line.strip() == "/end":
                await self._end()
            elif line.strip():
                await self._send(line)
        await self._chats.end(self._key)

    async def _end(self) -> None:
        if not await self._is_open():
            say("No conversation is open.", "dim")
        await self._chats.end(self._key)

    async def _send(self, text: str) -> None:
        try:
            receipt = await self._chats.tell(self._key, text)
        except InvalidInput as refusal:
            self._failures += 1
            complain(str(refusal))
        else:
            await self._await_reply(receipt.message_id)

    async def _await_reply(self, message_id: str | None = None) -> None:
        async with open_nursery() as tasks:
            stop_reply = functools.partial(tasks.start_soon, self._chats.cancel, self._key)
            # In a pipeline, Ctrl-C means the whole command.
            with on_signal(signal.SIGINT, stop_reply) if at_terminal() else nullcontext():
                outcome = await self._screen.next_outcome()
                while message_id not in (None, *outcome.message_ids):
                    outcome = await self._screen.next_outcome()
        self._failures += outcome.type == "turn_failed"


class _Chat(Prompt):
    _chats: Runtime

    async def run(self, left_unanswered: int) -> bool:
        """Returns whether every message was answered and no job failed."""
        runtime = self._chats
        failed_before = runtime.statistics().failed_jobs
        if at_terminal():
            self._greet()
        for _ in range(left_unanswered):
            say("Answering the message that the last chat left unanswered.", "dim")
            await self._await_reply()

        await self._converse()
        now, reviewing = runtime.statistics(), runtime.settings.enable_conversation_retrospection
        if at_terminal() and reviewing and now.owed_jobs + now.running_jobs:
            say(WAITING, "dim")
        await runtime.wait_settled()
        return not self._failures and runtime.statistics().failed_jobs <= failed_before

    async def _is_open(self) -> bool:
        return bool(self._chats.statistics().open_conversations)

    def _greet(self) -> None:
        settings = self._chats.settings
        say(f"Chatting with {settings.model}.", "bold")
        say(KEYS_TO_PRESS, "dim")
        if not settings.enable_conversation_retrospection:
            say("Retrospection is off. Turn it on with --retrospection.", "dim")
        if settings.vault is None:
            say("Nothing is saved. Name a folder with --vault to keep it.", "dim")
        if self._chats.statistics().open_conversations:
            say("The last chat left its conversation open.", "dim")
