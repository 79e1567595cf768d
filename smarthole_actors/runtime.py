"""`open_runtime` and `Runtime`: the facade, and the one place that wires the parts together."""

import functools
import inspect
import json
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any

import anyio

from smarthole_actors import telemetry
from smarthole_actors.actors.deadlines import Clock
from smarthole_actors.actors.supervisor import Supervisor, run_to_the_end, supervise
from smarthole_actors.agent import Agent
from smarthole_actors.conversation.conversations import Conversations
from smarthole_actors.conversation.inbox import Inbox
from smarthole_actors.conversation.lifecycle import Lifecycle
from smarthole_actors.conversation.limits import SuspectGate
from smarthole_actors.conversation.schedule import Duration, new_timer
from smarthole_actors.conversation.turn import Responder, TurnEnvironment, load_attachment
from smarthole_actors.conversation.validation import (
    checked_limit,
    checked_name,
    checked_note,
    checked_query,
    checked_score,
    random_id,
)
from smarthole_actors.errors import InvalidInput, InvalidSettings, RuntimeClosed, StateLocked
from smarthole_actors.events import Reply, StoredEvent
from smarthole_actors.jobs.delivery import Deliver, DeliveryActor
from smarthole_actors.jobs.forget import Erasure, Forgetter
from smarthole_actors.jobs.job import HostReflectionActor, JobEnvironment, JobKinds, Reflection
from smarthole_actors.jobs.supervisor import JobSupervisor
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.database import Storage, open_storage
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.search import Query, Search
from smarthole_actors.journal.store import Store
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.records import (
    Attachment,
    AttachmentRef,
    Conversation,
    ConversationSummary,
    Forgotten,
    Job,
    Json,
    Message,
    Receipt,
    Role,
    Statistics,
    Timer,
)
from smarthole_actors.reflection import pending
from smarthole_actors.reflection.learner import LearningActor
from smarthole_actors.reflection.learning import Learning, needing_a_vault
from smarthole_actors.reflection.lessons.destinations import Destination
from smarthole_actors.reflection.lessons.learner import LESSONS, LessonLearner
from smarthole_actors.reflection.memories.learner import MEMORIES, MemoryLearner
from smarthole_actors.reflection.memories.memory import Memory, MemoryType
from smarthole_actors.retrospection.actor import RETROSPECTION, RetrospectionActor
from smarthole_actors.retrospection.findings.cache import erase_findings
from smarthole_actors.retrospection.findings.pipeline import FindingsRun
from smarthole_actors.retrospection.findings.results import Findings
from smarthole_actors.settings import MODEL_SETTINGS, Settings, changed_names, reconfigured
from smarthole_actors.vault.writer import VaultWriter
from smarthole_actors.views.registry import ViewRegistry
from smarthole_actors.views.view import View

SWITCH_OF_KIND = {
    RETROSPECTION: "enable_conversation_retrospection",
    LESSONS: "enable_lessons",
    MEMORIES: "enable_memories",
}
"""The built-in reflections, and the setting that switches each one on."""

_EVENTS_PER_PAGE = 256
_LOCK_POLL_SECONDS = 0.05
_STALL_PROBE_SECONDS, _LOOK_FOR_SDK_SECONDS = 0.1, 10.0


