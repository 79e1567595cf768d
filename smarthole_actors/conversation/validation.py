"""What callers pass in and get back, checked alike in one process and in a cluster."""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import get_args

from pydantic_core import to_jsonable_python

from smarthole_actors.errors import InvalidInput, TurnFailed
from smarthole_actors.events import Outcome, Reply
from smarthole_actors.journal.search import Query
from smarthole_actors.records import (
    ATTACHMENT_BYTES,
    TITLE_LIMIT,
    Attachment,
    AttachmentRef,
    ConversationSummary,
    Decision,
    Json,
    Message,
    Role,
)
from smarthole_actors.settings import read_duration
from smarthole_actors.telemetry import traceparent
from smarthole_actors.text import one_line, well_formed

NAME_LIMIT = 65_536
SEARCH_LIMIT = 1_000
DEPTH_LIMIT = 64
STATE_LIMIT = 1024 * 1024
ATTACHMENTS_PER_MESSAGE = 32

_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,126}/[a-z0-9][\w.+-]{0,126}", re.ASCII)
_BLANK = re.compile(r"[\s\ufeff\u200b]*")


def random_id(_key: str = "") -> str:
    """It starts with the time, which keeps recent rows together in the journal's indexes."""
    return f"{int(time.time()):08x}{os.urandom(9).hex()}"


def checked_message(
    key: str,
    text: str,
    id_: str | None,
    user: str | None,
    data: Json,
    at: datetime,
    limit: int,
    attachments: Sequence[Attachment] = (),
) -> Message:
    """The message that `ask` or `tell` was given. Its text and data have `limit` bytes."""
    checked_name("key", key)
    attached = _checked_attachments(attachments) if attachments else ()
    text, data = checked_content(text, data, limit, may_be_empty=bool(attached))
    user = key if user is None else checked_name("user", user)
    id_ = random_id() if id_ is None else checked_name("message_id", id_)
    return Message(
        id_, "user", text, at, user, data, attachments=attached, traceparent=traceparent()
    )


def recorded_message(
    key: str, role: Role, text: str, user: str | None, data: Json, at: datetime, limit: int
) -> Message:
    """The message that `record` was given."""
    checked_name("key", key)
    if role not in get_args(Role):
        raise InvalidInput(f"The role is 'user', 'assistant' or 'system', not {role!r:.40}.")
    text, data = checked_content(text, data, limit)
    if user is not None or role == "user":
        user = checked_name("user", key if user is None else user)
    return Message(random_id(), role, text, at, user, data)


def checked_decision(approval_id: str, approve: bool, reason: str | None) -> Decision:
    """What `decide` was given. The tool and its arguments are filled in from the approval."""
    checked_name("approval_id", approval_id)
    if not isinstance(approve, bool):
        raise InvalidInput(f"approve= is True or False, not {approve!r:.40}.")
    return Decision(approval_id, "", None, approve, checked_note("reason", reason))


def _checked_attachments(attachments: Sequence[Attachment]) -> tuple[AttachmentRef, ...]:
    if not isinstance(attachments, list | tuple) or not all(
        isinstance(each, Attachment) and isinstance(each.content, bytes) for each in attachments
    ):
        raise InvalidInput("attachments= takes a list of Attachment(content: bytes, media_type).")
    if len(attachments) > ATTACHMENTS_PER_MESSAGE:
        raise InvalidInput(f"A message can have {ATTACHMENTS_PER_MESSAGE} attachments.")
    if sum(len(each.content) for each in attachments) > ATTACHMENT_BYTES:
        raise InvalidInput(f"A message's attachments can have {ATTACHMENT_BYTES >> 20} MiB in all.")
    references = []
    for each in attachments:
        media_type = str(each.media_type).partition(";")[0].strip().lower()
        if not _MEDIA_TYPE.fullmatch(media_type):
            raise InvalidInput(f"{each.media_type!r:.60} is no media type, such as 'image/png'.")
        if not each.content:
            raise InvalidInput("An attachment is empty.")
        name = one_line(well_formed(str(each.name or "")), TITLE_LIMIT) or None
        references.append(AttachmentRef(random_id(), media_type, name, len(each.content)))
    return tuple(references)


def checked_duration(what: str, value: object) -> timedelta:
    try:
        return read_duration(value)
    except ValueError as error:
        raise InvalidInput(f"{what} cannot be {value!r:.40}: {error}.") from None


def checked_note(what: str, note: object) -> str | None:
    """A comment or a reason."""
    if note is not None and not (isinstance(note, str) and len(note) <= NAME_LIMIT):
        raise InvalidInput(f"The {what} must be a str of at most {NAME_LIMIT:,} characters.")
    return note and well_formed(note)


def checked_json(what: str, value: object, limit: int) -> str:
    """As JSON text, which gives the same value back."""
    encoded = _encoded(value, what, keys_must_be_text=True)
    if len(encoded) > limit or len(encoded.encode()) > limit:
        raise InvalidInput(f"{what} is larger than the limit of {limit:,} bytes.")
    return encoded


