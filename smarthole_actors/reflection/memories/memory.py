"""A memory as it is on disk, a change to one, and when the two are about the same thing."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, Self, TypeAlias, get_args

from pydantic import AwareDatetime, field_validator

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.matching import digest, overlap, slug, stems
from smarthole_actors.reflection.proposals import Proposal
from smarthole_actors.vault.markdown import clipped, inline
from smarthole_actors.vault.notes import Note, stem_of, time_of

MemoryType: TypeAlias = Literal["user", "feedback", "project", "reference"]
Action: TypeAlias = Literal["create", "update", "delete", "work_item"]

TYPES: tuple[MemoryType, ...] = get_args(MemoryType)
NEED_REASONS = ("feedback", "project")
DESCRIPTION_LIMIT = 200

_TYPE_PREFIX = re.compile(rf"^(?:{'|'.join(TYPES)})_(?=.)")
_COUNTED_SOURCE = re.compile(r".+:[\d,]+|git \w+\.\.\w+")  # An audit's lines, or a run of commits.
_LONGEST_RECALLED = 2_000
_SAME_TOPIC = 0.75


@dataclass(frozen=True)
class Topic:
    """Whether one is for or against it plays no part, so a change of mind finds its memory.

    What was `counted` is worded by a template, and so is known by its exact name alone.
    """

    name: str
    description: str = ""
    counted: bool = False

    @cached_property
    def _stems(self) -> tuple[frozenset[str], frozenset[str]]:
        if self.counted:
            return frozenset(), frozenset()
        # A last letter is no filler, as in vitamin_a.
        return stems(self.name) | set(re.findall(r"(?<=_).$", self.name)), stems(self.description)

    def is_named(self, other: "Topic") -> bool:
        return self.name == other.name or overlap(self._stems[0], other._stems[0]) == 1

    def is_described(self, other: "Topic") -> bool:
        return overlap(self._stems[1], other._stems[1]) >= _SAME_TOPIC

    def is_same(self, other: "Topic") -> bool:
        return self.is_named(other) or self.is_described(other)


@dataclass(frozen=True)
class Memory:
    path: str
    name: str
    description: str
    type: str
    body: str
    source: str
    quote: str
    updated: datetime | None

    @classmethod
    def parse(cls, path: str, note: Note) -> Self:
        nested = note.fields.get("metadata")
        kind = note.text("type") or (str(nested.get("type")) if isinstance(nested, dict) else "")
        if kind.lower() not in TYPES:
            raise InvalidInput(f"Its front matter needs a type: {', '.join(TYPES)}.")
        return cls(
            path,
            clipped(note.text("name") or stem_of(path), DESCRIPTION_LIMIT),
            clipped(note.text("description") or note.body, DESCRIPTION_LIMIT),
            kind.lower(),
            note.body.strip(),
            note.text("source"),
            note.text("quote"),
            time_of(note.text("updated")),
        )

    @cached_property
    def keywords(self) -> frozenset[str]:
        return stems(f"{self.name} {self.description}")

    @cached_property
    def prompt_lines(self) -> tuple[str, str]:
        """For a prompt: in full, and in short."""
        day = f", {self.updated:%Y-%m-%d}" if self.updated else ""
        short = f"- ({self.type}{day}) {self.description}"
        details = clipped(self.body, _LONGEST_RECALLED).removeprefix(self.description)
        return f"{short} {details.lstrip(' .')}".strip(), short

    @cached_property
    def topic(self) -> Topic:
        counted = _COUNTED_SOURCE.fullmatch(self.source) is not None
        return Topic(name_for(self.name), self.description, counted)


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
    def topic(self) -> Topic:
        return Topic(self.name, self.description, self.counted)

    def replace(self, **changes: object) -> "Candidate":
        return Candidate.model_validate(self.model_dump() | changes)

    def skip(self, reason: str, *, revivable: bool = False) -> "Candidate":
        return self.replace(skipped=reason, revivable=revivable)


def candidate(
    action: Action, name: str, description: str, text: str, **fields: object
) -> Candidate:
    """Its id follows from its topic, so a newer proposal takes the place of an older one."""
    kind = "memory" if action in ("create", "update") else action
    return Candidate.model_validate(
        {
            "id": digest(f"{kind} {name_for(name)}", 8),
            "action": action,
            "name": name,
            "description": clipped(description, DESCRIPTION_LIMIT),
            "text": text,
            **fields,
        }
    )


def body_of(fact: str, why: str = "", how: str = "") -> str:
    labelled = [("", fact), ("**Why:** ", why), ("**How to apply:** ", how)]
    return "\n\n".join(label + inline(text) for label, text in labelled if text.strip())


def name_for(text: str) -> str:
    name = slug(text).replace("-", "_")
    while _TYPE_PREFIX.match(name):
        name = _TYPE_PREFIX.sub("", name)
    return name
