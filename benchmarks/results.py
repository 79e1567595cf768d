"""What the runs have measured."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks.measuring import Figures


@dataclass
class Results:
    """Every round's figures, by group, case and loop."""

    runs: dict[str, dict[str, dict[str, list[Figures]]]] = field(default_factory=dict)

    def add(self, group: str, name: str, loop: str, figures: Figures) -> None:
        self.runs.setdefault(group, {}).setdefault(name, {}).setdefault(loop, []).append(figures)

    def cases(self, group: str) -> Iterator[tuple[str, str, list[Figures]]]:
        for name, loops in self.runs[group].items():
            for loop, rounds in loops.items():
                yield name, loop, rounds

    def median(self, group: str, name: str, loop: str, figure: str) -> float:
        return statistics.median(figures[figure] for figures in self.runs[group][name][loop])
