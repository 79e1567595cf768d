"""Where Obsidian keeps a vault's daily notes, and which day a note's path stands for."""

import re
from contextlib import suppress
from datetime import date

from pydantic import BaseModel, ValidationError

from smarthole_actors.reflection.weekly.period import read_day
from smarthole_actors.text import decode

CONFIGURATION = ".obsidian/daily-notes.json"

_FORMAT_LIMIT = 80
_TOKEN = re.compile(r"\[(?P<literal>[^\]]*)\]|Y+|M+|Do|D+|d+|.")
_NUMBERS = {"YYYY": "year", "YY": "year", "MM": "month", "M": "month", "DD": "day", "D": "day"}
_IN_A_NAME = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)")
_IN_FOLDERS = re.compile(r"(?<![^/])(\d{4})/(\d\d?)(?:\D[^/]*)?[/-](\d\d?)(?:[ _-]\D[^/]*)?\.\w+$")


class DailyNotes(BaseModel):
    """The settings of Obsidian's plugin. `format` is in the notation of Moment.js."""

    folder: str = ""
    format: str = ""

    @classmethod
    def parse(cls, content: bytes | None) -> "DailyNotes":
        """A file that cannot be used says as little as none."""
        try:
            return cls.model_validate_json(decode(content))
        except ValidationError:
            return cls()

    def day_of(self, path: str) -> date | None:
        name = path.rpartition("/")[2]
        if day := self._by_format(path) or read_day(name):
            return day
        if found := _IN_A_NAME.search(name):
            return read_day(found[0])
        return read_day("-".join(found.groups())) if (found := _IN_FOLDERS.search(path)) else None

    def _by_format(self, path: str) -> date | None:
        """Only the format tells whether 01-02-2026 is in January."""
        pattern, parts = "", []
        for token in _TOKEN.finditer(self.format[:_FORMAT_LIMIT]):
            if part := _NUMBERS.get(token[0]):
                parts.append(part)
                pattern += rf"(\d{{{len(token[0])}}})" if len(token[0]) > 1 else r"(\d\d?+)"
            else:
                is_word = token[0].startswith(("MMM", "ddd"))
                pattern += r"[^\W\d_]++" if is_word else re.escape(token["literal"] or token[0])
        if len(set(parts)) == 3 and (found := re.search(rf"(?<![^/]){pattern}\.\w+$", path)):
            numbers = dict(zip(parts, map(int, found.groups()), strict=True))
            numbers["year"] += 2000 * (numbers["year"] < 100)
            with suppress(ValueError):
                return date(**numbers)
        return None
