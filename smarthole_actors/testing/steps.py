"""The steps of a schedule, which `Simulation.play` takes one after another."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Send:
    key: str
    text: str
    message_id: str | None = None


@dataclass(frozen=True, slots=True)
class Wait:
    seconds: float


@dataclass(frozen=True, slots=True)
class End:
    key: str


@dataclass(frozen=True, slots=True)
class Cancel:
    key: str


@dataclass(frozen=True, slots=True)
class Crash:
    down_for: float = 0


Step: TypeAlias = Send | Wait | End | Cancel | Crash
