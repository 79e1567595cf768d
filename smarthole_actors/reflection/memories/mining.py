"""From one user's sources to a list of candidates. Nothing is written here."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from smarthole_actors.llm.protocol import Model
from smarthole_actors.records import Conversation
from smarthole_actors.reflection.asking import ask, language_rule, listing, transcript_parts
from smarthole_actors.reflection.evidence import Evidence, Source, sources_in, spaced
from smarthole_actors.reflection.memories import operations
from smarthole_actors.reflection.memories.commits import Commit, commit_candidates
from smarthole_actors.reflection.memories.folder import placed
from smarthole_actors.reflection.memories.integrity import duplicates
from smarthole_actors.reflection.memories.memory import Candidate, Memory, candidate
from smarthole_actors.reflection.memories.recall import ranked
from smarthole_actors.settings import Settings

MAX_REQUESTS = 50

_MAINTENANCE = re.compile(
    r"clean|tidy|prune|audit|maint|dedup|duplicate|consolidat|\bfull\b|retrospective|\btrack\b"
    r"|정리|감사|회고|整理|清理|aufräum|bereinig|nettoy|limpi",
    re.IGNORECASE,
)
_WORD_THE_AUDIT = "Give one operation for each line of the audit, and quote that line. "


@dataclass(frozen=True)
class Sources:
    """Of a conversation, only the part of `user` is mined. `audit` is for full mode.

    `setup` describes the assistant, whose instructions are no evidence when it repeats them.
    """

    now: datetime
    conversation: Conversation | None = None
    user: str = ""
    commits: list[Commit] = field(default_factory=list)
    audit: list[Candidate] = field(default_factory=list)
    full: bool = False
    setup: str | None = None

    def part(self, *, theirs: bool = True) -> Conversation | None:
        """The user's messages and the answers to them, or else all the others."""
        if self.conversation is None:
            return None
        messages, speaker = [], None
        for message in self.conversation.messages:
            if message.role == "user":
                speaker = message.user or self.conversation.key
            if (message.role == "system" or speaker == self.user) == theirs:
                messages.append(message)
        return replace(self.conversation, messages=tuple(messages))


def asks_for_full_mode(request: str) -> bool:
    return _MAINTENANCE.search(request) is not None


async def mine(
    sources: Sources, memories: list[Memory], model: Model | None, settings: Settings
) -> tuple[list[Candidate], list[str]]:
    """The candidates, skipped ones too, and any warnings."""
    warnings: list[str] = []
    if model is not None:
        found = await _ask(model, sources, memories, settings, warnings)
    else:
        found = list(operations.requested(part)) if (part := sources.part()) else []
        if len(found) > MAX_REQUESTS:
            warnings.append(
                f"Of {len(found):,} requests to remember, the last {MAX_REQUESTS} count."
            )
        found = found[-MAX_REQUESTS:] + sources.audit
    found += commit_candidates(sources.commits, sources.now)
    found = [_unless_saved(placed(each, memories), memories) for each in _latest_only(found)]
    if sources.full:
        found += _redundant(memories, found, sources.now)
    return found, warnings


async def _ask(
    model: Model, sources: Sources, memories: list[Memory], settings: Settings, warnings: list[str]
) -> list[Candidate]:
    budget, parts = settings.transcript_budget, [""]
    if theirs := sources.part():
        # The model never sees a tool's output or the system prompt, so neither can steer it.
        spoken = [each for each in theirs.messages if each.role != "system"]
        bare = tuple(replace(each, tool_calls=(), error=None) for each in spoken)
        parts, cut = transcript_parts(replace(theirs, messages=bare), budget)
        warnings += cut
    audit = list(sources.audit)
    met = [each.description for each in audit if not each.skipped]
    extra = [listing("audit", met, budget), listing("commits", _subjects(sources), budget)]
    system = (
        operations.INSTRUCTIONS + _WORD_THE_AUDIT * bool(met) + language_rule(settings.language)
    )
    evidence = Evidence(_material(sources, memories))
    found: list[Candidate] = []
    for part in filter(None, parts) if any(parts) else [""] * any(extra):
        known = [f"{each.name}: {each.text}" for each in found if not each.skipped]
        known += [f"{each.name} ({each.type}): {each.body}" for each in ranked(memories, part)]
        blocks = [listing("known", known, budget), *extra, part]
        answer = await ask(model, system, blocks, operations.Operations)
        extra = []
        if answer.operations:
            await evidence.prepare()
        for operation in answer.operations[: operations.MAX_OPERATIONS + len(met)]:
            each = operations.checked(operation, evidence, sources.now)
            if not _rewords(each, audit):
                found.append(each)
    return found + audit


def _subjects(sources: Sources) -> list[str]:
    return [commit.subject for commit in sources.commits]


def _material(sources: Sources, memories: list[Memory]) -> Iterator[Source]:
    yield Source("given", sources.setup or "")
    if theirs := sources.part():
        yield from sources_in(theirs)
    if rest := sources.part(theirs=False):  # The assistant saw it, and may have passed it on.
        for each in sources_in(rest):
            if each.origin != "assistant":
                yield replace(each, origin="bystander") if each.origin == "user" else each
    counted = [each for each in sources.audit if not each.skipped]
    yield from (Source("audit", each.description, f"audit {each.id}") for each in counted)
    yield from (Source("git", each.subject, f"git {each.hash}") for each in sources.commits)
    for memory in memories:
        if memory.name not in [each.name for each in counted]:
            yield Source("given", f"{memory.description}\n{memory.body}")


def _rewords(found: Candidate, audit: list[Candidate]) -> bool:
    """A model may give a counted finding its wording and language, and change nothing else."""
    for at, counted in enumerate(audit):
        if found.source == f"audit {counted.id}" and found.action in ("create", "update"):
            if not found.skipped and "**How to apply:**" in found.text:
                audit[at] = counted.but(description=found.description, text=found.text)
            return True
    return False


def _latest_only(found: list[Candidate]) -> Iterator[Candidate]:
    """Of two changes to one topic, the later holds."""
    for at, each in enumerate(found):
        later = (
            other
            for position, other in enumerate(found)
            if (other.certain, other.at, position) > (each.certain, each.at, at)
            and not (other.skipped or each.skipped)
            and (other.action == "work_item") == (each.action == "work_item")
            and each.topic.is_same(other.topic)
        )
        yield each.skip("a later statement replaces it") if any(later) else each


def _unless_saved(change: Candidate, memories: list[Memory]) -> Candidate:
    if change.skipped or change.action not in ("create", "update"):
        return change
    for memory in memories:
        file = posixpath.basename(memory.path)
        is_its_own = change.file == file or not change.counted
        if is_its_own and (memory.source, spaced(memory.quote)) == (
            change.source,
            spaced(change.quote),
        ):
            return change.skip(f"{file} holds it already", revivable=True)
    return change


def _redundant(memories: list[Memory], found: list[Candidate], now: datetime) -> list[Candidate]:
    busy = {each.file for each in found if not each.skipped}
    return [
        candidate(
            "delete",
            posixpath.basename(older.path),
            f"On the same topic as {posixpath.basename(newer.path)}",
            older.body,
            type=older.type,
            source=posixpath.basename(newer.path),
            quote=newer.description,
            at=now,
            file=posixpath.basename(older.path),
        ).but(name=older.name)
        for older, newer in duplicates(memories)
        if posixpath.basename(older.path) not in busy
    ]
