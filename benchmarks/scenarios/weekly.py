import json
from datetime import date, timedelta
from pathlib import Path

import anyio

from benchmarks.contenders.ours import scratch_settings
from benchmarks.measuring import Figures, require, stopwatch, watch_stalls
from smarthole_actors.llm import Completion, OnText, Request
from smarthole_actors.llm.pool import warm_up
from smarthole_actors.reflection.weekly import review

_MONDAY = date(2026, 1, 12)
_NOTES_PER_WORKSPACE = 10
_PROSE = "The team weighed the options, and wrote down what spoke for each of them. " * 20


class _InstantModel:
    """Finds one theme in every workspace, and one habit in all of the journal."""

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        material, answer = json.loads(request.messages[0].text), {}
        if "Name up to" in request.system:
            folders = sorted({note["workspace"] for note in material})
            same = {"name": "Storage", "summary": "Where the data goes.", "anchor": ""}
            answer["themes"] = [{**same, "workspace": f, "conclusion": f"Use {f}"} for f in folders]
        elif "themes" in material:
            numbers = [int(theme["number"]) for theme in material["themes"]]
            same = {"name": "Storage", "summary": "Where the data goes.", "action": "integrate"}
            answer["groups"] = [{**same, "members": numbers, "conflicting": numbers[:2]}]
        else:
            sources = [note["path"] for note in material["notes"]]
            answer["candidates"] = [{"observation": "Weighs options.", "sources": sources}]
        return Completion(json.dumps(answer))


def _write_vault(root: Path, notes: int) -> int:
    """Ten notes to a workspace, from the last ten weeks. Returns how many workspaces are stale."""
    stale = 0
    for number in range(notes // _NOTES_PER_WORKSPACE):
        day = _MONDAY - timedelta(weeks=number % 10)
        stale += day != _MONDAY
        files = {
            f"workspace/w{number}/_workspace.md": f"name: Workspace {number}\nstatus: active",
            **{f"workspace/w{number}/00{n}-note.md": "type: research" for n in range(1, 6)},
            f"workspace/w{number}/006-choice.md": "type: decision",
            f"tasks/t{number}/_task.md": "type: task\nstatus: done",
            **{f"inbox/journal/{day}-{number:05}{n}.md": "organized: false" for n in range(2)},
        }
        for path, fields in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(
                f"---\ncreated: {day}T10:00+09:00\n{fields}\nmentions: [projects/p{number}]\n---\n"
                f"\n# Note {number}\n\n## Decision\n\n{_PROSE}\n",
                encoding="utf-8",
            )
    return stale


async def review_a_week(notes: int) -> Figures:
    """From the call until all three files are on disk, with a model that takes no time."""
    stall = [0.0]
    await warm_up()
    async with scratch_settings() as settings, anyio.create_task_group() as tasks:
        stale = _write_vault(Path(str(settings.vault)), notes)
        with stopwatch(notes) as figures:
            tasks.start_soon(watch_stalls, stall)
            result = await review(settings, _MONDAY, model=lambda _: _InstantModel())
        tasks.cancel_scope.cancel()
    found = (result.themes, result.contradictions, result.decisions, result.observations)
    require(found == (1, 1, 7, 1) and result.stale_workspaces == stale, "the report is wrong")
    require(not any("failed" in warning for warning in result.warnings), "an actor failed")
    return {**figures, "longest_stall_ms": stall[0] * 1e3}
