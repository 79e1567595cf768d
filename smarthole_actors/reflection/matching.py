"""Compares and names short texts by their words, in any script, without a model."""

import hashlib
import re
import unicodedata
from typing import NamedTuple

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
_STANCE = re.compile(f"{_AGAINST}|{_FOR}")
_FILLER = re.compile(
    r"an?|the|this|that|these|those|i|m|s|me|my|we|our|you|your|it|its|they|their|them|user|am|is"
    r"|are|was|were|be|been|do|does|has|have|had|to|of|in|on|at|for|with|by|from|as|and|or|but"
    r"|said|so|now|really|very|just|actually|please|should|must|will|would|can"
)
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|(?<!s)s|e)$")
_ASKING = re.compile(
    r"what|which|who|when|where|why|how|did|could|about|any|some|there|if|he|she|his|her|him|t|d|ll"
    r"|re|ve|not|don|than|then|also|too"
)

# Only what leaves the rest of a statement as it is. "Want", "avoid" and "stop" say more than that.
_DISLIKING = (
    r"\b(?:(?:can'?t|cannot) stand|hates?|dislikes?|detests?|hasse|hasst|détestes?|odi[oa])\b"
    r"|싫어\w*|大?嫌い|讨厌"
)
_LIKING = (
    r"\b(?:loves?|likes?|enjoys?|adores?|liebe|liebt|mag|aime|gustan?|encantan?)\b"
    r"|좋아\w*|大?好き|喜欢"
)
_DENIAL = r"\b(?:not|no longer|never|nicht|nie|no|nunca)\b|不(?=喜欢)"
_CONTRACTIONS = [
    (re.compile(short), long)
    for short, long in {
        r"\b(?:do|does) ?(?:n'?t|not)\b": "not",
        r"\b(is|are|has|have)n't\b": r"\1 not",
        r"\bi'm\b": "i am",
    }.items()
]
# Signs count, since A+ is not A- and $5 is not €5. Those that only end a phrase do not.
_PIECE = re.compile(
    f"(?P<dislike>{_DISLIKING})|(?P<like>{_LIKING})|(?P<denial>{_DENIAL})"
    r"|(?P<nothing>\b(?:the|always|immer|siempre|really|actually|now|anymore)\b"
    r'|[.,!](?!\S)|["\u3001\u3002])'
    f"|[{_UNSPACED}]|{_WORD}|\\S"
)


class Statement(NamedTuple):
    """A text's words in order, and apart from them its stance: where it likes, dislikes or denies.

    Sharing words does not make two statements the same. It cannot show who is meant, or an order.
    """

    words: tuple[str, ...]
    stance: frozenset[tuple[int, str]]

    @classmethod
    def of(cls, text: str) -> "Statement":
        text = _folded(text)
        for short, long in _CONTRACTIONS:
            text = short.sub(long, text)
        words: list[str] = []
        stance: set[tuple[int, str]] = set()
        for piece in _PIECE.finditer(text):
            if piece.lastgroup in ("dislike", "denial"):
                stance ^= {(len(words), "against")}
            if piece.lastgroup in ("like", "dislike"):
                words.append("<feels>")
            elif piece.lastgroup is None:
                words.append(piece[0])
        return cls(tuple(words), frozenset(stance))

    def is_same_but_for_stance(self, other: "Statement") -> bool:
        """A denial that has moved to another word makes another statement."""
        return (
            bool(self.words)
            and self.words == other.words
            and (len(self.stance ^ other.stance) <= 1)
        )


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


def keywords(text: str) -> list[str]:
    """The words to search by, in order and without accents.

    A script without spaces gives each character and each pair, since its words are not marked.
    """
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", _folded(text)))
    words = []
    for run in _RUN.finditer(unicodedata.normalize("NFC", bare)):
        if run[1]:
            words += [*run[1], *map(str.__add__, run[1], run[1][1:])]
        elif not (_FILLER.fullmatch(run[0]) or _ASKING.fullmatch(run[0])):
            words.append(run[0])
    return words


def say_the_same(one: str, other: str) -> bool:
    return Statement.of(one) == Statement.of(other)


def contradict(one: str, other: str) -> bool:
    first, second = Statement.of(one), Statement.of(other)
    return first != second and first.is_same_but_for_stance(second)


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
