"""One retrospection, and how it is spelled in the file."""

import re
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote, unquote

from smarthole_actors.records import TITLE_LIMIT
from smarthole_actors.text import one_line
from smarthole_actors.vault.markdown import contained, literal

MARKER = re.compile(r"<!-- conversation: ([^\s<>]*) -->")

# `strftime` would follow the locale.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TITLE_LABEL = re.compile(
    r"(?:#{1,6}\s*)?(?P<dress>[*_]{0,3})title(?P<closed>(?P=dress)\s*:|\s*:(?P=dress))?"
    r"(?(closed)|\s*:)",
    re.IGNORECASE,
)
_WRAPPED = re.compile(r"\*{1,3}([^*]+)\*{1,3}|__([^_]+)__|[\"“]([^\"“”]+)[\"”]")


@dataclass(frozen=True, slots=True)
class Entry:
    """A retrospection to write. Set `maybe_written` if an earlier try may have reached the disk."""

    conversation_id: str
    title: str | None
    text: str
    ended_at: datetime
    maybe_written: bool = False

    def render(self) -> str:
        """The entry as Markdown with LF line ends, ready to stand in front of another."""
        title = literal(one_line(self.title or "", TITLE_LIMIT)) or "Untitled"
        blocks = (
            f"## {title} — {_local_stamp(self.ended_at)}",
            contained(self.text),
            f"<!-- conversation: {quote(self.conversation_id, ':@', errors='surrogatepass')} -->",
            "---",
        )
        return "".join(f"{block}\n\n" for block in blocks if block)


def marked_id(marker: re.Match[str]) -> str:
    """The conversation that a match of `MARKER` names."""
    try:
        return unquote(marker[1], errors="surrogatepass")
    except UnicodeDecodeError:  # mistyped by hand
        return marker[1]


def split_title(answer: str) -> tuple[str | None, str]:
    """Lift a first line `Title: …` off a model's answer. Any other answer is all text."""
    first_line, _, rest = answer.strip().partition("\n")
    label = _TITLE_LABEL.match(first_line)
    if label is None:
        return None, answer.strip()
    title = first_line[label.end() :].strip()
    if not label["closed"]:  # **Title: the whole line is bold**
        title = title.removesuffix(label["dress"])
    if wrapped := _WRAPPED.fullmatch(title):
        title = "".join(wrapped.groups(""))
    return one_line(title, TITLE_LIMIT) or None, rest.strip()


def _local_stamp(moment: datetime) -> str:
    local = moment.astimezone()
    clock = f"{local.hour % 12 or 12}:{local.minute:02} {'AM' if local.hour < 12 else 'PM'}"
    return f"{_MONTHS[local.month - 1]} {local.day}, {local.year}, {clock}"
