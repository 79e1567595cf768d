"""The first batch: each actor names the themes of its share of the workspaces."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

from pydantic import BaseModel

from smarthole_actors.reflection.weekly.budget import Allowance, Document, packed
from smarthole_actors.reflection.weekly.markup import NAME_LIMIT, gist
from smarthole_actors.reflection.weekly.notes import Notes
from smarthole_actors.reflection.weekly.panel import Findings, Panel, at_most, for_each, path_key
from smarthole_actors.reflection.weekly.period import Period
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.reflection.weekly.survey import Workspace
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
    panel: Panel, period: Period, workspaces: Sequence[Workspace], actors: int, allowed: Allowance
) -> Findings[Stance]:
    """Past the budget, the workspaces that were touched last are the ones that are read."""
    themes_per_actor = max(1, allowed.answer_tokens // _TOKENS_PER_THEME)
    chosen = sorted(workspaces, key=_last_touched, reverse=True)[: actors * themes_per_actor]

    async def extract(number: int, share: list[Workspace]) -> Findings[Stance]:
        documents = _documents(panel.notes, share)
        material = await panel.blocking(functools.partial(packed, documents, allowed.room))
        shown = {document["path"] for document in material}
        read = [workspace for workspace in share if workspace.path in shown]
        if not read:
            return Findings(left_out=len(share))
        most = min(_MOST_THEMES, max(1, themes_per_actor // len(read)))
        task = _TASK.format(start=period.start, end=period.end, most=most)
        material.sort(key=lambda document: document["workspace"])
        answer = await panel.ask(f"themes {number}", task, material, ThemeExtraction)
        stances = _checked(answer, read, panel.notes.warn) if answer else []
        return Findings(stances, int(answer is None), len(share) - len(read))

    shares = [chosen[first::actors] for first in range(min(actors, len(chosen)))]
    found = await for_each(shares, extract)
    return Findings(
        [stance for each in found for stance in each.items],
        sum(each.failed for each in found),
        sum(each.left_out for each in found) + len(workspaces) - len(chosen),
    )


def _last_touched(workspace: Workspace) -> date:
    return max(workspace.updated or date.min, workspace.last_artifact or date.min)


def _documents(notes: Notes, share: list[Workspace]) -> Iterator[Document]:
    """The most telling first. A note is read only when there is still room for it."""
    for workspace in share:
        document = {"workspace": f"{workspace.folder}/", "path": workspace.path}
        document["name"] = one_line(workspace.name, NAME_LIMIT)
        if names := [_entity(notes, each) for each in workspace.mentions[:_NAMED_MENTIONS]]:
            document["mentions"] = ", ".join(names)
        yield document | {"text": notes.body(workspace.path)}
        if workspace.artifacts:
            yield _artifact(notes, workspace, 0)
    for age in range(1, max(len(workspace.artifacts) for workspace in share)):
        yield from (_artifact(notes, each, age) for each in share if age < len(each.artifacts))


def _artifact(notes: Notes, workspace: Workspace, age: int) -> Document:
    artifact = workspace.artifacts[age]
    text = notes.body(artifact.path)
    if age >= _WHOLE_ARTIFACTS:
        text = "\n".join(text.split("\n")[:_LINES_OF_OLDER_ARTIFACTS])
    document = {"workspace": f"{workspace.folder}/", "path": artifact.path}
    document |= {"created": str(artifact.created)} if artifact.created else {}
    document |= {"type": "decision"} if artifact.is_decision else {}
    return document | {"text": text}


def _entity(notes: Notes, mention: str) -> str:
    note = notes.read(f"knowledge/{mention}.md") if _ENTITY.fullmatch(mention) else None
    return one_line((note and note.text("name")) or mention, 40)


def _checked(answer: ThemeExtraction, share: list[Workspace], warn: Warnings) -> list[Stance]:
    """Keeps the themes of workspaces that the actor was given, and within their limits."""
    by_key = {path_key(each.name): each for each in share}
    for each in share:
        spellings = (each.folder, each.path, each.folder.partition("/")[2])
        by_key |= dict.fromkeys(map(path_key, spellings), each)
    reversals = set(map(gist, answer.contradictions_signal))
    counts: Counter[str] = Counter()
    stances = []
    for theme in answer.themes:
        anchor_folder = path_key(theme.anchor).rpartition("/")[0]
        workspace = by_key.get(path_key(theme.workspace)) or by_key.get(anchor_folder)
        name = at_most(10, theme.name)
        if not name or name.startswith("(skipped"):
            continue
        if workspace is None:
            warn("Some themes were dropped: the model put them in workspaces that it had not read.")
            continue
        counts[workspace.path] += 1
        most = _MOST_THEMES if workspace.artifacts else _MOST_WITHOUT_ARTIFACTS
        if counts[workspace.path] <= most:
            is_open = gist(theme.conclusion).strip("().") in ("", "in progress")
            conclusion = IN_PROGRESS if is_open else at_most(25, theme.conclusion)
            anchor, summary = _anchor(workspace, theme.anchor), at_most(20, theme.summary)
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
