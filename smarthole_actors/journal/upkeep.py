"""The journal's two timed chores."""

from smarthole_actors.actors import Actor, Supervisor
from smarthole_actors.journal.journal import Journal

SWEEP_SECONDS = 3_600
POLL_SECONDS = 2


class _Chore(Actor[None, None]):
    def __init__(self, supervisor: Supervisor, journal: Journal) -> None:
        self._supervisor = supervisor
        self._journal = journal
        supervisor.group(lambda _: self, name=type(self).__name__, restart=None).nudge()

    async def on_deadline(self) -> None:
        await self.receive(None)


class Sweeper(_Chore):
    """Drops old ids and conversations, in short transactions."""

    async def receive(self, _: None, /) -> None:
        self.set_deadline(SWEEP_SECONDS)
        now = self._supervisor.now()
        while await self._journal.write(lambda store: store.sweep(now)).wait():
            pass


class Poller(_Chore):
    """Any call brings news of what other processes wrote, and a quiet runtime makes none."""

    async def receive(self, _: None, /) -> None:
        self.set_deadline(POLL_SECONDS)
        await self._journal.read(lambda store: None)
