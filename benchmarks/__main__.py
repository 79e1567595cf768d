"""Runs every case in a process of its own, round after round, so that drift hits all alike."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from benchmarks.plan import Case, plan
from benchmarks.plots import plot
from benchmarks.report import report
from benchmarks.results import Results

_PACKAGES = ("trio", "anyio", "uvloop", "pykka", "thespian", "casty", "autogen-core", "langgraph")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tox -e bench --", description=__doc__)
    parser.add_argument("groups", nargs="*", help="run only these groups, such as: asks endings")
    parser.add_argument("--tiny", action="store_true", help="each case once, only to see it work")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()

    results = Results()
    with tempfile.TemporaryDirectory() as scratch:
        cases = plan(options.tiny, scratch)
        known = list(dict.fromkeys(case.group for case in cases))
        if set(options.groups) - set(known) or options.rounds < 1:
            parser.error(f"give at least one round, and groups from: {', '.join(known)}")
        for group in options.groups or known:
            for round_number in range(1 if options.tiny else options.rounds):
                for case in cases:
                    if case.group == group and round_number < case.most_rounds:
                        _measure(case, results)

    options.out.mkdir(parents=True, exist_ok=True)
    machine = _machine()
    tables = report(results, with_targets=not options.tiny)
    document = {"machine": machine, "tiny": options.tiny, "runs": results.runs}
    (options.out / "results.json").write_text(json.dumps(document, indent=1))
    (options.out / "results.md").write_text(tables, encoding="utf-8")
    plot(results, options.out)
    print(f"{tables}\n{json.dumps(machine)}\nJSON, tables and plots are in {options.out}")


def _measure(case: Case, results: Results) -> None:
    print(f"{case.group}: {case.name} on {case.loop}", end=" ", file=sys.stderr, flush=True)
    worker = ["-m", "benchmarks.worker", case.target, case.loop, json.dumps(case.arguments)]
    figures = json.loads(subprocess.check_output([sys.executable, *worker]).splitlines()[-1])
    print({name: round(value, 2) for name, value in figures.items()}, file=sys.stderr)
    results.add(case.group, case.name, case.loop, figures)


def _machine() -> dict[str, object]:
    installed = {
        each.name.lower().replace("_", "-"): each.version for each in metadata.distributions()
    }
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        **{name: installed.get(name, "not installed") for name in _PACKAGES},
    }


main()
