"""Struggle signals as a reflection, since no worker sees all of a conversation's turns."""

from pydantic import BaseModel

from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.learner import Learner, Report
from smarthole_actors.reflection.signals import Signal, append_signals, signals_in
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files

SIGNALS = "struggle_signals"


class Plan(BaseModel):
    signals: list[Signal]


class SignalLearner(Learner[None, Plan]):
    kind = SIGNALS
    plan_type = Plan

    def __init__(self, settings: Settings) -> None:
        self._threshold = settings.struggle_threshold

    def gather(self, files: Files, conversation: Conversation, *, for_model: bool) -> None:
        pass

    async def plan(self, conversation: Conversation, model: Model | None, known: None) -> Plan:
        return Plan(signals=signals_in(conversation, self._threshold))

    def writes(self, plan: Plan) -> bool:
        return bool(plan.signals)

    def apply(self, files: Files, plan: Plan) -> Report:
        if plan.signals:
            append_signals(files, plan.signals)
        return Report()
