"""The week or month under review, and dates as people type them."""

import calendar
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal, Self

from smarthole_actors.errors import InvalidInput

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

REPORTS = "reports/retrospective"

_YEAR_AND_MONTH = re.compile(r"(\d{4})[-/.](\d\d?)")
_ISO_WEEK = re.compile(r"(\d{4})-?w(\d\d?)")
_YEARS = range(1900, 9000)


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


@dataclass(frozen=True, slots=True)
class Period:
    """An ISO week or a calendar month. Both `start` and `end` are in it."""

    kind: Literal["weekly", "monthly"]
    start: date
    end: date

    @classmethod
    def week_of(cls, day: date) -> Self:
        monday = day - timedelta(days=day.weekday())
        return cls("weekly", monday, monday + timedelta(days=6))

    @classmethod
    def month_of(cls, day: date) -> Self:
        _, length = calendar.monthrange(day.year, day.month)
        return cls("monthly", day.replace(day=1), day.replace(day=length))

    @classmethod
    def named(cls, name: object) -> Self | None:
        """The period of an id such as `weekly-2026-01-12`, or of a looser spelling."""
        if not isinstance(name, str):
            return None
        text = name.strip().lower().removesuffix(".md")
        kind = next((each for each in ("weekly", "monthly") if text.startswith(f"{each}-")), "")
        text = text.removeprefix(f"{kind}-")
        day = read_day(text)
        with suppress(ValueError):
            if week := _ISO_WEEK.fullmatch(text):
                day = date.fromisocalendar(int(week[1]), int(week[2]), 1)
            elif kind != "weekly" and (month := _YEAR_AND_MONTH.fullmatch(text)):
                day, kind = date(int(month[1]), int(month[2]), 1), "monthly"
        if day is None or day.year not in _YEARS:
            return None
        return cls.month_of(day) if kind == "monthly" else cls.week_of(day)

    @classmethod
    def chosen(cls, choice: str | date, today: date) -> Self:
        """`weekly` and `monthly` alone mean the last one that is over."""
        if isinstance(choice, date):
            choice = (choice.date() if isinstance(choice, datetime) else choice).isoformat()
        if choice == "weekly":
            return cls.week_of(today - timedelta(days=7))
        if choice == "monthly":
            return cls.month_of(today.replace(day=1) - timedelta(days=1))
        if (period := cls.named(choice)) is None:
            raise InvalidInput(
                f"{choice!r:.60} names no period. Give a day of the week as YYYY-MM-DD, "
                "or a month as YYYY-MM."
            )
        return period

    @property
    def id(self) -> str:
        first_day = self.start.isoformat()
        return f"{self.kind}-{first_day if self.kind == 'weekly' else first_day[:7]}"

    @property
    def path(self) -> str:
        return f"{REPORTS}/{self.id}.md"

    def __contains__(self, day: date | None) -> bool:
        return day is not None and self.start <= day <= self.end


def reported_periods(names: list[str]) -> list[Period]:
    """The periods of the reports among these file names, the one that ends last at the end."""
    periods = ((Period.named(name), name) for name in names)
    exact = [period for period, name in periods if period and name == f"{period.id}.md"]
    return sorted(exact, key=lambda period: (period.end, period.start))
