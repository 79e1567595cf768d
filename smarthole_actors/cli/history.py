"""`history`: lists conversations, or shows one."""

from pydantic import TypeAdapter

from smarthole_actors.cli.display import (
    local_time,
    print_table,
    say,
    show_line,
    show_retrospection,
    tool_line,
)
from smarthole_actors.cli.visiting import visit
from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import Conversation
from smarthole_actors.settings import Settings
from smarthole_actors.text import one_line


async def history(settings: Settings, which: str | None, limit: int, as_json: bool) -> int:
    with visit(settings) as store:
        one = store.conversation(which) if which else None
        ids = store.newest_conversation_ids(which, limit + 1)
        found = [each for id_ in ids[:limit][::-1] if (each := store.conversation(id_))]
    if which and not (one or found):
        raise InvalidInput(f"No conversation has the id or the key {which!r}.")
    if as_json:
        print(TypeAdapter(list[Conversation]).dump_json([one] if one else found, indent=2).decode())
    elif one:
        _show_conversation(one)
    elif found:
        print_table(("Id", "Key", "Started", "State", "Messages", "Title"), map(_summary, found))
        if len(ids) > limit:
            say(f"These are the latest {limit}. Raise --limit for more.", "dim")
    else:
        say("No conversations yet.")
    return 0


def _summary(conversation: Conversation) -> tuple[object, ...]:
    asked = next((message.text for message in conversation.messages if message.role == "user"), "")
    return (
        conversation.id,
        conversation.key,
        local_time(conversation.started_at),
        {None: "open", "idle": "idled", "explicit": "ended"}[conversation.end_reason],
        len(conversation.messages),
        one_line(conversation.title or asked, 60),
    )


def _show_conversation(conversation: Conversation) -> None:
    say(f"{conversation.title or 'Untitled'} ({local_time(conversation.started_at)})", "bold")
    for message in conversation.messages:
        for call in message.tool_calls:
            say(f"tool: {tool_line(call)}", "dim")
        speaker = message.role if message.user in (None, conversation.key) else message.user
        if message.text:
            show_line(
                f"{speaker}:", message.text, "green" if message.role == "assistant" else "cyan"
            )
        if message.role == "user" and message.status != "complete":
            say(f"[turn {message.status}] {message.error or ''}", "dim")
    if conversation.ended_at:
        say(f"Ended {local_time(conversation.ended_at)} ({conversation.end_reason}).", "yellow")
    if conversation.retrospection is not None:
        show_retrospection(conversation.title or "Untitled", conversation.retrospection)
