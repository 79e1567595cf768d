"""The first batch of model calls: the workspaces' themes, and those on which they disagree.

Each actor names the themes of its share of the workspaces. One more groups them by meaning.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple

from pydantic import BaseModel

from smarthole_actors.reflection.weekly.markup import NAME_LIMIT, gist
from smarthole_actors.reflection.weekly.model_calls import (
    THEME_MERGE_TOKENS,
    BatchResult,
    CallBudget,
    Excerpt,
    ModelCalls,
    fit_excerpts,
    for_each,
    json_size,
    limit_words,
    path_key,
)
from smarthole_actors.reflection.weekly.period import Period
from smarthole_actors.reflection.weekly.results import Contradiction, Warnings
from smarthole_actors.reflection.weekly.survey import DatedNote, NoteReader, Workspace
from smarthole_actors.text import one_line

IN_PROGRESS = "(in progress)"

_WHOLE_ARTIFACTS = 3
_LINES_OF_OLDER_ARTIFACTS = 10
_MOST_THEMES, _MOST_WITHOUT_ARTIFACTS = 5, 2
_TOKENS_PER_THEME = 120
_NAMED_MENTIONS = 5
_ENTITY = re.compile(r"(?:people|orgs|projects)/[\w-]{1,100}")
_TASK = (
    "You get notes from workspaces, for a review of {start} to {end}. Name up to {most} themes of "
    "substance for each workspace, and no matters of procedure. Give each a short name, its "
    "workspace, a summary of at most 20 words, the workspace's conclusion in one sentence of at "
    'most 25 words or else "(in progress)", and as anchor the path of the note that shows it, a '
    "decision if there is one. Under contradictions_signal, name the themes on which a workspace "
    "reversed itself."
)

_GROUPING_TASK = (
    "You get numbered themes from several workspaces, and perhaps daily reports as background. "
    "Group the themes that are about the same subject, whatever their names, and not those that "
    "share only a name. Give up to {most} groups that span two or more workspaces, those with a "
    "conflict first. Each has a short name, a summary of one or two sentences, and its members' "
    "numbers. Under conflicting, give two members whose conclusions cannot both hold, or none: "
    "other words for the same conclusion are no conflict. action is the way out of the conflict."
)
_MOST_GROUPS = 10
_TOKENS_PER_GROUP = 150


class ExtractedTheme(BaseModel):
    name: str
    workspace: str
    summary: str
    conclusion: str
    anchor: str


class ThemeExtraction(BaseModel):
    themes: list[ExtractedTheme]
    contradictions_signal: list[str] = []


class Stance(NamedTuple):
    """One workspace on one theme. `anchor` is a note that exists."""

    name: str
    workspace: Workspace
    summary: str
    conclusion: str
    anchor: str
    reversed: bool

    @property
    def is_settled(self) -> bool:
        return self.conclusion != IN_PROGRESS


async def extract_stances(
    calls: ModelCalls,
    period: Period,
    workspaces: Sequence[Workspace],
    actors: int,
    budget: CallBudget,
) -> BatchResult[Stance]:
    """Past the budget, the workspaces that were touched last are the ones that are read."""
    themes_per_actor = max(1, budget.answer_tokens // _TOKENS_PER_THEME)
    chosen = sorted(workspaces, key=_last_touched, reverse=True)[: actors * themes_per_actor]
    unread = {workspace.path for workspace in workspaces}

    async def extract(number: int, share: list[Workspace]) -> BatchResult[Stance]:
        excerpts = _excerpts(calls.notes, share)
        material = await calls.blocking(functools.partial(fit_excerpts, excerpts, budget.room))
        shown = {excerpt["path"] for excerpt in material}
        read = [workspace for workspace in share if workspace.path in shown]
        unread.difference_update(shown)
        if not read:
            return BatchResult(left_out=len(share))
        most = min(_MOST_THEMES, max(1, themes_per_actor // len(read)))
        task = _TASK.format(start=period.start, end=period.end, most=most)
        material.sort(key=lambda excerpt: excerpt["workspace"])
        answer = await calls.ask(f"themes {number}", task, material, ThemeExtraction)
        stances = _checked(answer, read, calls.notes.warn) if answer else []
        return BatchResult(stances, int(answer is None), len(share) - len(read))

    shares = [chosen[first::actors] for first in range(min(actors, len(chosen)))]
    found = await for_each(shares, extract)
    calls.notes.warn.of_all("The token budget left out", unread)
    return BatchResult(
        [stance for each in found for stance in each.items],
        sum(each.failed for each in found),
        sum(each.left_out for each in found) + len(workspaces) - len(chosen),
    )


def _last_touched(workspace: Workspace) -> date:
    return max(workspace.updated or date.min, workspace.last_artifact or date.min)


def _excerpts(notes: NoteReader, share: list[Workspace]) -> Iterator[Excerpt]:
    """The most telling first. A note is read only when there is still room for it."""
    for workspace in share:
        excerpt = {"workspace": f"{workspace.folder}/", "path": workspace.path}
        excerpt["name"] = one_line(workspace.name, NAME_LIMIT)
        if names := [_entity(notes, each) for each in workspace.mentions[:_NAMED_MENTIONS]]:
            excerpt["mentions"] = ", ".join(names)
        yield excerpt | {"text": notes.body(workspace.path)}
        if workspace.artifacts:
            yield _artifact(notes, workspace, 0)
    for age in range(1, max(len(workspace.artifacts) for workspace in share)):
        yield from (_artifact(notes, each, age) for each in share if age < len(each.artifacts))


def _artifact(notes: NoteReader, workspace: Workspace, age: int) -> Excerpt:
    artifact = workspace.artifacts[age]
    text = notes.body(artifact.path)
    if age >= _WHOLE_ARTIFACTS:
        text = "\n".join(text.split("\n")[:_LINES_OF_OLDER_ARTIFACTS])
    excerpt = {"workspace": f"{workspace.folder}/", "path": artifact.path}
    excerpt |= {"created": str(artifact.created)} if artifact.created else {}
    excerpt |= {"type": "decision"} if artifact.is_decision else {}
    return excerpt | {"text": text}


def _entity(notes: NoteReader, mention: str) -> str:
    note = notes.read(f"knowledge/{mention}.md") if _ENTITY.fullmatch(mention) else None
    return one_line((note and note.text("name")) or mention, 40)


def _checked(answer: ThemeExtraction, share: list[Workspace], warn: Warnings) -> list[Stance]:
    """Keeps the themes of workspaces that the actor was given, and within their limits."""
    by_key = {path_key(each.name): each for each in share}
    for each in share:
        spellings = (each.folder, each.path, each.folder.rpartition("/")[2])
        by_key |= dict.fromkeys(map(path_key, spellings), each)
    reversals = set(map(gist, answer.contradictions_signal))
    counts: Counter[str] = Counter()
    stances = []
    for theme in answer.themes:
        anchor_folder = path_key(theme.anchor).rpartition("/")[0]
        workspace = by_key.get(path_key(theme.workspace)) or by_key.get(anchor_folder)
        name = limit_words(10, theme.name)
        if not name or name.startswith("(skipped"):
            continue
        if workspace is None:
            warn("Some themes were dropped: the model put them in workspaces that it had not read.")
            continue
        counts[workspace.path] += 1
        most = _MOST_THEMES if workspace.artifacts else _MOST_WITHOUT_ARTIFACTS
        if counts[workspace.path] <= most:
            is_open = gist(theme.conclusion).strip("().") in ("", "in progress")
            conclusion = IN_PROGRESS if is_open else limit_words(25, theme.conclusion)
            anchor, summary = _anchor(workspace, theme.anchor), limit_words(20, theme.summary)
            is_reversal = gist(theme.name) in reversals
            stances.append(Stance(name, workspace, summary, conclusion, anchor, is_reversal))
    return stances


def _anchor(workspace: Workspace, cited: str) -> str:
    """The cited note if the workspace has it; else its newest decision, or its newest note."""
    paths = [*(artifact.path for artifact in workspace.artifacts), workspace.path]
    name = path_key(cited).rpartition("/")[2]
    matches = (path for path in paths if path_key(path).rpartition("/")[2] == name)
    decisions = (artifact.path for artifact in workspace.artifacts if artifact.is_decision)
    return next(itertools.chain(matches, decisions, paths))


class ThemeGroup(BaseModel):
    name: str
    summary: str
    members: list[int]
    conflicting: list[int]
    action: Literal["integrate", "prefer one", "defer to next /focus"]


class ThemeGroups(BaseModel):
    groups: list[ThemeGroup]


class Theme(NamedTuple):
    """A subject of two or more workspaces, with one stance for each."""

    name: str
    summary: str
    stances: list[Stance]
    contradiction: Contradiction | None


async def group_themes(
    calls: ModelCalls, found: BatchResult[Stance], daily_reports: Sequence[DatedNote]
) -> BatchResult[Theme]:
    """The widest theme comes first. If the actor fails, themes with equal names are grouped."""
    if len({stance.workspace.path for stance in found.items}) < 2:
        return BatchResult((), found.failed, found.left_out)
    budget = CallBudget.of(THEME_MERGE_TOKENS, calls.settings)
    stances = _first_themes_first(found.items)
    listed = fit_excerpts(_listed(stances), budget.room)
    reports = (
        {"date": str(day), "text": calls.notes.body(path)} for day, path in reversed(daily_reports)
    )
    room = min(budget.room - json_size(listed), budget.room // 4)
    background = await calls.blocking(functools.partial(fit_excerpts, reports, room))
    most = max(1, min(_MOST_GROUPS, budget.answer_tokens // _TOKENS_PER_GROUP))
    material = {"themes": listed, "daily_reports": background}
    answer = await calls.ask(
        "theme groups", _GROUPING_TASK.format(most=most), material, ThemeGroups
    )
    unseen = set()
    if answer is not None:
        stances, rest = stances[: len(listed)], stances[len(listed) :]
        unseen = {each.workspace.path for each in rest} - {each.workspace.path for each in stances}
    groups = _by_name(stances) if answer is None else answer.groups
    themes = sorted(
        _themes(groups, stances),
        key=lambda theme: (-len(theme.stances), -sum(each.reversed for each in theme.stances)),
    )
    return BatchResult(themes, found.failed + (answer is None), found.left_out + len(unseen))


def _first_themes_first(stances: Sequence[Stance]) -> list[Stance]:
    """So that every workspace is heard if the list has to be cut."""
    counts: Counter[str] = Counter()

    def place(stance: Stance) -> int:
        counts[stance.workspace.path] += 1
        return counts[stance.workspace.path]

    return sorted(stances, key=place)


def _listed(stances: Sequence[Stance]) -> Iterable[Excerpt]:
    workspaces: dict[str, int] = {}
    for number, stance in enumerate(stances, 1):
        workspace = workspaces.setdefault(stance.workspace.path, len(workspaces) + 1)
        said = stance.conclusion if stance.is_settled else f"{stance.conclusion} {stance.summary}"
        yield {
            "number": str(number),
            "workspace": f"w{workspace}",
            "name": stance.name,
            "text": said,
        }


def _by_name(stances: Sequence[Stance]) -> list[ThemeGroup]:
    numbers: dict[str, list[int]] = {}
    for number, stance in enumerate(stances, 1):
        numbers.setdefault(gist(stance.name), []).append(number)
    return [
        ThemeGroup(
            name="", summary="", members=each, conflicting=each, action="defer to next /focus"
        )
        for each in numbers.values()
    ]


def _themes(groups: Iterable[ThemeGroup], stances: Sequence[Stance]) -> Iterable[Theme]:
    """A number that names nothing is passed over, and so is a group that comes twice."""
    numbered = dict(enumerate(stances, 1))
    seen: set[frozenset[int]] = set()
    for group in groups:
        numbers = [n for n in dict.fromkeys([*group.conflicting, *group.members]) if n in numbered]
        pair = _conflict([numbered[n] for n in numbers if n in group.conflicting])
        by_workspace: dict[str, Stance] = {}
        for stance in [*pair, *(numbered[number] for number in numbers)]:
            by_workspace.setdefault(stance.workspace.path, stance)
        if len(by_workspace) < 2 or frozenset(numbers) in seen:
            continue
        seen.add(frozenset(numbers))
        members = [by_workspace[path] for path in sorted(by_workspace)]
        name = limit_words(10, group.name) or members[0].name
        conclusions = tuple(stance.conclusion for stance in pair)
        sources = tuple(stance.anchor for stance in pair)
        contradiction = Contradiction(name, conclusions, sources, group.action) if pair else None
        yield Theme(
            name, limit_words(40, group.summary) or members[0].summary, members, contradiction
        )


def _conflict(stances: Sequence[Stance]) -> Sequence[Stance]:
    """The first two that have settled on different conclusions in different workspaces."""
    settled = [stance for stance in stances if stance.is_settled]
    for one, other in itertools.combinations(settled, 2):
        is_across = one.workspace.path != other.workspace.path
        if is_across and gist(one.conclusion) != gist(other.conclusion):
            return sorted([one, other], key=lambda stance: stance.workspace.path)
    return ()
