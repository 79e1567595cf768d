"""The results as Markdown tables."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.plan import Case
from benchmarks.results import Results


def report(results: Results, cases: Sequence[Case]) -> str:
    sections = []
    for group in results.runs:
        sections += [f"### {group.capitalize()}\n", _group_table(results, group)]
        if ratios := list(_ratios(results, [case for case in cases if case.group == group])):
            sections.append(_table(["Median rates per CPU second", "Loop", "Ratio"], ratios))
    return "\n".join(sections)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _ratios(results: Results, cases: Sequence[Case]) -> Iterator[list[str]]:
    """Each case against the others on the same loop. One that runs on threads faces every loop."""
    for case in cases:
        measured = results.runs[case.group]
        for other in case.against:
            their_loops = measured.get(other, {})
            their_loop = "threads" if "threads" in their_loops else case.loop
            if their_loop in their_loops and case.loop in measured.get(case.name, {}):
                ours = results.median(case.group, case.name, case.loop, "per_cpu_second")
                theirs = results.median(case.group, other, their_loop, "per_cpu_second")
                yield [f"{case.name} / {other}", case.loop, _number(ours / theirs)]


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
