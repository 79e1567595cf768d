"""Memories that are counted from a record of work: an audit history, and the vault's commits.

An audit history has one verdict a line. A pattern in it is worth keeping at a threshold.
"""

import itertools
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import Json
from smarthole_actors.reflection.memories.memory import Candidate, MemoryType, body_of, candidate
from smarthole_actors.text import counted
from smarthole_actors.vault.files import OWN_FOLDER
from smarthole_actors.vault.markdown import QUOTE_LIMIT, clipped
from smarthole_actors.vault.notes import lines_of, time_of

AUDIT_HISTORY = f"{OWN_FOLDER}/audit-history.jsonl"
MAX_AUDIT_BYTES = 64 * 1024 * 1024
REJECTIONS, FALSE_POSITIVE_PERCENT, ROUNDS = 3, 30, 5

_APPROVED = ("approved", "approve", "agree", "agreed", "pass", "passed")
_REJECTED = ("rejected", "reject", "pending", "fail", "failed")
_LINES_CITED = 10

LATEST_COMMITS = 20
RUN_OF_FIXES, LARGE_COMMIT_LINES = 3, 200

_GIT_TIMEOUT_SECONDS = 10
_FIX = re.compile(
    r"\W*(?:(?:bug|hot)?fix(?:e[sd]|up)?|revert)\b|.*(?:수정|修正|修复)", re.IGNORECASE
)


@dataclass(frozen=True)
class Audit:
    line: int
    track: str
    approved: bool
    codes: tuple[str, ...]
    false_positives: tuple[str, ...]
    at: datetime | None


@dataclass(frozen=True)
class AuditHistory:
    name: str
    audits: list[Audit]
    warnings: list[str]

    def track_named(self, name: str) -> str | None:
        wanted = _label(name).casefold()
        return next((a.track for a in self.audits if wanted and a.track.casefold() == wanted), None)


def read_audit_history(name: str, content: bytes) -> AuditHistory:
    """A line that cannot be used is named in a warning, and the rest goes on."""
    audits, warnings = [], []
    for number, line in enumerate(lines_of(content), 1):
        try:
            audits += [_audit(number, json.loads(line))] if line.strip() else []
        except InvalidInput as problem:
            warnings.append(f"{name}:{number} was passed over: {problem}")
        except (ValueError, RecursionError):
            warnings.append(f"{name}:{number} was passed over: it is not JSON.")
    if all(audit.at for audit in audits):
        audits.sort(key=lambda audit: audit.at.timestamp() if audit.at else 0)
    return AuditHistory(name, audits, warnings)


def audit_candidates(history: AuditHistory, track: str | None, now: datetime) -> list[Candidate]:
    """What falls short of a threshold is listed as skipped."""
    audits = [
        a for a in history.audits if track is None or a.track.casefold() == _label(track).casefold()
    ]
    make = partial(_candidate, history.name, now)
    return [*_about_codes(audits, make), *_about_tracks(audits, make, track)]


def _about_codes(audits: list[Audit], make: "partial[Candidate]") -> Iterator[Candidate]:
    by_code = defaultdict(list)
    for audit in audits:
        for code in audit.codes:
            by_code[code].append(audit)
    for code, rejected in by_code.items():
        found = make(
            "feedback",
            f"rejected {code}",
            code,
            rejected,
            f"{code}: {counted(len(rejected), 'rejection')}",
            "Each rejection costs a round of corrections.",
            f"Check the work for {code} before it goes to audit.",
        )
        yield _at_least(REJECTIONS, len(rejected), found)
        if wrong := [audit for audit in rejected if code in audit.false_positives]:
            found = make(
                "feedback",
                f"false positives {code}",
                code,
                wrong,
                f"{code}: false positive in {len(wrong)} of {len(rejected)}",
                "Correcting what was right wastes a round.",
                f"Confirm a finding of {code} before acting on it, and review its rule.",
            )
            is_over = len(wrong) * 100 > len(rejected) * FALSE_POSITIVE_PERCENT
            reason = f"the rate is not over {FALSE_POSITIVE_PERCENT}%"
            yield found if is_over else found.skip(reason, revivable=True)


