"""What a model has made of the reviews so far, so that a later run reads only what is new."""

from collections.abc import Collection, Set
from typing import Self

from pydantic import BaseModel, ValidationError

from smarthole_actors.retrospection.findings.results import Topic
from smarthole_actors.vault.files import OWN_FOLDER, STATE_FOLDER, Files, rewrite

PAGE = f"{OWN_FOLDER}/findings.md"
CACHE = f"{STATE_FOLDER}/findings.json"


class Theme(BaseModel):
    """A finding that a model worded.

    Attributes:
        worded_from: The conversations whose reviews its words may repeat.
        grouped: Whether it has been compared with the other themes.
    """

    title: str
    topic: Topic
    fix: str
    worded_from: list[str]
    grouped: bool = False


class ReadReview(BaseModel):
    """`digest` is that of the review's text, and `quotes` holds one for each of its themes."""

    digest: str
    quotes: dict[str, str] = {}


class Cache(BaseModel):
    """`erasures` counts the calls of `forget`, so that a run notices one that overtook it."""

    erasures: int = 0
    themes: dict[str, Theme] = {}
    reviews: dict[str, ReadReview] = {}

    @classmethod
    def read(cls, files: Files) -> Self:
        """A damaged file counts as empty, since all in it can be worked out again."""
        try:
            return cls.model_validate_json(files.read(CACHE) or b"{}")
        except ValidationError:
            return cls()

    def write(self, files: Files) -> None:
        rewrite(files, CACHE, lambda _: self.model_dump_json().encode())

    def conversation_ids(self) -> set[str]:
        return {*self.reviews, *(id_ for each in self.themes.values() for id_ in each.worded_from)}

    def keep(self, conversation_ids: Set[str]) -> None:
        """Drop the other reviews, and the themes that only they had."""
        self.reviews = {id_: each for id_, each in self.reviews.items() if id_ in conversation_ids}
        used = {theme for review in self.reviews.values() for theme in review.quotes}
        self.themes = {id_: theme for id_, theme in self.themes.items() if id_ in used}

    def erase(self, conversation_ids: Set[str]) -> None:
        """A theme in their words goes too, so the other reviews that had it are read again."""
        worded = {
            id_
            for id_, theme in self.themes.items()
            if not conversation_ids.isdisjoint(theme.worded_from)
        }
        untouched = {id_ for id_, each in self.reviews.items() if worded.isdisjoint(each.quotes)}
        self.keep(untouched - conversation_ids)


def erase_findings(files: Files, conversation_ids: Collection[str]) -> None:
    """For `forget`. The page is removed whole, and the next run writes it again."""
    files.delete(PAGE)
    if files.read(CACHE) is not None:
        cache = Cache.read(files)
        cache.erase(set(conversation_ids))
        cache.erasures += 1
        cache.write(files)
