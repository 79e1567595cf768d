"""A FastAPI server with users of its own, and the chat view at /chat/. It needs the extra `web`,
fastapi and uvicorn.

    python fastapi_host.py VAULT PORT

It prints a sign-in link for each user. A real host has its own sessions to look the visitor up in.
"""

import secrets
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse

from smarthole_actors import Settings, Turn, open_runtime
from smarthole_actors.web import Access, ChatApp

SESSIONS = {secrets.token_urlsafe(): name for name in ("ann", "bob")}


async def respond(turn: Turn) -> str:
    return f"{turn.user} said: {turn.text}"


async def authorize(request: Request) -> Access | None:
    """Everyone has a chat of their own and shares the lobby. Ann runs the place."""
    name = SESSIONS.get(request.cookies.get("session", ""))
    if name is None:
        return None
    return Access(name, user=name, may_use=lambda key: key == "lobby", operator=name == "ann")


def create_app(vault: str) -> FastAPI:
    chat = ChatApp(authorize=authorize)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        settings = chat.restore(Settings(vault=vault))
        async with open_runtime(settings, responder=respond) as runtime, chat.attach(runtime):
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/chat", chat)

    @app.get("/sign-in/{session}")
    async def sign_in(session: str) -> RedirectResponse:
        response = RedirectResponse("/chat/")
        response.set_cookie("session", session, httponly=True)
        return response

    return app


def main(vault: str, port: str) -> None:
    listener = socket.create_server(("127.0.0.1", int(port)))
    for session, name in SESSIONS.items():
        print(f"{name}: http://127.0.0.1:{listener.getsockname()[1]}/sign-in/{session}", flush=True)
    # uvicorn waits for open event streams before it closes the runtime, so it needs a limit.
    config = uvicorn.Config(create_app(vault), timeout_graceful_shutdown=1, log_level="warning")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
