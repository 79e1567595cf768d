"""Which memory a change is aimed at: the one that it names, or that differs only in its stance.

In doubt it is aimed at none, and both are kept.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from smarthole_actors.records import Message
from smarthole_actors.reflection.matching import Statement, subject, tokens
from smarthole_actors.reflection.memories.memory import Candidate, Memory, name_for, withdrawal
from smarthole_actors.reflection.memories.search import holding_all
from smarthole_actors.reflection.phrases import withdrawals_in

_LONGEST_STEM = 50


def match_to_memory(change: Candidate, memories: list[Memory]) -> Candidate:
    """The change, aimed at its memory if there is one, or else as a `create`."""
    if change.skipped or change.action == "work_item":
        return change
    memory = _memory_of(change, memories)
    if memory is None:
        if change.action == "delete":
            return change.skip("there is no such memory")
        if replaced_in := next((each for each in memories if _once_said(each, change)), None):
            return change.skip(f"{replaced_in.file} is newer")
        return change.replace(action="create", file=None)
    if memory.updated and memory.updated > change.at:
        return change.skip(f"{memory.file} is newer")
    if change.action == "delete":
        return change.replace(file=memory.file)
    if memory.withdrawn and memory.withdrawn > change.at:
        return change.skip("the user has withdrawn it since")
    return change.replace(action="update", file=memory.file)


def after(change: Candidate, memories: list[Memory]) -> list[Memory]:
    """The memories as a matched change would leave them, if it needs no review."""
    if change.skipped or not change.certain or change.action == "work_item":
        return memories
    old = next((each for each in memories if each.file == change.file), None)
    others = [each for each in memories if each is not old]
    if old and change.action == "delete":
        return [*others, replace(old, withdrawn=change.at)]
    name = old.name if old else free_name(change.name, memories)
    path = old.path if old else f"{change.type}_{name}.md"
    wording = (change.description, change.type, change.text, change.source, change.quote)
    return [*others, Memory(path, name, *wording, change.at)]


def free_name(name: str, memories: list[Memory]) -> str:
    taken = {each for memory in memories for each in memory.names}
    numbered = (name_for(f"{name[:_LONGEST_STEM]} {number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def named(name: str, memories: list[Memory]) -> Memory | None:
    wanted = name_for(name.removesuffix(".md"))
    exact = (each for each in memories if name in (each.name, each.file))
    alike = (each for each in memories if wanted in each.names)
    return next(itertools.chain(exact, alike), None)


def withdrawals_of(message: Message, source: str, memories: list[Memory]) -> Iterator[Candidate]:
    """For each "Forget that…": the memory that says just that, or else all that have its words."""
    current = [each for each in memories if not each.withdrawn]
    for what in withdrawals_in(message.text):
        statement = Statement.of(what)
        meant = [each for each in current if each.statement.words == statement.words]
        if not meant:
            meant = holding_all(current, " ".join(subject(what)))
            if tokens(what)[:1] == ["i"]:  # "My son has…" is not about them.
                meant = [each for each in meant if tokens(each.text)[:1] not in (["my"], ["our"])]
        yield from (withdrawal(each, what, source, message.at) for each in meant)


def _memory_of(change: Candidate, memories: list[Memory]) -> Memory | None:
    by_file = next((each for each in memories if each.file == change.file), None)
    if change.action == "delete":  # Never a twin in the place of a file that went.
        return by_file if change.file else named(change.name, memories)
    if change.counted:
        return by_file or named(change.name, memories)
    if change.action == "update":
        chosen = by_file if change.file else named(change.name, memories)
        if chosen is not None:
            return chosen
    same = (each for each in memories if change.statement.is_same_but_for_stance(each.statement))
    return next((each for each in same if not each.is_counted), None)


def _once_said(memory: Memory, change: Candidate) -> bool:
    """Whether the change is an old wording, as when a conversation is mined again."""
    words = change.statement.words
    return any(
        each.at == change.at and Statement.of(each.text).words[: len(words)] == words
        for each in memory.history
    )
