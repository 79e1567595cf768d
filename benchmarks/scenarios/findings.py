import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import anyio

from benchmarks.contenders.ours import scratch_settings
from benchmarks.measuring import Figures, require, stopwatch
from smarthole_actors.retrospection.findings import findings

_START = datetime(2026, 1, 1, tzinfo=UTC)
_PROSE = "I have looked at the options, and here is what speaks for each of them. " * 5


def _record(number: int) -> str:
    """Three turns with a tool call each. One conversation in four has an error."""
    messages = []
    for turn in range(3):
        fails = turn == 0 and number % 4 == 0
        result = f"Error: no seats on flight {number}" if fails else _PROSE
        messages += [
            {"role": "user", "content": f"Question {turn} of customer {number}."},
            {"role": "tool", "name": f"tool_{number % 5}_{turn}", "content": result},
            {"role": "assistant", "content": _PROSE},
        ]
    at = _START + timedelta(minutes=10 * number)
    return json.dumps({"time": at.isoformat(), "reward": number % 8 > 0, "messages": messages})


async def rank(conversations: int) -> Figures:
    """From the call until `findings.md` is on disk, without a model. The replay is not timed."""
    async with scratch_settings() as settings:
        log = "\n".join(map(_record, range(conversations))).encode()
        replay = ["replay", "/dev/stdin", "--vault", str(settings.vault)]
        command = [sys.executable, "-m", "smarthole_actors", *replay]
        await anyio.run_process(command, input=log, stdout=subprocess.DEVNULL)
        with stopwatch(conversations) as figures:
            report = await findings(settings)
    (finding,) = report.ranked
    require(finding.conversations == conversations // 4, "the count is wrong")
    require(report.scored == conversations, "scores are missing")
    return figures
