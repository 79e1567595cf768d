"""The routes under `/api/chats/{key}`, but for the event stream, search and memories."""

import base64
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field, StrictBool
from starlette.exceptions import HTTPException
from starlette.responses import Response

from smarthole_actors.errors import ConversationBusy, MailboxFull, StorageError
from smarthole_actors.records import ATTACHMENT_BYTES, Attachment, AttachmentRef, Conversation
from smarthole_actors.settings import Settings
from smarthole_actors.web.api import SMALL_BODY, ApiCall, Body, Chats, json_object, validated

_LONGEST_JSON_ESCAPE = len(r"\u0000")
_ENCODED_ATTACHMENT_BYTES = ATTACHMENT_BYTES * 3 // 2  # Base64, with room for line breaks.


class _AttachmentBody(Body):
    content: str
    media_type: str
    name: str | None = None


class _MessageBody(Body):
    text: str = ""
    id: str | None = None
    attachments: list[_AttachmentBody] = Field(default_factory=list)


class _EndBody(Body):
    title: str | None = None


class _WithdrawBody(Body):
    id: str


class _DecisionBody(Body):
    id: str
    approve: StrictBool
    reason: str | None = None


class _RatingBody(Body):
    conversation_id: str
    score: Annotated[float, Field(strict=True)]
    comment: str | None = None


class _SendQuery(BaseModel):
    reply: bool = False


class _AttachmentQuery(BaseModel):
    id: str


class _PageQuery(BaseModel):
    limit: Annotated[int, Field(ge=1, le=1_000)] = 50
    before: str | None = None


async def send_message(call: ApiCall) -> Response:
    key = call.key()
    limit = (call.local.settings if call.local else Settings()).max_message_bytes
    largest_body = limit * _LONGEST_JSON_ESCAPE + _ENCODED_ATTACHMENT_BYTES + SMALL_BODY
    message = validated(_MessageBody, await json_object(call.request, largest_body))
    if len(message.text.encode(errors="surrogatepass")) > limit:
        raise HTTPException(413, f"The message is larger than the limit of {limit:,} bytes.")
    if not message.text.strip() and not message.attachments:
        raise HTTPException(422, "text: It is missing, empty or blank.")
    if message.id and message.id.endswith(":reply"):  # It would pass for another's answer.
        raise HTTPException(422, 'id: Those that end in ":reply" belong to replies. Use another.')
    wants_reply = call.query(_SendQuery).reply
    send = call.chats.ask if wants_reply else call.chats.tell
    if message.attachments:
        runtime = call.runtime()
        attachments = _decoded(message.attachments)
        send = partial(runtime.ask if wants_reply else runtime.tell, attachments=attachments)
    try:
        answer = await send(
            key, message.text, message_id=message.id, user=call.access.user, wait=False
        )
    except ConversationBusy:
        raise HTTPException(429, "This chat is still answering. Try again after that.") from None
    except MailboxFull:  # Its own words advise an argument that HTTP does not have.
        raise HTTPException(429, "This chat's mailbox is full. Try again after a reply.") from None
    return call.reply(answer, 200 if wants_reply else 202)


async def attachment(call: ApiCall) -> Response:
    """Always as a download, so that no browser runs a visitor's HTML or SVG as this site's."""
    key, id_ = call.key(), call.query(_AttachmentQuery).id
    reference = AttachmentRef(id_, "application/octet-stream", None, 0)
    try:
        found = await call.runtime().load_attachment(key, reference)
    except StorageError:
        raise HTTPException(404, "This chat has no such attachment, or no longer.") from None
    headers = {"content-disposition": "attachment"}
    return Response(found.content, headers=headers, media_type=reference.media_type)


async def unanswered(call: ApiCall) -> Response:
    key = call.key()
    messages = call.runtime().unanswered(key)
    from_users = [each for each in messages if each.role == "user"]
    return call.reply({"busy": bool(messages), "messages": from_users})


