"""Reads a request's body and parameters. Whatever is wrong with them is named."""

import json
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any, TypeVar

import anyio
from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

M = TypeVar("M", bound=BaseModel)

SMALL_BODY = 256 * 1024
DISCARD_SECONDS = 1.0


async def json_object(request: Request, limit: int = SMALL_BODY) -> dict[str, Any]:
    """The body, whatever its Content-Type says. An empty one is an empty object."""
    body = await _body(request, limit)
    try:
        value = json.loads(body) if body.strip() else {}
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise HTTPException(422, "The body must be a JSON object.")
    return value


def validated(form: type[M], values: Mapping[str, Any]) -> M:
    try:
        return form.model_validate(dict(values))
    except ValidationError as invalid:
        problems = [
            f"{'.'.join(map(str, problem['loc'])) or 'A name':.60}: {problem['msg']}."
            for problem in invalid.errors()[:5]
        ]
        raise HTTPException(422, " ".join(problems)) from None


def finishing_the_body(scope: Scope, receive: Receive, send: Send) -> tuple[Receive, Send]:
    """Discard what is left of a body before answering, for a short while.

    A client that is still sending would otherwise see a reset connection, and not the refusal.
    """
    headers = Headers(scope=scope)
    unread = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"

    async def receive_and_note() -> Message:
        nonlocal unread
        message = await receive()
        unread = message.get("more_body", False)
        return message

    async def discard_and_send(message: Message) -> None:
        if unread and message["type"] == "http.response.start":
            with anyio.move_on_after(DISCARD_SECONDS):
                while unread:
                    await receive_and_note()
                    await anyio.lowlevel.checkpoint()
        await send(message)

    return receive_and_note, discard_and_send


async def _body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    body = bytearray()
    try:
        async with aclosing(request.stream()) as pieces:
            async for piece in pieces:
                body += piece
                if len(body) > limit:
                    raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body was complete.") from None
    return bytes(body)
