"""The shape that lessons and memories share: read, plan with a model, and apply in code."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel

from smarthole_actors.errors import StorageError
from smarthole_actors.events import MemorySaved
from smarthole_actors.jobs.job import JobActor, JobEnvironment
from smarthole_actors.llm.protocol import Completion, Model, OnText, Request
from smarthole_actors.masking import mask_conversation
from smarthole_actors.records import Conversation
from smarthole_actors.vault.files import Files, MemoryFiles
from smarthole_actors.vault.writer import Change, VaultWriter

logger = logging.getLogger("smarthole_actors.reflection")

Known = TypeVar("Known")
Plan = TypeVar("Plan", bound=BaseModel)


@dataclass
class Report:
    """`blocked` names the damaged files that kept an item from being written.

    `saved_for` has the key, the conversation and the user of those who have a new memory.
    """

    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)
    saved_for: list[tuple[str, str, str]] = field(default_factory=list)

    def log(self) -> None:
        """Raises `StorageError` if an item was blocked, so that its job can be tried again."""
        for line in self.lines:
            logger.info("%s", line)
        for warning in self.warnings:
            if warning not in self.blocked:
                logger.warning("%s", warning)
        if self.blocked:
            raise StorageError(f"{' '.join(dict.fromkeys(self.blocked))} Mend it, and retry.")


class Learner(ABC, Generic[Known, Plan]):
    """A plan is plain data, to be kept between the model's answer and the write.

    Applying one again changes nothing. Nor does a new plan count a conversation twice.
    """

    kind: ClassVar[str]
    plan_type: type[Plan]

    @abstractmethod
    def gather(self, files: Files, conversation: Conversation, *, for_model: bool) -> Known:
        """Read what planning needs. It needs no lock, and less without a model."""

    @abstractmethod
    async def plan(self, conversation: Conversation, model: Model | None, known: Known) -> Plan:
        """With no model, only what is mechanical."""

    @abstractmethod
    def apply(self, files: Files, plan: Plan) -> Report: ...

    @abstractmethod
    def writes(self, plan: Plan) -> bool:
        """If not, `apply` only reports, and any files will do for it."""

    def subjects(self, conversation: Conversation) -> list[str]:
        """Conversations that share one should take turns, so that each sees the last one's work."""
        return []

    async def run(
        self, conversation: Conversation, model: Model | None, writer: VaultWriter
    ) -> Report:
        gather = functools.partial(self.gather, conversation=conversation)
        known = await writer.run(lambda files: gather(files, for_model=model is not None))
        plan = await self.plan(mask_conversation(conversation), model, known)
        return await writer.run(lambda files: self.apply(files, plan))


class LearningActor(JobActor[Conversation]):
    """Runs a `Learner` as a job."""

    def __init__(self, environment: JobEnvironment, learner: Learner[Any, Any]) -> None:
        super().__init__(environment)
        assert environment.writer is not None
        self._writer = environment.writer
        self._learner = learner

    def subjects(self, about: Conversation) -> list[str]:
        return self._learner.subjects(about)

    async def plan(self, about: Conversation) -> str | None:
        environment, learner = self.environment, self._learner
        has_model = environment.models.configured
        gather = functools.partial(learner.gather, self._writer.files, about, for_model=has_model)
        known = await environment.supervisor.run_blocking(gather, abandon=True, kind="learning")
        model = _IsolatedModel(environment, about) if has_model else None
        plan: BaseModel = await learner.plan(mask_conversation(about), model, known)
        if learner.writes(plan):
            return plan.model_dump_json()
        learner.apply(MemoryFiles(), plan).log()
        return None

    async def apply(self, plan: str, *, again: bool, on_queued: Callable[[], None]) -> None:
        learner = self._learner
        parsed = learner.plan_type.model_validate_json(plan)
        applied = await self._writer.submit(Change(lambda files: learner.apply(files, parsed)))
        on_queued()
        report: Report = await applied.wait()
        for key, conversation_id, user in report.saved_for:
            now = self.environment.supervisor.now()
            self.environment.announce(MemorySaved(key, conversation_id, now, user))
        report.log()


@dataclass(frozen=True)
class _IsolatedModel:
    """Gives each call its own client and `reflection_timeout`, since a large group needs many."""

    environment: JobEnvironment
    conversation: Conversation

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        return await self.environment.reflect(
            self.conversation, lambda context: context.model.complete(request, on_text)
        )
