"""Split a response body into events, wherever the network happens to cut it.

This works on bytes: text-based line splitting also breaks at U+2028, which JSON may contain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from smarthole_actors.llm.failures import AttemptFailed

MAX_EVENT_BYTES = 8 * 1024 * 1024

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True, slots=True)
class ServerEvent:
    """A `document` is a whole JSON answer, from a server that ignored the request to stream."""

    kind: Literal["data", "error", "document"]
    data: str


class EventParser:
    """Server-sent events, or one JSON document. Neither may exceed `MAX_EVENT_BYTES`."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._first_byte = b""
        self._after_carriage_return = False
        self._kind: Literal["data", "error"] = "data"
        self._data = bytearray()

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        """The events that `chunk` completes. An empty chunk means that the body has ended."""
        self._first_byte = self._first_byte or chunk.lstrip(_BYTE_ORDER_MARK + b" \t\r\n")[:1]
        if self._first_byte != b"{":
            yield from self._split(chunk) if chunk else self._flush()
        elif chunk:
            self._hold(chunk)
        else:
            yield ServerEvent("document", self._unread.decode("utf-8-sig", "replace").strip())

    def _split(self, chunk: bytes) -> Iterator[ServerEvent]:
        if self._after_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            self._hold(piece.rstrip(b"\r\n"))
            if piece.endswith((b"\r", b"\n")):
                yield from self._end_line()

    def _flush(self) -> Iterator[ServerEvent]:
        # Some servers leave out the last blank line, or even the last line break.
        yield from self._end_line()
        yield from self._end_event()

    def _hold(self, piece: bytes) -> None:
        if len(self._data) + len(self._unread) + len(piece) > MAX_EVENT_BYTES:
            raise AttemptFailed(f"sent more than {MAX_EVENT_BYTES >> 20} MiB in one piece")
        self._unread += piece

    def _end_line(self) -> Iterator[ServerEvent]:
        line, self._unread = bytes(self._unread).removeprefix(_BYTE_ORDER_MARK), bytearray()
        field, _, value = line.partition(b":")
        if not line:
            yield from self._end_event()
        elif field in (b"data", b"error"):
            self._data += value.removeprefix(b" ") + b"\n"
        # Older llama.cpp builds report a failure in a field of their own.
        if field == b"error" or (field == b"event" and value.strip() == b"error"):
            self._kind = "error"

    def _end_event(self) -> Iterator[ServerEvent]:
        event = ServerEvent(self._kind, self._data[:-1].decode(errors="replace"))
        self._kind, self._data = "data", bytearray()
        if event.data.strip():
            yield event
