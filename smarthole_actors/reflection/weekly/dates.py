"""Dates as people type them."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_NAME, _ORDINAL = r"(?P<name>[a-z]{3,9})\.?", r"(?:st|nd|rd|th|\.)?"
_SPELLINGS = [
    re.compile(rf"{_WEEKDAY}{spelling}(?!\d)")
    for spelling in (
        rf"{_YEAR} ?[-/._年년] ?{_MONTH} ?[-/._月월] ?{_DAY}",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:\d{{4}}|\d{{6}})?",
        rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}",
        rf"{_DAY}{_ORDINAL}[ -]{_NAME},?[ -]{_YEAR}",
        rf"{_NAME} {_DAY}{_ORDINAL},? {_YEAR}",
    )
]
_EITHER_ORDER = re.compile(r"(\d\d?)[-/](\d\d?)[-/](\d{4})(?!\d)")


def read_day(text: str) -> date | None:
    """The date that a text starts with, or `None` if it has none or could mean two.

    A time and a zone behind it change nothing: a note belongs to the day on which its author
    wrote it, wherever it is read.
    """
    text = unicodedata.normalize("NFKC", text[:80]).strip().lower()
    readings: list[tuple[int, int, int]] = []
    if found := _EITHER_ORDER.match(text):
        first, second, year = map(int, found.groups())
        readings = [(year, first, second), (year, second, first)]
    elif found := next(filter(None, (each.match(text) for each in _SPELLINGS)), None):
        readings = [(int(found["year"]), _month(found.groupdict()), int(found["day"]))]
    days = set()
    for reading in readings:
        with suppress(ValueError):
            days.add(date(*reading))
    return days.pop() if len(days) == 1 else None


def stamp(moment: datetime) -> str:
    """The vault's spelling of a time: `2026-01-12T14:00+09:00`."""
    return moment.isoformat(timespec="minutes")


def _month(parts: dict[str, str]) -> int:
    if "month" in parts:
        return int(parts["month"])
    return next((n for n, name in enumerate(_MONTHS, 1) if name.startswith(parts["name"])), 0)
