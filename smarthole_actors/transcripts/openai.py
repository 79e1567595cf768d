"""OpenAI-style records: `{"messages": [...]}`, or the list of messages alone."""

from smarthole_actors.records import Json
from smarthole_actors.transcripts.fragments import Fragment
from smarthole_actors.transcripts.messages import ChatMessage, RecordPart, steps_of, validated
from smarthole_actors.transcripts.recording import (
    RecordedMessage,
    RecordedTurn,
    Recording,
    UnusableRecord,
    identity_of,
)


class _Record(RecordPart):
    messages: list[ChatMessage]
    title: Json = None  # no part of the format, so whatever it holds is no fault


def read_record(fragment: Fragment) -> Recording:
    value = fragment.parse()
    if isinstance(value, dict) and "messages" not in value:
        raise UnusableRecord('The record has no "messages" list.')
    record = validated(_Record, {"messages": value} if isinstance(value, list) else value)
    steps = steps_of(record.messages)
    title = record.title.strip() if isinstance(record.title, str) else ""
    # With no id of its own, a conversation is known by what was said and done in it.
    return Recording(fragment.where, identity_of(*map(_facts, steps)), title or None, steps)


def is_list_of_records(elements: list[Fragment]) -> bool:
    """Tell it from the list of one conversation's messages, by the first element that says."""
    for element in elements:
        members = element.members()
        if "messages" in members or element.text.startswith("["):
            return True
        if "role" in members:
            break
    return False


def _facts(step: RecordedMessage | RecordedTurn) -> Json:
    if isinstance(step, RecordedMessage):
        return [step.role, step.text]
    calls = [[call.name, call.arguments, call.result, call.error] for call in step.tool_calls]
    return ["user", step.text, calls, step.reply]
