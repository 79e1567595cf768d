"""Runs the calls that a model asks for, each at most once, and holds those that need approval."""

from collections.abc import Mapping
from dataclasses import dataclass

from smarthole_actors.actors.loops import is_failure
from smarthole_actors.agent.rounds import RESUMED, Round, record_of
from smarthole_actors.agent.tools import ToolWithSchema, end_conversation
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidInput
from smarthole_actors.llm.history import universal_id
from smarthole_actors.llm.protocol import ToolRequest
from smarthole_actors.records import Decision
from smarthole_actors.telemetry import tool_span

UNKNOWN_OUTCOME = (
    "The program stopped during this call, so its outcome is unknown. It was not run again. "
    "Check whether it took effect before you repeat it."
)
_STOPPED = "Stopped before it finished. It may have had an effect."
_AFTER_DENIAL = "Not run, since the call before it was denied. Call it again if it is still right."


@dataclass(frozen=True, slots=True)
class Caller:
    turn: Turn
    tools: Mapping[str, ToolWithSchema]

    async def run(self, calls: tuple[ToolRequest, ...], number: int) -> bool:
        """Run the calls of round `number` in order. Returns `False` if one waits for approval."""
        for call in calls:
            tool = self.tools.get(call.name)
            if tool is None or not tool.needs_approval:
                await self._run_once(call, number)
            elif not await self.turn.step("approval", self._ask_approval, tool, call, number):
                return False
        return True

    def resumed_round(self, decision: Decision) -> Round | None:
        """The calls that waited for `decision`, or `None` if the host asked for it itself."""
        call = ToolRequest(universal_id(decision.id), decision.tool, decision.arguments)
        for message in reversed(self.turn.history):
            record = (
                record_of(message) if decision.id in (a.id for a in message.approvals) else None
            )
            if record and record.rounds:
                last = record.rounds[-1]
                waiting = last.calls[
                    sum(each.round == last.number for each in message.tool_calls) :
                ]
                if (
                    waiting
                    and message.approvals[-1].id == decision.id
                    and waiting[0].name == call.name
                ):
                    shown = ToolRequest(waiting[0].id, call.name, call.arguments)
                    return Round(RESUMED, calls=(shown, *waiting[1:]), sight=last.sight)
        # `forget` takes the rounds of a shared chat, and leaves the others' approvals.
        tool = self.tools.get(decision.tool)
        is_ours = tool is not None and tool.needs_approval and isinstance(call.arguments, dict)
        return Round(RESUMED, calls=(call,)) if is_ours else None

    async def resume(self, calls: tuple[ToolRequest, ...], decision: Decision) -> bool:
        """Like `run`, for calls of which the first has been decided."""
        if decision.approved:
            await self._run_once(calls[0], RESUMED)
            return await self.run(calls[1:], RESUMED)
        denial = f"Not run: the approval was denied. {decision.reason or ''}"
        self.record(calls[0], RESUMED, error=denial.rstrip())
        for call in calls[1:]:
            self.record(call, RESUMED, error=_AFTER_DENIAL)
        return True

    def record(
        self,
        call: ToolRequest,
        number: int,
        *,
        result: object = None,
        error: str | BaseException | None = None,
    ) -> None:
        arguments = call.arguments if call.malformed is None else call.malformed
        self.turn.record_tool_call(
            call.name, arguments, result=result, error=error, id=call.id, round=number
        )

    async def _ask_approval(self, tool: ToolWithSchema, call: ToolRequest, number: int) -> bool:
        """Returns `True` if the call is settled already, since nobody need be asked about it."""
        try:
            self._tool_for(call)
            if tool.check is not None:
                tool.check(call.arguments)
            if any(
                (a.tool, a.arguments) == (call.name, call.arguments) for a in self.turn.approvals
            ):
                raise InvalidInput("Not run: the same call already waits for approval.")
            self.turn.request_approval(call.name, call.arguments)
        except InvalidInput as refusal:
            self.record(call, number, error=refusal)
            return True
        return False

    async def _run_once(self, call: ToolRequest, number: int) -> None:
        async def attempt() -> int:
            return self.turn.attempt

        began_in = self.turn.attempt
        if call.name != end_conversation.__name__:  # That one acts on the turn alone.
            began_in = await self.turn.step("call begins", attempt)
        await self.turn.step("call", self._call, call, number, began_in != self.turn.attempt)

    async def _call(self, call: ToolRequest, number: int, had_begun: bool) -> None:
        if had_begun:
            self.record(call, number, error=UNKNOWN_OUTCOME)
            return
        result: object = None
        error: str | BaseException | None = _STOPPED
        with tool_span(call.name, call.id):
            try:
                result, error = await self._tool_for(call).call(call.arguments, self.turn), None
            except BaseException as failure:
                if not is_failure(failure):
                    raise
                error = failure
            finally:
                self.record(call, number, result=result, error=error)

    def _tool_for(self, call: ToolRequest) -> ToolWithSchema:
        if call.name not in self.tools:
            raise InvalidInput(f"There is no tool {call.name}. Use: {', '.join(self.tools)}.")
        if call.malformed is not None:
            raise InvalidInput("The arguments must be one JSON object.")
        return self.tools[call.name]
