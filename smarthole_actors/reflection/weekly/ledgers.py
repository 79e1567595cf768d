"""The two lists in `knowledge/self/` that reviews add to. The owner's other lines are kept."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta

from smarthole_actors.reflection.weekly.markup import gist, linked_paths
from smarthole_actors.reflection.weekly.period import Period, read_day
from smarthole_actors.reflection.weekly.report import Checkbox
from smarthole_actors.text import decode, encode, line_end, lines_with_ends
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.markdown import plain

DECISIONS = "knowledge/self/decisions.md"
OBSERVATIONS = "knowledge/self/observations.md"
WINDOW = timedelta(days=90)

_ENTRY = re.compile(r"[-*+]\s+(?P<day>\d[\d./-]{7,9}):\s+(?P<rest>.*)", re.DOTALL)
_TAG = re.compile(r"\[retrospective:\s+([\w-]+)\\?\]\s*\Z")
_SOURCE = re.compile(r".*\(source:?\s+(\[.*)", re.DOTALL | re.IGNORECASE)
_OBSERVATION = re.compile(r"(?P<text>.*)\(sources?:\s*(?P<sources>\[.*)", re.DOTALL)


def add_decisions(
    files: Files, period: Period, digest: Sequence[str], today: date, latest: str
) -> None:
    """Drop our entries that have left the window, and add the digest's lines whose source is new.

    Those of the period `latest` stay however old they are. So does what the owner has typed or
    added a remark to, since there is no other copy of it.
    """

    def is_wanted(block: str) -> bool:
        entry = _ENTRY.match(block)
        ours = _TAG.search(block)
        day = read_day(entry["day"]) if entry and ours and ours[1] != latest else None
        return day is None or today - day <= WINDOW

    def edit(blocks: list[str]) -> tuple[list[str], list[str]]:
        kept = list(filter(is_wanted, blocks))
        known = set(map(_source, kept))
        lines = {_source(line): f"- {line} [retrospective: {period.id}]" for line in digest}
        return kept, [line for key, line in lines.items() if key not in known and is_wanted(line)]

    _change(files, DECISIONS, "Decisions", edit)


def add_observations(
    files: Files, period: Period, approved: Sequence[Checkbox], today: date
) -> int:
    """Add those that are not there yet, and return how many that was."""
    added: list[str] = []

    def edit(blocks: list[str]) -> tuple[list[str], list[str]]:
        known = set(_observations(blocks))
        added.clear()
        for _, _, text, sources in approved:
            if (key := _key(text, sources)) not in known:
                known.add(key)
                added.append(f"- {today}: {text} (sources: {sources}, retrospective: {period.id})")
        return blocks, added

    _change(files, OBSERVATIONS, "Observations", edit)
    return len(added)


def unlisted(files: Files, candidates: Sequence[Checkbox]) -> list[Checkbox]:
    """The candidates whose text is not among the observations."""
    content = files.read(OBSERVATIONS) or b""
    blocks = _blocks(decode(content))
    texts = {text for text, _ in _observations(blocks)}
    return [each for each in candidates if each.gist not in texts]


def _blocks(text: str) -> list[str]:
    """Each line, joined with the indented ones below it."""
    blocks: list[list[str]] = []
    for line in lines_with_ends(text):
        if blocks and line[0].isspace() and line.strip():
            blocks[-1].append(line)
        else:
            blocks.append([line])
    return list(map("".join, blocks))


def _source(entry: str) -> str | None:
    found = _SOURCE.match(entry)
    return next(map(gist, linked_paths(found[1])), None) if found else None


def _key(text: str, sources: str) -> tuple[str, frozenset[str]]:
    return gist(plain(text)), frozenset(map(gist, linked_paths(sources)))


def _observations(blocks: list[str]) -> Iterable[tuple[str, frozenset[str]]]:
    for entry in filter(None, map(_ENTRY.match, blocks)):
        if found := _OBSERVATION.match(entry["rest"]):
            yield _key(found["text"], found["sources"])


def _change(
    files: Files, path: str, title: str, edit: Callable[[list[str]], tuple[list[str], list[str]]]
) -> None:
    """`edit` gets the file's blocks, and returns those to keep and the lines to add."""

    def change(content: bytes | None) -> bytes | None:
        before = decode(content)
        kept, added = edit(_blocks(before))
        text, end = "".join(kept), line_end(before)
        if added:
            if not text.strip():
                text, kept = f"# {title}{end}", ["#"]
            text += "" if text.endswith(("\n", "\r")) else end
            text += "" if not kept[-1].strip() or _ENTRY.match(kept[-1]) else end
            text += "".join(line + end for line in added)
        return None if text == before else encode(text, like=content)

    rewrite(files, path, change)
