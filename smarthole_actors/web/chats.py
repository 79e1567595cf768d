"""The routes under `/api/chats/{key}`, but for the event stream."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from smarthole_actors.records import Conversation
from smarthole_actors.settings import Settings
from smarthole_actors.web.replies import json_reply
from smarthole_actors.web.requests import SMALL_BODY, json_object, validated
from smarthole_actors.web.visit import Visit

_LONGEST_JSON_ESCAPE = len(r"\u0000")


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str
    id: str | None = None


class _Sending(BaseModel):
    reply: bool = False


class _Ending(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str | None = None


class _Page(BaseModel):
    limit: Annotated[int, Field(ge=1, le=1_000)] = 50
    before: str | None = None


async def send_message(visit: Visit) -> Response:
    key, request = visit.key(), visit.request
    limit = (visit.local.settings if visit.local else Settings()).max_message_bytes
    body = await json_object(request, limit * _LONGEST_JSON_ESCAPE + SMALL_BODY)
    message = validated(_Message, body)
    if len(message.text.encode(errors="surrogatepass")) > limit:
        raise HTTPException(413, f"The message is larger than the limit of {limit:,} bytes.")
    if not message.text.strip():
        raise HTTPException(422, "text: It is empty or blank.")
    wants_reply = validated(_Sending, request.query_params).reply
    send = visit.chats.ask if wants_reply else visit.chats.tell
    answer = await send(
        key, message.text, message_id=message.id, user=visit.access.user, wait=False
    )
    return json_reply(answer, 200 if wants_reply else 202)


async def end(visit: Visit) -> Response:
    key = visit.key()
    await visit.chats.end(key, title=validated(_Ending, await json_object(visit.request)).title)
    return json_reply({"key": key})


async def cancel(visit: Visit) -> Response:
    key = visit.key()
    return json_reply({"key": key, "cancelled": await visit.chats.cancel(key)})


async def status(visit: Visit) -> Response:
    key = visit.key()
    latest = await visit.chats.history(key, limit=1)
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


async def conversations(visit: Visit) -> Response:
    key = visit.key()
    page = validated(_Page, visit.request.query_params)
    # One more than is shown tells whether there are more.
    found = await visit.chats.history(key, limit=page.limit + 1 if page.before is None else None)
    if page.before is not None:
        # Retention drops the oldest first, so nothing is left before one that is gone.
        ids = [each.id for each in found]
        found = found[: ids.index(page.before)] if page.before in ids else []
    shown = found[-page.limit :]
    if not visit.access.retrospections:
        shown = [_without_review(each) for each in shown]
    return json_reply({"conversations": shown, "more": len(found) > len(shown)})


def _without_review(conversation: Conversation) -> Conversation:
    if conversation.retrospection is None:
        return conversation
    return replace(conversation, title=None, retrospection=None)
