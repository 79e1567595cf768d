"""Fits a conversation into a request: old tool results shrink first, then old turns are folded."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from smarthole_actors.agent.prompting import (
    TOOL_RESULT_LIMIT,
    TRIMMED_LIMIT,
    Transcript,
    refused_messages,
    system_prompt_for,
)
from smarthole_actors.agent.rounds import Round, Sight, Window, next_number, record_of
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import (
    AttachmentRefused,
    ContextOverflow,
    InvalidModelOutput,
    StorageError,
)
from smarthole_actors.llm.attachments import PDF, is_text, media_type
from smarthole_actors.llm.json_values import dump
from smarthole_actors.llm.protocol import (
    AssistantMessage,
    Completion,
    ModelMessage,
    OnText,
    Request,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from smarthole_actors.llm.shrinking import MAX_SHRINKS, room_after, summarise, summary_length
from smarthole_actors.records import Attachment, Message
from smarthole_actors.text import shorten

# In base64, more would pass the providers' limit on a request.
FILE_BYTES_IN_A_REQUEST = 20 * 1024 * 1024
_LEFT_OUT = "[There is no room to show you the earlier messages beside this one.]"
_CHARACTERS_OF_A_PICTURE = 6_000
_BUDGET_FOR_A_SUMMARY = 1_000
_LARGEST_SUMMARY_CALL = 200_000


class Fitter:
    """Calls the model for one turn, with as much of the conversation as it takes.

    Attributes:
        window: The one that the last answer came with. A call that fails leaves it alone, so a
            message that can never fit costs the conversation nothing.
    """

    def __init__(self, turn: Turn, system: str, tools: Sequence[ToolSpec], budget: int) -> None:
        self.window = _stored_window(turn.history, turn.settings.model)
        self._turn = turn
        self._system = system
        self._tools = tools
        self._budget = budget
        self._history = turn.history
        self._refused = refused_messages(self._history)
        references = (each.id for message in turn.messages for each in message.attachments)
        self._files = dict(zip(references, turn.attachments, strict=True))

    async def complete(self, rounds: Sequence[Round], on_text: OnText) -> tuple[Completion, Sight]:
        window, last = await self._load_files(self.window), None
        for _ in range(MAX_SHRINKS):
            window, request, sight = await self._fit(window, rounds)
            if request == last:  # There is nothing left to take out, unless by a smaller room.
                window = replace(window, room=(window.room or 0) // 2 or 1)
                continue
            try:
                completion = await self._turn.model.complete(last := request, on_text)
            except ContextOverflow as overflow:
                refusal = overflow
                window = replace(window, room=room_after(overflow, _request_size(request)) or 1)
            except AttachmentRefused:
                # It may be an earlier message's, from before a change of model.
                sent = sum(
                    len(m.attachments) for m in request.messages if isinstance(m, UserMessage)
                )
                if sent <= len(self._turn.attachments):
                    raise
                window = replace(window, trimmed=len(self._history))
            else:
                room = window.room and max(window.room, _request_size(request))
                self.window = replace(window, room=room)
                return completion, sight
        raise ContextOverflow(
            f"This message does not fit the model's context, even without earlier ones. {refusal}",
            limit=refusal.limit,
            tokens=refusal.tokens,
            status=refusal.status,
        )

    async def _load_files(self, window: Window) -> Window:
        sizes = [each.size for m in self._history[window.trimmed :] for each in m.attachments]
        own = sum(len(each.content) for each in self._turn.attachments)
        if sizes and sum(sizes) + own > FILE_BYTES_IN_A_REQUEST:
            return replace(window, trimmed=len(self._history))
        for message in self._history[window.trimmed :]:
            for reference in () if message.id in self._refused else message.attachments:
                if reference.id not in self._files:
                    with suppress(StorageError):  # The model is told that it is not shown.
                        self._files[reference.id] = await self._turn.load_attachment(reference)
        return window

    async def _fit(self, window: Window, rounds: Sequence[Round]) -> tuple[Window, Request, Sight]:
        number, end = next_number(rounds), len(self._history)
        system, notes = system_prompt_for(self._turn, self._system, window.room)
        request, budget, limit = (
            Request((), system, self._tools, notes=notes),
            self._budget,
            TOOL_RESULT_LIMIT,
        )
        if window.room is not None:
            room = window.room - _request_size(request)
            notice = [UserMessage(_LEFT_OUT)] if self._history else []
            if _size(least := self._with_this_turn(notice, rounds, TRIMMED_LIMIT)) > room:
                sight = Sight(number, end, end, end, TRIMMED_LIMIT)
                return window, replace(request, messages=least), sight
            # This turn's results may not crowd out all that came before.
            trimmed = self._earlier(replace(window, trimmed=end))
            for_this_turn = room - min(_size(trimmed), room // 3)
            while (
                size := _size(self._with_this_turn((), rounds, limit))
            ) > for_this_turn and limit > TRIMMED_LIMIT:
                limit = max(limit * 3 // 4, TRIMMED_LIMIT)
            budget = min(budget, room - size)
        if _size(earlier := self._earlier(window)) > budget:
            window = await self._narrowed(window, budget)
            earlier = self._earlier(window)
        request = replace(request, messages=self._with_this_turn(earlier, rounds, limit))
        return window, request, Sight(number, end, window.folded, window.trimmed, limit)

    async def _narrowed(self, window: Window, budget: int) -> Window:
        """Each step frees more than it must, so that the next turns keep their prefix."""
        end = len(self._history)
        starts = [n for n in range(window.folded, end) if self._history[n].role != "assistant"]
        last_turn = starts[-1] if starts else end
        for trimmed in (last_turn, end):
            window = replace(window, trimmed=max(window.trimmed, trimmed))
            if _size(self._earlier(window)) <= budget * 0.8:
                return window

        summarises = self._budget >= _BUDGET_FOR_A_SUMMARY
        room = min(window.room or _LARGEST_SUMMARY_CALL, max(2 * budget, _BUDGET_FOR_A_SUMMARY))
        left, folded, size = budget - summarises * summary_length(room), end, 0
        for start in reversed(starts):
            size += _size(self._between(start, folded, window))
            if size > (left if start == last_turn or not summarises else left // 2):
                break
            folded = start
        summary = ""
        if summarises:
            summary = await self._summary(window, folded, summary_length(room))
        last_folded = self._history[folded - 1].id if folded else ""
        return replace(window, folded=folded, last_folded=last_folded, summary=summary)

    async def _summary(self, window: Window, end: int, length: int) -> str:
        text = "\n".join(map(_as_prose, self._between(window.folded, end, window)))
        room = window.room or _LARGEST_SUMMARY_CALL
        with suppress(InvalidModelOutput, ContextOverflow):
            return await summarise(self._turn.model, window.summary, text, room, length)
        # A model that will not summarise must not block the conversation.
        return shorten(f"{window.summary}\n{text}".strip(), length)

    def _earlier(self, window: Window) -> list[ModelMessage]:
        messages = self._between(window.folded, len(self._history), window)
        if window.summary:
            messages.insert(
                0, UserMessage(f"[A summary of this conversation's start]\n{window.summary}")
            )
        return messages

    def _between(self, start: int, end: int, window: Window) -> list[ModelMessage]:
        transcript = Transcript(self._turn.key, self._files)
        for index, message in enumerate(self._history[start:end], start):
            transcript.add(
                message, trimmed=index < window.trimmed, refused=message.id in self._refused
            )
        return transcript.messages

    def _with_this_turn(
        self, earlier: Sequence[ModelMessage], rounds: Sequence[Round], limit: int
    ) -> tuple[ModelMessage, ...]:
        transcript = Transcript(self._turn.key, self._files, earlier)
        for message in self._turn.messages:
            transcript.add(message)
        transcript.add_rounds(rounds, self._turn.tool_calls, limit, pending=False)
        return tuple(transcript.messages)


def _stored_window(history: Sequence[Message], model: str) -> Window:
    records = filter(None, map(record_of, reversed(history)))
    window = next((record.window for record in records if record.window), Window(model))
    last_folded = [each.id for each in history[window.folded - 1 : window.folded]]
    if window.folded and last_folded != [window.last_folded]:
        return Window(model)  # Messages were removed, and the summary may tell of them.
    return window if window.model == model else replace(window, model=model, room=None)


def _as_prose(message: ModelMessage) -> str:
    if isinstance(message, AssistantMessage):
        calls = (
            f"[calls {c.name} {shorten(dump(c.arguments), TRIMMED_LIMIT)}]"
            for c in message.tool_requests
        )
        return " ".join(["Assistant:", message.text, *calls])
    if isinstance(message, ToolResult):
        return f"Tool {'error' if message.is_error else 'result'}: {message.text}"
    return f"User: {message.text}"


def _request_size(request: Request) -> int:
    tools = sum(len(tool.description) + len(dump(tool.parameters)) for tool in request.tools)
    return len(request.system) + tools + _size(request.messages)


def _size(messages: Iterable[ModelMessage]) -> int:
    size = 0
    for message in messages:
        size += len(message.text)
        if isinstance(message, AssistantMessage):
            size += sum(len(repr(call)) for call in message.tool_requests)
        elif isinstance(message, UserMessage):
            size += sum(map(_file_size, message.attachments))
    return size


def _file_size(file: Attachment) -> int:
    """A guess at how much text would take the same room. The model's refusals correct it."""
    if is_text(file):
        return len(file.content)
    return _CHARACTERS_OF_A_PICTURE + (len(file.content) // 100 if media_type(file) == PDF else 0)
