"""What `bench` measured, as text and as a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from smarthole_actors.cli.display import say
from smarthole_actors.cli.load import Measurement
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.text import counted

_PLOT_FORMATS = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Capacity:
    """`holds` is the largest load that kept within the latency. It is 0 if none did."""

    holds: int
    max_latency_ms: float
    trials: list[Measurement]


def shortfall(result: Measurement, max_latency_ms: float) -> str | None:
    """Why this load was not held, if it was not."""
    if result.failed_turns:
        return f"{counted(result.failed_turns, 'turn')} failed, the first with {result.first_error}"
    if result.latency_ms > max_latency_ms:
        return f"p99 latency {result.latency_ms:,.0f} ms is over {max_latency_ms:,.0f} ms"
    return None


def trial_line(result: Measurement, max_latency_ms: float) -> str:
    verdict = shortfall(result, max_latency_ms) or f"p99 latency {result.latency_ms:,.0f} ms"
    load = counted(result.load.conversations, "conversation")
    return f"{load}: CPU {result.cpu_share:.0%}, {verdict}"


def show_measurement(result: Measurement) -> None:
    load = result.load
    where = "every turn on disk" if load.durable else "in memory"
    conversations = counted(load.conversations, "conversation")
    say(f"{conversations} of {counted(load.turns, 'turn')}, {where}, on {load.loop}", "bold")
    spent = [f"{name.replace('_', ' ')} {ms:,.2f}" for name, ms in result.cpu_ms_per_turn.items()]
    for name, figures in (
        ("Throughput", f"{result.turns_per_second:,.0f} turns/s over {result.seconds:,.1f} s"),
        ("CPU", f"{result.cpu_share:.0%} of one core"),
        ("CPU per turn", f"{', '.join(spent)} ms" if spent else "not known"),
        (
            "First text",
            f"{_spread(result.first_text)} (the model's: {load.model_latency * 1e3:,.0f})",
        ),
        ("Lag", _spread(result.lag)),
        ("Reply time", _spread(result.reply)),
        ("Loop stalls", _spread(result.loop_stalls)),
        ("Deadlines late", _spread(result.deadline_lateness)),
        ("Peak memory", f"{result.peak_bytes / 1e6:,.0f} MB" if result.peak_bytes else "not known"),
    ):
        say(f"{name:<16}{figures}")
    if result.whole_answers:
        say("The responder does not stream, so its users wait for the model's whole answer.", "dim")


def show_capacity(capacity: Capacity) -> None:
    within = f"within a p99 latency of {capacity.max_latency_ms:,.0f} ms"
    if not capacity.holds:
        show_measurement(capacity.trials[-1])
        say(f"Not even one conversation stays {within}. See --max-latency.", "bold")
        return
    show_measurement(next(t for t in capacity.trials if t.load.conversations == capacity.holds))
    say(f"This machine holds {counted(capacity.holds, 'conversation')} {within}.", "bold")


def _spread(percentiles: dict[str, float]) -> str:
    figures = (f"{name.removesuffix('_ms')} {ms:,.1f}" for name, ms in percentiles.items())
    return f"{', '.join(figures)} ms" if percentiles else "not measured"


def check_plot(file: Path) -> None:
    """Refuse now what would otherwise fail after minutes of measuring."""
    if file.suffix.lower() not in _PLOT_FORMATS or not file.parent.is_dir() or file.is_dir():
        raise InvalidInput(
            f"--plot takes a {', '.join(_PLOT_FORMATS)} file in a folder that exists, not {file}."
        )
    if find_spec("matplotlib") is None:
        raise InvalidSettings(
            '--plot needs the extra "plot". In the checkout: pip install ".[plot]"'
        )


def plot(file: Path, trials: Sequence[Measurement], max_latency_ms: float) -> None:
    """Latency against load. For a single load, latency by percentile."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    trials = sorted(trials, key=lambda trial: trial.load.conversations)
    for name in ("first_text", "lag", "loop_stalls"):
        points: dict[str | int, float] = {
            **{t.load.conversations: ms for t in trials if (ms := getattr(t, name).get("p99_ms"))}
        }
        if len(trials) == 1:
            points = {at.removesuffix("_ms"): ms for at, ms in getattr(trials[0], name).items()}
        if points:
            axes.plot(list(points), list(points.values()), "o-", label=name.replace("_", " "))
    axes.axhline(max_latency_ms, color="grey", linestyle="--", label="--max-latency")
    labels = ("percentile", "ms") if len(trials) == 1 else ("conversations", "p99, ms")
    axes.set(xlabel=labels[0], ylabel=labels[1], yscale="log")
    axes.legend()
    figure.savefig(file, dpi=150)
