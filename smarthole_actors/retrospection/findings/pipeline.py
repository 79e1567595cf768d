"""From the journal to the ranked list. It takes no runtime's lock, so it works beside one."""

import functools
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from typing import Protocol, TypeVar

from smarthole_actors.actors import Supervisor, open_supervisor
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.journal.database import share_store, state_folder
from smarthole_actors.journal.store import Store, storage_error
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.weekly.model_calls import ModelCalls, language_instruction
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.reflection.weekly.survey import NoteReader
from smarthole_actors.retrospection import offline
from smarthole_actors.retrospection.findings import page, prose
from smarthole_actors.retrospection.findings.cache import PAGE, Cache
from smarthole_actors.retrospection.findings.ranking import Studied, ranked
from smarthole_actors.retrospection.findings.results import Findings
from smarthole_actors.retrospection.findings.rules import Rule, approved_rules, effects
from smarthole_actors.retrospection.findings.sightings import (
    REVIEWED,
    Sighting,
    Wording,
    sightings_in,
)
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import Files, Folder, rewrite
from smarthole_actors.vault.writer import VaultWriter

T = TypeVar("T")

_PAGE_SIZE = 32  # In a runtime, live turns wait while a page is read.
_ATTEMPTS = 3


class ReadJournal(Protocol):
    async def __call__(self, function: Callable[[Store], T], /) -> T: ...


async def findings(
    settings: Settings,
    *,
    since: date | datetime | None = None,
    ask_model: bool = True,
    model: ModelFactory | None = None,
) -> Findings:
    """Rank what went wrong in a vault's conversations, and write `.smarthole/findings.md`.

    Args:
        since: Count only the conversations that began then or later. Without a zone it is local.
        ask_model: Whether a model groups the reviews that are new. Earlier groups always count.
        model: Makes a model from an httpx client, in place of `settings.model`.

    Raises:
        InvalidInput: if there is no such vault.
        InvalidSettings: if no vault is named, or the model lacks its key.
        StorageError: if the journal cannot be read, or the page cannot be written.
    """
    if (vault := settings.vault) is None:
        raise InvalidSettings("Findings need a vault: name its folder in the vault setting.")
    models = Models(model or model_factory(settings)) if ask_model else None
    async with open_supervisor() as supervisor:
        blocking, folder = supervisor.run_blocking, Folder(vault)
        if not await blocking(vault.is_dir):
            raise InvalidInput(f"There is no vault at {vault}. Check the path.")
        await blocking(folder.prepare)
        with closing(await blocking(lambda: share_store(state_folder(vault, settings)))) as store:

            async def read(function: Callable[[Store], T], /) -> T:
                try:
                    return await blocking(lambda: function(store))
                except sqlite3.Error as error:
                    raise storage_error(store.name, error) from error

            writer = VaultWriter(supervisor, folder)
            return await FindingsRun(supervisor, settings, read, writer, models, since).run()


@dataclass
class _Survey:
    """`digests` has every review in prose, and `unread` the text of some that are new."""

    conversations: list[Studied] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    unread: list[prose.Review] = field(default_factory=list)


