"""The steps of a schedule, which `Simulation.play` takes one after another."""

from dataclasses import dataclass
from typing import TypeAlias

from smarthole_actors.records import Json


@dataclass(frozen=True, slots=True)
class Send:
    """A user writes, as with `runtime.tell`."""

    key: str
    text: str
    message_id: str | None = None
    user: str | None = None
    data: Json = None


@dataclass(frozen=True, slots=True)
class Wait:
    """Time passes."""

    seconds: float


@dataclass(frozen=True, slots=True)
class End:
    """The host calls `runtime.end`."""

    key: str


@dataclass(frozen=True, slots=True)
class Cancel:
    """The host calls `runtime.cancel`."""

    key: str


@dataclass(frozen=True, slots=True)
class Crash:
    """The process dies, and is started again after `down_for` seconds."""

    down_for: float = 0


@dataclass(frozen=True, slots=True)
class Deploy:
    """The runtime closes in order, within its `shutdown_grace`, and is started again."""

    down_for: float = 0


@dataclass(frozen=True, slots=True)
class SetTimer:
    """The host calls `runtime.schedule`."""

    key: str
    name: str
    after: float
    unless_message: bool = False


@dataclass(frozen=True, slots=True)
class Decide:
    """Someone answers the key's oldest waiting approval, or else its last one again."""

    key: str
    approve: bool = True


@dataclass(frozen=True, slots=True)
class Announce:
    """The assistant speaks first, with `runtime.send`."""

    key: str
    text: str
    message_id: str | None = None


@dataclass(frozen=True, slots=True)
class DeliveryOutage:
    """For so many seconds, each delivery fails with a `ConnectionError`.

    With `after_sending`, the host's `deliver` is called first: it is only the answer that is lost.
    """

    seconds: float
    after_sending: bool = False


@dataclass(frozen=True, slots=True)
class ModelOutage:
    """For so many seconds, each call of the model fails with a passing `ModelError`."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Act:
    """One of the `Host`'s own actions is begun."""

    name: str
    key: str


@dataclass(frozen=True, slots=True)
class Shuffle:
    """From here on, this seed decides the order of tasks that are ready at the same instant."""

    seed: int


Step: TypeAlias = (
    Send
    | Wait
    | End
    | Cancel
    | Crash
    | Deploy
    | SetTimer
    | Decide
    | Announce
    | DeliveryOutage
    | ModelOutage
    | Act
    | Shuffle
)
"""Anything that a schedule can hold."""
