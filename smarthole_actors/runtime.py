"""`open_runtime`: the one place where the parts are wired together."""

import functools
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any

import anyio

from smarthole_actors.actors.supervisor import Supervisor, run_to_the_end, supervise
from smarthole_actors.agent import Agent
from smarthole_actors.blueprint import Blueprint
from smarthole_actors.conversation.eraser import Eraser
from smarthole_actors.conversation.inbox import Inbox
from smarthole_actors.conversation.inputs import checked_limit, checked_name
from smarthole_actors.conversation.services import Services
from smarthole_actors.conversation.turn import Responder
from smarthole_actors.errors import InvalidInput
from smarthole_actors.events import Ended, Reply, TurnOutcome
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.store import DELIVERY, News
from smarthole_actors.journal.upkeep import Poller, Sweeper
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.reconfiguring import MODEL_SETTINGS, changed_names, reconfigured
from smarthole_actors.records import Conversation, Forgotten, Job, Json, Receipt, Role, Statistics
from smarthole_actors.reflection.context import Reflection
from smarthole_actors.reflection.courier import Couriers, Deliver
from smarthole_actors.reflection.forgetting import Forgetter
from smarthole_actors.reflection.jobs import JobSupervisor, Work, as_work
from smarthole_actors.reflection.learning import Learning
from smarthole_actors.reflection.retrospection import RETROSPECTION, Retrospector
from smarthole_actors.settings import Settings
from smarthole_actors.storage import Storage
from smarthole_actors.vault.writer import VaultWriter
from smarthole_actors.views.registry import ViewRegistry
from smarthole_actors.views.view import View

_EVENTS_PER_PAGE = 256


