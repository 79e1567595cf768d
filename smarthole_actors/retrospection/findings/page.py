"""Findings in words: the phrases that the command shows, and `findings.md`."""

from collections.abc import Iterator

from smarthole_actors.masking import mask_secrets
from smarthole_actors.retrospection.findings.results import ENOUGH, Finding, Findings, RuleEffect
from smarthole_actors.text import counted
from smarthole_actors.vault.markdown import clipped, literal, literal_heading, literal_paragraph

MOST_ROWS = 100
RARE = f"* In fewer than {ENOUGH} conversations: too rare to prove anything."


def summary(report: Findings) -> str:
    since = f" since {report.since.astimezone():%Y-%m-%d %H:%M}" if report.since else ""
    scored = f", {report.scored:,} of them scored" if report.scored else ""
    found = counted(len(report.ranked), "finding") if report.ranked else "No findings"
    return f"{found} in {counted(report.conversations, 'conversation')}{since}{scored}."


def frequency(finding: Finding) -> str:
    return f"{finding.conversations:,} of {finding.of:,}{' *' * finding.too_rare}"


def failures(finding: Finding) -> str:
    """The failure rate with the finding, against without it."""
    if (outcomes := finding.outcomes) is None:
        return "no scores"
    without = f"{outcomes.failed_without.share:.0%}" if outcomes.failed_without.of else "none"
    doubt = "" if outcomes.significant else ", may be chance"
    return f"{outcomes.failed_with.share:.0%} against {without}{doubt}"


def effect(rule: RuleEffect) -> str:
    if rule.finding is None:
        return f"{rule.lesson}: no finding matches it."
    if rule.approved_at is None or rule.after is None:
        return f"{rule.lesson}: add promoted_at, the day you approved it, to this lesson's file."
    doubt = "" if rule.significant or not rule.after.of else " The difference may be chance."
    return (
        f'{rule.lesson}, approved {rule.approved_at:%Y-%m-%d}: "{rule.finding}" came in '
        f"{rule.before} before, and in {rule.after if rule.after.of else 'none yet'} after.{doubt}"
    )


def markdown(report: Findings) -> str:
    return mask_secrets("\n\n".join(_blocks(report))) + "\n"


def _blocks(report: Findings) -> Iterator[str]:
    yield "# What to fix first"
    yield f"{summary(report)} `smarthole-actors findings` writes this file anew at every run."
    if report.unread_reviews:
        yield f"Not yet grouped by a model: {counted(report.unread_reviews, 'review')}."
    shown = report.ranked[:MOST_ROWS]
    if shown:
        headings = (
            "#",
            "Finding",
            "Topic",
            "Conversations",
            "Trend",
            "Failed with, against without",
        )
        rows = [
            (str(n), each.title, each.topic, frequency(each), each.trend, failures(each))
            for n, each in enumerate(shown, 1)
        ]
        lines = [" | ".join(map(_cell, row)) for row in (headings, ["---"] * len(headings), *rows)]
        yield "\n".join(f"| {line} |" for line in lines)
    if any(each.too_rare for each in shown):
        yield literal(RARE)
    if more := len(report.ranked) - len(shown):
        yield f"`--json` also lists the other {more:,}."
    for number, finding in enumerate(shown, 1):
        yield f"## {number}. {literal_heading(clipped(finding.title))}"
        yield f"**Fix:** {literal(clipped(finding.fix))}"
        if outcomes := finding.outcomes:
            yield f"Failed with it: {outcomes.failed_with}. Without it: {outcomes.failed_without}."
        for quote in finding.quotes:
            source = literal(clipped(quote.conversation_id))
            yield f"> {literal_paragraph(clipped(quote.text))} ({source})"
    if report.rules:
        yield "## Approved rules"
        yield "\n".join(f"- {literal_paragraph(clipped(effect(rule)))}" for rule in report.rules)


def _cell(text: str) -> str:
    return literal(clipped(text)).replace("|", r"\|")