def _about_tracks(
    audits: list[Audit], make: "partial[Candidate]", only: str | None
) -> Iterator[Candidate]:
    by_track = defaultdict(list)
    for audit in audits:
        if audit.track:
            by_track[audit.track.casefold()].append(audit)
    smooth = []
    for first, *rest in by_track.values():
        if rounds := [audit for audit in (first, *rest) if not audit.approved]:
            found = make(
                "project",
                f"rounds track {first.track}",
                first.track,
                rounds,
                f"{first.track}: {counted(len(rounds), 'correction round')}",
                "So many rounds point to unclear requirements or too large a step.",
                f"In work like {first.track}, settle the requirements first, and submit less.",
            )
            yield _at_least(ROUNDS, len(rounds), found)
        else:
            smooth.append(first)
    if smooth:  # One memory for them all, or they would fill the index.
        yield make(
            "feedback",
            f"approved first time {only or ''}",
            smooth[-1].track,
            smooth,
            f"Approved at the first audit: {', '.join(audit.track for audit in smooth[-10:])}",
            "The way in which this work was prepared is confirmed.",
            "Prepare similar work in the same way.",
        )


def _at_least(threshold: int, count: int, found: Candidate) -> Candidate:
    return (
        found if count >= threshold else found.skip(f"the threshold is {threshold}", revivable=True)
    )


def _candidate(
    file: str,
    now: datetime,
    kind: MemoryType,
    name: str,
    quote: str,
    audits: list[Audit],
    fact: str,
    why: str,
    how: str,
) -> Candidate:
    source = f"{file}:{','.join(str(audit.line) for audit in audits[-_LINES_CITED:])}"
    fields = {"type": kind, "source": source, "at": now}
    return candidate(
        "create",
        name,
        fact,
        body_of(fact, why, how),
        quote=quote,
        certain=True,
        counted=True,
        **fields,
    )


def _audit(number: int, record: Json) -> Audit:
    if not isinstance(record, dict):
        raise InvalidInput("it is not a JSON object.")
    fields = {"".join(filter(str.isalpha, name.lower())): value for name, value in record.items()}
    verdict = str(fields.get("verdict") or "").strip().lower()
    if verdict not in _APPROVED + _REJECTED:
        raise InvalidInput("its verdict must be 'approved' or 'rejected'.")
    wrong = _codes(fields.get("falsepositives"))
    return Audit(
        number,
        _label(fields.get("track") or ""),
        verdict in _APPROVED,
        tuple(dict.fromkeys(_codes(fields.get("rejectioncodes")) + wrong)),
        wrong,
        time_of(str(fields.get("timestamp") or fields.get("ts") or "")),
    )


def _label(value: Json) -> str:
    return clipped(unicodedata.normalize("NFKC", str(value)), 60)


def _codes(value: Json) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value or []
    if isinstance(items, list):
        codes = [item.get("code") if isinstance(item, dict) else item for item in items]
        if all(isinstance(code, str | int) for code in codes):
            return tuple(filter(None, (_label(code).lower() for code in codes)))
    raise InvalidInput("its codes must be a list of texts.")


class GitCommit(NamedTuple):
    hash: str
    subject: str
    lines: int


async def read_commits(vault: Path) -> list[GitCommit]:
    """Oldest first. There are none without git, or outside a repository."""
    log = [
        "log",
        f"-{LATEST_COMMITS}",
        "--no-show-signature",
        "--numstat",
        "--format=%x00%h %s",
        "--",
        ".",
    ]
    with anyio.move_on_after(_GIT_TIMEOUT_SECONDS):
        try:
            done = await anyio.run_process(["git", *log], cwd=vault, check=False)
        except OSError:
            return []
        return [_commit(each) for each in done.stdout.decode(errors="replace").split("\0")[:0:-1]]
    return []


def commit_candidates(commits: list[GitCommit], now: datetime) -> Iterator[Candidate]:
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


def _is_fix(commit: GitCommit) -> bool:
    return _FIX.match(commit.subject) is not None


def _commit(text: str) -> GitCommit:
    title, _, changes = text.partition("\n")
    hash_, _, subject = title.partition(" ")
    counts = re.findall(r"^(\d+)\t(\d+)\t", changes, re.MULTILINE)
    return GitCommit(hash_, clipped(subject, QUOTE_LIMIT), sum(int(a) + int(b) for a, b in counts))