class Runtime:
    """Many conversations at once. Made by `open_runtime`; any task on its loop may call it."""

    def __init__(
        self, blueprint: Blueprint, supervisor: Supervisor, storage: Storage, models: Models
    ) -> None:
        settings = blueprint.settings
        self._blueprint = blueprint
        self._supervisor = supervisor
        self._models = models
        self._journal = journal = Journal(supervisor, storage.store, storage.name)
        self._writer = VaultWriter(supervisor, storage.files) if storage.files else None
        self._views = ViewRegistry(
            supervisor,
            storage.store.position,
            lambda key, after, until: journal.read(
                lambda store: store.events(key, after, until, _EVENTS_PER_PAGE)
            ),
        )

        self._jobs = JobSupervisor(supervisor, settings, journal, models)
        self._learning = Learning(supervisor, journal, self._writer)
        self._learning.check(settings)
        self._responder = blueprint.responder or Agent()
        deliver = blueprint.deliver
        self._couriers = Couriers(supervisor, journal, deliver) if deliver else None

        self._services = Services(
            settings,
            supervisor,
            journal,
            self._views,
            self._writer,
            models.chat,
            self._responder,
            owed_on_reply=(DELIVERY,) if deliver else (),
            new_conversation_id=blueprint.new_conversation_id,
        )
        self._inbox = Inbox(self._services)
        self._forgetter = Forgetter(
            supervisor,
            Eraser(self._services),
            journal,
            self._jobs,
            self._couriers,
            self._writer,
            lambda user, joined: self._learning.forget(self.settings, user, joined),
        )
        self._apply(settings)

    @property
    def settings(self) -> Settings:
        return self._services.settings

    async def reconfigure(self, **changes: Any) -> Settings:
        """Change settings for what happens from now on, and return the new ones. Saves nothing.

        Raises:
            InvalidSettings: if a value is wrong, or fixed at the start. Nothing is changed then.
        """
        await anyio.lowlevel.checkpoint()
        if changes.keys() & MODEL_SETTINGS:
            await self._models.prepare()
        self._services.refuse_if_closing()
        first, own_model = self._blueprint.settings, self._blueprint.model is not None
        settings = reconfigured(first, self.settings, changes, own_model=own_model)
        self._learning.check(settings)
        if changed_names(self.settings, settings) & MODEL_SETTINGS:
            self._models.switch(model_factory(settings))
        self._apply(settings)
        self._jobs.look_for_jobs(from_start=True)
        return settings

    async def ask(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        wait: bool = True,
    ) -> Reply:
        """Send a message and return its reply. Cancelling the call does not cancel the turn.

        Args:
            key: Names the chat.
            text: What the user wrote. It may be empty if there is `data`.
            message_id: A repeated id runs nothing, and gets the first outcome.
            user: Who wrote it, if that is not the key.
            data: JSON that is kept with the message and never put in a prompt.
            wait: Whether to wait for room in a full mailbox.

        Raises:
            TurnFailed: if the responder raised or timed out.
            InvalidInput, MailboxFull, WouldDeadlock: if the message was refused.
            StorageError: if the journal cannot be written. It says whether the message is kept.
            RuntimeClosed: if the runtime closes first.
        """
        return await self._inbox.ask(key, text, message_id, user, data, wait)

    async def tell(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        wait: bool = True,
    ) -> Receipt:
        """Like `ask`, but return once the message is accepted: with a vault, once it is on disk."""
        return await self._inbox.tell(key, text, message_id, user, data, wait)

    async def record(
        self, key: str, role: Role, text: str, *, user: str | None = None, data: Json = None
    ) -> None:
        """Add a message to the conversation, behind the accepted mail, without running a turn."""
        await self._inbox.record(key, role, text, user, data)

    async def end(self, key: str, *, title: str | None = None) -> None:
        """End the open conversation, if there is one, after the mail already accepted."""
        await self._inbox.end(key, title)

    async def cancel(self, key: str) -> bool:
        """Stop the key's current turn and wait for that. Returns whether one was stopped."""
        return await self._inbox.cancel(key)

    def view(self, key: str, *, after: str | None = None) -> View:
        """The key's events from now on, or from behind the event whose cursor is `after`."""
        return self._views.view(checked_name("key", key), after)

    def view_all(self, *, after: str | None = None) -> View:
        """The events of every key."""
        return self._views.view(None, after)

    async def history(self, key: str, *, limit: int | None = None) -> list[Conversation]:
        """The key's conversations, or the newest `limit`: oldest first, the open one too."""
        checked_name("key", key)
        limit = checked_limit(limit)
        await anyio.lowlevel.checkpoint()
        found = await self._journal.read(lambda store: store.conversations(key, limit))
        waiting = self._inbox.waiting(key)
        return [
            replace(each, idle_at=waiting.deadline)
            if waiting and each.id == waiting.conversation_id and not each.ended_at
            else each
            for each in found
        ]

    async def jobs(self) -> list[Job]:
        """The reflections and deliveries that are owed or have failed, oldest first."""
        await anyio.lowlevel.checkpoint()
        return await self._journal.read(lambda store: store.jobs())

    async def retry_jobs(self, job_ids: Iterable[int | Job] | None = None) -> list[Job]:
        """Make these failed jobs, or all of them, owed again. Returns those that were."""
        chosen = None if job_ids is None else {_job_id(each) for each in job_ids}
        await anyio.lowlevel.checkpoint()
        return await self._journal.write(lambda store: store.retry_jobs(chosen)).wait()

    async def forget(self, user: str) -> Forgotten:
        """Remove a user's mail, jobs, turns and memories, and what was written about them."""
        return await self._forgetter.forget(user)

    async def wait_settled(self) -> None:
        """Wait until no mail, turn, job or write is left. Idle deadlines are not waited for."""
        await self._supervisor.wait_settled()

    def statistics(self) -> Statistics:
        services, usage = self._services, self._models.usage
        running_jobs = len(self._jobs.running) + len(
            self._couriers.running if self._couriers else ()
        )
        being_answered = sum(len(turn.messages) for turn in services.running.values())
        return Statistics(
            open_conversations=services.open_conversations,
            queued_mail=services.unanswered.count - being_answered,
            running_turns=len(services.running),
            owed_jobs=max(0, self._journal.owed_jobs - running_jobs),
            running_jobs=running_jobs,
            failed_jobs=self._journal.failed_jobs,
            views=self._views.count,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
        )

    def _apply(self, settings: Settings) -> None:
        """Everything that follows from settings which can change."""
        blueprint = self._blueprint
        offline, setup = not self._models.configured, blueprint.describe_setup()
        kinds: dict[str, Work] = {each.__name__: as_work(each) for each in blueprint.reflections}
        if settings.enable_conversation_retrospection:
            kinds[RETROSPECTION] = Retrospector(
                self._supervisor,
                settings,
                self._journal,
                self._writer,
                offline=offline,
                setup=setup,
            )
        kinds |= self._learning.kinds(settings, offline=offline, setup=setup)
        self._services.responder = self._learning.around(self._responder, settings)
        self._jobs.switch(settings, kinds)
        self._services.settings, self._services.owed_on_ending = settings, tuple(kinds)

    async def _start(self) -> None:
        supervisor, journal = self._supervisor, self._journal
        journal.listeners.append(self._pass_on)
        await self._inbox.recover()
        self._pass_on(News([], jobs_changed=True))
        if self._writer or self.settings.retention_age:
            Sweeper(supervisor, journal)
        if self._writer and not supervisor.loop.virtual:
            Poller(supervisor, journal)

    def _pass_on(self, news: News) -> None:
        self._views.publish(news.events)
        if news.owed_jobs:
            for event in news.events:
                if isinstance(event, Ended):
                    self._jobs.look_for_jobs()
                elif self._couriers and isinstance(event, TurnOutcome):
                    self._couriers.look_for_mail(event.key)
        if news.jobs_changed:
            self._jobs.look_for_jobs(from_start=True)
            if self._couriers:
                self._couriers.look_everywhere()

    async def _drain(self) -> None:
        self._services.closing = True
        with anyio.move_on_after(self.settings.shutdown_grace.total_seconds()):
            await self._supervisor.wait_settled()

    async def _close(self) -> None:
        self._services.closing = True
        try:
            await self._journal.aclose()
        finally:
            self._inbox.close()
            self._views.close()
            await self._models.aclose()


