"""A responder that tests steer by text, and ways to look at what a runtime did."""

import re

import anyio

from tests.support import until_blocked


async def obey(turn):
    """Follows the words of the message: `say:X`, `sleep:N`, `hang`, `fail`, `bye`, `hush`."""
    for word in turn.text.split():
        command, _, argument = word.partition(":")
        if command == "say":
            await turn.emit(argument)
        elif command == "sleep":
            await anyio.sleep(float(argument))
        elif command == "hang":
            await anyio.sleep_forever()
        elif command == "fail":
            raise ValueError("boom")
        elif command == "bye":
            turn.end_conversation()
        elif command == "hush":
            return None
    return f"re {turn.text}"


async def transcripts(runtime, key):
    """The texts of each conversation."""
    return [[message.text for message in each.messages] for each in await runtime.history(key)]


async def arrived(view):
    """In virtual time: every event that the view has by now."""
    await until_blocked()
    events = []
    with anyio.move_on_after(1e-6):
        async for event in view:
            events.append(event)
    return events


def types(events):
    return [event.type for event in events]


def retrospections(settings):
    path = settings.vault / ".smarthole" / "retrospection.md"
    return path.read_text(encoding="utf-8") if path.exists() else ""


def entry_ids(settings):
    return re.findall(r"^<!-- conversation: (\S+) -->$", retrospections(settings), re.MULTILINE)
