"""What the agent keeps of a turn, in its `private_data`: the model's answers, as they came."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from smarthole_actors.conversation.turn import Turn
from smarthole_actors.llm.protocol import ToolRequest
from smarthole_actors.records import Json, Message

RESUMED = 0
"""The number of the round that holds the calls which waited for this turn's decision."""

_ENTRY = "agent"


@dataclass(frozen=True, slots=True)
class Sight:
    """How much the request of round `round` showed, in a turn with `earlier` messages before it.

    `folded` and `trimmed` are as in `Window`. `limit` is the length of that turn's own results.
    """

    round: int
    earlier: int
    folded: int
    trimmed: int
    limit: int


@dataclass(slots=True)
class Round:
    """One answer of the model. Its calls' outcomes are the turn's `ToolCall`s of that round.

    Attributes:
        continues: Whether its text goes on from an answer that was cut.
        notice: What the model was told about this answer, if it would not do.
        sight: What it had been shown, if it made calls.
    """

    number: int
    text: str = ""
    calls: tuple[ToolRequest, ...] = ()
    provider_state: Json = None
    continues: bool = False
    notice: str = ""
    sight: Sight | None = None


@dataclass(frozen=True, slots=True)
class Window:
    """How a conversation is cut down to fit. It changes seldom, so that prompts stay cached.

    Attributes:
        room: How many characters a request to `model` can have, once it has refused one.
        trimmed: How many messages have their tool results shortened and their files left out.
        folded: How many messages `summary` stands for.
        last_folded: The id of the last of those.
    """

    model: str = ""
    room: int | None = None
    trimmed: int = 0
    folded: int = 0
    last_folded: str = ""
    summary: str = ""


@dataclass(slots=True)
class TurnRecord:
    """`window` is set if the turn changed it, and `refused` if its messages could not be sent."""

    rounds: list[Round] = field(default_factory=list)
    window: Window | None = None
    refused: bool = False


RECORD = TypeAdapter(TurnRecord)


def record_of(message: Message) -> TurnRecord | None:
    if not isinstance(message.private_data, dict) or _ENTRY not in message.private_data:
        return None
    try:
        return RECORD.validate_python(message.private_data[_ENTRY])
    except ValidationError:  # Another responder's entry of the same name.
        return None


def keep(turn: Turn, record: TurnRecord) -> None:
    """Store `record`, unless the reply's text says it all. A host's own entries stay."""
    is_plain = all(not (each.calls or each.provider_state or each.notice) for each in record.rounds)
    if is_plain and not (record.window or record.refused):
        return
    if turn.private_data is None or isinstance(turn.private_data, dict):
        turn.private_data = (turn.private_data or {}) | {_ENTRY: as_json(record)}


def as_json(record: TurnRecord) -> Json:
    return RECORD.dump_python(record, mode="json", exclude_defaults=True)


def next_number(rounds: Sequence[Round]) -> int:
    return (rounds[-1].number if rounds else RESUMED) + 1


def spoken(rounds: Iterable[Round]) -> str:
    """The reply: a paragraph for each round that had text."""
    text = ""
    for each in rounds:
        if each.text.strip():
            text += each.text if each.continues or not text else f"\n\n{each.text}"
    return text