def _job_id(job: int | Job) -> int:
    if not isinstance(job, int | Job):
        raise InvalidInput(f"A job is named by its id or its Job, not by {job!r:.40}.")
    return job.id if isinstance(job, Job) else job


def open_runtime(
    settings: Settings | None = None,
    *,
    responder: Responder | None = None,
    model: ModelFactory | None = None,
    reflections: Iterable[Reflection] = (),
    deliver: Deliver | None = None,
) -> AbstractAsyncContextManager[Runtime]:
    """Run conversations for the length of an `async with` block.

    Leaving the block refuses new mail, lets work finish for `shutdown_grace`, and cancels the
    rest, which a vault keeps for the next start. A cancelled block skips the grace.

    Args:
        settings: By default, everything is in memory and retrospection is off.
        responder: Answers each turn. By default, the built-in `Agent`.
        model: Makes a model from an httpx client, in place of `settings.model`.
        reflections: Async functions, each run once for every conversation that ends.
        deliver: Gets every reply and turn failure at least once, in order per key.
    """
    settings = Settings() if settings is None else settings
    return assemble(Blueprint(settings, responder, model, tuple(reflections), deliver))


@asynccontextmanager
async def assemble(blueprint: Blueprint) -> AsyncIterator[Runtime]:
    models = Models(blueprint.model or model_factory(blueprint.settings))
    if models.configured or blueprint.reflections:
        await models.prepare()
    runtime = storage = None

    async def open_it() -> None:
        nonlocal storage
        work = functools.partial(blueprint.storage, blueprint.settings)
        storage = await supervisor.run_blocking(work) if blueprint.settings.vault else work()

    try:
        async with supervise(blueprint.clock) as supervisor:
            await run_to_the_end(open_it)
            assert storage is not None
            runtime = Runtime(blueprint, supervisor, storage, models)
            if not blueprint.visiting:
                await runtime._start()
            try:
                yield runtime
            except Exception:
                await runtime._drain()
                raise
            await runtime._drain()
    finally:
        if runtime is not None:
            await run_to_the_end(runtime._close)
        elif storage is not None:
            storage.store.close()
