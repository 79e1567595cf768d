"""What a worker's handlers work with, and the settings that a cluster cannot honour."""

from datetime import timedelta
from typing import Any

import anyio

from smarthole_actors.actors import Supervisor
from smarthole_actors.agent import Agent
from smarthole_actors.blueprint import Blueprint
from smarthole_actors.cluster.durable import Policy
from smarthole_actors.cluster.ingress import Ingress
from smarthole_actors.cluster.signals import SIGNALS, SignalStep
from smarthole_actors.conversation.turn import Responder
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.llm.pool import Models
from smarthole_actors.reflection.briefing import Briefed
from smarthole_actors.reflection.learning import NEED_A_VAULT
from smarthole_actors.reflection.lessons.step import LessonStep
from smarthole_actors.reflection.memories.recall import MemoryCache
from smarthole_actors.reflection.memories.step import MemoryStep
from smarthole_actors.reflection.retrospection import RETROSPECTION, Reviewer
from smarthole_actors.reflection.steps import Step
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter

MESSAGE_LIMIT = 2 * 1024 * 1024
SHORTEST_DEDUPE_WINDOW = timedelta(minutes=5)

_READING_THREADS = 4
_ONLY_THE_DEFAULT = {
    "on_busy": "Restate queues a key's mail",
    "merge_window": "no mail is merged",
    "mailbox_size": "Restate's queues have no limit",
    "max_concurrent_turns": "no worker knows what the others run",
    "retention_age": "only retention_count drops conversations",
    "state_dir": "Restate keeps the state",
    "enable_flow_state": "it is kept in the memory of one process",
}


def refuse_unsupported(blueprint: Blueprint) -> None:
    settings, defaults = blueprint.settings, Settings()
    problems = [
        f"Setting {name} does not work in a cluster, since {reason}: leave it out."
        for name, reason in _ONLY_THE_DEFAULT.items()
        if getattr(settings, name) != getattr(defaults, name)
    ]
    problems += [
        f"Setting {name} needs a vault: name one, or switch it off."
        for name in NEED_A_VAULT
        if getattr(settings, name) and settings.vault is None
    ]
    if settings.max_message_bytes > MESSAGE_LIMIT:
        problems.append(f"In a cluster, max_message_bytes is at most {MESSAGE_LIMIT:,}.")
    if settings.dedupe_window < SHORTEST_DEDUPE_WINDOW:
        problems.append("In a cluster, dedupe_window is at least 5m: repeated calls rely on it.")
    if SIGNALS in [each.__name__ for each in blueprint.reflections]:
        problems.append(f"In a cluster, a reflection cannot be named {SIGNALS}.")
    if problems:
        raise InvalidSettings(" ".join(problems))


class Equipment:
    def __init__(
        self,
        blueprint: Blueprint,
        supervisor: Supervisor,
        models: Models,
        files: Files | None,
        ingress: Ingress,
    ) -> None:
        self.settings = settings = blueprint.settings
        self.supervisor = supervisor
        self.models = models
        self.ingress = ingress
        self.writer = VaultWriter(supervisor, files) if files else None
        self.deliver = blueprint.deliver

        self.responder: Responder = blueprint.responder or Agent()
        if settings.enable_memories or settings.use_promoted_rules:
            threads = anyio.CapacityLimiter(_READING_THREADS)
            self.responder = Briefed(
                self.responder, settings, None, None, files, threads, MemoryCache()
            )

        setup = blueprint.describe_setup()
        steps: list[tuple[bool, Step[Any, Any]]] = [
            (settings.enable_struggle_signals, SignalStep(settings)),
            (settings.enable_lessons, LessonStep(settings, setup)),
            (settings.enable_memories, MemoryStep(settings, setup)),
        ]
        self.steps = {step.kind: step for switched_on, step in steps if switched_on}
        self.reviewer = Reviewer(settings, setup, not models.configured)
        self.reflections = {each.__name__: each for each in blueprint.reflections}
        reviews = [RETROSPECTION] if settings.enable_conversation_retrospection else []
        self.policy = Policy(
            idle_timeout=settings.idle_timeout,
            retention_count=settings.retention_count,
            kinds=[*reviews, *self.steps, *self.reflections],
            lanes=settings.max_concurrent_reflections,
            delivers=self.deliver is not None,
        )