class FindingsRun:
    """`writer` is `None` without a vault, and `models` if none is to be asked."""

    def __init__(
        self,
        supervisor: Supervisor,
        settings: Settings,
        read: ReadJournal,
        writer: VaultWriter | None,
        models: Models | None,
        since: date | datetime | None,
    ) -> None:
        if since is not None and not isinstance(since, date):
            raise InvalidInput(f"since is a date or a datetime, not {since!r:.40}.")
        if since is not None and not isinstance(since, datetime):
            since = datetime.combine(since, time.min)
        self._since = since and since.astimezone()
        self._supervisor = supervisor
        self._settings = settings
        self._read = read
        self._writer = writer
        self._models = models
        self._warn = Warnings()
        self._failed_calls = 0

    async def run(self) -> Findings:
        writer, blocking = self._writer, self._supervisor.run_blocking
        cache, rules = await writer.run(_begin) if writer else (Cache(), [])
        survey = await self._survey(cache)
        await self._ask_model(survey, cache)
        for _ in range(_ATTEMPTS):
            report = await blocking(functools.partial(self._report, survey, cache, rules))
            if writer is None or await writer.run(functools.partial(_save, report, cache)):
                return report
            # A user was forgotten meanwhile, and what was read of them must not be written back.
            survey = await self._survey(cache)
            cache.erase(cache.conversation_ids() - survey.digests.keys())
        report = await blocking(functools.partial(self._report, survey, cache, rules))
        self._warn(f"{PAGE} was not written, because users were being forgotten. Run it again.")
        return replace(report, warnings=tuple(self._warn.given))

    async def _survey(self, cache: Cache) -> _Survey:
        survey = _Survey()
        ids = await self._read(lambda store: store.newest_conversation_ids(None, 2**62))
        for start in range(0, len(ids), _PAGE_SIZE):
            found = await self._read(functools.partial(_load, ids[start : start + _PAGE_SIZE]))
            await self._supervisor.run_blocking(
                functools.partial(self._study, found, survey, cache)
            )
        survey.conversations.sort(key=lambda each: each.at, reverse=True)
        return survey

    def _study(self, found: Sequence[Conversation], survey: _Survey, cache: Cache) -> None:
        for each in found:
            studied = Studied(each.id, each.key, each.started_at, each.score, sightings_in(each))
            survey.conversations.append(studied)
            # What the offline reviewer wrote is in the sightings already.
            if each.retrospection and not offline.wrote(each.retrospection):
                digest = survey.digests[each.id] = prose.digest_of(each.retrospection)
                is_new = each.id not in cache.reviews or cache.reviews[each.id].digest != digest
                if is_new and self._counts(studied) and len(survey.unread) < prose.MOST_IN_A_RUN:
                    survey.unread.append(prose.Review(each.id, each.retrospection))

    def _counts(self, conversation: Studied) -> bool:
        return self._since is None or conversation.at >= self._since

    async def _ask_model(self, survey: _Survey, cache: Cache) -> None:
        models, folder = self._models, self._writer and self._writer.files
        cache.keep(
            {id_ for id_, it in cache.reviews.items() if survey.digests.get(id_) == it.digest}
        )
        if models is None or not models.configured or not isinstance(folder, Folder):
            return
        await models.prepare()
        notes, settings = NoteReader(folder, self._warn), self._settings
        language = await self._supervisor.run_blocking(
            lambda: language_instruction(settings, notes)
        )
        calls = ModelCalls(self._supervisor, models, settings, notes, language, lambda *_: None)
        self._failed_calls = await prose.read_reviews(calls, survey.unread, cache)

    def _report(self, survey: _Survey, cache: Cache, rules: Sequence[Rule]) -> Findings:
        everything = [_with_themes(each, cache) for each in survey.conversations]
        counting = list(filter(self._counts, everything))
        found, unit = ranked(counting)
        return Findings(
            ranked=tuple(found),
            rules=tuple(effects(rules, everything)),
            conversations=len(counting),
            scored=sum(each.score is not None for each in counting),
            since=self._since,
            period=unit,
            unread_reviews=sum(
                not each.reviewed and each.id in survey.digests for each in counting
            ),
            failed_calls=self._failed_calls,
            warnings=tuple(self._warn.given),
        )


def _begin(files: Files) -> tuple[Cache, list[Rule]]:
    cache = Cache.read(files)
    cache.write(files)  # From here on, `forget` counts itself in it.
    return cache, approved_rules(files)


def _load(ids: Sequence[str], store: Store) -> list[Conversation]:
    return [each for id_ in ids if (each := store.conversation(id_))]


def _with_themes(conversation: Studied, cache: Cache) -> Studied:
    if (review := cache.reviews.get(conversation.id)) is None:
        return conversation
    sightings = list(conversation.sightings)
    for id_, quote in review.quotes.items():
        theme = cache.themes[id_]
        wording = Wording("review", theme.topic, theme.title, theme.fix)
        sightings.append(Sighting(f"review {id_}", wording, REVIEWED, quote))
    return replace(conversation, sightings=sightings, reviewed=True)


def _save(report: Findings, cache: Cache, files: Files) -> bool:
    """False if `forget` has run since the cache was read."""
    erasures, cache.erasures = cache.erasures, Cache.read(files).erasures
    if erasures != cache.erasures:
        return False
    cache.write(files)
    rewrite(files, PAGE, lambda _: page.markdown(report).encode())
    return True
