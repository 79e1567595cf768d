"""Turns records into SQLite values and back."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import Field, TypeAdapter

from smarthole_actors.events import StoredEvent, stamp
from smarthole_actors.records import Message

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_EVENT: TypeAdapter[StoredEvent] = TypeAdapter(Annotated[StoredEvent, Field(discriminator="type")])
_MESSAGE = TypeAdapter(Message)


def dump_time(when: datetime) -> int:
    return (when - _EPOCH) // _MICROSECOND


def load_time(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def dump_event(event: StoredEvent) -> str:
    return _EVENT.dump_json(event, exclude={"cursor"}).decode()


def load_event(position: int, body: str) -> StoredEvent:
    event = _EVENT.validate_json(body)
    stamp(event, str(position))
    return event


def dump_message(message: Message) -> str:
    return _MESSAGE.dump_json(message).decode()


def load_message(body: str) -> Message:
    return _MESSAGE.validate_json(body)
