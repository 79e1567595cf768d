"""The week or month under review."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal, Self

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.weekly.dates import read_day

REPORTS = "reports/retrospective"

_MONTH = re.compile(r"(\d{4})[-/.](\d\d?)")
_ISO_WEEK = re.compile(r"(\d{4})-?w(\d\d?)")
_YEARS = range(1900, 9000)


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
            elif kind != "weekly" and (month := _MONTH.fullmatch(text)):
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


def reported(names: list[str]) -> list[Period]:
    """The periods of the reports among these file names, the one that ends last at the end."""
    periods = ((Period.named(name), name) for name in names)
    exact = [period for period, name in periods if period and name == f"{period.id}.md"]
    return sorted(exact, key=lambda period: (period.end, period.start))