@dataclass(frozen=True)
class Blueprint:
    """What a runtime is built from. Only the commands and the test kit set the second half."""

    settings: Settings
    responder: Responder | None = None
    model: ModelFactory | None = None
    reflections: tuple[Reflection, ...] = ()
    deliver: Deliver | None = None

    storage: Callable[[Settings], Storage] = open_storage
    clock: Clock | None = None
    new_conversation_id: Callable[[str], str] = random_id
    amend: Callable[[StoredEvent], StoredEvent] | None = None
    setup: str | None = None
    recovers: bool = True
    """If not, it takes up nothing that was left, and runs only the jobs that it is handed."""

    def __post_init__(self) -> None:
        if not isinstance(self.settings, Settings):
            raise InvalidSettings("The first argument is a Settings: open_runtime(Settings(...)).")
        if self.model is not None and not callable(self.model):
            raise InvalidSettings("model= takes a factory, such as lambda client: MyModel(client).")
        for function in (self.responder, self.deliver, *self.reflections):
            if function is not None and (
                not callable(function) or inspect.isasyncgenfunction(function)
            ):
                raise InvalidSettings(f"{function!r} must be an async function that returns.")
        names = [getattr(reflection, "__name__", "<lambda>") for reflection in self.reflections]
        for name in names:
            if name in ("<lambda>", DELIVERY, *SWITCH_OF_KIND) or names.count(name) > 1:
                raise InvalidSettings(
                    f"A reflection cannot be named {name}: its jobs are stored under its name, "
                    "so write it with 'async def' and give it a name of its own."
                )

    def describe_setup(self) -> str | None:
        """What a retrospection is told about the assistant, if that is known."""
        responder = self.responder or Agent()
        return self.setup or (str(responder) if isinstance(responder, Agent) else None)

    def models(self) -> Models:
        if self.model is not None:
            return Models(self.model)
        return Models(model_factory(self.settings), self.settings.model)

    def job_kinds(self, environment: JobEnvironment) -> JobKinds:
        """Every kind of job that is switched on, in one process or in a cluster."""
        settings, setup = environment.settings, environment.setup
        built_in: JobKinds = {
            RETROSPECTION: lambda: RetrospectionActor(environment),
            LESSONS: lambda: LearningActor(environment, LessonLearner(settings, setup)),
            MEMORIES: lambda: LearningActor(environment, MemoryLearner(settings, setup)),
        }
        kinds: JobKinds = {
            each.__name__: functools.partial(HostReflectionActor, environment, each)
            for each in self.reflections
        }
        kinds |= {
            kind: built_in[kind] for kind, on in SWITCH_OF_KIND.items() if getattr(settings, on)
        }
        if self.deliver is not None:
            kinds[DELIVERY] = functools.partial(DeliveryActor, environment, self.deliver)
        return kinds


