"""Turns records into SQLite values and back."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple, get_args

from pydantic import Field, TypeAdapter

from smarthole_actors.events import StoredEvent, stamp
from smarthole_actors.journal.commit import Details
from smarthole_actors.records import Message, Timer


class EndRequest(NamedTuple):
    requested_at: datetime
    title: str | None


DETAILS = TypeAdapter(Details)
END_REQUEST = TypeAdapter(EndRequest)
TIMER = TypeAdapter(Timer)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_EVENT: TypeAdapter[StoredEvent] = TypeAdapter(Annotated[StoredEvent, Field(discriminator="type")])
_MESSAGE = TypeAdapter(Message)
_SERIALIZERS = {kind: TypeAdapter(kind).serializer for kind in get_args(StoredEvent)}


def dump_time(when: datetime) -> int:
    return (when - _EPOCH) // _MICROSECOND


def load_time(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def dump_event(event: StoredEvent) -> str:
    """Its cursor does not count: `load_event` gives it the one of its place."""
    return _SERIALIZERS[type(event)].to_json(event).decode()


def load_event(position: int, body: str | bytes) -> StoredEvent:
    event = _EVENT.validate_json(body)
    stamp(event, str(position))
    return event


def dump_message(message: Message) -> str:
    return _MESSAGE.serializer.to_json(message).decode()


def load_message(body: str | bytes) -> Message:
    return _MESSAGE.validate_json(body)
