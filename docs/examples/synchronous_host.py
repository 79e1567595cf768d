"""A program with threads and no event loop of its own, such as a Flask or Django server.

python synchronous_host.py VAULT
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from anyio.from_thread import start_blocking_portal

from smarthole_actors import Settings, Turn, open_runtime


async def respond(turn: Turn) -> str:
    return f"Hello, {turn.user}. That was message {len(turn.history) // 2 + 1}."


def main(vault: str) -> None:
    settings = Settings(vault=vault, enable_conversation_retrospection=True)
    # The portal runs the loop in a thread, and deadlines fire there while this one does other work.
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_runtime(settings, responder=respond)) as runtime,
    ):

        def visit(name: str) -> str:
            portal.call(runtime.ask, name, "Hi")
            reply = portal.call(runtime.ask, name, "Hi again")
            portal.call(runtime.end, name)
            return reply.text

        with ThreadPoolExecutor() as threads:
            for text in threads.map(visit, ["ann", "bob", "cho"]):
                print(text)


if __name__ == "__main__":
    main(sys.argv[1])
