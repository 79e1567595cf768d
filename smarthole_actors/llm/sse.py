"""Split a response body into events, wherever the network happens to cut it.

This works on bytes: text-based line splitting also breaks at U+2028, which JSON may contain.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from smarthole_actors.llm.failures import AttemptFailed

MAX_EVENT_BYTES = 8 * 1024 * 1024

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class ServerEvent(NamedTuple):
    """A `document` is a whole JSON answer, from a server that ignored the request to stream."""

    kind: Literal["data", "error", "document"]
    data: str


class EventParser:
    """Server-sent events, or one JSON document. Neither may exceed `MAX_EVENT_BYTES`."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._first_byte = b""
        self._after_carriage_return = False

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        """The events that `chunk` completes. An empty chunk means that the body has ended."""
        if not self._first_byte:
            self._first_byte = chunk.lstrip(_BYTE_ORDER_MARK + b" \t\r\n")[:1]
            if self._first_byte:
                chunk = bytes(self._unread) + chunk
                self._unread.clear()
        if self._first_byte in (b"", b"{"):
            self._unread += chunk
            if self._first_byte and not chunk:
                yield ServerEvent("document", self._unread.decode("utf-8-sig", "replace").strip())
        else:
            # Some servers leave out the last blank line, or even the last line break.
            for block in self._whole_blocks(chunk or b"\n\n\n"):
                if event := _event_in(block):
                    yield event
        # The last byte may be the first half of the blank line.
        _check_size(len(self._unread) - self._unread.endswith(b"\n"))

    def _whole_blocks(self, chunk: bytes) -> list[bytes]:
        """What stands before each blank line, with LF for every kind of line end."""
        if self._after_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
        searched = max(len(self._unread) - 1, 0)
        self._unread += chunk
        if self._unread.find(b"\n\n", searched) < 0:
            return []
        blocks = bytes(self._unread).split(b"\n\n")
        self._unread[:] = blocks.pop()
        return blocks


def _event_in(block: bytes) -> ServerEvent | None:
    _check_size(len(block))
    if block.startswith(b"data: {") and b"\n" not in block:  # nearly every token
        return ServerEvent("data", block[6:].decode("utf-8", "replace"))
    kind: Literal["data", "error"] = "data"
    values = []
    for line in block.split(b"\n"):
        field, _, value = line.partition(b":")
        field = field.removeprefix(_BYTE_ORDER_MARK)
        if field in (b"data", b"error"):
            values.append(value.removeprefix(b" "))
        # Older llama.cpp builds report a failure in a field of their own.
        if field == b"error" or (field == b"event" and value.strip() == b"error"):
            kind = "error"
    data = b"\n".join(values).decode("utf-8", "replace")
    return ServerEvent(kind, data) if data.strip() else None


def _check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise AttemptFailed(f"sent more than {MAX_EVENT_BYTES >> 20} MiB in one piece")
