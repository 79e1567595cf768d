"""A memory as it is on disk, and a change to one."""

import posixpath
import re
import sys
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias, get_args

from pydantic import AwareDatetime, field_validator

from smarthole_actors.errors import InvalidInput
from smarthole_actors.masking import mask_secrets
from smarthole_actors.reflection.matching import Statement, digest, keywords, slug, subject
from smarthole_actors.reflection.phrases import REQUEST_LIMIT
from smarthole_actors.reflection.proposals import Proposal
from smarthole_actors.vault.markdown import QUOTE_LIMIT, clipped, inline
from smarthole_actors.vault.notes import Note, stem_of, time_of
from smarthole_actors.vault.plugins import JOINER

MemoryType: TypeAlias = Literal["user", "feedback", "project", "reference"]
Action: TypeAlias = Literal["create", "update", "delete", "work_item"]

TYPES: tuple[MemoryType, ...] = get_args(MemoryType)
NEED_REASONS = ("feedback", "project")
DESCRIPTION_LIMIT = 200

_TYPE_PREFIX = re.compile(rf"^(?:{'|'.join(TYPES)})_(?=.)")
_COUNTED_SOURCE = re.compile(r".+:[\d,]+|git \w+\.\.\w+")  # An audit's lines, or a run of commits.
_LONGEST_RECALLED = 2_000

HISTORY_HEADING = "## Earlier wording"
# A plain request gives no reasons. These satisfy the format, and no prompt has room to spare.
_STOCK_REASONS = ("The user asked for this to be kept.", "Go by it until the user changes it.")
_REASONS = re.compile(r"^\*\*(?:Why|How to apply):\*\*.*", re.MULTILINE | re.DOTALL)
_SAID = re.compile(r'The user said: "(.*?)"?', re.DOTALL)
_HISTORY = re.compile(f"^{HISTORY_HEADING}[ \\t]*$", re.MULTILINE | re.IGNORECASE)
_EARLIER = re.compile(r"^[-*+] (\S+) — (.*)", re.MULTILINE)
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")


class EarlierWording(NamedTuple):
    """What a memory used to say, and when that was said, if it is known."""

    at: datetime | None
    text: str


@dataclass(frozen=True)
class Memory:
    """One lasting fact about one user.

    Attributes:
        path: Its file, from the vault's root.
        name: Names it among this user's memories.
        description: One line.
        type: `user`, `feedback` (a standing instruction), `project` or `reference`.
        body: All of it, as Markdown.
        source: Where it came from, such as `conversation ID`.
        quote: The words that it rests on.
        updated: When they were said.
        history: Its earlier wordings, oldest first. No prompt gets them.
        withdrawn: When the user asked to have it forgotten. It is then out of use.
    """

    path: str
    name: str
    description: str
    type: str
    body: str
    source: str
    quote: str
    updated: datetime | None
    history: tuple[EarlierWording, ...] = ()
    withdrawn: datetime | None = None

    @classmethod
    def parse(cls, path: str, note: Note) -> Self:
        nested = note.fields.get("metadata")
        kind = note.text("type") or (str(nested.get("type")) if isinstance(nested, dict) else "")
        if kind.lower() not in TYPES:
            raise InvalidInput(f"Its front matter needs a type: {', '.join(TYPES)}.")
        withdrawn = time_of(note.text("withdrawn"))
        if note.text("withdrawn") and withdrawn is None:
            raise InvalidInput("Its field withdrawn must be a time such as 2026-03-02T09:00Z.")
        body, history = split_history(note.body)
        return cls(
            path,
            clipped(note.text("name") or stem_of(path), DESCRIPTION_LIMIT),
            clipped(note.text("description") or body, DESCRIPTION_LIMIT),
            kind.lower(),
            body,
            note.text("source"),
            note.text("quote"),
            time_of(note.text("updated")),
            tuple(EarlierWording(time_of(at), text) for at, text in _EARLIER.findall(history)),
            withdrawn,
        )

    @cached_property
    def file(self) -> str:
        return posixpath.basename(self.path)

    @cached_property
    def names(self) -> tuple[str, str]:
        """What it answers to: its name, and that of its file."""
        return name_for(self.name), name_for(stem_of(self.path))

    @cached_property
    def text(self) -> str:
        """The fact as plain text, without reasons: what a form for editing it would show."""
        return fact_of(self.description, self.body)

    @cached_property
    def statement(self) -> Statement:
        return Statement.of(self.text)

    @cached_property
    def is_counted(self) -> bool:
        """If so, a template worded it, and it is known by its name alone."""
        return _COUNTED_SOURCE.fullmatch(self.source) is not None

    @cached_property
    def keywords(self) -> list[str]:
        said = f"{self.text} {self.reasons}"
        words = keywords(said[:REQUEST_LIMIT])
        return words + [each for each in keywords(self.names[0]) if each not in words]

    @cached_property
    def usefulness(self) -> tuple[int, float]:
        """How to treat someone matters whatever the subject. Next, who they are; then, news."""
        rank = {"feedback": 2, "user": 1}.get(self.type, 0)
        return rank, self.updated.timestamp() if self.updated else 0

    @cached_property
    def prompt_lines(self) -> tuple[str, str, str]:
        """For a prompt: in full, without reasons, and in short."""
        day = f", {self.updated:%Y-%m-%d}" if self.updated else ""
        label, fact = f"- ({self.type}{day})", clipped(self.text, REQUEST_LIMIT)
        if _SAID.fullmatch(self.description):
            fact = said(fact)
        reasons = clipped(self.reasons, _LONGEST_RECALLED)
        return f"{label} {fact} {reasons}".strip(), f"{label} {fact}", f"{label} {self.description}"

    @property
    def reasons(self) -> str:
        found = _REASONS.search(self.body)
        return found[0] if found and _STOCK_REASONS[0] not in found[0] else ""


