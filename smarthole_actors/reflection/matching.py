"""Compares and names short texts by their words, in any script, without a model."""

import hashlib
import re
import unicodedata

from smarthole_actors.masking import mask_secrets

# Scripts that put no spaces between words, or glue endings to them: each character is a token.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Marks belong to their word, and the signs tell C from C++ and C#.
_WORD = f"(?:[^\\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+(?:\\+\\+|#)?"
_TOKEN = re.compile(f"[{_UNSPACED}]|{_WORD}")
_RUN = re.compile(f"([{_UNSPACED}]+)|{_WORD}")

_AGAINST = (
    r"\b(?:not|no|never|cannot|\w+n't|dont|avoids?|stop|hat(?:e[sd]?|ing)|dislik(?:e[sd]?|ing)"
    r"|detests?|nicht|nie|keine?n?|hass(?:e|t)|ne|pas|jamais|déteste|nunca|odi[oa])\b"
    r"|싫어\w*|大?嫌い|讨厌|不喜欢"
)
_FOR = (
    r"\b(?:always|lov(?:e[sd]?|ing)|lik(?:e[sd]?|ing)|enjoys?|adores?|prefers?|wants?|stand"
    r"|longer|anymore|immer|lieb(?:e|t)|mag|toujours|aime|siempre|gustan?|encantan?)\b"
    r"|좋아\w*|大?好き|喜欢"
)
_NEGATION = re.compile(_AGAINST)
_STANCE = re.compile(f"{_AGAINST}|{_FOR}")
_FILLER = re.compile(
    r"an?|the|this|that|these|those|i|m|s|me|my|we|our|you|your|it|its|they|their|them|user|am|is"
    r"|are|was|were|be|been|do|does|has|have|had|to|of|in|on|at|for|with|by|from|as|and|or|but"
    r"|said|so|now|really|very|just|actually|please|should|must|will|would|can"
)
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|(?<!s)s|e)$")


def tokens(text: str) -> list[str]:
    """The words in order, whatever their letter case, punctuation or Unicode form."""
    return _TOKEN.findall(_folded(text))


def subject(text: str) -> list[str]:
    """The words that say what a text is about. "I love tea" and "I hate tea" have the same."""
    words = []
    for run in _RUN.finditer(_STANCE.sub(" ", _folded(text).replace("_", " "))):
        if run[1]:
            words += [run[1][at : at + 2] for at in range(max(1, len(run[1]) - 1))]
        elif not _FILLER.fullmatch(run[0]):
            words.append(run[0])
    return list(dict.fromkeys(words))


def stems(text: str) -> frozenset[str]:
    return frozenset(_ENDING.sub("", word) for word in subject(text))


def overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """The share of their stems that two texts have in common, from 0 to 1.

    It is 0 if each has one that the other lacks, since a word in the place of another may be the
    whole point: before and after, staging and production.
    """
    is_nested = bool(one and other) and (one <= other or other <= one)
    return len(one & other) / len(one | other) if is_nested else 0.0


def is_negative(text: str) -> bool:
    return _NEGATION.search(_folded(text)) is not None


def say_the_same(one: str, other: str, least_overlap: float) -> bool:
    same_subject = overlap(stems(one), stems(other)) >= least_overlap
    return same_subject and is_negative(one) == is_negative(other)


def slug(text: str, limit: int = 60) -> str:
    """A file name of `a-z0-9` and hyphens. A digest stands in for whatever had to be left out."""
    bare = re.sub(
        "[\u0300-\u036f]", "", unicodedata.normalize("NFKD", mask_secrets(text).casefold())
    )
    name = re.sub("[^a-z0-9]+", "-", bare).strip("-")
    lost_letters = any(letter.isalnum() for letter in re.sub("[\0-\x7f]", "", bare))
    if name and len(name) <= limit and not lost_letters:
        return name
    return f"{name[: limit - 9].rstrip('-')}-{digest(bare, 8)}".lstrip("-")


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def _folded(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return folded.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
