"""What a worker's handlers work with, and the settings that a cluster cannot honour."""

from datetime import timedelta

from smarthole_actors.actors import Supervisor
from smarthole_actors.agent import Agent
from smarthole_actors.cluster.durable import Policy
from smarthole_actors.cluster.ingress import Ingress
from smarthole_actors.cluster.reading import ClusterReader
from smarthole_actors.cluster.runs import Runner
from smarthole_actors.cluster.signals import SIGNALS, SignalLearner
from smarthole_actors.conversation.turn import TurnEnvironment
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.jobs.job import JobEnvironment
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.llm.pool import Models
from smarthole_actors.reflection.learner import LearningActor
from smarthole_actors.reflection.learning import Learning, needing_a_vault
from smarthole_actors.runtime import Blueprint
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.writer import VaultWriter

MESSAGE_LIMIT = 2 * 1024 * 1024
SHORTEST_DEDUPE_WINDOW = timedelta(minutes=5)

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
    if settings.vault is None:
        problems += needing_a_vault(settings)
    if settings.max_message_bytes > MESSAGE_LIMIT:
        problems.append(f"In a cluster, max_message_bytes is at most {MESSAGE_LIMIT:,}.")
    if settings.dedupe_window < SHORTEST_DEDUPE_WINDOW:
        problems.append("In a cluster, dedupe_window is at least 5m: repeated calls rely on it.")
    if SIGNALS in [each.__name__ for each in blueprint.reflections]:
        problems.append(f"In a cluster, a reflection cannot be named {SIGNALS}.")
    if problems:
        raise InvalidSettings(" ".join(problems))


class WorkerEnvironment:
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
        self.ingress = ingress
        self.writer = writer = VaultWriter(supervisor, files) if files else None

        self.runner = Runner(supervisor.loop, settings.retry_for)
        self.learning = learning = Learning(supervisor, writer, settings)
        # No worker sees all of a conversation's turns, so signals are a job here.
        unwatched = settings.replace(enable_struggle_signals=False)
        self.turns = TurnEnvironment(
            settings,
            supervisor,
            learning.around(blueprint.responder or Agent(), unwatched),
            models.chat,
            writer,
            reader=ClusterReader(ingress),
            stream=lambda event: None,
            count_usage=models.count,
        )

        jobs = JobEnvironment(settings, supervisor, models, writer, blueprint.describe_setup())
        self.kinds = blueprint.job_kinds(jobs)
        if settings.enable_struggle_signals:
            self.kinds[SIGNALS] = lambda: LearningActor(jobs, SignalLearner(settings))
        self.policy = Policy(
            idle_timeout=settings.idle_timeout,
            approval_timeout=settings.approval_timeout,
            dedupe_window=settings.dedupe_window,
            retention_count=settings.retention_count,
            kinds=[kind for kind in self.kinds if kind != DELIVERY],
            lanes=settings.max_concurrent_reflections,
            delivers=DELIVERY in self.kinds,
        )
