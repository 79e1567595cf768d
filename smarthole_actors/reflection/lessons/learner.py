"""From a transcript and its signals to a plan of lessons."""

from dataclasses import dataclass

from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.evidence import Evidence, Source, sources_in, spaced
from smarthole_actors.reflection.learner import Learner, Report
from smarthole_actors.reflection.lessons.destinations import promoted_rules
from smarthole_actors.reflection.lessons.extraction import (
    INSTRUCTIONS,
    MAX_LESSONS,
    Dropped,
    LessonPlan,
    Lessons,
    check_lesson,
    corrections_in,
    has_a_request,
    offline_findings,
)
from smarthole_actors.reflection.lessons.lesson import Lesson, read_lessons
from smarthole_actors.reflection.lessons.recording import record_lessons
from smarthole_actors.reflection.matching import keywords, slug
from smarthole_actors.reflection.memories.scopes import recallable
from smarthole_actors.reflection.prompts import (
    ask,
    language_rule,
    listing,
    quote_block,
    transcript_parts,
)
from smarthole_actors.reflection.signals import (
    SIGNAL_LOG,
    Signal,
    known_failures_in,
    recent_signals,
    signals_in,
)
from smarthole_actors.settings import Settings
from smarthole_actors.text import shorten
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.notes import Shelf

LESSONS = "lessons"

_SHOWN = 30


@dataclass(frozen=True)
class LessonInputs:
    lessons: Shelf[Lesson]
    signals: list[Signal]
    given: list[str]


class LessonLearner(Learner[LessonInputs, LessonPlan]):
    """`setup` describes the assistant, so that its own instructions are not learned again."""

    kind = LESSONS
    plan_type = LessonPlan

    def __init__(self, settings: Settings, setup: str | None = None) -> None:
        self._settings = settings
        self._setup = setup

    def gather(self, files: Files, conversation: Conversation, *, for_model: bool) -> LessonInputs:
        recent = recent_signals(files.read(SIGNAL_LOG))
        signals = [
            *known_failures_in(conversation, recent),
            *recent.by_session.get(conversation.id, ()),
            *signals_in(conversation, self._settings.struggle_threshold),
        ]
        signals = list({each.identity: each for each in signals}.values())[-_SHOWN:]
        if not for_model:
            return LessonInputs(Shelf([], {}), signals, [])
        rules = promoted_rules(files, self._settings) if self._settings.use_promoted_rules else None
        return LessonInputs(
            read_lessons(files),
            signals,
            [self._setup or "", rules or "", *recallable(files, self._settings, conversation)],
        )

    async def plan(
        self, conversation: Conversation, model: Model | None, known: LessonInputs
    ) -> LessonPlan:
        plan = LessonPlan(
            conversation_id=conversation.id,
            day=(conversation.ended_at or conversation.started_at).date(),
            warnings=known.lessons.warnings(),
        )
        if model is not None:
            await self._ask(model, conversation, known, plan)
            return plan
        plan.findings = offline_findings(conversation, known.signals)
        if (corrections := corrections_in(conversation)) >= 2:
            plan.skipped.append((f"{corrections} corrections", "their lesson needs a model"))
        return plan

    def writes(self, plan: LessonPlan) -> bool:
        return bool(plan.findings)

    def apply(self, files: Files, plan: LessonPlan) -> Report:
        return record_lessons(files, self._settings, plan)

    async def _ask(
        self, model: Model, conversation: Conversation, known: LessonInputs, plan: LessonPlan
    ) -> None:
        budget = self._settings.transcript_budget
        parts, warnings = transcript_parts(conversation, budget)
        plan.warnings += warnings
        evidence = _evidence(conversation, known)
        system = INSTRUCTIONS + language_rule(self._settings.language)
        for part in parts:
            related = _most_related(known.lessons.items, part)
            listed = [f"{each.slug}: {each.procedure}" for each in plan.findings]
            listed += [f"{each.slug}: {each.procedure}" for each in related]
            blocks = [
                quote_block("setup", shorten(self._setup, budget // 5)) if self._setup else "",
                listing("known", listed, budget),
                listing("signals", map(str, known.signals), budget),
                part,
            ]
            answer = await ask(model, system, blocks, Lessons)
            if answer.lessons:
                await evidence.prepare()
            for proposed in answer.lessons[:MAX_LESSONS]:
                try:
                    finding = check_lesson(proposed, evidence, has_signals=bool(known.signals))
                except Dropped as reason:
                    plan.skipped.append((slug(proposed.concept), str(reason)))
                    continue
                if earlier := _drawn_before(known.lessons.items, conversation, finding.quote):
                    finding.slug, finding.supersedes = earlier.slug, None
                finding.private = has_a_request(conversation)
                plan.findings.append(finding)


def _drawn_before(lessons: list[Lesson], conversation: Conversation, quote: str) -> Lesson | None:
    """A model that is asked again may find the same lesson in other words."""
    for lesson in lessons:
        for seen in lesson.log:
            if seen.conversation_id == conversation.id and spaced(seen.quote) == spaced(quote):
                return lesson
    return None


def _evidence(conversation: Conversation, known: LessonInputs) -> Evidence:
    signals = [
        Source("tool", str(each), output=each.subject)
        if each.kind == "error-signature"
        else Source("signal", str(each))
        for each in known.signals
    ]
    given = [Source("given", text) for text in known.given]
    # The model is shown these. They prove nothing, and stay a tool's words when it repeats them.
    inherited = [
        Source("tool", "", output=each.wording)
        for each in known.lessons.items
        if each.rests_on_a_tool
    ]
    return Evidence([*sources_in(conversation), *signals, *given, *inherited])


def _most_related(lessons: list[Lesson], transcript: str) -> list[Lesson]:
    current = [lesson for lesson in lessons if not (lesson.superseded_by or lesson.is_held)]
    if len(current) > _SHOWN:
        words = set(keywords(transcript))
        current.sort(key=lambda each: -len(words.intersection(keywords(each.procedure))))
    return current[:_SHOWN]
