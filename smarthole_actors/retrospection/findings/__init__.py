"""What to fix first: the same finding across conversations, added up and ranked."""

from smarthole_actors.retrospection.findings.pipeline import findings
from smarthole_actors.retrospection.findings.results import (
    Finding,
    Findings,
    Outcomes,
    Period,
    Quote,
    Rate,
    RuleEffect,
)

__all__ = [
    "Finding",
    "Findings",
    "Outcomes",
    "Period",
    "Quote",
    "Rate",
    "RuleEffect",
    "findings",
]
