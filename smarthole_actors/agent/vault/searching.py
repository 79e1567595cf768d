"""Searches the notes for a regular expression, within a time limit."""

import json
import subprocess
import sys
from pathlib import Path

from smarthole_actors.agent.vault.fence import Fence
from smarthole_actors.agent.vault.globs import Glob
from smarthole_actors.agent.vault.notes import SIZE_LIMIT
from smarthole_actors.agent.vault.reading import find
from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.records import Json
from smarthole_actors.text import counted

SEARCH_SECONDS = 5.0

_MATCHER = Path(__file__).with_name("matcher.py")


def search(fence: Fence, pattern: str, file_pattern: str, context: int, most: int) -> str:
    found, notices = find(fence, fence.root, Glob(file_pattern))
    files = [(each.name, each.path) for each in found if not each.is_folder]
    if not files:
        return "\n".join([f"No file matches {file_pattern}. Use **/ for subfolders.", *notices])
    # One more than is shown tells whether there are more.
    request = {"pattern": pattern, "files": files, "context": context, "most": most + 1}
    results, finished = _run_matcher(request)
    if results and "error" in results[0]:
        raise InvalidInput(f"The pattern is not a regular expression: {results[0]['error']}.")
    if not finished:
        stopped = f"The search was stopped after {SEARCH_SECONDS:g} s. Simplify the pattern."
        if not results:
            raise InvalidInput(stopped)
        notices.append(f"[{stopped}]")
    if len(results) > most:
        notices.append("[More files match. Raise max_results, or narrow the search.]")
    blocks = ["\n".join([each["name"], *each["rows"]]) for each in results[:most]]
    return "\n\n".join([*(blocks or [f"No match in {counted(len(files), 'file')}."]), *notices])


def _run_matcher(request: dict[str, Json]) -> tuple[list[dict[str, Json]], bool]:
    """What it printed, and whether it finished in time."""
    request |= {"seconds": SEARCH_SECONDS, "size_limit": SIZE_LIMIT}
    try:
        output = subprocess.run(
            [sys.executable, "-I", "-S", _MATCHER],
            input=json.dumps(request).encode(),
            capture_output=True,
            timeout=SEARCH_SECONDS,
            check=True,
        ).stdout
        finished = True
    except subprocess.TimeoutExpired as expired:
        output, finished = expired.stdout or b"", False
    except subprocess.CalledProcessError as failed:
        raise StorageError(f"The search broke off, with status {failed.returncode}.") from failed
    *whole_lines, _ = output.split(b"\n")
    return [json.loads(line) for line in whole_lines], finished
