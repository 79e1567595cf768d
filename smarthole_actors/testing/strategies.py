"""Schedules for Hypothesis to draw and to shrink."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.records import Json
from smarthole_actors.settings import Settings
from smarthole_actors.testing.steps import (
    Act,
    Announce,
    Cancel,
    Crash,
    Decide,
    DeliveryOutage,
    Deploy,
    End,
    ModelOutage,
    Send,
    SetTimer,
    Shuffle,
    Step,
    Wait,
)

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

T = TypeVar("T")


def schedules(
    settings: Settings,
    *,
    keys: Sequence[str] = ("alice", "bob"),
    texts: "Sequence[str] | SearchStrategy[str]" = ("hello", "thanks", "bye"),
    users: Sequence[str] = (),
    data: "Sequence[Json] | SearchStrategy[Json]" = (),
    timers: Sequence[str] = (),
    actions: Collection[str] = (),
    also: Collection[type[Step]] = (),
    waits: Collection[float] = (),
    crashes: bool = True,
    max_steps: int = 25,
) -> "SearchStrategy[list[Step]]":
    """A Hypothesis strategy for schedules whose waits crowd around the timeouts in `settings`.

    Args:
        settings: Those that the simulation will get.
        keys: The chats.
        texts: What users write.
        users: Who writes, in any of the chats. By default each key is its own user.
        data: What some of the messages carry.
        timers: The names for `SetTimer` steps.
        actions: The names for `Act` steps.
        also: More kinds of step: `Decide`, `Announce`, `Deploy`, `DeliveryOutage`, `ModelOutage`,
            and `Shuffle`, which then begins every schedule.
        waits: The host's own delays in seconds, for waits to crowd around too.
        crashes: Whether there are `Crash` steps.
        max_steps: The longest schedule.
    """
    try:
        from hypothesis import strategies as st
    except ImportError as missing:
        raise InvalidSettings(
            "schedules needs Hypothesis: install the 'testing' extra."
        ) from missing

    def one_of(name: str, choices: "Collection[T] | SearchStrategy[T]") -> "SearchStrategy[T]":
        if isinstance(choices, str):
            raise InvalidSettings(f"{name}= takes a list, such as [{choices!r}].")
        if isinstance(choices, st.SearchStrategy):
            return choices
        return st.sampled_from(list(choices)) if choices else st.nothing()

    idle = settings.idle_timeout.total_seconds()
    edges = _around(idle, settings.turn_timeout.total_seconds(), *waits)
    seconds = st.sampled_from(edges) | st.integers(0, int(idle * 2_000)).map(lambda ms: ms / 1_000)
    key, pause = one_of("keys", keys), st.just(0) | seconds
    # Few ids, so that some are sent twice.
    id_ = st.none() | st.sampled_from(["m1", "m2", "m3"])
    user = one_of("users", users) if users else st.none()
    send = st.builds(Send, key, one_of("texts", texts), id_, user, st.none() | one_of("data", data))
    optional: dict[Any, SearchStrategy[Step]] = {
        Decide: st.builds(Decide, key, st.booleans()),
        Announce: st.builds(Announce, key, st.just("A notice."), id_),
        Deploy: st.builds(Deploy, pause),
        DeliveryOutage: st.builds(DeliveryOutage, seconds, st.booleans()),
        ModelOutage: st.builds(ModelOutage, seconds),
    }
    if unknown := [kind for kind in also if kind not in (*optional, Shuffle)]:
        names = ", ".join(kind.__name__ for kind in (*optional, Shuffle))
        raise InvalidSettings(
            f"also= takes {names}, not {unknown[0]!r}. Timers and actions have their own arguments."
        )
    rare: list[SearchStrategy[Step]] = [st.builds(End, key), st.builds(Cancel, key)]
    rare += [st.builds(Crash, pause)] if crashes else []
    rare += [strategy for kind, strategy in optional.items() if kind in also]
    if timers:
        rare.append(st.builds(SetTimer, key, one_of("timers", timers), seconds, st.booleans()))
    if actions:
        rare.append(st.builds(Act, one_of("actions", actions), key))
    if Decide in also:  # That may be days, which no outage should last.
        seconds |= st.sampled_from(_around(settings.approval_timeout.total_seconds()))
    weighted: list[SearchStrategy[Step]] = [*[send] * 4, *[st.builds(Wait, seconds)] * 3, *rare]
    step = st.integers(0, len(weighted) - 1).flatmap(weighted.__getitem__)
    # A flat list would mostly have five steps, too few for a bug that takes four in one order.
    runs = st.lists(st.lists(step, min_size=1, max_size=5), min_size=1, max_size=max_steps)
    steps = runs.map(lambda drawn: [each for run in drawn for each in run][:max_steps])
    if Shuffle not in also:
        return steps
    return st.builds(lambda seed, rest: [Shuffle(seed), *rest], st.integers(0, 999), steps)


def _around(*timeouts: float) -> list[float]:
    offsets = (0, -0.001, 0.000001, 0.001, 0.002)
    return [max(0.0, round(timeout + offset, 6)) for timeout in timeouts for offset in offsets]