def checked_name(what: str, name: object) -> str:
    """A key, a user or a message id."""
    if not isinstance(name, str):
        raise InvalidInput(f"The {what} must be a str, not {type(name).__name__}: use str(...).")
    if not name:
        raise InvalidInput(f"The {what} is empty. Give at least one character.")
    if len(name) > NAME_LIMIT:
        raise InvalidInput(f"The {what} is longer than {NAME_LIMIT:,} characters. Shorten it.")
    if not name.isascii() and well_formed(name) != name:
        raise InvalidInput(f"The {what} {name!a:.60} is not valid Unicode. Decode it as UTF-8.")
    return name


def checked_limit(limit: object) -> int | None:
    if limit is None:
        return None
    if type(limit) is not int or limit < 1:
        raise InvalidInput(f"limit is a whole number of at least 1, not {limit!r:.40}.")
    return min(limit, sys.maxsize)


def checked_query(query: Query) -> Query:
    key, user, open_, contains, before, limit = query
    for what, name in (("key", key), ("user", user)):
        if name is not None:
            checked_name(what, name)
    if not isinstance(open_, bool | None):
        raise InvalidInput(f"open is True, False or None, not {open_!r:.40}.")
    if contains is not None and not (isinstance(contains, str) and len(contains) <= SEARCH_LIMIT):
        raise InvalidInput(
            f"The text to find must be a str of at most {SEARCH_LIMIT:,} characters."
        )
    if not isinstance(before, ConversationSummary | None):
        checked_name("id in before=", before)
    return query._replace(
        contains=contains and well_formed(contains), limit=checked_limit(limit) or sys.maxsize
    )


def checked_title(title: object) -> str | None:
    if title is None:
        return None
    if not isinstance(title, str):
        raise InvalidInput(f"A title must be a str, not {type(title).__name__}.")
    return one_line(well_formed(title), TITLE_LIMIT) or None


def checked_content(
    text: object, data: Json, limit: int, *, may_be_empty: bool = False
) -> tuple[str, Json]:
    """A message's text, and its own copy of `data`. Together they have `limit` bytes."""
    if not isinstance(text, str):
        raise InvalidInput(f"A message's text must be a str, not {type(text).__name__}.")
    encoded = "" if data is None else _encoded(data)
    size = len(text) + len(encoded)
    if size <= limit and not (text.isascii() and encoded.isascii()):
        text = well_formed(text)
        size = len(text.encode()) + len(encoded.encode())
    if size > limit:
        raise InvalidInput(
            f"The message is larger than the limit of {limit:,} bytes. "
            "Send it in parts, or raise the setting max_message_bytes."
        )
    if data is None and not may_be_empty and _BLANK.fullmatch(text):
        raise InvalidInput("The message is empty or blank. Give it some text, or pass data=.")
    return text, json.loads(encoded) if encoded else None


def reply_or_raise(outcome: Outcome, cause: BaseException | None = None) -> Reply:
    if outcome.type == "turn_failed":
        raise TurnFailed(f"The turn failed. {outcome.error}", outcome.conversation_id) from cause
    return outcome


def proactive_reply(
    key: str, text: str, id_: str | None, data: Json, at: datetime, limit: int
) -> Reply:
    """What `send` was given. It has no conversation yet."""
    sent = checked_message(key, text, id_, None, data, at, limit)
    return Reply(
        key,
        "",
        at,
        key,
        (sent.id,),
        sent.text,
        (),
        "complete",
        data=sent.data,
        proactive=True,
        traceparent=sent.traceparent,
    )


def checked_score(score: object) -> float:
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise InvalidInput(f"A score is a number from 0 to 1, not {score!r:.40}.")
    return float(score)


def not_pending_error(approval_id: str) -> InvalidInput:
    return InvalidInput(
        f"No approval {approval_id!r:.60} waits on this key. If there was one, its conversation "
        "has ended, which denied it."
    )


def as_json(value: object) -> Json:
    """The nearest JSON to any value, for a record that must not fail."""
    try:
        return json.loads(_encoded(json.loads(json.dumps(value, default=_plain))))
    except (TypeError, ValueError, RecursionError):
        return well_formed(repr(value))


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False)


def _plain(value: object) -> Json:
    return to_jsonable_python(value, serialize_unknown=True)


def _encoded(data: Json, what: str = "data", *, keys_must_be_text: bool = False) -> str:
    level = [data]
    for _ in range(DEPTH_LIMIT + 1):
        nested = {id(each): each for each in level if isinstance(each, dict | list | tuple)}
        if not nested:
            break
        keys = (key for each in nested.values() if isinstance(each, dict) for key in each)
        if keys_must_be_text and (odd := [key for key in keys if not isinstance(key, str)]):
            raise InvalidInput(f"{what} must be JSON, whose keys are text: {odd[0]!r:.40} is not.")
        level = [
            inner
            for each in nested.values()
            for inner in (each.values() if isinstance(each, dict) else each)
        ]
    else:
        raise InvalidInput(f"{what} is nested more than {DEPTH_LIMIT} levels deep. Flatten it.")
    try:
        return well_formed(json.dumps(data, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{what} must be JSON: {error}.") from error
