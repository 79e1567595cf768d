"""Applies changes to memories: those that the operator chose, or else those that are certain."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.memories.folder import MAX_PROPOSALS, MemoryFolder
from smarthole_actors.reflection.memories.memory import Candidate, Memory
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.notes import Shelf
from smarthole_actors.vault.staging import all_or_nothing


@dataclass
class AppliedChanges:
    """`done` holds the skipped ones too. `blocked` tells of damage."""

    done: list[Candidate] = field(default_factory=list)
    deferred: list[Candidate] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)

    def summary(self) -> str:
        actions: list[str | None] = [None if each.skipped else each.action for each in self.done]
        counts = {"created": "create", "updated": "update", "deleted": "delete", "skipped": None}
        tally = [f"{actions.count(action)} {word}" for word, action in counts.items()]
        return f"{', '.join(tally)}, {len(self.deferred)} deferred"


def is_automatic(change: Candidate) -> bool:
    return change.certain and not change.skipped and change.action in ("create", "update")


def apply_headless(
    files: Files, path: str, candidates: Iterable[Candidate], shelf: Shelf[Memory] | None = None
) -> AppliedChanges:
    """Nobody is there to ask. So what is not certain is deferred, and so is deleting a file."""

    def apply(folder: MemoryFolder, change: Candidate, outcome: AppliedChanges) -> None:
        if change.skipped:
            outcome.done.append(change)
        elif change.action != "delete" and folder.was_removed(change):
            outcome.done.append(change.skip("a memory from that message was removed"))
        elif is_automatic(change):
            outcome.done.append(_applied(folder, change))
        elif change.withdraws:
            change = folder.withdraw(change)
            (outcome.done if change.skipped else outcome.deferred).append(change)
        elif folder.defer(change):
            outcome.deferred.append(change)
        else:
            outcome.done.append(change.skip(f"{MAX_PROPOSALS} proposals wait for review"))

    return _each(files, path, candidates, shelf, apply)


def apply_chosen(
    files: Files, path: str, chosen: Iterable[Candidate], shelf: Shelf[Memory] | None = None
) -> AppliedChanges:
    def apply(folder: MemoryFolder, change: Candidate, outcome: AppliedChanges) -> None:
        outcome.done.append(_applied(folder, change))

    return _each(files, path, chosen, shelf, apply)


def _each(
    files: Files,
    path: str,
    changes: Iterable[Candidate],
    shelf: Shelf[Memory] | None,
    apply: Callable[[MemoryFolder, Candidate, AppliedChanges], None],
) -> AppliedChanges:
    """In the order in which they were said, so that the later words hold."""
    ordered = sorted(changes, key=lambda each: each.at)

    def work(staged: Files) -> AppliedChanges:
        outcome, folder = AppliedChanges(), MemoryFolder(staged, path, shelf)
        for change in ordered:
            try:
                apply(folder, change, outcome)
            except InvalidInput as damage:
                outcome.blocked.append(str(damage))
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
            MemoryFolder(files, path).reject(each)
    outcome.done += [each.skip("it has changed meanwhile") for each in stale if each in approved]
    return outcome


def _applied(folder: MemoryFolder, change: Candidate) -> Candidate:
    done = folder.apply(change)
    folder.proposals.drop(change.id)
    return done
