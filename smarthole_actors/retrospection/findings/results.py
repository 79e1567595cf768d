"""What `findings` hands back."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, TypeAlias

Topic: TypeAlias = Literal["prompt", "knowledge", "tools", "workflow"]
Kind: TypeAlias = Literal["tool_error", "repeat", "correction", "failed_turn", "review"]
Trend: TypeAlias = Literal["rising", "falling", "steady", "unknown"]

ENOUGH = 5
"""With fewer conversations than this, a finding is too rare to prove anything."""

_Z = 1.96


@dataclass(frozen=True, slots=True)
class Rate:
    """`count` conversations out `of` so many."""

    count: int
    of: int

    @property
    def share(self) -> float:
        """From 0 to 1, and 0 if there are no conversations."""
        return self.count / self.of if self.of else 0.0

    def differs_from(self, other: "Rate") -> bool:
        """Whether chance is an unlikely cause: the two 95% Wilson intervals do not overlap."""
        if min(self.of, other.of) < ENOUGH:
            return False
        (low, high), (other_low, other_high) = self._interval(), other._interval()
        return low > other_high or other_low > high

    def _interval(self) -> tuple[float, float]:
        middle, width = self.count + _Z**2 / 2, self.of + _Z**2
        spread = _Z * math.sqrt(self.count * (1 - self.share) + _Z**2 / 4)
        return (middle - spread) / width, (middle + spread) / width

    def __str__(self) -> str:
        return f"{self.count:,} of {self.of:,} ({self.share:.0%})" if self.of else "none"


@dataclass(frozen=True, slots=True)
class Quote:
    """Words that code has found in that conversation or its review, with secrets masked."""

    text: str
    conversation_id: str
    key: str


@dataclass(frozen=True, slots=True)
class Period:
    """One point of a trend: `count` of the conversations that began in it had the finding."""

    start: date
    count: int
    of: int


@dataclass(frozen=True, slots=True)
class Outcomes:
    """How many scored conversations failed, which is a score under 0.5.

    `significant` says that the gap is too wide for chance. It does not say which caused which.
    """

    failed_with: Rate
    failed_without: Rate
    significant: bool


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that went wrong, in however many conversations.

    Attributes:
        id: The same in every run.
        conversations: How many had it, out `of` those that were searched for it.
        harm: An estimate of how many conversations it spoiled. The list is sorted by it.
        too_rare: Whether it came in fewer than five conversations.
        trend: The later half of the conversations against the earlier half.
        periods: The trend's points, oldest first, each as long as `Findings.period`.
        outcomes: `None` unless a conversation with the finding has a score.
        quotes: From two conversations, if there are two.
        conversation_ids: The newest 50 that had it.
    """

    id: str
    title: str
    topic: Topic
    kind: Kind
    conversations: int
    of: int
    harm: float
    too_rare: bool
    trend: Trend
    periods: tuple[Period, ...]
    outcomes: Outcomes | None
    quotes: tuple[Quote, ...]
    fix: str
    conversation_ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RuleEffect:
    """How often a finding came `before` and `after` the lesson that answers it was approved.

    `finding_id` and `finding`, its title, are `None` if no finding matches the lesson. The rates
    are `None` then, and if the lesson does not say when it was approved.
    """

    lesson: str
    approved_at: datetime | None
    finding_id: str | None = None
    finding: str | None = None
    before: Rate | None = None
    after: Rate | None = None
    significant: bool = False


@dataclass(frozen=True, slots=True)
class Findings:
    """The answer to "what should I fix first?".

    Attributes:
        ranked: The most harmful first.
        conversations: How many were read, of which `scored` have a score.
        unread_reviews: Reviews in prose that no model has grouped yet.
        failed_calls: Model calls that failed. `warnings` says why, and the next run repeats them.
    """

    ranked: tuple[Finding, ...]
    rules: tuple[RuleEffect, ...]
    conversations: int
    scored: int
    since: datetime | None
    period: Literal["day", "week", "month"]
    unread_reviews: int = 0
    failed_calls: int = 0
    warnings: tuple[str, ...] = ()
