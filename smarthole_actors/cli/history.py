"""`history`: lists conversations, or shows one."""

from contextlib import closing
from typing import Annotated

import typer

from smarthole_actors.cli.command import ExitStatus, command
from smarthole_actors.cli.display import (
    complain,
    local_time,
    out,
    print_json,
    print_rows,
    say,
    show_line,
    show_retrospection,
    tool_line,
)
from smarthole_actors.cli.options import (
    JsonOption,
    VaultOption,
    load_settings,
)
from smarthole_actors.cli.vault_access import open_journal
from smarthole_actors.conversation.validation import checked_name, checked_query
from smarthole_actors.errors import InvalidInput
from smarthole_actors.journal.search import Finder, Query
from smarthole_actors.records import Conversation
from smarthole_actors.text import counted, one_line

_STATES = {None: "open", "idle": "idled", "explicit": "ended"}


@command()
async def history(
    which: Annotated[
        str | None, typer.Argument(metavar="KEY_OR_ID", help="A key to list, or an id to show.")
    ] = None,
    vault: VaultOption = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="List those that contain this text.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="List those in which this user wrote.")
    ] = None,
    is_open: Annotated[
        bool | None, typer.Option("--open/--ended", help="List the open ones, or the others.")
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="ID", help="List those that began before this one.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the latest to list.")
    ] = 100,
    as_json: JsonOption = False,
) -> ExitStatus:
    settings = load_settings(vault=vault)
    if which is not None:
        checked_name("key or id", which)
    query = checked_query(Query(which, user, is_open, search, before, limit + 1))
    narrowed = query != Query(which, limit=limit + 1)
    with open_journal(settings) as store, closing(Finder(store)) as finder:
        one = store.conversation(which) if which and not narrowed else None
        ids = [] if one else [each.id for each in finder.find(query)]
        found = [each for id_ in ids[:limit][::-1] if (each := store.conversation(id_))]
    if which and not (one or found or narrowed):
        raise InvalidInput(
            f"No conversation has the id or the key {which!r}. Leave it out to list them all."
        )
    if as_json:
        print_json([one] if one else found)
    elif one:
        _show_conversation(one)
    elif not found:
        say("No conversation matches." if narrowed else "No conversations yet.")
    elif out.is_terminal:
        for conversation in found:
            _show_summary(conversation)
    else:
        print_rows(("Id", "Key", "Started", "State", "Messages", "Title"), map(_row, found))
    if len(ids) > limit:
        more = f"Raise --limit for more, or go on with --before {ids[limit - 1]}"
        complain(f"These are the latest {limit:,}. {more}", "dim")
    return ExitStatus.DONE


def _row(conversation: Conversation) -> tuple[object, ...]:
    return (
        conversation.id,
        conversation.key,
        local_time(conversation.started_at),
        _STATES[conversation.end_reason],
        len(conversation.messages),
        _title(conversation),
    )


def _show_summary(conversation: Conversation) -> None:
    key = "" if conversation.key == conversation.id else f" ({one_line(conversation.key, 80)})"
    length = counted(len(conversation.messages), "message")
    started, state = local_time(conversation.started_at), _STATES[conversation.end_reason]
    say(f"{_title(conversation)}{key}", "bold")
    say(f"  {conversation.id}  {started}  {state}  {length}")


def _title(conversation: Conversation) -> str:
    asked = next((message.text for message in conversation.messages if message.role == "user"), "")
    return one_line(conversation.title or asked, 60) or "Untitled"


def _show_conversation(conversation: Conversation) -> None:
    say(f"{_title(conversation)} ({local_time(conversation.started_at)})", "bold")
    for message in conversation.messages:
        for call in message.tool_calls:
            say(tool_line(call), "dim")
        named = message.role == "user" and message.user != conversation.key
        speaker = f"user {message.user}:" if named else f"{message.role}:"
        if message.text:
            show_line(speaker, message.text, "green" if message.role == "assistant" else "cyan")
        if message.role == "user" and message.status != "complete":
            say(f"[turn {message.status}] {message.error or ''}", "dim")
    if conversation.ended_at:
        say(f"Ended {local_time(conversation.ended_at)} ({conversation.end_reason}).", "yellow")
    if conversation.retrospection is not None:
        show_retrospection(conversation.title or "Untitled", conversation.retrospection)
