import json
from datetime import timedelta

from smarthole_actors.reflection.weekly import nudge
from tests.reflection.weekly.vaults import NOW, STATE, WEEK
from tests.support import virtual_time

DAYS = dict(zip(("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"), range(-3, 4), strict=True))


async def nudged(vault, days):
    """Those of the days on which a reminder is shown."""
    times = [(day, NOW + timedelta(days=DAYS[day])) for day in days.split()]
    return " ".join([day for day, now in times if await nudge(vault.settings, now=now)])


@virtual_time
async def test_it_starts_on_thursday_and_counts_once_a_day(vault):
    assert await nudged(vault, "Mon Tue Wed") == ""
    assert vault.files() == {}
    assert await nudge(vault.settings, now=NOW) == (
        "The review of 2026-01-12 to 2026-01-18 is due today. Run: smarthole-actors weekly"
    )
    assert await nudge(vault.settings, now=NOW + timedelta(hours=5))
    entry = {"nudge_count": 1, "last_nudge_at": "2026-01-22T09:30+09:00"}
    assert vault.state() == {"nudge_state": {WEEK: entry}}
    assert "since Thursday" in await nudge(vault.settings, now=NOW + timedelta(days=1))


@virtual_time
async def test_a_third_strike_skips_the_week_only_on_sunday(vault):
    vault.write(STATE, json.dumps({"theirs": 1, "skipped_periods": ["weekly-2025-01-06"]}))
    assert await nudged(vault, "Thu Fri Sat Sun Sun") == "Thu Fri Sat"
    assert vault.state()["skipped_periods"] == ["weekly-2025-01-06", WEEK]
    assert vault.state()["theirs"] == 1
    assert await nudge(vault.settings, now=NOW + timedelta(days=7))


@virtual_time
async def test_sunday_counts_as_a_strike(vault):
    assert await nudged(vault, "Thu Sat Sun") == "Thu Sat"


@virtual_time
async def test_two_strikes_do_not_skip(vault):
    assert await nudged(vault, "Sat Sun Sun") == "Sat Sun Sun"
    assert "skipped_periods" not in vault.state()


@virtual_time
async def test_a_finished_week_is_never_skipped(vault):
    await nudged(vault, "Thu Fri Sat")
    for period in ("weekly", "monthly", NOW.date()):
        await vault.review(period)
        assert await nudged(vault, "Sun") == ""
    assert "skipped_periods" not in vault.state()
    assert vault.state()["nudge_state"][WEEK]["nudge_count"] == 3


@virtual_time
async def test_last_period_alone_turns_it_off(vault):
    vault.write(STATE, json.dumps({"last_period": WEEK}))
    assert await nudged(vault, "Thu Fri Sat Sun") == ""
    assert vault.state() == {"last_period": WEEK}


@virtual_time
async def test_an_unparsable_state_gives_a_warning_and_stays(vault, caplog):
    vault.write(STATE, "{oops")
    assert await nudged(vault, "Thu") == ""
    assert vault.files() == {STATE: b"{oops"}
    assert f"{STATE} is no JSON object" in caplog.text
