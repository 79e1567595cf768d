"""The memories job: quick mode, headless, once for each user of a conversation."""

from typing import TypeAlias

from pydantic import BaseModel

from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.learner import Learner, Report
from smarthole_actors.reflection.memories.changes import apply_headless
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.memory import Candidate, Memory
from smarthole_actors.reflection.memories.mining import Sources, mine
from smarthole_actors.reflection.memories.scopes import Scope, users_in
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.notes import Shelf
from smarthole_actors.vault.staging import all_or_nothing

MEMORIES = "memories"

MemoriesByScope: TypeAlias = dict[Scope, Shelf[Memory]]


class MemoryPlan(BaseModel):
    changes: list[tuple[Scope, list[Candidate]]] = []
    warnings: list[str] = []
    key: str = ""
    conversation_id: str = ""


class MemoryLearner(Learner[MemoriesByScope, MemoryPlan]):
    kind = MEMORIES
    plan_type = MemoryPlan

    def __init__(self, settings: Settings, setup: str | None = None) -> None:
        self._settings = settings
        self._setup = setup

    def subjects(self, conversation: Conversation) -> list[str]:
        return [scope.path for scope in self._scopes(conversation)]

    def gather(
        self, files: Files, conversation: Conversation, *, for_model: bool
    ) -> MemoriesByScope:
        scopes = self._scopes(conversation)
        return {each: MemoryFolder(files, each.path).read_all() for each in scopes}

    async def plan(
        self, conversation: Conversation, model: Model | None, known: MemoriesByScope
    ) -> MemoryPlan:
        plan = MemoryPlan(key=conversation.key, conversation_id=conversation.id)
        now = conversation.ended_at or conversation.started_at
        spoke = {
            each.user or conversation.key
            for each in conversation.messages
            if each.role == "user" and each.text.strip()
        }
        for scope, shelf in known.items():
            if scope.user in spoke:
                sources = Sources(now, conversation, scope.user, setup=self._setup)
                found, warnings = await mine(sources, shelf.items, model, self._settings)
                plan.changes.append((scope, found))
                plan.warnings += shelf.warnings() + warnings
        return plan

    def writes(self, plan: MemoryPlan) -> bool:
        return any(not each.skipped for _, found in plan.changes for each in found)

    def apply(self, files: Files, plan: MemoryPlan) -> Report:
        def apply_all(staged: Files) -> Report:
            report = Report(warnings=list(plan.warnings))
            for scope, found in plan.changes:
                if not all(each.skipped for each in found):
                    scope.label(staged)
                outcome = apply_headless(staged, scope.path, found)
                report.lines.append(f"Memories in {scope.path}: {outcome.summary()}.")
                report.lines += [
                    f"Skipped {c.name}: {c.skipped}." for c in outcome.done if c.skipped
                ]
                if plan.key and any(not each.skipped for each in outcome.done):
                    report.saved_for.append((plan.key, plan.conversation_id, scope.user))
                report.blocked += outcome.blocked
            return report

        return all_or_nothing(files, apply_all)

    def _scopes(self, conversation: Conversation) -> list[Scope]:
        return [Scope.of(self._settings, conversation.key, each) for each in users_in(conversation)]
