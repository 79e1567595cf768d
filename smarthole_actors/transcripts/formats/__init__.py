"""One file for each format, and the order in which they are asked.

Formats nest: LangChain keeps Anthropic's blocks, and Codex keeps Responses items. So the format is
told for each message and each part, and a reader returns `None` for what is not its own.
"""

from smarthole_actors.records import Json
from smarthole_actors.text import one_line
from smarthole_actors.transcripts.formats import (
    anthropic,
    bedrock,
    gemini,
    langchain,
    openai,
    pydantic_ai,
    responses,
    sharegpt,
)
from smarthole_actors.transcripts.items import (
    Item,
    Piece,
    Unread,
    field_of,
    is_wrapper,
    time_in,
    with_folded_tags,
)

_MESSAGE_READERS = (
    langchain.message,
    pydantic_ai.message,
    responses.message,
    gemini.message,
    sharegpt.message,
)
_PART_READERS = (
    anthropic.part,
    sharegpt.part,
    langchain.part,
    pydantic_ai.part,
    gemini.part,
    bedrock.part,
    openai.part,
)


def is_message(value: Json) -> bool:
    """Whether it is meant as one, valid or not."""
    value = with_folded_tags(value)
    return (
        isinstance(value, dict)
        and not is_wrapper(value)
        and ("role" in value or any(read(value) is not None for read in _MESSAGE_READERS))
    )


def read_message(value: Json, path: str) -> list[Item]:
    """Raises `UnusableRecord`, which names the message by its `path`."""
    value = with_folded_tags(value)
    found = next((items for read in _MESSAGE_READERS if (items := read(value)) is not None), None)
    if found is None:
        found = responses.unknown_item(value) or [openai.message(value, path)]
    at, user = time_in(value), field_of(value, "user_id")
    for item in found:
        item.at, item.user = item.at or at, item.user or user
    return found


def read_part(value: Json) -> Piece:
    if isinstance(value, Piece):
        return value
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    value = with_folded_tags(value)
    for read in _PART_READERS:
        if (piece := read(value)) is not None:
            return piece
    kind = field_of(value, "type", "part_kind", "kind", "content_type") or next(iter(value), "")
    return Unread(one_line(str(kind), 60) or "empty part")
