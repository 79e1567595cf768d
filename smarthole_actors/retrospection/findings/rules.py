"""Whether an approved lesson helped: how often its finding came before and after."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Self

from smarthole_actors.reflection.lessons.lesson import (
    LESSONS_FOLDER,
    Lesson,
    parse_lesson,
)
from smarthole_actors.reflection.matching import stems
from smarthole_actors.retrospection.findings.ranking import Group, Studied, grouped, rate_of
from smarthole_actors.retrospection.findings.results import RuleEffect
from smarthole_actors.retrospection.findings.sightings import Sighting
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.notes import Note, read_shelf

# The share of a finding's words that a lesson repeats: less will do if it was drawn from there.
_LIKENESS_IN_ITS_OWN_CONVERSATIONS = 0.3
_LIKENESS_ELSEWHERE = 0.7


class Rule(NamedTuple):
    lesson: Lesson
    approved_at: datetime | None

    @classmethod
    def of(cls, path: str, note: Note) -> Self:
        try:
            approved_at = datetime.fromisoformat(note.text("promoted_at")).astimezone()
        except (ValueError, OverflowError):
            approved_at = None
        return cls(parse_lesson(path, note), approved_at)


def approved_rules(files: Files) -> list[Rule]:
    rules = read_shelf(files, LESSONS_FOLDER, Rule.of).items
    return [each for each in rules if each.lesson.status == "PROMOTED"]


def effects(rules: Sequence[Rule], conversations: Sequence[Studied]) -> list[RuleEffect]:
    groups = [(group, _words(group.first)) for group in grouped(conversations)] if rules else []
    return [_effect(rule, _answered_by(rule.lesson, groups), conversations) for rule in rules]


def _effect(rule: Rule, group: Group | None, conversations: Sequence[Studied]) -> RuleEffect:
    name, at = rule.lesson.slug, rule.approved_at
    if group is None:
        return RuleEffect(name, at)
    title = group.worded(group.first.wording.title)
    if at is None:
        return RuleEffect(name, at, group.id, title)
    searched = [
        each for each in conversations if each.reviewed or group.first.wording.kind != "review"
    ]
    before = rate_of((each for each in searched if each.at < at), group.sightings.__contains__)
    after = rate_of((each for each in searched if each.at >= at), group.sightings.__contains__)
    return RuleEffect(name, at, group.id, title, before, after, before.differs_from(after))


def _answered_by(lesson: Lesson, groups: Sequence[tuple[Group, frozenset[str]]]) -> Group | None:
    said = stems(" ".join([lesson.wording, *(each.quote for each in lesson.log)]))
    drawn_from = {each.conversation_id for each in lesson.log}

    def likeness(words: frozenset[str], least: float) -> float:
        share = len(words & said) / max(1, len(words))
        return share if share >= least and len(words & said) >= 2 else 0.0

    def fit(group: Group, words: frozenset[str]) -> tuple[float, float]:
        own = (_words(seen) for each, seen in group.sightings.items() if each.id in drawn_from)
        in_own = sum(likeness(each, _LIKENESS_IN_ITS_OWN_CONVERSATIONS) for each in own)
        return in_own, likeness(words, _LIKENESS_ELSEWHERE)

    best = max(groups, key=lambda each: fit(*each), default=None)
    return best[0] if best and any(fit(*best)) else None


def _words(sighting: Sighting) -> frozenset[str]:
    """Without numbers and ids, which a lesson does not repeat."""
    return frozenset(filter(str.isalpha, stems(f"{sighting.tool} {sighting.quote}")))
