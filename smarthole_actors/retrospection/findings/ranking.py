"""Adds sightings up into findings, and ranks them by the harm that they are likely to do."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple, TypeAlias

from smarthole_actors.reflection.matching import digest
from smarthole_actors.retrospection.findings.results import (
    ENOUGH,
    Finding,
    Outcomes,
    Period,
    Quote,
    Rate,
    Trend,
)
from smarthole_actors.retrospection.findings.sightings import Sighting

Unit: TypeAlias = Literal["day", "week", "month"]

FAILING_SCORE = 0.5

_GUESS_IS_WORTH = 5  # scored conversations
_MOST_IDS = 50
_MOST_PERIODS = 36
_TEXTS_COMPARED = 20
_TOOLS_NAMED = 3
_LEAST_WORDS = 4
_MOST_REWORDINGS = 50  # compared with each error, which keeps the time linear
_PLACEHOLDER = re.compile(r"\{(tools|text)\}")


@dataclass(eq=False, slots=True)
class Studied:
    """What is kept of one conversation. `reviewed` says that a model has grouped its review."""

    id: str
    key: str
    at: datetime
    score: float | None
    sightings: list[Sighting] = field(default_factory=list)
    reviewed: bool = False


class Group(NamedTuple):
    """One finding's gravest sighting in each conversation, and the tools of all of them."""

    sightings: dict[Studied, Sighting]
    tools: Counter[str]

    @property
    def first(self) -> Sighting:
        return next(iter(self.sightings.values()))

    @property
    def id(self) -> str:
        return digest(self.first.key, 12)

    def worded(self, template: str) -> str:
        if self.first.wording.kind == "review":  # A model's words are no template.
            return template
        names = [name for name, _ in self.tools.most_common(_TOOLS_NAMED)]
        names += ["others"] * (len(self.tools) > _TOOLS_NAMED)
        texts = list(dict.fromkeys(each.text for each in self.sightings.values()))
        shared = {"tools": " and ".join(names), "text": _shared_words(texts[:_TEXTS_COMPARED])}
        return _PLACEHOLDER.sub(lambda found: shared[found[1]], template)


def grouped(conversations: Sequence[Studied]) -> list[Group]:
    seen = [(each, sighting) for each in conversations for sighting in each.sightings]
    # The most particular give way first, since they may be what a broader row is waiting for.
    for depth in sorted({sighting.fallbacks for _, sighting in seen} | {1}, reverse=True):
        spread = Counter(key for _, key in {(each, sighting.key) for each, sighting in seen})
        for at, (each, sighting) in enumerate(seen):
            if sighting.otherwise and sighting.fallbacks == depth and spread[sighting.key] < 2:
                seen[at] = each, sighting.otherwise
    groups: dict[str, Group] = {}
    plainest = _plainest_wordings({each.key: each for _, each in seen if each.words}.values())
    for conversation, own in seen:
        plain = plainest.get(own.key)
        sighting = replace(own, key=plain.key, text=plain.text) if plain else own
        group = groups.get(sighting.key) or groups.setdefault(sighting.key, Group({}, Counter()))
        group.tools[sighting.tool] += 1
        if sighting.weight > group.sightings.setdefault(conversation, sighting).weight:
            group.sightings[conversation] = sighting
    return list(groups.values())


def _plainest_wordings(errors: Iterable[Sighting]) -> dict[str, Sighting]:
    """By an error's key, the one whose words it repeats in any order, with up to half as many more.

    Two tools seldom word one cause alike. Both errors must also call for the same fix.
    """
    by_length = sorted(errors, key=lambda each: (len(each.words), each.key))
    holding: defaultdict[str, list[Sighting]] = defaultdict(list)
    for error in by_length:
        for word in error.words:
            holding[word].append(error)
    plainest: dict[str, Sighting] = {}
    for plain in by_length:
        if len(plain.words) >= _LEAST_WORDS and plain.key not in plainest:
            fewest = min((holding[word] for word in sorted(plain.words)), key=len)
            for other in fewest[:_MOST_REWORDINGS]:
                is_near = plain.words <= other.words and len(other.words) <= 1.5 * len(plain.words)
                if is_near and other is not plain and other.wording == plain.wording:
                    plainest.setdefault(other.key, plain)
    return plainest


def ranked(conversations: Sequence[Studied]) -> tuple[list[Finding], Unit]:
    """Takes the newest first."""
    span = conversations[0].at - conversations[-1].at if conversations else timedelta(0)
    unit: Unit = "day" if span.days <= 21 else "week" if span.days <= 180 else "month"
    everyone = _Population(conversations, unit)
    reviewed = _Population([each for each in conversations if each.reviewed], unit)
    found = [
        (reviewed if group.first.wording.kind == "review" else everyone).finding(group)
        for group in sorted(grouped(conversations), key=lambda each: -each.tools.total())
    ]
    # Among equals, the one that was sighted most often stays in front.
    return sorted(found, key=lambda each: (-each.harm, -each.conversations)), unit


