"""`chat --cluster`: the workers' responder in a terminal."""

import anyio

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.cli.chat import KEY, KEYS_TO_PRESS, WAITING, Prompt
from smarthole_actors.cli.chat_screen import Screen
from smarthole_actors.cli.config import leave_to_workers
from smarthole_actors.cli.display import say
from smarthole_actors.cli.keyboard import at_terminal
from smarthole_actors.cli.running import until_terminated
from smarthole_actors.cli.status import Status
from smarthole_actors.cluster import Cluster, connect
from smarthole_actors.reflection.retrospection import RETROSPECTION

_POLL_SECONDS = 0.2


async def chat_with_cluster(url: str, key: str | None, flags: dict[str, object]) -> Status:
    leave_to_workers(flags)
    key = KEY if key is None else key
    async with open_nursery() as tasks, connect(url) as cluster:
        screen = Screen(cluster, key)
        await tasks.start(screen.follow)
        with until_terminated() as scope:
            all_answered = await _ClusterChat(cluster, key, screen).run()
    if scope.cancelled_caught:
        return Status.TERMINATED
    return Status.DONE if all_answered or at_terminal() else Status.FAILED


class _ClusterChat(Prompt):
    _chats: Cluster

    async def run(self) -> bool:
        if at_terminal():
            say(f"Chatting with a cluster, as {self._key}.", "bold")
            say(KEYS_TO_PRESS, "dim")
            if await self._is_open():
                say("A conversation is open already.", "dim")
        await self._converse()
        if at_terminal() and await self._awaits_review():
            say(WAITING, "dim")
        while await self._awaits_review():  # noqa: ASYNC110 (one that fails sends no event)
            await anyio.sleep(_POLL_SECONDS)
        last = (await self._chats._standing(self._key)).read_to
        while int(self._screen.cursor) < last:  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS / 10)
        return not self._failures

    async def _is_open(self) -> bool:
        return (await self._chats._standing(self._key)).is_open

    async def _awaits_review(self) -> bool:
        owed = (await self._chats._standing(self._key)).owed
        return any(name.startswith(f"{RETROSPECTION} ") for name in owed)
