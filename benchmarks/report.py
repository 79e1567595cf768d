"""The results as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.plan import LOOPS
from benchmarks.results import Results
from benchmarks.targets import Target, targets


def report(results: Results, *, with_targets: bool) -> str:
    sections = [("Targets", _targets_table(results))] if with_targets else []
    sections += [(group.capitalize(), _group_table(results, group)) for group in results.runs]
    return "\n".join(f"### {title}\n\n{table}" for title, table in sections)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _targets_table(results: Results) -> str:
    rows = []
    for target in targets(results):
        goal = f"≥ {target.least:g}" if target.least else f"≤ {target.most:g}"
        if any(cells := [_verdict(target, loop) for loop in LOOPS]):
            rows.append([target.work, goal, *cells])
    return _table(["Work", "Target", *LOOPS], rows)


def _verdict(target: Target, loop: str) -> str:
    try:
        value = target.measure(loop)
    except KeyError:
        return ""
    if loop not in target.loops:
        return f"({_number(value)})"
    return _number(value) if target.is_met_by(value) else f"**{_number(value)}, missed**"


def _group_table(results: Results, group: str) -> str:
    cases = list(results.cases(group))
    names = list(dict.fromkeys(name for _, _, rounds in cases for name in rounds[0]))
    rows = [
        [case, loop, str(len(rounds)), *(_spread([r[n] for r in rounds if n in r]) for n in names)]
        for case, loop, rounds in cases
    ]
    return _table(["Case", "Loop", "Runs", *(name.replace("_", " ") for name in names)], rows)


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return "".join(map(_number, values))
    return f"{_number(statistics.median(values))} ({_number(min(values))}-{_number(max(values))})"
