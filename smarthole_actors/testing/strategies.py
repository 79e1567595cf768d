from collections.abc import Sequence
from typing import TYPE_CHECKING

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.settings import Settings
from smarthole_actors.testing.steps import Cancel, Crash, End, Send, Step, Wait

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def schedules(
    settings: Settings,
    *,
    keys: Sequence[str] = ("alice", "bob"),
    texts: "Sequence[str] | SearchStrategy[str]" = ("hello", "thanks", "bye"),
    crashes: bool = True,
    max_steps: int = 25,
) -> "SearchStrategy[list[Step]]":
    """A Hypothesis strategy for schedules whose waits crowd around the timeouts in `settings`."""
    try:
        from hypothesis import strategies as st
    except ImportError as missing:
        raise InvalidSettings(
            "schedules needs Hypothesis: install the 'testing' extra."
        ) from missing

    idle = settings.idle_timeout.total_seconds()
    edges = [
        max(0.0, round(timeout + offset, 6))
        for timeout in (idle, settings.turn_timeout.total_seconds())
        for offset in (0, -0.001, 0.000001, 0.001, 0.002)
    ]
    seconds = st.sampled_from(edges) | st.integers(0, int(idle * 2_000)).map(lambda ms: ms / 1_000)
    key = st.sampled_from(keys)
    text = texts if isinstance(texts, st.SearchStrategy) else st.sampled_from(texts)
    # Few ids, so that some are sent twice.
    send = st.builds(Send, key, text, st.none() | st.sampled_from(["m1", "m2", "m3"]))
    wait = st.builds(Wait, seconds)
    rare: list[SearchStrategy[Step]] = [st.builds(End, key), st.builds(Cancel, key)]
    if crashes:
        rare.append(st.builds(Crash, st.just(0) | seconds))
    weighted: list[SearchStrategy[Step]] = [*[send] * 4, *[wait] * 3, *rare]
    step = st.integers(0, len(weighted) - 1).flatmap(weighted.__getitem__)
    return st.lists(step, min_size=1, max_size=max_steps)
