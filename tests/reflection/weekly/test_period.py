from datetime import date, datetime

import pytest

from smarthole_actors import InvalidInput
from smarthole_actors.reflection.weekly.period import Period, read_day


@pytest.mark.parametrize(
    "text",
    [
        *[
            "2026-01-13",
            " 2026-1-13 ",
            "2026/01/13 9:00",
            "2026.01.13",
            "20260113",
            "20260113T0900",
        ],
        *["2026-01-13T00:30+09:00", "2026-01-13T23:59:59.5-08:00", "2026-01-13 23:00:00Z"],
        *["13.01.2026", "13/01/2026", "1/13/2026", "Jan 13, 2026", "Tuesday, 13th January 2026"],
        *["13-Jan-2026", "2026年1月13日", "2026년 1월 13일", "\uff12\uff10\uff12\uff16-01-13"],
    ],
)
def test_a_date_is_the_day_as_written(text):
    assert read_day(text) == date(2026, 1, 13)


@pytest.mark.parametrize("text", ["", "soon", "2026-02-30", "01/02/2026", "2026-01-133", "2026-01"])
def test_what_is_no_date_or_could_be_two_is_not_guessed(text):
    assert read_day(text) is None


@pytest.mark.parametrize(
    ("choice", "today", "expected"),
    [
        ("weekly", "2026-01-19", "weekly-2026-01-12"),
        ("weekly", "2026-01-25", "weekly-2026-01-12"),
        ("weekly", "2026-01-01", "weekly-2025-12-22"),
        ("weekly", "2027-01-04", "weekly-2026-12-28"),
        ("monthly", "2026-01-31", "monthly-2025-12"),
        ("monthly", "2026-03-01", "monthly-2026-02"),
        ("2026-01-18", "2030-01-01", "weekly-2026-01-12"),
        ("2027-01-03", "2030-01-01", "weekly-2026-12-28"),
        ("2026-W01", "2030-01-01", "weekly-2025-12-29"),
        ("2026-W53", "2030-01-01", "weekly-2026-12-28"),
        ("Weekly-2026-01-14.md", "2030-01-01", "weekly-2026-01-12"),
        ("2026-1", "2030-01-01", "monthly-2026-01"),
        ("monthly-2026-01", "2030-01-01", "monthly-2026-01"),
        (date(2026, 1, 1), "2030-01-01", "weekly-2025-12-29"),
        (datetime.fromisoformat("2026-01-12T00:10+09:00"), "2030-01-01", "weekly-2026-01-12"),
    ],
)
def test_a_choice_names_its_period(choice, today, expected):
    assert Period.chosen(choice, date.fromisoformat(today)).id == expected


@pytest.mark.parametrize(
    "choice", ["", "daily", "2026-13", "2025-W53", "weekly-2026-01", "9999-12-31", "../x", 7]
)
def test_a_choice_that_names_none_is_refused(choice):
    with pytest.raises(InvalidInput, match="names no period"):
        Period.chosen(choice, date(2026, 1, 1))


def test_a_leap_february_has_its_last_day():
    assert date(2028, 2, 29) in Period.named("2028-02")
    assert date(2028, 3, 1) not in Period.named("2028-02")
