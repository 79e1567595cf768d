"""What the library aims for, as functions of the results."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.plan import ASYNCIO_LOOPS, LOOPS
from benchmarks.results import Results

_PEERS = ("textbook actor", "Pykka", "Thespian", "AutoGen core", "casty", "LangGraph in memory")


class Target(NamedTuple):
    work: str
    measure: Callable[[str], float]
    least: float | None = None
    most: float | None = None
    loops: Sequence[str] = LOOPS

    def is_met_by(self, value: float) -> bool:
        return value >= self.least if self.least is not None else value <= (self.most or 0)


def targets(results: Results) -> Iterator[Target]:
    def figure(group: str, name: str, which: str) -> Callable[[str], float]:
        return lambda loop: results.median(group, name, loop, which)

    def ratio(group: str, top: str, bottom: str, which: str) -> Callable[[str], float]:
        return lambda loop: figure(group, top, which)(loop) / figure(group, bottom, which)(loop)

    def rate(name: str, loop: str) -> float:
        """A peer that does not run on this loop is taken on its best one."""
        loops = results.runs["asks"][name]
        chosen = [loop] if loop in loops else loops
        return max(results.median("asks", name, each, "per_cpu_second") for each in chosen)

    def lead(ours: str, *peers: str) -> Callable[[str], float]:
        def measure(loop: str) -> float:
            return rate(ours, loop) / max(rate(p, loop) for p in peers if p in results.runs["asks"])

        return measure

    memory, vault, trio = "conversations in memory", "conversations with a vault", ["trio"]
    yield Target("Kernel / the fastest peer", lead("kernel", *_PEERS), 1, loops=ASYNCIO_LOOPS)
    yield Target("Kernel / textbook actor", lead("kernel", "textbook actor"), 3, loops=trio)
    yield Target("Kernel / AutoGen core", lead("kernel", "AutoGen core"), 8, loops=trio)
    yield Target("In memory / textbook actor", lead(memory, "textbook actor"), 1.5, loops=trio)
    yield Target("In memory / Pykka", lead(memory, "Pykka"), 2, loops=ASYNCIO_LOOPS)
    yield Target(
        "In memory / LangGraph", lead(memory, "LangGraph in memory"), 25, loops=ASYNCIO_LOOPS
    )
    yield Target("With a vault / LangGraph with SQLite", lead(vault, "LangGraph with SQLite"), 30)
    for where in ("in memory", "with a vault"):
        for what, small, large in (
            ("keys", "1,000 keys", "10,000 keys"),
            ("history", "10 earlier turns", "100 earlier turns"),
        ):
            growth = ratio("scaling", f"{small} {where}", f"{large} {where}", "per_cpu_second")
            yield Target(f"Cost per turn at 10x the {what}, {where}", growth, most=1.5)
    yield Target("Bytes per quiet actor", figure("memory", "quiet actor", "bytes_each"), most=500)
    for work, which, most in (
        ("Bytes per open conversation", "bytes_each", 700),
        ("Peak MB with 1,000,000 open", "peak_mb", 1_000),
    ):
        yield Target(work, figure("memory", "open conversations", which), most=most)
    yield Target(
        "100,000 deadlines: p99 ms late", figure("deadlines", "lateness", "p99_ms"), most=50
    )
    for which, most in (("p50", 1.02), ("p99", 1.1)):
        slowdown = ratio("latency", "retrospection on", "retrospection off", f"{which}_ms")
        yield Target(f"Reply {which}, retrospection on / off", slowdown, most=most)
    calls = ratio("model calls", "1,000 at once", "10 at once", "per_cpu_second")
    yield Target("Model calls per CPU second, 1,000 / 10 at once", calls, 0.7)
    yield Target(
        "Time for 10,000 / 1,000 endings", ratio("endings", "10,000", "1,000", "seconds"), most=15
    )
    clearing, usual = (
        figure("restart", "overdue", f"{each}_p99_ms") for each in ("clearing", "usual")
    )
    yield Target(
        "Reply p99 while 300,000 overdue clear / usual",
        lambda loop: clearing(loop) / usual(loop),
        most=5,
    )
