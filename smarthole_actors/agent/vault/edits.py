"""The three ways in which `edit_file` changes a text."""

import re
from dataclasses import dataclass

from pydantic import BaseModel

from smarthole_actors.agent.vault.reading import check_size, line_count, split_after
from smarthole_actors.agent.vault.structure import front_matter_lines
from smarthole_actors.errors import InvalidInput
from smarthole_actors.text import counted, line_end

_LINE_END = re.compile(r"\r?\n")


@dataclass(frozen=True)
class Replace:
    old: str
    new: str
    everywhere: bool

    def apply(self, text: str) -> tuple[str, str]:
        """The new text, and what was done."""
        if not self.old:
            raise InvalidInput("old_text is empty. To add lines, use insert_after_line.")
        # The model sees no line ends, so it cannot know which kind the file has.
        spellings = (with_line_ends_of(text, self.old), self.old, self.old.replace("\n", "\r\n"))
        old = next((each for each in spellings if each in text), None)
        if old is None:
            raise InvalidInput("old_text is not in the file. Copy it without the line numbers.")
        found = text.count(old)
        count = found if self.everywhere else 1
        check_size(len(text) + count * (len(self.new) - len(old)), "The result")
        changed = text.replace(old, with_line_ends_of(text, self.new), count)
        return changed, f"Replaced {count} of {counted(found, 'occurrence')}"


@dataclass(frozen=True)
class Insert:
    after_line: int
    content: str

    def apply(self, text: str) -> tuple[str, str]:
        if not 0 <= self.after_line <= line_count(text):
            raise _out_of_range(text)
        # Properties count only on a note's first line, so its top is below them.
        after_line = self.after_line or front_matter_lines(text)
        head, tail = split_after(text, after_line)
        end = line_end(text)
        added = with_line_ends_of(text, self.content).removesuffix(end)
        at_open_end = head and not head.endswith("\n")
        changed = head + end + added if at_open_end else head + added + end + tail
        where = "" if after_line == self.after_line else " below the front matter"
        return changed, f"Inserted {counted(added.count(end) + 1, 'line')}{where}"


@dataclass(frozen=True)
class Delete:
    start: int
    end: int

    def apply(self, text: str) -> tuple[str, str]:
        if not 1 <= self.start <= self.end <= line_count(text):
            raise _out_of_range(text)
        head, tail = split_after(text, self.start - 1)[0], split_after(text, self.end)[1]
        return head + tail, f"Deleted {counted(self.end - self.start + 1, 'line')}"


Edit = Replace | Insert | Delete


class Lines(BaseModel):
    start: int
    end: int


class EditArguments(BaseModel):
    """What `edit_file` was given, now or in the transcript."""

    old_text: str | None = None
    new_text: str | None = None
    replace_all: bool | None = None
    insert_after_line: int | None = None
    insert_before_line: int | None = None
    content: str | None = None
    delete_lines: Lines | None = None

    def edit(self) -> Edit:
        old, new, content, lines = self.old_text, self.new_text, self.content, self.delete_lines
        after, before = self.insert_after_line, self.insert_before_line
        if sum(way is not None for way in (old, after, before, lines)) != 1:
            raise InvalidInput(
                "Give exactly one of old_text, insert_after_line, insert_before_line and "
                "delete_lines."
            )
        if old is not None and new is not None and not content:
            return Replace(old, new, bool(self.replace_all))
        if after is not None and content is not None and not new:
            return Insert(after, content)
        if before is not None and content is not None and not new:
            return Insert(before - 1, content)
        if lines is not None and not (content or new):
            return Delete(lines.start, lines.end)
        raise InvalidInput("old_text goes with new_text, and an insertion with content.")


def with_line_ends_of(model: str, text: str) -> str:
    return _LINE_END.sub(line_end(model), text)


def _out_of_range(text: str) -> InvalidInput:
    return InvalidInput(f"That is out of range: the file has {counted(line_count(text), 'line')}.")
