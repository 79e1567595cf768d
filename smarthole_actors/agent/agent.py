from collections.abc import Iterable

from smarthole_actors.actors.loops import is_failure
from smarthole_actors.agent.prompting import messages_for, result_of, system_prompt_for
from smarthole_actors.agent.tools import Tool, ToolFunction, ToolWithSchema, end_conversation
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidInput, InvalidSettings, ModelError
from smarthole_actors.llm.protocol import Completion, Request, ToolRequest, ToolResult

DEFAULT_SYSTEM_PROMPT = (
    "You are a helpful assistant. Answer briefly, and use a tool where one fits. "
    "When the user says goodbye or has nothing more, call end_conversation."
)


class Agent:
    """A responder that answers with the runtime's model, and calls tools on the way.

    Args:
        system_prompt: Stands first in every request.
        tools: Typed async functions. A docstring describes one to the model, and a parameter of
            type `Turn` gets the turn. `end_conversation` is always on offer.
        max_tool_rounds: A turn fails if the model still asks for tools after this many rounds.
        history_budget: How many characters of the latest history a request carries.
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
        self._tools: dict[str, Tool | ToolWithSchema] = {}
        for given in (end_conversation, *tools):
            tool = given if isinstance(given, ToolWithSchema) else Tool(given)
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise InvalidSettings(f"Two tools are named {tool.spec.name}. Rename one.")

    def __str__(self) -> str:
        """The prompt and the tools, as a retrospection is shown them."""
        return f"System prompt: {self._system_prompt}\nTools: {', '.join(self._tools)}"

    async def __call__(self, turn: Turn) -> str | None:
        if not turn.text.strip():
            return None
        system = system_prompt_for(turn, self._system_prompt)
        messages = messages_for(turn, self._history_budget)
        specs = [tool.spec for tool in self._tools.values()]
        speech = _Speech(turn)
        for round_number in range(self._max_tool_rounds + 1):
            completion = await speech.complete(Request(tuple(messages), system, specs))
            if not completion.tool_requests:
                return speech.text()
            if round_number < self._max_tool_rounds:
                messages.append(completion.as_message())
                messages += [await self._use(each, turn) for each in completion.tool_requests]
        raise ModelError(
            f"The model still asked for tools after {self._max_tool_rounds} rounds. "
            "Raise Agent(max_tool_rounds=) if the task needs more."
        )

    async def _use(self, request: ToolRequest, turn: Turn) -> ToolResult:
        result: object = None
        error: str | BaseException | None = "Stopped before it finished. It may have had an effect."
        try:
            result, error = await self._tool_for(request).call(request.arguments, turn), None
        except BaseException as failure:
            if not is_failure(failure):
                raise
            error = failure
        finally:
            arguments = request.arguments if request.malformed is None else request.malformed
            call = turn.record_tool_call(request.name, arguments, result=result, error=error)
        return result_of(request.id, call)

    def _tool_for(self, request: ToolRequest) -> Tool | ToolWithSchema:
        if request.name not in self._tools:
            raise InvalidInput(f"There is no tool {request.name}. Use: {', '.join(self._tools)}.")
        if request.malformed is not None:
            raise InvalidInput("The arguments must be one JSON object.")
        return self._tools[request.name]


class _Speech:
    """Everything that the model says in a turn: streamed as it comes, a paragraph per round."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._pieces: list[str] = []
        self._round_has_spoken = False

    def text(self) -> str | None:
        text = "".join(self._pieces)
        return text if text.strip() else None

    async def complete(self, request: Request) -> Completion:
        self._round_has_spoken = False
        completion = await self._turn.model.complete(request, self._say)
        if completion.stop == "refusal" and not completion.refusal:
            raise ModelError("The model declined to answer.")
        if not self._round_has_spoken:  # A refusal, or a model that does not stream.
            await self._say(completion.refusal or completion.text)
        if completion.stop == "length" and not (self._round_has_spoken or completion.tool_requests):
            raise ModelError(
                "The model ran out of tokens before it answered. Raise max_output_tokens."
            )
        return completion

    async def _say(self, piece: str) -> None:
        if piece:
            if self._pieces and not self._round_has_spoken:
                piece = "\n\n" + piece
            self._round_has_spoken = True
            self._pieces.append(piece)
            await self._turn.emit(piece)
