"""The conversations that `demo` plays, and how each one ends."""

from typing import Literal

from smarthole_actors.cli.recordings import Exchange, Recording
from smarthole_actors.records import ToolCall

_WRONG_PATH = ToolCall(
    "read_file", {"path": "Shopping.md"}, error="Shopping.md does not exist in the vault"
)

SCRIPT: dict[str, tuple[Literal["tool", "host", "idle"], tuple[Exchange, ...]]] = {
    "shopping": (
        "tool",
        (
            Exchange(
                "Add oat milk to my shopping list.",
                (_WRONG_PATH, _WRONG_PATH),
                "I can't find a shopping list. Shall I start one?",
            ),
            Exchange(
                "No, that's wrong. It is in Lists/Groceries.md, as always.",
                (
                    ToolCall(
                        "edit_file", {"path": "Lists/Groceries.md", "add": "oat milk"}, "Saved"
                    ),
                ),
                "Added oat milk to Lists/Groceries.md.",
            ),
            Exchange(
                "That's all, thanks.",
                (ToolCall("end_conversation", {"reason": "the user is done"}, "Ended"),),
                "Bye!",
            ),
        ),
    ),
    "recipe": (
        "host",
        (Exchange("How many grams is a cup of flour?", (), "About 125 g, spooned and levelled."),),
    ),
    "dentist": (
        "idle",
        (
            Exchange(
                "Move my dentist appointment to Friday.",
                (ToolCall("find_event", {"title": "dentist"}, error="No calendar is connected"),),
                "I can't reach your calendar. Do you want a reminder note instead?",
            ),
        ),
    ),
}


def recording_of(name: str) -> Recording:
    return Recording("demo", name, None, SCRIPT[name][1])
