"""One bar chart per group: medians, with whiskers from the least to the most."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.results import Results

_COLOURS = {"trio": "#0072b2", "asyncio": "#e69f00", "uvloop": "#009e73", "threads": "#999999"}
_SHOWN = {
    "streaming": ("cpu_ms", "CPU ms for a streamed turn, at 100 streams (less is better)"),
    "500 streams": ("p99_lag_ms", "p99 lag in ms (less is better)"),
    "capacity": ("streams", "Streams on one core, with p99 lag under 500 ms (more is better)"),
    "peers": ("per_cpu_second", "Asks per CPU second (more is better)"),
    "scaling": ("per_cpu_second", "Turns per CPU second (more is better)"),
    "deadlines": ("p99_ms", "p99 lateness in ms (less is better)"),
    "latency": ("p99_ms", "p99 reply time in ms (less is better)"),
    "endings": ("per_second", "Entries per second (more is better)"),
}


def plot(results: Results, folder: Path) -> None:
    for group in _SHOWN.keys() & results.runs.keys():
        _chart(results, group).savefig(folder / f"{group.replace(' ', '-')}.png", dpi=110)


def _chart(results: Results, group: str) -> Figure:
    which, label = _SHOWN[group]
    cases = results.runs[group]
    chart = Figure(figsize=(8, 1.2 + 0.55 * len(cases)), layout="constrained")
    axes = chart.subplots()
    for row, loops in enumerate(cases.values()):
        for index, (loop, rounds) in enumerate(loops.items()):
            values = [figures[which] for figures in rounds]
            middle, height = statistics.median(values), row + (index - (len(loops) - 1) / 2) * 0.28
            whiskers = [[middle - min(values)], [max(values) - middle]]
            axes.barh(
                height, middle, 0.26, xerr=whiskers, color=_COLOURS[loop], error_kw={"lw": 0.7}
            )
            axes.annotate(
                f"{middle:,.0f}", (max(values), height), (4, -3), textcoords="offset points", size=8
            )
    axes.set_yticks(range(len(cases)), list(cases))
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.02)
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)
    used = dict.fromkeys(loop for loops in cases.values() for loop in loops)
    legend = [Patch(color=_COLOURS[loop], label=loop) for loop in used]
    chart.legend(handles=legend, loc="outside upper center", ncols=4, frameon=False)
    return chart
