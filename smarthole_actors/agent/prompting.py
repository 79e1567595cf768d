"""Turns a transcript into the messages of a request, valid whatever happened before."""

from collections.abc import Mapping, Sequence
from itertools import groupby, takewhile, zip_longest

from smarthole_actors.agent.rounds import RESUMED, Round, record_of, spoken
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.llm.history import universal_id
from smarthole_actors.llm.json_values import dump
from smarthole_actors.llm.protocol import (
    AssistantMessage,
    ModelMessage,
    ToolRequest,
    ToolResult,
    UserMessage,
)
from smarthole_actors.records import Attachment, Message, ToolCall
from smarthole_actors.text import shorten

TOOL_RESULT_LIMIT = 120_000
TRIMMED_LIMIT = 500

PENDING = "Not run yet: this waits for a person's decision on an approval. You will be told."
_NOT_RUN = "Not run: the turn was stopped first."
_NO_TEXT = "[A message with no text. Whatever came with it cannot be shown to you.]"
# These change at most daily, so they can stand in the part of the prompt that is cached.
_LASTING_NOTES = ("today", "rules")


def system_prompt_for(turn: Turn, base: str, room: int | None) -> tuple[str, str]:
    """The whole system prompt, and the end of it that holds for this turn alone."""
    recorded = _paragraphs([each.text for each in turn.history if _is_instruction(each)])
    # The flow state's bare name is for a host's code. Another entry puts it into words.
    notes = {
        name: note
        for name, note in turn.context.items()
        if isinstance(note, str) and name != "flow_state"
    }
    lasting = [notes.pop(name, "") for name in _LASTING_NOTES]
    pending = [
        f"This call waits for a person's approval: {each.tool} {_brief(each.arguments)}"
        for each in turn.approvals
    ]
    passing = _paragraphs([*notes.values(), *pending])
    recorded = shorten(recorded, room // 4) if room else recorded
    return _paragraphs([base, recorded, *lasting, passing]), passing


class Transcript:
    """Builds the messages. `files` holds the attachments to send, by id. Others are only named."""

    def __init__(
        self, key: str, files: Mapping[str, Attachment], start: Sequence[ModelMessage] = ()
    ) -> None:
        self.messages = list(start)
        self._key = key
        self._files = files
        self._decision: UserMessage | None = None

    def add(self, message: Message, *, trimmed: bool = False, refused: bool = False) -> None:
        if message.role == "assistant":
            self._add_reply(message, TRIMMED_LIMIT if trimmed else TOOL_RESULT_LIMIT)
        elif message.role == "user":
            self.messages.append(self._from_user(message, trimmed or refused, refused))
        elif message.timer is not None:
            marker = f"[The timer {message.timer!r} has fired. The user did not write this.]"
            self.messages.append(UserMessage(f"{marker}\n{message.text}".rstrip()))
        elif (decision := message.decision) is not None:
            verdict = "Approved" if decision.approved else "Denied"
            call = f"{decision.tool} {_brief(decision.arguments)}"
            self._decision = UserMessage(f"[{verdict}: {call}] {decision.reason or ''}".rstrip())
            self.messages.append(self._decision)

    def add_rounds(
        self, rounds: Sequence[Round], calls: Sequence[ToolCall], limit: int, *, pending: bool
    ) -> None:
        """`limit` is the length of a result, and `pending` whether calls without one still wait."""
        for each in rounds:
            made = [call for call in calls if call.round == each.number][: len(each.calls)]
            results = [
                _result(request.id, call, limit)
                if call
                else ToolResult(request.id, PENDING if pending else _NOT_RUN, not pending)
                for request, call in zip_longest(each.calls, made)
            ]
            if each.number == RESUMED and self._settle_in_place(results):
                continue
            if each.text or each.calls:
                self.messages.append(AssistantMessage(each.text, each.calls, each.provider_state))
            self.messages += results
            if each.notice:
                self.messages.append(UserMessage(each.notice))

    def _settle_in_place(self, results: list[ToolResult]) -> bool:
        """If nothing was said since the calls were made, their results simply follow them."""
        waiting = [ToolResult(result.request_id, PENDING) for result in results]
        if self.messages[-len(results) - 1 :] != [*waiting, self._decision]:
            return False
        self.messages[-len(results) - 1 :] = results
        return True

    def _add_reply(self, message: Message, limit: int) -> None:
        record = record_of(message)
        rounds = record.rounds if record else []
        if not message.text.startswith(spoken(rounds)):  # The host has replaced the reply.
            rounds = []
        numbers = {each.number for each in rounds}
        self._rebuild([c for c in message.tool_calls if c.round not in numbers], message.id, limit)
        self.add_rounds(rounds, message.tool_calls, limit, pending=bool(message.approvals))
        rest = message.text.removeprefix(spoken(rounds))
        if rest.strip():
            self.messages.append(AssistantMessage(rest.lstrip("\n") if rounds else rest))

    def _rebuild(self, calls: Sequence[ToolCall], seed: str, limit: int) -> None:
        """For calls whose round was not kept. They may be any provider's, or none's."""
        by_round = groupby(enumerate(calls), lambda pair: pair[1].round or -pair[0])
        for _, group in by_round:
            named = {universal_id(f"{seed} {index}"): call for index, call in group}
            requests = (
                ToolRequest(
                    id_, call.name, call.arguments if isinstance(call.arguments, dict) else {}
                )
                for id_, call in named.items()
            )
            self.messages.append(AssistantMessage(tool_requests=tuple(requests)))
            self.messages += [_result(id_, call, limit) for id_, call in named.items()]

    def _from_user(self, message: Message, without_files: bool, refused: bool) -> UserMessage:
        files = {} if without_files else self._files
        lines = [message.text]
        if refused:
            lines = [
                "[This message could not be sent to you whole.]",
                shorten(message.text, TRIMMED_LIMIT),
            ]
        lines += [
            f"[Attached, but not shown here: {each.name or 'a file'} ({each.media_type})]"
            for each in message.attachments
            if each.id not in files
        ]
        shown = tuple(files[each.id] for each in message.attachments if each.id in files)
        text = "\n".join(filter(str.strip, lines)) or ("" if shown else _NO_TEXT)
        return UserMessage(text if message.user == self._key else f"{message.user}: {text}", shown)


def refused_messages(history: Sequence[Message]) -> set[str]:
    """The ids of messages that the model could not take. They would fail each later turn too."""
    ids: set[str] = set()
    for index, message in enumerate(history):
        if message.status == "failed" and (record := record_of(message)) and record.refused:
            before = (each for each in reversed(history[:index]) if each.status == "failed")
            ids.update(each.id for each in takewhile(lambda each: each.role == "user", before))
    return ids


def _is_instruction(message: Message) -> bool:
    """A timer's text may come from a user or a model, so it never gets the system's voice."""
    return message.role == "system" and message.timer is None and message.decision is None


def _result(request_id: str, call: ToolCall, limit: int) -> ToolResult:
    text = call.result if call.error is None else call.error
    return ToolResult(request_id, shorten(text or "Done.", limit), call.error is not None)


def _brief(arguments: object) -> str:
    return shorten(dump(arguments), TRIMMED_LIMIT)


def _paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(str.strip, parts))
