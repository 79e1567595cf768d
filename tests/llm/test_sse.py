import pytest

from smarthole_actors.llm.failures import AttemptFailed
from smarthole_actors.llm.sse import MAX_EVENT_BYTES, EventParser, ServerEvent


def parse(*chunks):
    parser = EventParser()
    return [event for chunk in (*chunks, b"") for event in parser.feed(chunk)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"data: a\n\ndata:b\r\n\r\ndata:  c\r\r", [("data", "a"), ("data", "b"), ("data", " c")]),
        (b"data: a\r\ndata: b\r\n\r\n", [("data", "a\nb")]),
        (b": waiting\n\nid: 1\nretry: 5\ndata:\n\n", []),
        (b"\xef\xbb\xbfdata: no final line break", [("data", "no final line break")]),
        ("data: a\u2028b\x85\x0c\n\n".encode(), [("data", "a\u2028b\x85\x0c")]),
        (b"data: \xff\n\n", [("data", "\ufffd")]),
        (b"event: error\ndata: a\n\ndata: b\n\n", [("error", "a"), ("data", "b")]),
        (b"error: a\n\n", [("error", "a")]),
        (b'\n\n{"a":\n\n1}', [("document", '{"a":\n\n1}')]),
    ],
)
def test_events_are_the_same_whole_and_byte_by_byte(body, expected):
    events = [ServerEvent(*event) for event in expected]
    assert parse(body) == events
    assert parse(*(bytes([byte]) for byte in body)) == events


@pytest.mark.parametrize("piece", [b"x" * 65_536, b"data: " + b"x" * 65_536 + b"\n", b"{" * 65_536])
def test_an_endless_event_is_refused(piece):
    with pytest.raises(AttemptFailed, match="more than 8 MiB"):
        parse(*[piece] * (MAX_EVENT_BYTES // 65_536 + 1))
