"""Groups the workspaces' themes by meaning, and finds those on which they disagree."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from smarthole_actors.reflection.weekly import budget
from smarthole_actors.reflection.weekly.budget import Allowance, Document
from smarthole_actors.reflection.weekly.markup import gist
from smarthole_actors.reflection.weekly.panel import Findings, Panel, at_most
from smarthole_actors.reflection.weekly.results import Contradiction
from smarthole_actors.reflection.weekly.survey import Dated
from smarthole_actors.reflection.weekly.themes import Stance

_TASK = (
    "You get numbered themes from several workspaces, and perhaps daily reports as background. "
    "Group the themes that are about the same subject, whatever their names, and not those that "
    "share only a name. Give up to {most} groups that span two or more workspaces, those with a "
    "conflict first. Each has a short name, a summary of one or two sentences, and its members' "
    "numbers. Under conflicting, give two members whose conclusions cannot both hold, or none: "
    "other words for the same conclusion are no conflict. action is the way out of the conflict."
)
_MOST_GROUPS = 10
_TOKENS_PER_GROUP = 150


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


async def cluster(
    panel: Panel, found: Findings[Stance], daily_reports: Sequence[Dated]
) -> Findings[Theme]:
    """The widest theme comes first. If the actor fails, themes with equal names are grouped."""
    if len({stance.workspace.path for stance in found.items}) < 2:
        return Findings((), found.failed, found.left_out)
    allowed = Allowance.of(budget.THEME_MERGE_TOKENS, panel.settings)
    stances = _first_themes_first(found.items)
    listed = budget.packed(_listed(stances), allowed.room)
    reports = (
        {"date": str(day), "text": panel.notes.body(path)} for day, path in reversed(daily_reports)
    )
    room = min(allowed.room - budget.size(listed), allowed.room // 4)
    background = await panel.blocking(functools.partial(budget.packed, reports, room))
    most = max(1, min(_MOST_GROUPS, allowed.answer_tokens // _TOKENS_PER_GROUP))
    material = {"themes": listed, "daily_reports": background}
    answer = await panel.ask("theme groups", _TASK.format(most=most), material, ThemeGroups)
    unseen = set()
    if answer is not None:
        stances, rest = stances[: len(listed)], stances[len(listed) :]
        unseen = {each.workspace.path for each in rest} - {each.workspace.path for each in stances}
    groups = _by_name(stances) if answer is None else answer.groups
    themes = sorted(
        _themes(groups, stances),
        key=lambda theme: (-len(theme.stances), -sum(each.reversed for each in theme.stances)),
    )
    return Findings(themes, found.failed + (answer is None), found.left_out + len(unseen))


def _first_themes_first(stances: Sequence[Stance]) -> list[Stance]:
    """So that every workspace is heard if the list has to be cut."""
    counts: Counter[str] = Counter()

    def place(stance: Stance) -> int:
        counts[stance.workspace.path] += 1
        return counts[stance.workspace.path]

    return sorted(stances, key=place)


def _listed(stances: Sequence[Stance]) -> Iterable[Document]:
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
        name = at_most(10, group.name) or members[0].name
        conclusions = tuple(stance.conclusion for stance in pair)
        sources = tuple(stance.anchor for stance in pair)
        contradiction = Contradiction(name, conclusions, sources, group.action) if pair else None
        yield Theme(name, at_most(40, group.summary) or members[0].summary, members, contradiction)


def _conflict(stances: Sequence[Stance]) -> Sequence[Stance]:
    """The first two that have settled on different conclusions in different workspaces."""
    settled = [stance for stance in stances if stance.is_settled]
    for one, other in itertools.combinations(settled, 2):
        is_across = one.workspace.path != other.workspace.path
        if is_across and gist(one.conclusion) != gist(other.conclusion):
            return sorted([one, other], key=lambda stance: stance.workspace.path)
    return ()