async def withdraw(call: ApiCall) -> Response:
    key, id_, runtime = call.key(), (await call.body(_WithdrawBody)).id, call.runtime()
    senders = {each.user for each in runtime.unanswered(key) if each.id == id_}
    if senders - {call.user()} and not call.access.operator:
        raise HTTPException(403, "You may withdraw only your own messages.")
    return call.reply({"key": key, "withdrawn": await runtime.withdraw(key, id_)})


async def end(call: ApiCall) -> Response:
    key = call.key()
    await call.chats.end(key, title=(await call.body(_EndBody)).title)
    return call.reply({"key": key})


async def cancel(call: ApiCall) -> Response:
    key = call.key()
    return call.reply({"key": key, "cancelled": await call.chats.cancel(key)})


async def decide(call: ApiCall) -> Response:
    key = call.key()
    if not call.access.has("approvals"):
        raise HTTPException(403, "You may not approve or deny tool calls.")
    made = await call.body(_DecisionBody)
    reply = await call.runtime().decide(key, made.id, approve=made.approve, reason=made.reason)
    return call.reply(reply)


async def rate(call: ApiCall) -> Response:
    key, rating, runtime = call.key(), await call.body(_RatingBody), call.runtime()
    if await runtime.conversation(key, rating.conversation_id) is None:
        raise HTTPException(404, "This chat has no such conversation.")
    await runtime.rate(rating.conversation_id, rating.score, comment=rating.comment)
    return call.reply({"conversation_id": rating.conversation_id, "score": rating.score})


async def timers(call: ApiCall) -> Response:
    """In a shared chat, those that the visitor's turns have set and those of the chat itself."""
    key = call.key()
    found = await call.runtime().timers(key)
    own = [each for each in found if each.user in (key, call.user()) or call.access.operator]
    return call.reply({"timers": own})


async def status(call: ApiCall) -> Response:
    key = call.key()
    latest = await call.chats.history(key, limit=1)
    current = next((each for each in latest if each.ended_at is None), None)
    if call.local is not None:
        busy = bool(call.local.unanswered(key))
    else:
        busy = current is not None and current.idle_at is None and not current.approvals
    return call.reply(
        {
            "key": key,
            "conversation_id": current and current.id,
            "busy": busy,
            "idle_at": current and current.idle_at,
            "now": datetime.now(UTC),
        }
    )


async def conversations(call: ApiCall) -> Response:
    key, page = call.key(), call.query(_PageQuery)
    # One more than is shown tells whether there are more.
    found = await _latest(call.chats, key, page.limit + 1, page.before)
    shown = found[-page.limit :]
    return call.reply({"conversations": shown, "more": len(found) > len(shown)})


async def _latest(chats: Chats, key: str, count: int, before: str | None) -> list[Conversation]:
    """At least `count` of them, if there are so many. Reads little further back than it must."""
    if before is None:
        return await chats.history(key, limit=count)
    limit = count
    while True:
        limit *= 2
        found = await chats.history(key, limit=limit)
        # Retention drops the oldest first, so nothing is left before one that is gone.
        earlier = next((at for at, each in enumerate(found) if each.id == before), 0)
        if earlier >= count or len(found) < limit:
            return found[:earlier]


def _decoded(given: list[_AttachmentBody]) -> list[Attachment]:
    try:
        contents = [
            base64.b64decode("".join(each.content.split()), validate=True) for each in given
        ]
    except ValueError:
        raise HTTPException(422, "attachments: A content is not valid base64.") from None
    if sum(map(len, contents)) > ATTACHMENT_BYTES:
        limit = f"{ATTACHMENT_BYTES >> 20} MiB"
        raise HTTPException(413, f"The attachments are larger than the limit of {limit}.")
    return [
        Attachment(content, each.media_type, each.name)
        for content, each in zip(contents, given, strict=True)
    ]
