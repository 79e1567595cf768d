"""The routes under `/api/chats/{key}`, but for the event stream."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from smarthole_actors.errors import ConversationBusy, MailboxFull
from smarthole_actors.records import Conversation
from smarthole_actors.settings import Settings
from smarthole_actors.web.api import SMALL_BODY, ApiCall, Chats, json_object, json_reply, validated

_LONGEST_JSON_ESCAPE = len(r"\u0000")


class _MessageBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str
    id: str | None = None


class _SendQuery(BaseModel):
    reply: bool = False


class _EndBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str | None = None


class _PageQuery(BaseModel):
    limit: Annotated[int, Field(ge=1, le=1_000)] = 50
    before: str | None = None


async def send_message(call: ApiCall) -> Response:
    key, request = call.key(), call.request
    limit = (call.local.settings if call.local else Settings()).max_message_bytes
    body = await json_object(request, limit * _LONGEST_JSON_ESCAPE + SMALL_BODY)
    message = validated(_MessageBody, body)
    if len(message.text.encode(errors="surrogatepass")) > limit:
        raise HTTPException(413, f"The message is larger than the limit of {limit:,} bytes.")
    if not message.text.strip():
        raise HTTPException(422, "text: It is empty or blank.")
    wants_reply = validated(_SendQuery, request.query_params).reply
    send = call.chats.ask if wants_reply else call.chats.tell
    try:
        answer = await send(
            key, message.text, message_id=message.id, user=call.access.user, wait=False
        )
    except ConversationBusy:
        raise HTTPException(429, "This chat is still answering. Try again after that.") from None
    except MailboxFull:  # Its own words advise an argument that HTTP does not have.
        raise HTTPException(429, "This chat's mailbox is full. Try again after a reply.") from None
    return json_reply(answer, 200 if wants_reply else 202)


async def end(call: ApiCall) -> Response:
    key = call.key()
    await call.chats.end(key, title=validated(_EndBody, await json_object(call.request)).title)
    return json_reply({"key": key})


async def cancel(call: ApiCall) -> Response:
    key = call.key()
    return json_reply({"key": key, "cancelled": await call.chats.cancel(key)})


async def status(call: ApiCall) -> Response:
    key = call.key()
    latest = await call.chats.history(key, limit=1)
    current = next((each for each in latest if each.ended_at is None), None)
    return json_reply(
        {
            "key": key,
            "conversation_id": current and current.id,
            "busy": current is not None and current.idle_at is None,
            "idle_at": current and current.idle_at,
            "now": datetime.now(UTC),
        }
    )


async def conversations(call: ApiCall) -> Response:
    key = call.key()
    page = validated(_PageQuery, call.request.query_params)
    # One more than is shown tells whether there are more.
    found = await _latest(call.chats, key, page.limit + 1, page.before)
    shown = found[-page.limit :]
    if not call.access.retrospections:
        shown = [_without_review(each) for each in shown]
    return json_reply({"conversations": shown, "more": len(found) > len(shown)})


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


def _without_review(conversation: Conversation) -> Conversation:
    if conversation.retrospection is None:
        return conversation
    return replace(conversation, title=None, retrospection=None)
