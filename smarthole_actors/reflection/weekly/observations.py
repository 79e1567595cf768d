"""The second batch: what the journal shows about its author."""

import functools
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from smarthole_actors.reflection.weekly.markup import gist
from smarthole_actors.reflection.weekly.model_calls import (
    OBSERVATION_MERGE_TOKENS,
    BatchResult,
    CallBudget,
    Excerpt,
    ModelCalls,
    fit_excerpts,
    for_each,
    json_size,
    limit_words,
    path_key,
)
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.reflection.weekly.survey import DatedNote, NoteReader, Survey

MAX_CANDIDATES = 10

# A candidate with one source has not been seen to recur. Such ones only fill a short list.
_SHORT_LIST = 5
_LINES_OF_A_DECISION = 100
_TOKENS_PER_CANDIDATE = 130
_TASK = (
    "You get some of a person's journal entries and decisions from {start} to {end}, and what they "
    "approved in their last review. Give up to {most} observations on how this person thinks or "
    "works, such as may recur and can be checked in the notes. Each has at most two sentences and "
    "35 words, with no first person, advice or diagnosis, and as sources the paths of the notes "
    "that show it. confidence is high for three or more sources, medium for two, and low for one. "
    "If the notes show nothing, give none."
)
_MERGE_TASK = (
    "You get numbered observations about one person. Give the groups of those that say the same "
    "thing, in whatever words. Each group lists its members' numbers, the best worded first. "
    "Leave out an observation that stands alone."
)


class ExtractedObservation(BaseModel):
    observation: str
    sources: list[str]
    confidence: Literal["high", "medium", "low"] = "low"


class ObservationExtraction(BaseModel):
    candidates: list[ExtractedObservation]


class ObservationGroup(BaseModel):
    members: list[int]


class ObservationGroups(BaseModel):
    groups: list[ObservationGroup]


class Observation(NamedTuple):
    """`sources` are notes that exist."""

    text: str
    sources: tuple[str, ...]


