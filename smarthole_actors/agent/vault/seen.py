"""What the model has seen of a note, so that a change from an older reading drops no newer edit.

It is worked out from the conversation's tool calls. They are all that the model goes by, and they
outlast a restart.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from smarthole_actors.agent.sight import Shown
from smarthole_actors.agent.vault.edits import Delete, Edit, EditArguments, Insert
from smarthole_actors.agent.vault.fence import folded
from smarthole_actors.agent.vault.reading import CUT_NOTICE, NO_FILE
from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import ToolCall
from smarthole_actors.text import well_formed

_UNSEEN = "\0"  # No note holds it.
_NUMBERED = re.compile(r"^(\d+): (.*)", re.MULTILINE)
_LINES_AROUND = 3


@dataclass(frozen=True)
class Seen:
    """What the model knows of one note.

    Attributes:
        lines: `None` if the conversation has neither read nor written the note.
        in_view: The same, by the calls that still fit the model's context.
    """

    lines: list[str] | None
    in_view: list[str] | None

    @classmethod
    def in_calls(cls, calls: Sequence[tuple[ToolCall, Shown]], path: str) -> Self:
        name, relevant = _key(path), []
        # From the latest back, since the note may have had other names.
        for call, shown in reversed(calls):
            if not isinstance(call.arguments, dict):
                continue
            if call.name == "move_file" and call.error is None:
                new = _key(call.arguments.get("destination"))
                if f"{name}/".startswith(f"{new}/"):
                    name = _key(call.arguments.get("source")) + name.removeprefix(new)
                elif f"{name}/".startswith(f"{_key(call.arguments.get('source'))}/"):
                    break
            elif _key(call.arguments.get("path")) == name:
                relevant.append((call, shown))
        lines = in_view = None
        for call, shown in reversed(relevant):
            # A model knows what its own change did, but a reading only from its result.
            is_reading = call.name == "read_file"
            if not (is_reading and shown == "not yet"):
                lines = _after(call, lines)
            if shown == "whole" or not (is_reading or shown == "left out"):
                in_view = _after(call, in_view)
        return cls(lines, in_view)

    def check_write(self, name: str, text: str, content: str) -> None:
        now = _lines(text)
        if self.lines is None or now in (self.in_view or [], _lines(content)):
            return
        if self.lines == now:
            raise InvalidInput(
                f"Part of {name} was left out to fit your context, and would be lost. "
                "Use edit_file, or read it again in parts that reach you uncut."
            )
        if self._agrees(now, range(len(self.lines))):
            raise InvalidInput(
                f"{name} has lines that you have not seen, or has changed since you read it. "
                "Read all of it again before you replace it, or use edit_file."
            )
        raise _changed(name)

    def check_edit(self, name: str, text: str, edit: Edit) -> None:
        """Replacing text needs no check: it finds its place in the note as it is now."""
        if self.lines is None or not isinstance(edit, Insert | Delete):
            return
        if isinstance(edit, Insert) and edit.after_line == 0:
            return
        first = edit.after_line if isinstance(edit, Insert) else edit.start
        last = edit.after_line if isinstance(edit, Insert) else edit.end
        near = range(len(self.lines))[max(0, first - 1 - _LINES_AROUND) : last + _LINES_AROUND]
        if all(self.lines[at] == _UNSEEN for at in near):
            near = range(len(self.lines))
        if not self._agrees(_lines(text), near):
            raise _changed(name)

    def _agrees(self, now: list[str], places: range) -> bool:
        seen = self.lines or []
        return all(seen[at] == _UNSEEN or now[at : at + 1] == [seen[at]] for at in places)


def _after(call: ToolCall, lines: list[str] | None) -> list[str] | None:
    if call.error is not None:
        return None if NO_FILE in call.error else lines
    if call.name == "read_file":
        return _after_reading(call.arguments, call.result or "", lines or [])
    if call.name == "write_file":
        return _lines(str(call.arguments.get("content")))
    if call.name == "edit_file" and lines is not None:
        with suppress(ValueError, InvalidInput):  # It changed a part that was not read.
            edit = EditArguments.model_validate(call.arguments).edit()
            return _lines(edit.apply("".join(f"{line}\n" for line in lines))[0])
    return lines


def _after_reading(arguments: dict[str, Any], result: str, lines: list[str]) -> list[str]:
    numbered = _NUMBERED.findall(result)
    if not numbered:
        return []
    first, last = int(numbered[0][0]), int(numbered[-1][0])
    is_cut = result.rpartition("\n")[2].startswith(CUT_NOTICE)
    may_go_on = is_cut or str(arguments.get("end_line")) == str(last)
    before = (lines + [_UNSEEN] * first)[: first - 1]
    return [*before, *(line for _, line in numbered), *(lines[last:] if may_go_on else ())]


def _lines(text: str) -> list[str]:
    lines = well_formed(text).removesuffix("\n").split("\n") if text else []
    return [line.rstrip("\r") for line in lines]


def _key(path: object) -> str:
    """The same for all spellings under which the tools find one note."""
    names = map(folded, re.split(r"[/\\]", str(path).strip()))
    return "/".join(filter(None, names)).removesuffix(".md")


def _changed(name: str) -> InvalidInput:
    return InvalidInput(
        f"{name} has changed since you read it, and that change would be lost. "
        "Read it again, and work from what it says now."
    )
