"""The shape that lessons and memories share: read, plan with a model, and apply in code."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter

logger = logging.getLogger("smarthole_actors.reflection")

Known = TypeVar("Known")
Plan = TypeVar("Plan", bound=BaseModel)


@dataclass
class Report:
    """`blocked` names the damaged files that kept an item from being written."""

    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)

    def log(self) -> None:
        """Raises `StorageError` if an item was blocked, so that its job can be tried again."""
        for line in self.lines:
            logger.info("%s", line)
        for warning in self.warnings:
            if warning not in self.blocked:
                logger.warning("%s", warning)
        if self.blocked:
            raise StorageError(f"{' '.join(dict.fromkeys(self.blocked))} Mend it, and retry.")


@dataclass
class Erasure:
    """What went with a user. `problems` can be mended and tried again; `kept` is on purpose."""

    memories: int = 0
    quotes: int = 0
    problems: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    @contextmanager
    def reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (StorageError, InvalidInput) as error:
            self.problems.append(f"{what}: {error}")


class Step(ABC, Generic[Known, Plan]):
    """A plan is plain data, to be kept between the model's answer and the write.

    Applying one again changes nothing. Nor does a new plan count a conversation twice.
    """

    kind: ClassVar[str]
    plan_type: type[Plan]

    @abstractmethod
    def gather(self, files: Files, conversation: Conversation) -> Known:
        """Read what planning needs. It needs no lock."""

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
        known = await writer.run(lambda files: self.gather(files, conversation))
        plan = await self.plan(conversation, model, known)
        return await writer.run(lambda files: self.apply(files, plan))
