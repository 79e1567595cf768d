"""Groups the reviews' prose, as the weekly review groups notes and within its budget.

Each actor names the themes of its share of the reviews. One more groups them by meaning, with the
themes of earlier runs. Code does all the counting, and checks every quote.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from smarthole_actors.masking import mask_secrets
from smarthole_actors.reflection.matching import digest, stems, tokens
from smarthole_actors.reflection.weekly.model_calls import (
    ACTOR_TOKENS,
    BYTES_PER_TOKEN,
    EXTRACTION_TOKENS,
    THEME_MERGE_TOKENS,
    CallBudget,
    Excerpt,
    ModelCalls,
    fit_excerpts,
    for_each,
    json_size,
    limit_words,
)
from smarthole_actors.retrospection.findings.cache import Cache, ReadReview, Theme
from smarthole_actors.retrospection.findings.results import Topic
from smarthole_actors.retrospection.findings.sightings import quotable
from smarthole_actors.text import counted, shorten

MOST_IN_A_RUN = 2_000
"""More than the budget pays for. It bounds the text that is held."""

_REVIEW_CHARACTERS = 6_000
_ANSWER_TOKENS_PER_REVIEW = 100
_KNOWN_THEMES_FIRST = 80
_LEAST_LIKENESS = 0.5
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n")

_TASK = (
    "You get numbered reviews of an assistant's conversations. List what they say its owner should "
    "fix. Reviews that ask for the same fix make one finding, whatever their words. Leave out "
    "praise and summaries. Give each finding a title of at most 12 words that states the problem, "
    "its topic, and one concrete fix of at most 30 words, all without anything about a particular "
    "person. Under evidence, give each review that raises it: its number, and up to 15 words "
    "copied exactly from it."
)
_GROUPING_TASK = (
    "You get numbered findings about an assistant. Group those that one and the same fix would "
    "resolve, whatever their words, and not those that share only a subject. Give the members' "
    "numbers of each group of two or more."
)


class Review(NamedTuple):
    conversation_id: str
    text: str


class Evidence(BaseModel):
    review: int
    quote: str


class ExtractedFinding(BaseModel):
    title: str
    topic: Topic
    fix: str
    evidence: list[Evidence]


class FindingExtraction(BaseModel):
    findings: list[ExtractedFinding]


class FindingGroup(BaseModel):
    members: list[int]


class FindingGroups(BaseModel):
    groups: list[FindingGroup]


def digest_of(review: str) -> str:
    return digest(review, 16)


async def read_reviews(calls: ModelCalls, reviews: Sequence[Review], cache: Cache) -> int:
    """Add as many of the first reviews as the budget pays for. Returns how many calls failed."""
    budget = CallBudget.of(ACTOR_TOKENS, calls.settings)
    shares = await calls.blocking(lambda: list(_shares(reviews, budget)))

    async def extract(number: int, share: list[tuple[Review, Excerpt]]) -> int | None:
        material = [excerpt for _, excerpt in share]
        answer = await calls.ask(f"findings {number}", _TASK, material, FindingExtraction)
        read = [review for review, _ in share]
        return None if answer is None else _add(answer, read, cache)

    results = await for_each(shares, extract)
    if unfounded := sum(filter(None, results)):
        claims = counted(unfounded, "quote")
        calls.notes.warn(f"Left out {claims} that the model gave and the reviews do not hold.")
    return results.count(None) + (not await _group(calls, cache))


def _shares(
    reviews: Sequence[Review], budget: CallBudget
) -> Iterator[list[tuple[Review, Excerpt]]]:
    most = max(1, budget.answer_tokens // _ANSWER_TOKENS_PER_REVIEW)
    longest = min(_REVIEW_CHARACTERS, budget.room)
    share: list[tuple[Review, Excerpt]] = []
    size, spent = 0, budget.overhead_tokens
    for review in reviews:
        text = shorten(mask_secrets(review.text), longest)
        (excerpt,) = fit_excerpts([{"number": "000", "text": text}], budget.room)
        needed = json_size(excerpt)
        if share and (len(share) == most or size + needed > budget.room):
            yield share
            share, size, spent = [], 0, spent + budget.overhead_tokens
        size, spent = size + needed, spent + needed // BYTES_PER_TOKEN + 1
        if spent > EXTRACTION_TOKENS:
            break
        share.append((review, excerpt | {"number": str(len(share) + 1)}))
    if share:
        yield share


def _add(answer: FindingExtraction, reviews: list[Review], cache: Cache) -> int:
    """Returns how many quotes were not found. Their reviews do not count for the finding."""
    numbered, unfounded = dict(enumerate(reviews, 1)), 0
    for review in reviews:
        cache.reviews[review.conversation_id] = ReadReview(digest=digest_of(review.text))
    for finding in answer.findings:
        title = limit_words(16, mask_secrets(finding.title))
        id_, is_founded = digest(" ".join(tokens(title)), 12), False
        for evidence in finding.evidence if title else ():
            source = numbered.get(evidence.review)
            if source and (quote := _found_in(mask_secrets(source.text), evidence.quote)):
                cache.reviews[source.conversation_id].quotes[id_] = quote
                is_founded = True
            else:
                unfounded += 1
        if is_founded and id_ not in cache.themes:
            cited = (numbered.get(evidence.review) for evidence in finding.evidence)
            sources = [review.conversation_id for review in cited if review]
            fix = limit_words(45, mask_secrets(finding.fix))
            cache.themes[id_] = Theme(
                title=title, topic=finding.topic, fix=fix, worded_from=sources
            )
    return unfounded


def _found_in(review: str, quote: str) -> str | None:
    """The review's own words: those quoted, or else the sentence that the model has reworded."""
    words = re.findall(r"\w+", quote)[:60]
    if len("".join(words).encode(errors="replace")) < 8:
        return None
    if exact := re.search(r"\W+".join(words), review, re.IGNORECASE):
        return quotable(exact[0])
    wanted = stems(quote)

    def likeness(sentence: str) -> float:
        return len(wanted & (own := stems(sentence))) / max(1, len(wanted | own))

    nearest = max(_SENTENCE_BREAK.split(review), key=likeness)
    return quotable(nearest) if likeness(nearest) >= _LEAST_LIKENESS else None


