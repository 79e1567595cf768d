"""The vault's latest commits, and the runs of fixes among them."""

import itertools
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import anyio

from smarthole_actors.reflection.memories.memory import Candidate, body_of, candidate
from smarthole_actors.vault.markdown import QUOTE_LIMIT, clipped

LATEST = 20
RUN_OF_FIXES, LARGE_COMMIT_LINES = 3, 200

_TIMEOUT_SECONDS = 10
_FIX = re.compile(
    r"\W*(?:(?:bug|hot)?fix(?:e[sd]|up)?|revert)\b|.*(?:수정|修正|修复)", re.IGNORECASE
)


class Commit(NamedTuple):
    hash: str
    subject: str
    lines: int


async def read_commits(vault: Path) -> list[Commit]:
    """Oldest first. There are none without git, or outside a repository."""
    log = ["log", f"-{LATEST}", "--no-show-signature", "--numstat", "--format=%x00%h %s", "--", "."]
    with anyio.move_on_after(_TIMEOUT_SECONDS):
        try:
            done = await anyio.run_process(["git", *log], cwd=vault, check=False)
        except OSError:
            return []
        return [_commit(each) for each in done.stdout.decode(errors="replace").split("\0")[:0:-1]]
    return []


def commit_candidates(commits: list[Commit], now: datetime) -> Iterator[Candidate]:
    """No threshold makes these certain, so a person decides."""
    runs = [list(run) for _, run in itertools.groupby(commits, _is_fix)]
    for run, following in itertools.zip_longest(runs, runs[1:]):
        if not _is_fix(run[0]) or len(run) < RUN_OF_FIXES:
            continue
        fact = f"{len(run)} fixes in a row, from: {run[0].subject}"
        how = "Look for the common cause before the next fix in this area."
        if following and following[0].lines >= LARGE_COMMIT_LINES:
            fact = f"{len(run)} fixes in a row ended in a large change: {following[0].subject}"
            how = "In this area, consider reworking before patching again."
        yield candidate(
            "create",
            f"fixes from {run[0].hash}",
            fact,
            body_of(fact, "Repeated fixes suggest that the first ones missed the cause.", how),
            type="project",
            source=f"git {run[0].hash}..{run[-1].hash}",
            quote=run[0].subject,
            at=now,
            counted=True,
        )


def _is_fix(commit: Commit) -> bool:
    return _FIX.match(commit.subject) is not None


def _commit(text: str) -> Commit:
    title, _, changes = text.partition("\n")
    hash_, _, subject = title.partition(" ")
    counts = re.findall(r"^(\d+)\t(\d+)\t", changes, re.MULTILINE)
    return Commit(hash_, clipped(subject, QUOTE_LIMIT), sum(int(a) + int(b) for a, b in counts))