async def extract_observations(
    calls: ModelCalls,
    survey: Survey,
    actors: int,
    tokens: int,
    approved_before: Sequence[str],
    ticked: Sequence[str],
) -> BatchResult[Observation]:
    """`approved_before` is from the last period's report, and `ticked` from this one's."""
    decisions = [
        DatedNote(each.day, each.path) for each in survey.decisions if each.kind == "decision"
    ]
    inputs = sorted([*survey.journal, *decisions])
    journal = {each.path for each in survey.journal}
    sizes = await calls.blocking(
        lambda: [json_size(_excerpt(calls.notes, each, journal)) + 1 for each in inputs]
    )
    # A pattern shows only to one who reads its entries side by side. So as few actors as can hold
    # them all read them, dealt out in turn so that each sees the whole period.
    for count in range(1, min(actors, len(inputs)) + 1):
        budget = CallBudget.of(tokens // count, calls.settings)
        earlier = fit_excerpts(({"text": text} for text in approved_before), budget.room // 5)
        room = budget.room - json_size(earlier)
        if all(sum(sizes[first::count]) <= room for first in range(count)):
            break
    most = max(1, min(MAX_CANDIDATES, budget.answer_tokens // _TOKENS_PER_CANDIDATE))
    task = _TASK.format(start=survey.period.start, end=survey.period.end, most=most)

    unread: list[str] = []

    async def extract(number: int, share: list[DatedNote]) -> BatchResult[Observation]:
        # The journal before the decisions, and the newest first.
        share = sorted(share, key=lambda each: (each.path in journal, each), reverse=True)
        excerpts = (_excerpt(calls.notes, each, journal) for each in share)
        shown = await calls.blocking(functools.partial(fit_excerpts, excerpts, room))
        unread.extend(each.path for each in share[len(shown) :])
        if not shown:
            return BatchResult(left_out=len(share))
        shown.sort(key=lambda excerpt: (excerpt["date"], excerpt["path"]))
        material = {"notes": shown, "approved": [each["text"] for each in earlier]}
        answer = await calls.ask(f"observations {number}", task, material, ObservationExtraction)
        candidates = _checked(answer, shown, calls.notes.warn) if answer else []
        return BatchResult(candidates, int(answer is None), len(share) - len(shown))

    found = await for_each([inputs[first::count] for first in range(count)], extract)
    calls.notes.warn.of_all("The token budget left out", unread)
    merged = await _merge(calls, [item for each in found for item in each.items], ticked)
    return BatchResult(
        _best(merged.items, ticked),
        sum(each.failed for each in found) + merged.failed,
        sum(each.left_out for each in found),
    )


def _excerpt(notes: NoteReader, note: DatedNote, journal: Collection[str]) -> Excerpt:
    text = notes.body(note.path)
    if note.path not in journal:
        text = "\n".join(text.split("\n")[:_LINES_OF_A_DECISION])
    return {"path": note.path, "date": str(note.day), "text": text}


def _checked(
    answer: ObservationExtraction, shown: list[Excerpt], warn: Warnings
) -> list[Observation]:
    """Keeps the sources that the actor was shown, and the candidates that have one."""
    paths = [excerpt["path"] for excerpt in shown]
    by_key = {path_key(path).replace("/_organized/", "/"): path for path in paths}
    by_key |= {path_key(path).rpartition("/")[2]: path for path in paths}
    by_key |= {path_key(path): path for path in paths}
    observations = []
    for candidate in answer.candidates:
        sources = {by_key[key] for key in map(path_key, candidate.sources) if key in by_key}
        if not sources:
            warn("Some observations were dropped: the model cited no note that it had read.")
        elif text := limit_words(35, candidate.observation):
            observations.append(Observation(text, tuple(sorted(sources))))
    return observations[:MAX_CANDIDATES]


async def _merge(
    calls: ModelCalls, candidates: list[Observation], ticked: Sequence[str]
) -> BatchResult[Observation]:
    """Joins those that mean the same. A ticked one lends its words, and so keeps its tick."""
    by_gist = {gist(text): Observation(text, ()) for text in ticked}
    ticks = len(by_gist)
    for candidate in sorted(candidates, key=lambda each: -len(each.sources)):
        key = gist(candidate.text)
        by_gist[key] = _joined([by_gist.get(key, candidate), candidate])
    numbered = dict(enumerate(by_gist.values(), 1))
    if not candidates or len(numbered) < 2:
        return BatchResult([each for each in numbered.values() if each.sources])

    room = CallBudget.of(OBSERVATION_MERGE_TOKENS, calls.settings).room
    listed = fit_excerpts(
        ({"number": str(n), "text": each.text} for n, each in numbered.items()), room
    )
    answer = await calls.ask("observation groups", _MERGE_TASK, listed, ObservationGroups)
    merged = []
    for group in answer.groups if answer else ():
        members = [n for n in dict.fromkeys(group.members) if n in numbered and n <= len(listed)]
        # Of several ticked ones only the first is joined, since the others would lose their ticks.
        members = [n for n in members if n <= ticks][:1] + [n for n in members if n > ticks]
        if members:
            merged.append(_joined([numbered.pop(number) for number in members]))
    everything = [*merged, *numbered.values()]
    return BatchResult([each for each in everything if each.sources], int(answer is None))


def _joined(same: list[Observation]) -> Observation:
    sources = {source for observation in same for source in observation.sources}
    return Observation(same[0].text, tuple(sorted(sources)))


def _best(observations: Sequence[Observation], ticked: Sequence[str]) -> list[Observation]:
    ranked = sorted(observations, key=lambda each: (each.text not in ticked, -len(each.sources)))
    sure = sum(each.text in ticked or len(each.sources) > 1 for each in ranked)
    return ranked[: min(MAX_CANDIDATES, max(sure, _SHORT_LIST))]
