"""The wire format of OpenAI's Responses API, used so that the server stores nothing."""

from collections.abc import Sequence

from smarthole_actors.llm.answer import PartialAnswer, PartialCall
from smarthole_actors.llm.attachments import PDF, as_data_url, media_type
from smarthole_actors.llm.failures import reported
from smarthole_actors.llm.history import UserTurn, result_text
from smarthole_actors.llm.json_values import dump, string
from smarthole_actors.llm.protocol import AssistantMessage, ToolRequest, Usage
from smarthole_actors.records import Attachment, Json


def input_items(turns: Sequence[UserTurn | AssistantMessage]) -> list[Json]:
    return [
        item
        for turn in turns
        for item in (_user_items(turn) if isinstance(turn, UserTurn) else _assistant_items(turn))
    ]


def _user_items(turn: UserTurn) -> list[Json]:
    items: list[Json] = [
        {"type": "function_call_output", "call_id": each.request_id, "output": result_text(each)}
        for each in turn.results
    ]
    if turn.attachments:
        text = [{"type": "input_text", "text": turn.text}] if turn.text else []
        items.append({"role": "user", "content": [*map(_part, turn.attachments), *text]})
    elif turn.text:
        items.append({"role": "user", "content": turn.text})
    return items


def _part(attachment: Attachment) -> Json:
    url = as_data_url(attachment)
    if media_type(attachment) == PDF:
        return {"type": "input_file", "filename": attachment.name or "file.pdf", "file_data": url}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _assistant_items(message: AssistantMessage) -> list[Json]:
    calls = list(message.tool_requests)
    items: list[Json] = []
    for item in message.provider_state or ():
        if item["type"] != "function_call":
            items.append(item)
        elif calls:
            items.append(_call_item(calls.pop(0), item))
    if message.text and not any(item["type"] == "message" for item in items):
        items.append({"role": "assistant", "content": message.text})
    items += [_call_item(call, {}) for call in calls]
    # Reasoning is refused without the item that followed it.
    while items[-1].get("type") == "reasoning":
        items.pop()
    return items


def _call_item(call: ToolRequest, as_it_came: Json) -> Json:
    named = {"type": "function_call", "call_id": call.id, "name": call.name}
    return {"arguments": dump(call.arguments)} | as_it_came | named


class ResponsesAnswer(PartialAnswer):
    def __init__(self, origin: str, *, expects_reasoning: bool) -> None:
        super().__init__(origin, expects_reasoning=expects_reasoning)
        self._items: dict[int, Json] = {}
        self._streamed = False

    def read_event(self, event: Json) -> str:
        match event["type"]:
            case "response.output_text.delta":
                self._streamed = True
                return string(event["delta"])
            case "response.output_item.added" | "response.output_item.done":
                self._items[event["output_index"]] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed":
                status = event["type"].removeprefix("response.")
                text = self.read_document({"status": status} | event["response"])
                self.is_whole = self.is_over = True
                return text
            case "error":
                raise reported(dump(event))
        return ""

    def read_document(self, document: Json) -> str:
        status = document.get("status") or "completed"
        if document.get("error") or status == "failed":
            raise reported(dump({"error": document.get("error") or "The response failed."}))
        if status != "completed":
            self.note_stop((document.get("incomplete_details") or {}).get("reason") or status)
        usage = document.get("usage") or {}
        self.usage = Usage(
            int(usage.get("input_tokens") or 0), int(usage.get("output_tokens") or 0)
        )
        self._items = dict(enumerate(document["output"] or self._items.values()))
        text = "".join(map(self._read_item, self._items.values()))
        return "" if self._streamed else text

    def replay(self) -> Json:
        calls = iter(self.calls)
        items = []
        for item in self._items.values():
            if item["type"] == "function_call" and not next(calls).is_usable:
                items.append(item | {"arguments": "{}"})
            # The server stores nothing, so it could not look up reasoning that has only an id.
            elif (
                item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content")
            ):
                items.append(item)
        if len(items) < len(self._items):
            return [{name: item[name] for name in item if name != "id"} for item in items]
        return items

    def _read_item(self, item: Json) -> str:
        if item["type"] == "function_call":
            call_id, name = string(item.get("call_id")), string(item["name"])
            self.calls.append(PartialCall(call_id, name, [string(item.get("arguments"))]))
        parts = item["content"] if item["type"] == "message" else ()
        self.refusal += [string(part["refusal"]) for part in parts if part["type"] == "refusal"]
        return "".join(string(part["text"]) for part in parts if part["type"] == "output_text")
