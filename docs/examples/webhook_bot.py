"""A chat bot behind a webhook. It needs starlette and anycorn.

    python webhook_bot.py VAULT PORT SEND_URL

The platform posts {"chat", "id", "user", "text"} to /webhook, and again if it gets no 2xx.
Replies are posted to SEND_URL. A real bot also checks the platform's signature.
"""

import sys

import anycorn
import anyio
import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from smarthole_actors import (
    InvalidInput,
    MailboxFull,
    Reply,
    Runtime,
    RuntimeClosed,
    Settings,
    StorageError,
    Turn,
    TurnFailure,
    open_runtime,
)


async def respond(turn: Turn) -> str:
    return f"{turn.user} said: {turn.text}"


def webhook_app(runtime: Runtime) -> Starlette:
    async def webhook(request: Request) -> Response:
        try:
            update = await request.json()
            # The platform's id makes a redelivery harmless.
            await runtime.tell(
                update["chat"],
                update["text"],
                message_id=update["id"],
                user=update["user"],
                wait=False,
            )
        except (InvalidInput, ValueError, KeyError, TypeError) as error:
            return PlainTextResponse(f"Bad update: {error}", 400)
        except MailboxFull:
            return Response(status_code=429)
        except (RuntimeClosed, StorageError):
            return Response(status_code=503)
        return Response(status_code=202)  # Safe to say: the message is on disk.

    return Starlette(routes=[Route("/webhook", webhook, methods=["POST"])])


async def main(vault: str, port: str, send_url: str) -> None:
    async def deliver(outcome: Reply | TurnFailure) -> None:
        text = outcome.text if outcome.type == "reply" else "Sorry, that went wrong."
        # After a crash a reply can come twice, so the platform gets an id to know it by.
        body = {"chat": outcome.key, "in_reply_to": outcome.message_id, "text": text}
        (await client.post(send_url, json=body)).raise_for_status()

    settings = Settings(vault=vault, enable_conversation_retrospection=True)
    async with (
        httpx.AsyncClient() as client,
        open_runtime(settings, responder=respond, deliver=deliver) as runtime,
    ):
        config = anycorn.Config.from_mapping(bind=[f"127.0.0.1:{port}"])
        await anycorn.serve(webhook_app(runtime), config)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
