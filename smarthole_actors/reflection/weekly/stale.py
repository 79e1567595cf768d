"""The active workspaces that nobody has touched for a while."""

from collections.abc import Iterable
from datetime import date
from typing import Literal, NamedTuple

from smarthole_actors.reflection.weekly.survey import Workspace

STALE_AFTER_DAYS = 7
ABANDONED_AFTER_DAYS = 30


class Stale(NamedTuple):
    workspace: Workspace
    updated: date
    days: int
    suggestion: Literal["close", "on-hold"]


def stale_workspaces(workspaces: Iterable[Workspace], day: date) -> list[Stale]:
    """As of `day`, the stalest first."""
    rows = []
    for workspace in workspaces:
        updated, artifact = workspace.updated, workspace.last_artifact
        if workspace.active and updated and (age := (day - updated).days) > STALE_AFTER_DAYS:
            is_recent = artifact is not None and (day - artifact).days <= ABANDONED_AFTER_DAYS
            rows.append(Stale(workspace, updated, age, "on-hold" if is_recent else "close"))
    return sorted(rows, key=lambda row: (-row.days, row.workspace.path))
