"""Finds the conversation in a JSON value: bare, in a request's body, or deeper in a wrapper."""

import json
from collections.abc import Iterator, Sequence

from smarthole_actors.records import Json
from smarthole_actors.text import one_line
from smarthole_actors.transcripts.formats import chatgpt, is_message, read_message, sharegpt
from smarthole_actors.transcripts.items import (
    HISTORIES,
    Item,
    Record,
    as_object,
    decoded,
    field_of,
    listed,
    time_in,
)
from smarthole_actors.transcripts.recording import UnusableRecord

NO_CONVERSATION = "No conversation in a known format was found"

_DEEPEST = 5
_LISTS = (*HISTORIES, "input", "prompt", "history", "chosen")
_ANSWERS = ("response", "response_body", "output", "outputs", "completion", "chosen")
_INSIDE_ANSWERS = ("body", "output_body_json", "choices", "candidates", "message", "messages")
_SYSTEM = ("system", "system_prompt", "system_instruction", "instructions")
_USER = ("user", "user_id", "username", "end_user", "customer_id", "safety_identifier")


def find_records(value: Json) -> list[Record | UnusableRecord]:
    """Raises `UnusableRecord` if there is none. One that is bad spoils no other."""
    if isinstance(value, list):
        value = {"messages": value}
    if not isinstance(value, dict):
        raise UnusableRecord(
            f"The record should be an object, not {one_line(json.dumps(value), 40)}."
        )
    if found := list(_search(value, ())):
        return found
    keys = one_line(", ".join(value), 80) or "none"
    raise UnusableRecord(
        f'{NO_CONVERSATION}: there is no "messages" list, and the keys are {keys}.'
    )


def describe(record: Record, holders: Sequence[Json]) -> Record:
    """Fill in what the objects around a conversation say about it, the innermost first."""
    places = [
        place
        for holder in holders
        for place in (holder, field_of(holder, "metadata", "meta", "info", "request_metadata"))
        if isinstance(place, dict)
    ]

    def first(*names: str) -> Json:
        return next((v for place in places if (v := field_of(place, *names)) is not None), None)

    record.title = record.title or first("title")
    record.user = record.user or first(*_USER)
    record.at = record.at or next(filter(None, map(time_in, places)), None)
    score = first("reward", "score", "rating")
    record.score = record.score if score is None else score
    return record


def _search(holder: dict[str, Json], around: tuple[Json, ...]) -> Iterator[Record | UnusableRecord]:
    holders = (holder, *around)
    try:
        record = chatgpt.record(holder) or _record_in(holder, around)
    except UnusableRecord as fault:
        yield fault
        return
    if record is not None:
        yield describe(record, holders)
    elif len(around) < _DEEPEST:
        # Of a request and its response, the request has the history.
        for name in sorted(holder, key=lambda name: name.lower() in _ANSWERS):
            inner = _opened(holder[name])
            if isinstance(inner, dict) and name.lower() in _ANSWERS and _any_request(holder):
                continue
            for each in listed(inner):
                if isinstance(each, dict):
                    # A list's own title or score is not that of each record in it.
                    yield from _search(each, holders if each is inner else ({},) * len(holders))
                elif isinstance(each, list) and each and is_message(each[0]):
                    yield from _search({name: each}, ({},) * len(holders))


def _any_request(holder: dict[str, Json]) -> bool:
    others = {name: value for name, value in holder.items() if name.lower() not in _ANSWERS}
    return next(_search(others, ()), None) is not None


def _record_in(holder: dict[str, Json], around: tuple[Json, ...]) -> Record | None:
    name, messages = _messages_in(holder)
    if messages is None:
        return None
    items = _items(messages, name)
    system = field_of(holder, *_SYSTEM) or field_of(holder.get("config"), "system_instruction")
    if system and not (items and items[0].role == "system" and items[0].parts == [system]):
        items.insert(0, Item("system", listed(as_object(system).get("parts", system))))
    if items and not _ends_answered(items):
        answers = (_answer_in(each, messages) for each in (holder, *around))
        items += next(filter(None, answers), [])
    return Record(items)


def _messages_in(holder: dict[str, Json]) -> tuple[str, list[Json] | None]:
    if (pairs := sharegpt.alpaca_messages(holder)) is not None:
        return "instruction", pairs
    ranks = {name: _LISTS.index(name.lower()) for name in holder if name.lower() in _LISTS}
    for name in sorted(holder, key=lambda name: ranks.get(name, len(_LISTS))):
        if name.lower() in _ANSWERS and name != "chosen" and len(holder) > 1:
            continue
        value = _opened(holder[name])
        if isinstance(value, list) and any(map(is_message, value[:3])):
            return name, value
    match holder:
        case {"messages": list(messages)}:
            return "messages", messages
        case {"messages": str() | int() | float() as other}:
            found = one_line(json.dumps(other), 40)
            raise UnusableRecord(f"The record's messages should be a list, not {found}.")
        case {"model": _, "input": str(text)} | {"model": _, "contents": str(text)}:
            return "input", [{"role": "user", "content": text}]
    return "", None


def _items(messages: list[Json], name: str) -> list[Item]:
    return [
        item for at, each in enumerate(messages) for item in read_message(each, f"{name}[{at}]")
    ]


def _ends_answered(items: list[Item]) -> bool:
    return items[-1].role == "assistant" and all(isinstance(p, str) for p in items[-1].parts)


def _answer_in(holder: Json, asked: list[Json], depth: int = 0) -> list[Item]:
    """The reply that was logged beside a request."""
    names: tuple[str, ...] = (*_ANSWERS, "choices", "candidates")
    if depth:
        names = (*_INSIDE_ANSWERS, *names, "content")
    for name in names if depth < _DEEPEST else ():
        value = _opened(field_of(holder, name))
        if isinstance(value, str) and name in _ANSWERS:
            return [Item("assistant", [value])]
        if not (found := listed(value)) or found == asked:
            continue
        if any(map(is_message, found[:3])):
            # A graph's output repeats its input.
            items = _items(found, name)
            last_asked = max((at for at, i in enumerate(items) if i.role == "user"), default=-1)
            return items[last_asked + 1 :]
        if items := _answer_in(found[0], asked, depth + 1):
            return items
    return []


def _opened(value: Json) -> Json:
    """Databases and gateways keep a body as JSON inside a string."""
    is_json = isinstance(value, str) and value.lstrip()[:1] in ("{", "[")
    return decoded(value) if is_json else value
