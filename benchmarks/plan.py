"""Reads `plan.toml`."""

import importlib.util
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

LOOPS = ("trio", "asyncio", "uvloop")


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    loop: str
    target: str
    arguments: dict[str, object]
    rounds: int
    against: list[str]
    missing_package: str | None


def plan(tiny: bool) -> Iterator[Case]:
    """Under `tiny`, each case runs once, and the cases take turns with the loops."""
    groups = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    for group, cases in groups.items():
        shared = cases.pop("_all", {})
        for number, (name, own) in enumerate(cases.items()):
            case = shared | own
            needed = case.get("needs")
            missing = needed if needed and importlib.util.find_spec(needed) is None else None
            against = case.get("against", [])
            arguments = shared.get("with", {}) | own.get("with", {})
            loops, rounds = case.get("loops", LOOPS), case["rounds"]
            if tiny and not case["tiny"]:
                continue
            if tiny:
                arguments, loops, rounds = arguments | case["tiny"], [loops[number % len(loops)]], 1
            for loop in loops:
                yield Case(group, name, loop, case["run"], arguments, rounds, against, missing)