class _Population:
    """The conversations that were searched for a finding. Its totals are worked out once."""

    def __init__(self, conversations: Sequence[Studied], unit: Unit) -> None:
        self._size = len(conversations)
        self._unit = unit
        self._failed = _failure_rate(conversations)
        self._totals = Counter(self._period_of(each) for each in conversations)
        self._periods = sorted(self._totals)[-_MOST_PERIODS:]
        # Within one day, as when a log without times is replayed, there is no earlier and later.
        has_time = bool(conversations) and (conversations[0].at - conversations[-1].at).days >= 1
        self._later: set[Studied] = set()
        if has_time:
            middle, oldest = conversations[len(conversations) // 2].at, conversations[-1].at
            self._later = {each for each in conversations if each.at >= middle and each.at > oldest}

    def finding(self, group: Group) -> Finding:
        having, wording = list(group.sightings), group.first.wording
        failed = _failure_rate(having)
        others = Rate(self._failed.count - failed.count, self._failed.of - failed.of)
        counts = Counter(self._period_of(each) for each in having)
        return Finding(
            id=group.id,
            title=group.worded(wording.title),
            topic=wording.topic,
            kind=wording.kind,
            conversations=len(having),
            of=self._size,
            harm=round(_harm(group, failed, others), 2),
            too_rare=len(having) < ENOUGH,
            trend=self._trend(having),
            periods=tuple(Period(day, counts[day], self._totals[day]) for day in self._periods),
            outcomes=Outcomes(failed, others, failed.differs_from(others)) if failed.of else None,
            quotes=_quotes(group),
            fix=group.worded(wording.fix),
            conversation_ids=tuple(each.id for each in having[:_MOST_IDS]),
        )

    def _trend(self, having: Sequence[Studied]) -> Trend:
        later = Rate(sum(each in self._later for each in having), len(self._later))
        earlier = Rate(len(having) - later.count, self._size - later.of)
        if min(len(having), later.of, earlier.of) < ENOUGH:
            return "unknown"
        if not later.differs_from(earlier):
            return "steady"
        return "rising" if later.share > earlier.share else "falling"

    def _period_of(self, conversation: Studied) -> date:
        day = conversation.at.date()
        if self._unit == "week":
            return day - timedelta(days=day.weekday())
        return day.replace(day=1) if self._unit == "month" else day


def rate_of(conversations: Iterable[Studied], counts: Callable[[Studied], bool]) -> Rate:
    verdicts = list(map(counts, conversations))
    return Rate(sum(verdicts), len(verdicts))


def _failure_rate(conversations: Iterable[Studied]) -> Rate:
    scored = (each for each in conversations if each.score is not None)
    return rate_of(scored, lambda each: (each.score or 0) < FAILING_SCORE)


def _harm(group: Group, failed: Rate, others: Rate) -> float:
    """Conversations times the chance of spoiling one: a guess, which scores outweigh in time."""
    size = len(group.sightings)
    guess = sum(each.weight for each in group.sightings.values()) / size
    evidence = min(failed.of, others.of)
    measured = max(0.0, failed.share - others.share)
    return size * (measured * evidence + guess * _GUESS_IS_WORTH) / (evidence + _GUESS_IS_WORTH)


def _quotes(group: Group) -> tuple[Quote, ...]:
    """The newest, and the next that has other words if there is one."""
    (first, said), *rest = group.sightings.items()
    second = next((each for each in rest if each[1].quote != said.quote), rest[0] if rest else None)
    chosen = [(first, said), *([second] if second else [])]
    return tuple(Quote(sighting.quote, each.id, each.key) for each, sighting in chosen)


def _shared_words(texts: Sequence[str]) -> str:
    """The first text, with an ellipsis wherever another differs from it."""
    words = texts[0].split()
    kept = set(range(len(words)))
    for text in texts[1:]:
        matcher = difflib.SequenceMatcher(None, _bare(words), _bare(text.split()), autojunk=False)
        kept &= {at + n for at, _, size in matcher.get_matching_blocks() for n in range(size)}
    if not kept:
        return texts[0]
    shown = " ".join(word if at in kept else "…" for at, word in enumerate(words))
    return re.sub("…(?: …)+", "…", shown)


def _bare(words: Iterable[str]) -> list[str]:
    return [word.casefold().rstrip(".,!") for word in words]
