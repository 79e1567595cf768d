"""Ranks memories by their words, with BM25 in SQLite's full-text search, in any script."""

import sqlite3
import threading
import weakref
from collections import Counter
from collections.abc import Sequence

from smarthole_actors.reflection.matching import keywords
from smarthole_actors.reflection.memories.memory import Memory

# Porter's stemmer knows English alone. In other languages a word's start stands in for its stem,
# which also finds the first part of a compound.
_START = 5
_WEIGHT_OF_STARTS = 0.5
_SCHEMA = """CREATE VIRTUAL TABLE memories
    USING fts5(words, starts, content='', tokenize="porter ascii tokenchars '+#'")"""
_QUERY = f"""SELECT rowid, -bm25(memories, 1, {_WEIGHT_OF_STARTS}) AS score FROM memories
    WHERE memories MATCH ? ORDER BY score DESC, rowid LIMIT ?"""

# These bound a search's time. Of a long text the rarest words are used, which tell the most.
_MOST_TERMS = 48
_MOST_MATCHES = 1_000


class WordIndex:
    """Any thread may search it. Memories are told by their place in the list."""

    def __init__(self, memories: Sequence[Memory]) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        rows = [(each.keywords, _starts(each.keywords)) for each in memories]
        self._spread = Counter(term for words, starts in rows for term in {*words, *starts})
        self._database.execute(_SCHEMA)
        with self._database:
            self._database.executemany(
                "INSERT INTO memories (rowid, words, starts) VALUES (?, ?, ?)",
                [
                    (at, " ".join(words), " ".join(starts))
                    for at, (words, starts) in enumerate(rows)
                ],
            )

    def search(self, text: str, limit: int, *, effort: float = 1.0) -> dict[int, float]:
        """The best matches first, each with its score as a share of the best."""
        words = keywords(text)
        # A word that no memory has as it is may still match by its stem.
        terms = dict.fromkeys([*words, *(each for each in _starts(words) if each in self._spread)])
        unseen = [each for each in terms if each not in self._spread]
        chosen, room = unseen[:_MOST_TERMS], _MOST_MATCHES * effort
        for term in sorted(terms.keys() - unseen, key=lambda t: (self._spread[t], t))[:_MOST_TERMS]:
            if room > 0:
                chosen.append(term)
                room -= self._spread[term]
        found = self._match(" OR ", chosen, limit)
        return {place: score / found[0][1] for place, score in found}

    def holding_all(self, text: str) -> list[int]:
        return [place for place, _ in self._match(" AND ", keywords(text), -1)]

    def _match(self, operator: str, terms: list[str], limit: int) -> list[tuple[int, float]]:
        if not terms:
            return []
        query = operator.join(f'"{each}"' for each in terms)
        with self._lock:
            return self._database.execute(_QUERY, (query, limit)).fetchall()


def matching(memories: list[Memory], text: str, limit: int) -> list[Memory]:
    return [memories[place] for place in WordIndex(memories).search(text, limit)]


def holding_all(memories: list[Memory], text: str) -> list[Memory]:
    return [memories[place] for place in WordIndex(memories).holding_all(text)]


def ranked(memories: list[Memory], text: str) -> list[Memory]:
    """All of them: first those that match, and then the most useful."""
    by_use = sorted(memories, key=lambda each: each.usefulness, reverse=True)
    found = matching(by_use, text, len(by_use))
    return list({each.path: each for each in (*found, *by_use)}.values())


def _starts(words: list[str]) -> list[str]:
    """The digit keeps a start apart from a whole word, and from the stemmer."""
    return [f"{word[:_START]}0" for word in words if len(word) >= _START and word.isalpha()]