async def _group(calls: ModelCalls, cache: Cache) -> bool:
    """False if the actor failed. A theme that it has not grouped is offered by the next run."""
    sizes = Counter(id_ for review in cache.reviews.values() for id_ in review.quotes)
    known = [id_ for id_, _ in sizes.most_common() if cache.themes[id_].grouped]
    new = [id_ for id_, _ in sizes.most_common() if not cache.themes[id_].grouped]
    if not new or len(sizes) < 2:
        return True
    room = CallBudget.of(THEME_MERGE_TOKENS, calls.settings).room
    # The largest known themes take up to half of the room, so that new ones always find some.
    first = len(fit_excerpts(_listed(known[:_KNOWN_THEMES_FIRST], cache), room // 2))
    order = [*known[:first], *new, *known[first:]]
    listed = fit_excerpts(_listed(order, cache), room)
    answer = await calls.ask("finding groups", _GROUPING_TASK, listed, FindingGroups)
    if answer is None:
        return False
    unused = dict(enumerate(order[: len(listed)], 1))
    into: dict[str, str] = {}
    for group in answer.groups:
        members = [unused.pop(n) for n in sorted(set(group.members)) if n in unused]
        # One that was known gives the group its words and its id, so that its row stays the same.
        members.sort(key=lambda id_: (not cache.themes[id_].grouped, -sizes[id_]))
        into |= dict.fromkeys(members[1:], members[0])
    for id_ in order[: len(listed)]:
        cache.themes[id_].grouped = True
    for review in cache.reviews.values():
        review.quotes = {into.get(id_, id_): quote for id_, quote in review.quotes.items()}
    cache.keep(cache.reviews.keys())
    return True


def _listed(ids: Sequence[str], cache: Cache) -> Iterator[Excerpt]:
    for number, id_ in enumerate(ids, 1):
        theme = cache.themes[id_]
        yield {"number": str(number), "title": theme.title, "text": theme.fix}
