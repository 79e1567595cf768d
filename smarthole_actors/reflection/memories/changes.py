"""Applies changes to memories: those that the operator chose, or else those that are certain."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.memories.folder import MAX_PROPOSALS, IndexFull, MemoryFolder
from smarthole_actors.reflection.memories.memory import Candidate
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.staging import all_or_nothing


@dataclass
class AppliedChanges:
    """`done` holds the skipped ones too. `problems` tell of a full index, `blocked` of damage."""

    done: list[Candidate] = field(default_factory=list)
    deferred: list[Candidate] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)

    def summary(self) -> str:
        actions: list[str | None] = [None if each.skipped else each.action for each in self.done]
        counts = {"created": "create", "updated": "update", "deleted": "delete", "skipped": None}
        tally = [f"{actions.count(action)} {word}" for word, action in counts.items()]
        return f"{', '.join(tally)}, {len(self.deferred)} deferred"


def is_automatic(change: Candidate) -> bool:
    return change.certain and not change.skipped and change.action in ("create", "update")


def apply_headless(files: Files, path: str, candidates: Iterable[Candidate]) -> AppliedChanges:
    candidates = list(candidates)
    chosen = list(filter(is_automatic, candidates))
    waiting = [each for each in candidates if not each.skipped and not is_automatic(each)]
    outcome = apply_chosen(files, path, chosen, defer=waiting)
    outcome.done += [each for each in candidates if each.skipped]
    return outcome


def apply_chosen(
    files: Files, path: str, chosen: list[Candidate], *, defer: Iterable[Candidate] = ()
) -> AppliedChanges:
    """Deletions go first, since they make room. What finds none is deferred."""
    ordered = sorted(chosen, key=lambda each: each.action != "delete")

    def work(staged: Files) -> AppliedChanges:
        outcome, waiting = AppliedChanges(), list(defer)
        for change in ordered:
            try:
                outcome.done.append(all_or_nothing(staged, functools.partial(_apply, path, change)))
            except IndexFull as full:
                outcome.problems = [str(full)]
                waiting.append(change.replace(skipped=None))
            except InvalidInput as damage:
                outcome.blocked.append(str(damage))
        for change in waiting:
            if MemoryFolder(staged, path).defer(change):
                outcome.deferred.append(change)
            else:
                outcome.done.append(change.skip(f"{MAX_PROPOSALS} proposals wait for review"))
        return outcome

    return all_or_nothing(files, work)


def decide(
    files: Files, path: str, approved: list[Candidate], rejected: list[Candidate]
) -> AppliedChanges:
    """On proposals as they were shown. One that has gone or changed since is left out."""
    proposals = MemoryFolder(files, path).proposals
    current = {each.id: each.model_dump() for each in proposals.read().items}
    stale = [each for each in approved + rejected if current.get(each.id) != each.model_dump()]
    outcome = apply_chosen(files, path, [each for each in approved if each not in stale])
    for each in rejected:
        if each not in stale:
            proposals.drop(each.id)
    outcome.done += [each.skip("it has changed meanwhile") for each in stale if each in approved]
    return outcome


def _apply(path: str, change: Candidate, files: Files) -> Candidate:
    folder = MemoryFolder(files, path)
    done = folder.apply(change)
    folder.proposals.drop(change.id)
    return done
