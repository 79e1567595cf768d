import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.text import decode, encode, well_formed

MARKS = {
    b"": "utf-8",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
PIECES = st.sampled_from([*MARKS, b"a", b"\0", b"\xd8", b"\xdc", b"\xe9", b"\r\n", "é😀".encode()])


@pytest.mark.parametrize(("mark", "codec"), MARKS.items())
def test_text_reads_the_same_and_is_saved_as_it_was(mark, codec):
    content = mark + "thé 😀\r\n".encode(codec)
    assert decode(content) == "thé 😀\r\n"
    assert encode("café", like=content) == mark + "café".encode(codec)


@given(st.sampled_from(list(MARKS)), st.lists(PIECES).map(b"".join) | st.binary())
def test_any_bytes_come_back(mark, rest):
    assert encode(decode(mark + rest), like=mark + rest) == mark + rest


def test_an_invalid_byte_spoils_only_itself():
    assert well_formed(decode(b"caf\xe9 " + "thé".encode())) == "caf\ufffd thé"
    assert well_formed(decode(b"\xff\xfea\0\0\xd8b\0!")) == "a\ufffdb"


def test_a_new_file_is_utf8_without_a_mark():
    assert encode(decode(None) + "é", like=None) == b"\xc3\xa9"
