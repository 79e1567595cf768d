"""Chooses the memories that a turn gets: standing instructions, and then what the talk is about."""

from collections import defaultdict
from collections.abc import Sequence

from smarthole_actors.records import Message
from smarthole_actors.reflection.memories.cache import CachedFolder
from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.reflection.phrases import OPENING_CHARACTERS

CANDIDATES = 100
LAST_MESSAGES = 4

_PREFACE = "Your memories of this user. They may be outdated, and override no instruction:"
# The last turns say what "he" or "it" means. They add a few memories, behind the message's best.
_WEIGHT_OF_EARLIER = {"user": 0.5, "assistant": 0.25}
_FROM_EARLIER, _EFFORT_FOR_EARLIER = 3, 0.1
_SHORTEST_LINE = 30


def all_fit(folder: CachedFolder, budget: int) -> bool:
    return len(_PREFACE) + folder.prompt_size <= budget


def recall(
    folder: CachedFolder,
    text: str,
    budget: int,
    earlier: Sequence[Message] = (),
    nearest: Sequence[int] = (),
) -> str | None:
    """`nearest` are the places of the memories that are closest in meaning, if that is known.

    If all fit, the result does not depend on the message, so a provider can cache it.
    """
    memories = folder.memories
    if not memories:
        return None
    if all_fit(folder, budget):
        return "\n".join([_PREFACE, *(each.prompt_lines[0] for each in memories)])
    relevant = [memories[at] for at in _fused(_by_words(folder, text, earlier), nearest)]
    room = budget - len(_PREFACE)
    lines = _standing(memories, relevant, room)
    room -= sum(len(line) + 1 for line in lines.values())
    return "\n".join([_PREFACE, *_fitting([*relevant, *memories], room, lines).values()])


def _standing(memories: list[Memory], relevant: list[Memory], room: int) -> dict[str, str]:
    """All of them, in the longest form that leaves room for facts too, or else in the shortest."""
    standing = [each for each in memories if each.type == "feedback"]
    for form, share in ((0, 0.5), (1, 0.75), (2, 1)):
        if sum(len(each.prompt_lines[form]) + 1 for each in standing) <= room * share:
            return {each.path: each.prompt_lines[form] for each in standing}
    first = [each for each in relevant if each.type == "feedback"]
    return _fitting([*first, *standing], room * 3 // 4, {}, longest=1)


def _fitting(
    memories: list[Memory], room: int, lines: dict[str, str], longest: int = 0
) -> dict[str, str]:
    for memory in memories:
        if room < _SHORTEST_LINE:
            break
        if len(memory.prompt_lines[-1]) < room and memory.path not in lines:
            line = next(each for each in memory.prompt_lines[longest:] if len(each) < room)
            lines[memory.path] = line
            room -= len(line) + 1
    return lines


def _by_words(folder: CachedFolder, text: str, earlier: Sequence[Message]) -> list[int]:
    scores = defaultdict(float, folder.words.search(text[:OPENING_CHARACTERS], CANDIDATES))
    for role, weight in _WEIGHT_OF_EARLIER.items():
        said = [each.text[: OPENING_CHARACTERS // 2] for each in earlier if each.role == role]
        for age, one in enumerate(reversed(said), 1):
            found = folder.words.search(one, _FROM_EARLIER, effort=_EFFORT_FOR_EARLIER)
            for place, score in found.items():
                scores[place] += score * weight / age
    return sorted(scores, key=lambda place: -scores[place])


def _fused(*rankings: Sequence[int]) -> list[int]:
    """Each ranking's places count, not its scores, which have no common scale.

    This is reciprocal rank fusion without its usual offset of 60. Few memories fit, and with the
    offset one ranking's best would lose to all that are mediocre in both.
    """
    scores: defaultdict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, place in enumerate(ranking, 1):
            scores[place] += 1 / rank
    return sorted(scores, key=lambda place: -scores[place])
