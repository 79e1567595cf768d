"""What the review hands to its caller."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from smarthole_actors.text import counted, well_formed

logger = logging.getLogger("smarthole_actors.reflection.weekly")

OnProgress: TypeAlias = Callable[[str, int, int], object]


@dataclass(frozen=True, slots=True)
class Contradiction:
    """Workspaces that disagree. Each of `conclusions` has its note's path in `sources`."""

    theme: str
    conclusions: tuple[str, ...]
    sources: tuple[str, ...]
    action: str


@dataclass(frozen=True, slots=True)
class Review:
    """A report, and how many entries its sections have. `written` is false if it existed."""

    period: str
    path: Path
    written: bool
    themes: int
    contradictions: int
    stale_workspaces: int
    decisions: int
    observations: int
    partial: bool
    warnings: tuple[str, ...]


class Warnings:
    """Call it with a sentence, which is logged and kept, once however often it comes."""

    def __init__(self) -> None:
        self.given: dict[str, None] = {}

    def __call__(self, sentence: str) -> None:
        sentence = well_formed(sentence)
        if sentence not in self.given:
            self.given[sentence] = None
            logger.warning("%s", sentence)

    def of_all(self, what_happened: str, paths: Collection[str]) -> None:
        """One sentence that names each of these notes, if there are any."""
        if paths:
            self(f"{what_happened} {counted(len(paths), 'note')}: {', '.join(sorted(paths))}.")
