import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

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


def read_line_by_line(body):
    """The same rules, as plainly as they can be written."""
    if body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return [("document", body.decode("utf-8-sig", "replace").strip())]
    events, kind, values = [], "data", []
    for line in [*re.split(rb"\r\n|\r|\n", body), b""]:
        field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if field in (b"data", b"error"):
            values.append(value.removeprefix(b" ").decode(errors="replace"))
        if field == b"error" or (field, value.strip()) == (b"event", b"error"):
            kind = "error"
        if not line:
            events += [(kind, "\n".join(values))] if "".join(values).strip() else []
            kind, values = "data", []
    return events


PARTS = [b"\n", b"\r", b"\n\n", b"\r\n", b"\r\n\r\n", b"data: ", b"data:", b"data: {", b"data"]
PARTS += [b"event: error", b"error:", b":", b" ", b"{", b"\xef\xbb\xbf", "é😀\u2028".encode()]


@given(st.lists(st.sampled_from(PARTS) | st.binary(max_size=3), max_size=40), st.data())
def test_any_way_of_cutting_the_bytes_gives_the_same_events(parts, data):
    body = b"".join(parts)
    cuts = sorted({0, len(body)} | data.draw(st.sets(st.integers(0, len(body)))))
    pieces = [body[start:end] for start, end in itertools.pairwise(cuts)]
    assert parse(*pieces) == read_line_by_line(body)
    assert parse(*(bytes([byte]) for byte in body)) == read_line_by_line(body)


@pytest.mark.parametrize("cut", [-3, -2, -1, 100])
def test_the_limit_is_the_same_wherever_the_cut_is(cut):
    fits = b"data: ".ljust(MAX_EVENT_BYTES, b"x") + b"\n\n"
    assert len(parse(fits[:cut], fits[cut:])) == 1
    with pytest.raises(AttemptFailed, match="more than 8 MiB"):
        parse(b"x" + fits[:cut], fits[cut:])