class Runtime:
    """Many conversations at once. Made by `open_runtime`; any task on its loop may call it."""

    def __init__(
        self, blueprint: Blueprint, supervisor: Supervisor, storage: Storage, models: Models
    ) -> None:
        settings = blueprint.settings
        self._blueprint = blueprint
        self._supervisor = supervisor
        self._models = models
        self._journal = journal = Journal(supervisor, storage.store)
        self._search = Search(supervisor, journal, storage.store)
        self._writer = VaultWriter(supervisor, storage.files) if storage.files else None
        self._views = ViewRegistry(
            supervisor,
            storage.store.position,
            lambda key, after, until: journal.read(
                lambda store: store.events(key, after, until, _EVENTS_PER_PAGE)
            ),
        )

        self._learning = Learning(supervisor, self._writer, settings, self._views.announce)
        self._check(settings)
        self._responder = blueprint.responder or Agent()
        suspects = SuspectGate(supervisor.loop)
        self._jobs = JobSupervisor(
            supervisor, journal, suspects, settings.max_concurrent_reflections
        )
        self._conversations = Conversations(journal, suspects, *self._wire(settings))
        self._conversations.amend = blueprint.amend
        self._taken_up = False
        self._inbox = Inbox(self._conversations)
        self._forgetter = Forgetter(
            supervisor,
            self._inbox,
            journal,
            self._search,
            self._jobs,
            self._writer,
            self._unlearn,
        )

    @property
    def settings(self) -> Settings:
        """The settings in use."""
        return self._conversations.environment.settings

    async def reconfigure(self, **changes: Any) -> Settings:
        """Change settings for what happens from now on, and return the new ones. Saves nothing.

        Raises:
            InvalidSettings: if a value is wrong, or fixed at the start. Nothing is changed then.
        """
        await anyio.lowlevel.checkpoint()
        if changes.keys() & MODEL_SETTINGS:
            await self._models.prepare()
        self._inbox.refuse_if_closing()
        first, own_model = self._blueprint.settings, self._blueprint.model is not None
        settings = reconfigured(first, self.settings, changes, own_model=own_model)
        self._check(settings)
        if changed_names(self.settings, settings) & MODEL_SETTINGS:
            self._models.switch(model_factory(settings))
            self._models.name = settings.model
        self._conversations.lifecycle, self._conversations.environment = self._wire(settings)
        self._jobs.look_everywhere()
        return settings

    async def ask(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        attachments: Sequence[Attachment] = (),
        wait: bool = True,
    ) -> Reply:
        """Send a message and return its reply. Cancelling the call does not cancel the turn.

        Args:
            key: Names the chat.
            text: What the user wrote. It may be empty if there is `data` or an attachment.
            message_id: A repeated id runs nothing, and gets the first outcome.
            user: Who wrote it, if that is not the key.
            data: JSON that is kept with the message and never put in a prompt.
            attachments: Files that come with it, of up to 20 MiB in all.
            wait: Whether to wait for room in a full mailbox.

        Raises:
            TurnFailed: if the responder raised or timed out.
            InvalidInput, MailboxFull, WouldDeadlock: if the message was refused.
            StorageError: if the journal cannot be written. It says whether the message is kept.
            RuntimeClosed: if the runtime closes first.
        """
        mail = await self._inbox.new_mail(key, text, message_id, user, data, attachments)
        return await self._inbox.ask(mail, may_repeat=message_id is not None, wait=wait)

    async def tell(
        self,
        key: str,
        text: str = "",
        *,
        message_id: str | None = None,
        user: str | None = None,
        data: Json = None,
        attachments: Sequence[Attachment] = (),
        wait: bool = True,
    ) -> Receipt:
        """Like `ask`, but return once the message is accepted: with a vault, once it is on disk."""
        mail = await self._inbox.new_mail(key, text, message_id, user, data, attachments)
        return await self._inbox.tell(mail, may_repeat=message_id is not None, wait=wait)

    async def record(
        self, key: str, role: Role, text: str, *, user: str | None = None, data: Json = None
    ) -> None:
        """Add a message to the conversation, behind the accepted mail, without running a turn."""
        await self._inbox.record(key, role, text, user, data)

    async def send(
        self, key: str, text: str = "", *, message_id: str | None = None, data: Json = None
    ) -> Reply:
        """Have the assistant speak first. It is recorded, shown in views and delivered.

        It waits for no running turn, and moves no deadline. From the key's own turn, it is kept if
        that turn completes. A repeated `message_id` sends nothing, and returns the first `Reply`.
        """
        return await self._inbox.send(key, text, message_id, data)

    async def decide(
        self, key: str, approval_id: str, *, approve: bool, reason: str | None = None
    ) -> Reply:
        """Answer one of `Reply.approvals`, and return the reply of the turn that follows.

        A second decision changes nothing, and gets the first one's outcome.

        Raises:
            InvalidInput: if no such approval waits on this key.
            TurnFailed: if the turn that follows fails.
            WouldDeadlock: from the key's own turn.
        """
        return await self._inbox.decide(key, approval_id, approve, reason)

    async def schedule(
        self,
        key: str,
        name: str,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        cron: str | None = None,
        zone: str = "UTC",
        text: str = "",
        data: Json = None,
        unless_message: bool = False,
    ) -> None:
        """Set a timer, as `Turn.schedule` does. From the key's own turn it is that call."""
        await self._inbox.admit()
        if (turn := self._inbox.own_turn(checked_name("key", key))) is not None:
            when: dict[str, Any] = {"after": after, "at": at, "cron": cron, "zone": zone}
            turn.schedule(name, **when, text=text, data=data, unless_message=unless_message)
            return
        timer = new_timer(
            *(name, after, at, cron, zone, text, data, unless_message),
            user=key,
            now=self._supervisor.now(),
            limit=self.settings.max_message_bytes,
        )
        await self._inbox.set_timer(key, name, timer)

    async def unschedule(self, key: str, name: str) -> None:
        """Drop the key's timer of that name, if there is one."""
        await self._inbox.admit()
        if (turn := self._inbox.own_turn(checked_name("key", key))) is not None:
            turn.unschedule(name)
        else:
            await self._inbox.set_timer(key, checked_name("timer's name", name), None)

    async def timers(self, key: str) -> list[Timer]:
        """The key's pending timers, the soonest first."""
        checked_name("key", key)
        await anyio.lowlevel.checkpoint()
        return await self._journal.read(lambda store: store.keys.timers(key))

    async def state(self, key: str) -> dict[str, Json]:
        """A copy of the key's state, as its last complete turn left it."""
        checked_name("key", key)
        await anyio.lowlevel.checkpoint()
        found = await self._journal.read(lambda store: store.keys.states([key]))
        return dict(json.loads(found.get(key, "{}")))

    async def rate(self, conversation_id: str, score: float, *, comment: str | None = None) -> None:
        """Say how a conversation went, from 0 to 1. It replaces an earlier rating."""
        await self._inbox.admit()
        checked_name("conversation_id", conversation_id)
        rating = self._supervisor.now(), checked_score(score), checked_note("comment", comment)
        if not await self._journal.write(lambda s: s.rate(conversation_id, *rating)).wait():
            raise InvalidInput(f"There is no conversation {conversation_id!r:.60}.")

    async def load_attachment(self, key: str, attachment: AttachmentRef) -> Attachment:
        """The content of an attachment that one of the key's messages names."""
        await anyio.lowlevel.checkpoint()
        return await load_attachment(self._journal, checked_name("key", key), attachment)

    async def end(self, key: str, *, title: str | None = None) -> None:
        """End the open conversation, if there is one, after the mail already accepted."""
        await self._inbox.end(key, title)

    async def cancel(self, key: str) -> bool:
        """Stop the key's current turn and wait for that. Returns whether one was stopped."""
        return await self._inbox.cancel(key)

    def unanswered(self, key: str) -> list[Message]:
        """The key's messages that are being answered or wait for that, oldest first."""
        return [mail.message for mail in self._conversations.unanswered(checked_name("key", key))]

    async def withdraw(self, key: str, message_id: str) -> bool:
        """Take back a message that waits behind another. Returns whether it still did.

        It is never answered and leaves no trace, so its id is free again. An `ask` that waits for
        it gets a `cancelled` reply.
        """
        return await self._inbox.take_back(key, message_id)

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
        found = await self._journal.conversations(key, limit)
        state = self._conversations.state(key)
        if state is None or state.details.approvals or self._conversations.unanswered(key):
            return found
        return [
            replace(each, idle_at=state.deadline)
            if each.id == state.conversation_id and not each.ended_at
            else each
            for each in found
        ]

    async def conversation(self, key: str, conversation_id: str) -> Conversation | None:
        """One of the key's conversations, without `idle_at`. `None` if it has none with that id."""
        checked_name("key", key)
        checked_name("conversation_id", conversation_id)
        await anyio.lowlevel.checkpoint()
        return await self._journal.conversation(key, conversation_id)

    async def conversations(
        self,
        *,
        key: str | None = None,
        user: str | None = None,
        open: bool | None = None,  # noqa: A002
        contains: str | None = None,
        before: str | ConversationSummary | None = None,
        limit: int = 50,
    ) -> list[ConversationSummary]:
        """The conversations of all keys that meet every condition given, the last to begin first.

        Args:
            key: Those of this chat.
            user: Those in which this user wrote.
            open: Those that are open, or if false, those that have ended.
            contains: Those with this text in a message, a reply, a title or a retrospection.
                Letter case, accents and the kind of white space do not matter.
            before: The last summary of a page, or its id, to get the next page.
            limit: The size of a page.
        """
        query = checked_query(Query(key, user, open, contains, before, limit))
        await anyio.lowlevel.checkpoint()
        return await self._search.find(query)

    async def jobs(self) -> list[Job]:
        """The reflections and deliveries that are owed or have failed, oldest first."""
        await anyio.lowlevel.checkpoint()
        return await self._journal.read(lambda store: store.jobs.all())

    async def retry_jobs(self, job_ids: Iterable[int | Job] | None = None) -> list[Job]:
        """Try these jobs, or all, now, if they have failed or are pausing. Returns those."""
        chosen = None if job_ids is None else {_job_id(each) for each in job_ids}
        await anyio.lowlevel.checkpoint()
        return await self._journal.write(lambda store: store.jobs.retry(chosen)).wait()

    async def forget(self, user: str) -> Forgotten:
        """Remove a user's mail, jobs, turns and memories, and what was written about them."""
        return await self._forgetter.forget(user)

    async def findings(
        self, *, since: date | datetime | None = None, ask_model: bool = True
    ) -> Findings:
        """What to fix first, as `smarthole_actors.retrospection.findings.findings` ranks it."""
        await self._inbox.admit()
        read, models = self._journal.read, self._models if ask_model else None
        run = FindingsRun(self._supervisor, self.settings, read, self._writer, models, since)
        return await run.run()

    async def memories(self, user: str, *, key: str | None = None) -> list[Memory]:
        """A user's memories in the chat `key`, by default their own: the most useful first."""
        return await self._learning.memories(self.settings, user, key)

    async def remember(
        self, user: str, text: str, *, key: str | None = None, kind: MemoryType | None = None
    ) -> Memory:
        """Keep `text` as a memory, at once. The `kind` `feedback` is a standing instruction."""
        now = self._supervisor.now()
        return await self._learning.edit(self.settings, user, key, lambda e: e.add(text, now, kind))

    async def edit_memory(
        self, user: str, name: str, text: str, *, key: str | None = None
    ) -> Memory:
        """Reword a memory. The old wording stays as its history."""
        now, edit = self._supervisor.now(), self._learning.edit
        return await edit(self.settings, user, key, lambda it: it.reword(name, text, now))

    async def forget_memory(self, user: str, name: str, *, key: str | None = None) -> bool:
        """Delete a memory, with its history and its embedding. Returns whether there was one."""
        now, edit = self._supervisor.now(), self._learning.edit
        return await edit(self.settings, user, key, lambda it: it.remove(name, now)) is not None

    async def pending_changes(self, *, reference: bool = False) -> list[pending.PendingChange]:
        """The lessons and memories that wait. `reference` adds its lessons, as possible rules."""
        return await self._learning.writer.run(
            lambda files: pending.pending_changes(files, self.settings, reference)
        )

    async def approve_change(
        self, change_id: str, *, text: str | None = None, to: Destination | None = None
    ) -> None:
        """Apply a pending change: in the wording `text`, and a lesson at `to`, if given."""
        now = self._supervisor.now()
        await self._learning.writer.run(
            lambda files: pending.approve_change(files, self.settings, change_id, text, to, now)
        )

    async def reject_change(self, change_id: str) -> None:
        """Discard a pending change."""
        today = self._supervisor.now().date()
        await self._learning.writer.run(
            lambda files: pending.reject_change(files, self.settings, change_id, today)
        )

    async def wait_settled(self) -> None:
        """Wait until no mail, turn, job or write is due. Pauses and timers do not count."""
        await self._supervisor.wait_settled()

    def statistics(self) -> Statistics:
        """The runtime at this instant."""
        conversations, usage = self._conversations, self._models.usage
        owed_jobs, failed_jobs = self._journal.job_counts
        running_jobs = len(self._jobs.running)
        # The dicts are copied, since a metrics exporter calls this from a thread of its own.
        unanswered = sum(mail.pending for mail in [*conversations.mail_by_id.values()])
        being_answered = sum(len(turn.messages) for turn in [*conversations.running.values()])
        return Statistics(
            open_conversations=conversations.open_count,
            queued_mail=unanswered - being_answered,
            running_turns=len(conversations.running),
            owed_jobs=max(0, owed_jobs - running_jobs),
            running_jobs=running_jobs,
            failed_jobs=failed_jobs,
            views=self._views.count,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
        )

    async def _unlearn(self, user: str, joined: Collection[str]) -> Erasure:
        erasure = await self._learning.forget(self.settings, user, joined)
        if self._writer is not None and joined:
            with erasure.reporting("Findings"):
                await self._writer.run(lambda files: erase_findings(files, joined))
        return erasure

    def _check(self, settings: Settings) -> None:
        if self._writer is None and (problems := needing_a_vault(settings)):
            raise InvalidSettings(" ".join(problems))

    def _wire(self, settings: Settings) -> tuple[Lifecycle, TurnEnvironment]:
        """Switch the jobs to these settings, and return what conversations need of them."""
        blueprint, supervisor, models = self._blueprint, self._supervisor, self._models
        setup = blueprint.describe_setup()
        kinds = blueprint.job_kinds(
            JobEnvironment(settings, supervisor, models, self._writer, setup, self._views.announce)
        )
        self._jobs.switch(kinds, settings.retry_for)
        lifecycle = Lifecycle(
            settings.idle_timeout,
            settings.approval_timeout,
            reflections=tuple(kind for kind in kinds if kind != DELIVERY),
            delivers=DELIVERY in kinds,
            new_conversation_id=blueprint.new_conversation_id,
        )
        return lifecycle, TurnEnvironment(
            settings,
            supervisor,
            self._learning.around(self._responder, settings),
            models.chat,
            self._writer,
            reader=self._journal,
            stream=self._views.stream,
            count_usage=models.count,
        )

    async def _start(self) -> None:
        journal = self._journal
        # All that follows from a commit starts here: views hear of it, and jobs and timers are due.
        journal.listeners.append(lambda news: self._views.publish(news.events))
        journal.listeners += [self._jobs.hear, self._conversations.timers.hear]
        if journal.durable:
            await journal.write(lambda store: store.jobs.take_up()).wait()
            self._taken_up = True
        await self._conversations.recover()
        self._jobs.look_everywhere()
        if self._writer or self.settings.retention_age:
            journal.keep_sweeping()
        if self._writer and not self._supervisor.loop.virtual:
            journal.keep_polling()
        self._search.keep_indexing()

    def _watch_for_stalls(self) -> None:
        """A timer that should fire now and then, and says how late it was."""
        supervisor, measures = self._supervisor, telemetry.sdk.look().measures
        if supervisor.loop.virtual:
            return
        every = _STALL_PROBE_SECONDS if measures else _LOOK_FOR_SDK_SECONDS
        due = supervisor.loop.time() + every

        def probe() -> None:
            if measures:
                telemetry.LOOP_STALL.record(max(0, supervisor.loop.time() - due))
            self._watch_for_stalls()

        supervisor.deadlines.call_at(supervisor.now() + timedelta(seconds=every), probe)

    async def _drain(self) -> None:
        self._conversations.begin_closing()
        grace = self.settings.shutdown_grace.total_seconds()
        with anyio.move_on_after(grace), suppress(RuntimeClosed):
            await self._supervisor.wait_settled()

    def _lay_down(self, store: Store) -> None:
        """Only a runtime that took up the journal's work may say that none of it is running."""
        if self._taken_up:
            store.lay_down()

    async def _close(self) -> None:
        self._conversations.closing = True
        try:
            await self._search.aclose()
            await self._journal.aclose(self._lay_down)
        finally:
            self._inbox.close()
            self._views.close()
            await self._models.aclose()


async def discard(runtime: Runtime, conversation: Conversation) -> None:
    """Drop a half-played recording. Unlike `forget`, it leaves the rest of what its users have."""
    key = conversation.key
    for user in {message.user for message in conversation.messages}:
        await runtime._inbox.erase(key, user or key)
    await runtime._unlearn(key, [conversation.id])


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
    models = blueprint.models()
    if models.configured or blueprint.reflections:
        await models.prepare()
    runtime = storage = None

    async def open_it() -> None:
        nonlocal storage
        work = functools.partial(blueprint.storage, blueprint.settings)
        storage = await supervisor.run_blocking(work) if blueprint.settings.vault else work()

    try:
        async with supervise(blueprint.clock) as supervisor:
            give_up_at = anyio.current_time() + blueprint.settings.lock_timeout.total_seconds()
            while storage is None:
                try:
                    await run_to_the_end(open_it)
                except StateLocked:
                    if anyio.current_time() >= give_up_at:
                        raise
                    await anyio.sleep(_LOCK_POLL_SECONDS)
            runtime = Runtime(blueprint, supervisor, storage, models)
            if blueprint.recovers:
                await runtime._start()
            try:
                with telemetry.watching(runtime.statistics):
                    runtime._watch_for_stalls()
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
