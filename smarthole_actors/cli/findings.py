"""`findings`: what to fix first, as a table or as JSON."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer
from rich import box
from rich.table import Column, Table

from smarthole_actors.cli.command import ExitStatus, command
from smarthole_actors.cli.display import complain, out, plain, print_json, say
from smarthole_actors.cli.options import (
    BaseUrlOption,
    JsonOption,
    LanguageOption,
    ModelOption,
    VaultOption,
    load_settings,
    required_vault,
)
from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.retrospection.findings import Findings, page
from smarthole_actors.retrospection.findings import findings as find
from smarthole_actors.retrospection.findings.cache import PAGE
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted

_TOP_ROWS = 3
_AGO = re.compile(r"(\d{1,4})\s*([hdw])", re.IGNORECASE)
_HOURS = {"h": 1, "d": 24, "w": 168}


@command()
async def findings(
    vault: VaultOption = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only conversations from then on: 2026-03-01, or 7d."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The rows of the table.")] = 10,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    language: LanguageOption = None,
    as_json: JsonOption = False,
) -> ExitStatus:
    settings = load_settings(vault=vault, model=model, base_url=base_url, language=language)
    file = required_vault(settings) / PAGE
    report = await find(settings, since=None if since is None else _moment(since))
    if as_json:
        print_json(report.ranked)
    else:
        say(page.summary(report), "bold")
        _show_rows(report, limit)
        _show_details(report, limit)
        say(f"\nWritten to {file}")
        if report.ranked:
            say(f"To read a conversation: smarthole-actors history ID --vault {settings.vault}")
    if report.unread_reviews:
        reviews = counted(report.unread_reviews, "review")
        advice = "Name a model with --model" if settings.model == "offline" else "Run it again"
        complain(f"{advice} to group the prose of {reviews} more.", "yellow")
    return ExitStatus.FAILED if report.failed_calls else ExitStatus.DONE


async def show_top_findings(settings: Settings) -> None:
    """How `replay` and `demo` end. It asks no model, and its failure is not theirs."""
    try:
        report = await find(settings, ask_model=False)
    except StorageError as error:
        complain(f"The findings could not be shown. {error}", "yellow")
        return
    if report.ranked:
        say(f"\nWhat to fix first: {page.summary(report)}", "bold")
        _show_rows(report, _TOP_ROWS)
    if report.ranked or report.unread_reviews:
        say(f"For quotes and fixes, run: smarthole-actors findings --vault {settings.vault}")


def _moment(text: str) -> datetime:
    if ago := _AGO.fullmatch(text.strip()):
        return datetime.now(UTC) - timedelta(hours=int(ago[1]) * _HOURS[ago[2].lower()])
    try:
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"--since is a date such as 2026-03-01, or an age such as 12h, 7d or 4w, not {text!r}."
        ) from None


def _show_rows(report: Findings, limit: int) -> None:
    """A column that would say the same of every row is left out."""
    if not (shown := report.ranked[:limit]):
        return
    columns = {
        "#": [str(number) for number in range(1, len(shown) + 1)],
        "Finding": [each.title for each in shown],
        "Topic": [each.topic for each in shown],
        "Conversations": [page.frequency(each) for each in shown],
    }
    if any(each.trend != "unknown" for each in shown):
        columns["Trend"] = [each.trend for each in shown]
    if any(each.outcomes for each in shown):
        columns["Failed with, against without"] = [page.failures(each) for each in shown]
    headings = (Column(name, overflow="fold") for name in columns)
    table = Table(
        *headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )
    for row in zip(*columns.values(), strict=True):
        table.add_row(*map(plain, row))
    out.print(table)
    if any(each.too_rare for each in shown):
        say(page.RARE, "dim")


def _show_details(report: Findings, limit: int) -> None:
    for number, finding in enumerate(report.ranked[:limit], 1):
        say(f"\n{number}. {finding.title}", "bold")
        say(f"   Fix: {finding.fix}")
        for quote in finding.quotes:
            say(f'   "{quote.text}" ({quote.conversation_id})', "dim")
    if report.rules:
        say("\nApproved rules", "bold")
    for rule in report.rules:
        say(f"   {page.effect(rule)}")
