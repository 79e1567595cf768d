"""Which tool calls a model had before it when it answered, for tools that must not assume more."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from smarthole_actors.agent.prompting import TOOL_RESULT_LIMIT, TRIMMED_LIMIT
from smarthole_actors.agent.rounds import Sight
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.records import ToolCall

Shown: TypeAlias = Literal["whole", "shortened", "left out", "not yet"]

SIGHT = "agent_sight"
"""The entry of `turn.context` with the `Sight` of the round whose calls are running."""


def calls_as_shown(turn: Turn) -> Iterator[tuple[ToolCall, Shown]]:
    """The conversation's calls so far. Under another responder, all count as shown whole."""
    sight = turn.context.get(SIGHT)
    replies = [(n, m.tool_calls) for n, m in enumerate(turn.history) if m.role == "assistant"]
    replies.append((len(turn.history), turn.tool_calls))
    if not isinstance(sight, Sight):
        yield from ((call, "whole") for _, calls in replies for call in calls)
        return
    # A call that waited for approval was asked for in an earlier turn than this one.
    asking = next((index for index, _ in replies if index >= sight.earlier), len(turn.history))
    for index, calls in replies:
        limit = TRIMMED_LIMIT if index < sight.trimmed else TOOL_RESULT_LIMIT
        limit = sight.limit if index == asking else limit
        for call in calls:
            if (index, call.round or 0) >= (asking, sight.round):
                yield call, "not yet"
            elif index < sight.folded:
                yield call, "left out"
            else:
                yield call, "whole" if len(call.result or "") <= limit else "shortened"
