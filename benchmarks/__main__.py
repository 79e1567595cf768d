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

_PACKAGES = ("trio", "anyio", "uvloop", "pykka", "casty", "autogen-core", "langgraph")
_PACKAGES += ("httpx", "httptools", "openai", "aiohttp", "pydantic-ai-slim", "openai-agents")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tox -e bench --", description=__doc__)
    parser.add_argument("groups", nargs="*", help="run only these, and keep the others' results")
    parser.add_argument("--tiny", action="store_true", help="each case once, only to see it work")
    parser.add_argument("--rounds", type=int, help="in place of those in plan.toml")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    cases = list(plan(options.tiny))
    known = list(dict.fromkeys(case.group for case in cases))
    if set(options.groups) - set(known) or (options.rounds is not None and options.rounds < 1):
        parser.error(f"give at least one round, and groups from: {', '.join(known)}")

    out = options.out / "tiny" if options.tiny else options.out
    out.mkdir(parents=True, exist_ok=True)
    saved, machine = out / "results.json", _machine()
    earlier = json.loads(saved.read_text()) if saved.exists() else {}
    results = Results(earlier["runs"] if earlier.get("machine") == machine else {})
    for group in options.groups or known:
        results.runs[group] = {}
        _run_group([case for case in cases if case.group == group], options.rounds, results)
        results.runs = {name: results.runs[name] for name in known if name in results.runs}
        saved.write_text(json.dumps({"machine": machine, "runs": results.runs}, indent=1))

    tables = report(results, cases)
    (out / "results.md").write_text(tables, encoding="utf-8")
    plot(results, out)
    print(f"{tables}\n{json.dumps(machine)}\nJSON, tables and plots are in {out}")


def _run_group(cases: list[Case], rounds: int | None, results: Results) -> None:
    for case in cases:
        if case.missing_package:
            print(f"Skipping {case.name}: {case.missing_package} is missing.", file=sys.stderr)
    cases = [case for case in cases if not case.missing_package]
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(rounds or max((case.rounds for case in cases), default=0)):
            for case in cases:
                if number < (rounds or case.rounds):
                    _measure(case, Path(scratch, str(number)), results)


def _measure(case: Case, scratch: Path, results: Results) -> None:
    print(f"{case.group}: {case.name} on {case.loop}", end=" ", file=sys.stderr, flush=True)
    worker = ["-m", "benchmarks.worker", case.target, case.loop, json.dumps(case.arguments)]
    environment = {**os.environ, "BENCHMARK_SCRATCH": str(scratch)}
    output = subprocess.check_output([sys.executable, *worker], env=environment)
    figures = json.loads(output.splitlines()[-1])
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
