"""What is measured. Sizes are given as (full, tiny)."""

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

LOOPS = ("trio", "asyncio", "uvloop")
ASYNCIO_LOOPS = LOOPS[1:]


@dataclass(frozen=True)
class Case:
    """A slow case runs in the first `most_rounds` rounds only."""

    group: str
    name: str
    loop: str
    target: str
    arguments: dict[str, object]
    most_rounds: int


def plan(tiny: bool, scratch: str) -> list[Case]:
    def each(
        group: str,
        name: str,
        target: str,
        loops: Sequence[str] = LOOPS,
        most: int = 99,
        **sizes: object,
    ) -> Iterator[Case]:
        chosen = {
            key: size[tiny] if isinstance(size, tuple) else size for key, size in sizes.items()
        }
        for loop in loops:
            own = {"scratch": f"{scratch}/{loop}"} if "scratch" in chosen else {}
            yield Case(group, name, loop, target, {**chosen, **own}, most)

    def asks(
        name: str, target: str, loops: Sequence[str] = LOOPS, most: int = 99, **more: object
    ) -> Iterator[Case]:
        return each(
            "asks",
            name,
            f"contenders.{target}",
            loops,
            most,
            keys=(1_000, 20),
            asks=(10, 2),
            **more,
        )

    cases = [
        *asks("kernel", "ours:kernel"),
        *asks("kernel with deadlines", "ours:kernel", deadline=True),
        *asks("conversations in memory", "ours:conversations", durable=False),
        *asks("conversations with a vault", "ours:conversations", durable=True),
        *asks("textbook actor", "textbook:run"),
        *asks("Pykka", "with_pykka:run", ["threads"]),
        *asks("Thespian", "with_thespian:run", ["threads"]),
        *asks("AutoGen core", "with_autogen:run", ASYNCIO_LOOPS),
        *asks("LangGraph in memory", "with_langgraph:run", ASYNCIO_LOOPS, 2, durable=False),
        *asks("LangGraph with SQLite", "with_langgraph:run", ASYNCIO_LOOPS, 2, durable=True),
    ]
    if importlib.util.find_spec("casty"):  # It needs Python 3.12.
        cases += asks("casty", "with_casty:run", ASYNCIO_LOOPS)

    for where, durable in (("in memory", False), ("with a vault", True)):
        for name, keys, earlier in (
            ("1,000 keys", (1_000, 10), 1),
            ("10,000 keys", (10_000, 100), 1),
            ("20 earlier turns", (200, 5), (20, 2)),
            ("200 earlier turns", (200, 5), (200, 20)),
        ):
            target = "contenders.ours:conversations"
            cases += each(
                "scaling",
                f"{name} {where}",
                target,
                LOOPS,
                3,
                keys=keys,
                asks=(10, 2),
                earlier=earlier,
                durable=durable,
            )

    quiet, one_loop = "scenarios.memory:quiet_actors", ["asyncio"]
    many = {"count": (1_000_000, 2_000), "scratch": True}
    overdue, calls = "scenarios.deadlines:overdue_at_restart", "scenarios.models:streamed_calls"
    steady = {"per_second": (100, 10), "seconds": (10, 0.5)}
    return [
        *cases,
        *each("memory", "quiet actor", quiet, LOOPS, 1, count=(100_000, 1_000), deadline=False),
        *each(
            "memory",
            "quiet actor with a deadline",
            quiet,
            LOOPS,
            1,
            count=(100_000, 1_000),
            deadline=True,
        ),
        *each(
            "memory",
            "open conversations",
            "scenarios.memory:open_conversations",
            one_loop,
            1,
            **many,
        ),
        *each(
            "memory", "their restart", "scenarios.memory:reopen_conversations", one_loop, 1, **many
        ),
        *each(
            "deadlines",
            "lateness",
            "scenarios.deadlines:kernel_deadlines",
            LOOPS,
            3,
            count=(100_000, 200),
            within=(5, 0.1),
        ),
        *each(
            "latency",
            "retrospection off",
            "scenarios.models:steady_load",
            LOOPS,
            3,
            retrospection=False,
            **steady,
        ),
        *each(
            "latency",
            "retrospection on",
            "scenarios.models:steady_load",
            LOOPS,
            3,
            retrospection=True,
            **steady,
        ),
        *each("model calls", "10 at once", calls, LOOPS, 3, at_once=(10, 2), calls=(2_000, 10)),
        *each(
            "model calls", "1,000 at once", calls, LOOPS, 3, at_once=(1_000, 20), calls=(5_000, 40)
        ),
        *each("endings", "1,000", "scenarios.endings:end_at_once", LOOPS, 3, count=(1_000, 10)),
        *each("endings", "10,000", "scenarios.endings:end_at_once", LOOPS, 3, count=(10_000, 100)),
        *each(
            "restart", "overdue", overdue, LOOPS, 1, count=(300_000, 300), usual_asks=(1_000, 10)
        ),
    ]