def split_history(body: str) -> tuple[str, str]:
    current, *history = _HISTORY.split(body, maxsplit=1)
    return current.strip(), "".join(history).strip()


def fact_of(description: str, body: str) -> str:
    """A description and a body as one text that says nothing twice."""
    description, body = description.replace(JOINER, ""), body.replace(JOINER, "")
    fact = _unescaped(_REASONS.sub("", body)).strip()
    # The description is not escaped, but its own backslashes would be missing from the fact.
    spellings = description, _unescaped(description)
    if fact in spellings:
        fact = description
    elif not " ".join(fact.split()).startswith(tuple(each.rstrip(".…") for each in spellings)):
        fact = f"{description} {fact}".strip()
    return quoted[1] if (quoted := _SAID.fullmatch(fact)) else fact


def _unescaped(markdown: str) -> str:
    return _ESCAPE.sub(r"\1", markdown).replace("&lt;", "<")


def said(words: str) -> str:
    return f'The user said: "{words}"'


class Candidate(Proposal):
    """One change, whose text is the memory's body. `at` is when its evidence was given.

    It is `certain` if it rests on the user's own words or on a threshold. One that is `skipped`
    says why, and is `revivable` if the operator may overrule that.
    """

    action: Action
    name: str
    type: MemoryType
    description: str
    source: str
    quote: str
    at: AwareDatetime
    file: str | None = None
    certain: bool = False
    counted: bool = False
    skipped: str | None = None
    revivable: bool = False

    @field_validator("name")
    @classmethod
    def _fit_for_a_file(cls, name: str) -> str:
        return name_for(name)

    @cached_property
    def statement(self) -> Statement:
        return Statement.of(fact_of(self.description, self.text))

    @property
    def withdraws(self) -> bool:
        """Whether the user asked for this deletion."""
        return self.action == "delete" and self.certain and not self.skipped

    def replace(self, **changes: object) -> "Candidate":
        return Candidate.model_validate(self.model_dump() | changes)

    def skip(self, reason: str, *, revivable: bool = False) -> "Candidate":
        return self.replace(skipped=reason, revivable=revivable)


def candidate(
    action: Action, name: str, description: str, text: str, *, quote: str, **fields: object
) -> Candidate:
    """A newer proposal takes the place of an older one only if it says the same."""
    name, description, text, quote = map(mask_secrets, (name, description, text, quote))
    is_known_by_name = action == "delete" or fields.get("counted")
    about = name_for(name) if is_known_by_name else Statement.of(fact_of(description, text)).words
    return Candidate.model_validate(
        {
            "id": digest(f"{'memory' if action in ('create', 'update') else action} {about}", 8),
            "action": action,
            "name": name,
            "description": clipped(description, DESCRIPTION_LIMIT),
            "text": text,
            "quote": clipped(quote, QUOTE_LIMIT),
            **fields,
        }
    )


def verbatim(
    words: str, kind: MemoryType, source: str, at: datetime, *, quoted: bool = True
) -> Candidate:
    """A memory in the very words that it was given in. They are `quoted` if they are the user's."""
    words = clipped(mask_secrets(words), sys.maxsize)
    fact, name = said(words) if quoted else words, " ".join(subject(words)) or words
    body = body_of(fact, *(_STOCK_REASONS if kind in NEED_REASONS else ()))
    fields = {"type": kind, "source": source, "at": at, "certain": True}
    return candidate("create", name, fact, body, quote=words, **fields)


def withdrawal(memory: Memory, quote: str, source: str, at: datetime) -> Candidate:
    fields = {"type": memory.type, "source": source, "at": at, "file": memory.file}
    return candidate(
        "delete", memory.name, memory.description, "", quote=quote, certain=True, **fields
    )


def body_of(fact: str, why: str = "", how: str = "") -> str:
    labelled = [("", fact), ("**Why:** ", why), ("**How to apply:** ", how)]
    return "\n\n".join(
        label + inline(text, sys.maxsize) for label, text in labelled if text.strip()
    )


def name_for(text: str) -> str:
    name = slug(text).replace("-", "_")
    while _TYPE_PREFIX.match(name):
        name = _TYPE_PREFIX.sub("", name)
    return name
