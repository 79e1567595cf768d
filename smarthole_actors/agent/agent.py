"""The built-in responder: a loop of model rounds and tool calls, each a step of its turn."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import TypeAdapter

from smarthole_actors.agent.calling import Caller
from smarthole_actors.agent.fitting import Fitter
from smarthole_actors.agent.memories import MEMORY_TOOLS
from smarthole_actors.agent.rounds import (
    Round,
    Sight,
    TurnRecord,
    Window,
    keep,
    next_number,
    spoken,
)
from smarthole_actors.agent.sight import SIGHT
from smarthole_actors.agent.tools import ToolFunction, ToolWithSchema, end_conversation, with_schema
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import (
    AttachmentRefused,
    ContextOverflow,
    InvalidModelOutput,
    InvalidSettings,
    ModelError,
    ToolCallRejected,
)
from smarthole_actors.llm.json_values import portable
from smarthole_actors.llm.protocol import Completion
from smarthole_actors.records import Json

DEFAULT_SYSTEM_PROMPT = (
    "You are a helpful assistant. Answer briefly, and use a tool where one fits. "
    "When the user says goodbye or has nothing more, call end_conversation."
)
MAX_CORRECTIONS = 2
CUT_MARK = "\n\n[This answer was cut off at the model's output limit.]"

_CUT_CALL = (
    "Not run: the output limit cut this call off. Make it again with less in it, in several "
    "calls if need be."
)
_CUT_TEXT = "[The output limit cut your answer. Go on exactly where it stops, and repeat nothing.]"
_EMPTY = "[Your answer was empty. Write your reply to the user now.]"
_MEMORY_TOOLS = {tool.spec.name: tool for tool in map(with_schema, MEMORY_TOOLS)}


class Agent:
    """A responder that answers with the runtime's model, and calls tools on the way.

    Args:
        system_prompt: Stands first in every request.
        tools: Typed async functions. A docstring describes one to the model, and a parameter of
            type `Turn` gets the turn. `end_conversation` is always on offer.
        max_tool_rounds: A turn fails if the model still asks for tools after this many rounds.
        history_budget: How many characters of history a request carries at most. Past that, old
            tool results are shortened, and then the oldest turns are summarised.
    """

    def __init__(
        self,
        *,
        system_prompt: str = DEFAULT_SYSTEM_PROMPT,
        tools: Iterable[ToolFunction | ToolWithSchema] = (),
        max_tool_rounds: int = 10,
        history_budget: int = 400_000,
    ) -> None:
        if max_tool_rounds < 1 or history_budget < 0:
            raise InvalidSettings("max_tool_rounds is at least 1, and history_budget at least 0.")
        self._system_prompt = system_prompt
        self._max_tool_rounds = max_tool_rounds
        self._history_budget = history_budget
        self._tools: dict[str, ToolWithSchema] = {}
        for tool in map(with_schema, (end_conversation, *tools)):
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise InvalidSettings(f"Two tools are named {tool.spec.name}. Rename one.")

    def __str__(self) -> str:
        """The prompt and the tools, as a retrospection is shown them."""
        return f"System prompt: {self._system_prompt}\nTools: {', '.join(self._tools)}"

    async def __call__(self, turn: Turn) -> str | None:
        tools = self._tools
        if turn.settings.enable_memories:  # A host's tool of the same name wins.
            tools = _MEMORY_TOOLS | tools
        specs = [tool.spec for tool in tools.values()]
        fitter = Fitter(turn, self._system_prompt, specs, self._history_budget)
        run = _Run(turn, fitter, Caller(turn, tools), self._max_tool_rounds)
        try:
            return await run.reply()
        except ModelError as error:
            is_unfit = isinstance(error, ContextOverflow | AttachmentRefused)
            is_suspect = bool(turn.attachments) and error.status in (400, 415, 422)
            run.record.refused = not run.record.rounds and (is_unfit or is_suspect)
            raise
        finally:
            keep(turn, run.record)


@dataclass(frozen=True, slots=True)
class _Answer:
    """What the step of one round leaves. `rejection` is why the provider threw out its call."""

    completion: Completion
    window: Window | None = None
    rejection: str | None = None
    sight: Sight | None = None


_ANSWER = TypeAdapter(_Answer)


class _Run:
    """One turn of the agent. After a crash it runs again, and its finished steps lead it here."""

    def __init__(self, turn: Turn, fitter: Fitter, caller: Caller, max_tool_rounds: int) -> None:
        self.record = TurnRecord()
        self._rounds = self.record.rounds
        self._turn = turn
        self._fitter = fitter
        self._caller = caller
        self._max_tool_rounds = max_tool_rounds
        self._tool_rounds = self._corrections = 0
        self._is_cut = False

    async def reply(self) -> str | None:
        goes_on, decision = True, self._turn.decision
        if decision is not None and (resumed := self._caller.resumed_round(decision)):
            self._rounds.append(resumed)
            self._turn.context[SIGHT] = resumed.sight
            goes_on = await self._caller.resume(resumed.calls, decision)
        while goes_on:
            goes_on = await self._round()
        if self._is_cut:
            await self._turn.emit(CUT_MARK)
            return spoken(self._rounds) + CUT_MARK
        return spoken(self._rounds) or None

    async def _round(self) -> bool:
        """Get one answer and act on it. Returns whether the model is to answer again."""
        answer = _ANSWER.validate_python(await self._turn.step("model", self._ask))
        if answer.window is not None:
            self.record.window = self._fitter.window = answer.window
        completion, cut_call = answer.completion, answer.completion.cut_call
        this = Round(
            next_number(self._rounds),
            completion.refusal or completion.text,
            completion.tool_requests + ((cut_call,) if cut_call else ()),
            completion.provider_state,
            continues=self._is_cut,
            sight=answer.sight,
        )
        self._rounds.append(this)
        if answer.rejection is not None:
            this.notice = f"[Your tool call was rejected, and did not run: {answer.rejection}]"
            return self._correct(f"The provider rejected the model's tool call: {answer.rejection}")
        if this.calls:
            self._is_cut = False
            return await self._use_tools(this, completion)
        if this.text.strip():
            self._is_cut = completion.stop == "length"
            if self._is_cut and self._corrections < MAX_CORRECTIONS:
                this.notice, self._corrections = _CUT_TEXT, self._corrections + 1
            return bool(this.notice)
        if self._is_cut or self._has_said_goodbye():
            return False
        if completion.stop == "length":
            raise ModelError(
                "The model ran out of tokens before it answered. Raise max_output_tokens."
            )
        this.notice = _EMPTY
        return self._correct("The model's answer was empty.")

    async def _use_tools(self, this: Round, completion: Completion) -> bool:
        self._tool_rounds += bool(completion.tool_requests)
        if self._tool_rounds > self._max_tool_rounds:
            raise ModelError(
                f"The model still asked for tools after {self._max_tool_rounds} rounds. "
                "Raise Agent(max_tool_rounds=) if the task needs more."
            )
        self._turn.context[SIGHT] = this.sight
        if not await self._caller.run(completion.tool_requests, this.number):
            # What is left of a cut call must not wait with the others, or it would run.
            this.calls = completion.tool_requests
            return False
        if (cut_call := completion.cut_call) is None:
            self._corrections = 0
            return True
        self._caller.record(cut_call, this.number, error=_CUT_CALL)
        return self._correct(
            f"The output limit cut off the model's call of {cut_call.name}. "
            "Raise max_output_tokens."
        )

    def _correct(self, fault: str) -> bool:
        self._corrections += 1
        if self._corrections > MAX_CORRECTIONS:
            raise InvalidModelOutput(f"{fault} It was asked {self._corrections} times.")
        return True

    def _has_said_goodbye(self) -> bool:
        """A model that took its leave as it ended the conversation has nothing to add."""
        return any(
            each.text.strip() and [call.name for call in each.calls] == [end_conversation.__name__]
            for each in self._rounds[-2:]
        )

    async def _ask(self) -> Json:
        gap = "\n\n" if spoken(self._rounds) and not self._is_cut else ""
        has_spoken, window = False, self._fitter.window

        async def say(piece: str) -> None:
            nonlocal has_spoken
            if piece:
                piece, has_spoken = piece if has_spoken else gap + piece, True
                await self._turn.emit(piece)

        sight = rejection = None
        try:
            completion, sight = await self._fitter.complete(self._rounds, say)
        except ToolCallRejected as rejected:
            completion, rejection = Completion(), rejected.reason
        if completion.stop == "refusal" and not completion.refusal:
            raise ModelError("The model declined to answer.")
        if not has_spoken:  # A refusal, or a model that does not stream.
            await say(completion.refusal or completion.text)
        changed = None if self._fitter.window == window else self._fitter.window
        answer = _Answer(
            completion, changed, rejection, sight if completion.tool_requests else None
        )
        return portable(_ANSWER.dump_python(answer, exclude_defaults=True, warnings=False))
