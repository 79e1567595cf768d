"""Small text operations that several layers share, and the one way from bytes to text and back."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Iterator

import regex
import webencodings

SHORTEST_INDEXED = 3
"""The search index holds each run of this many characters."""

# Accents, the marks that Hebrew and Arabic may leave out, Arabic's filler, and what is invisible.
_IGNORED = regex.compile(
    r"(?V1)[\u0300-\u036f[\p{Mn}&&[\u0590-\u06ff]]\u0640\p{Default_Ignorable_Code_Point}]+"
)
# Unicode does not take these apart into a letter and its accent.
_PLAIN_LETTERS = str.maketrans("\u0131łøđħ\u2019", "ilodh'")
_KEEP_INVALID = "smarthole_actors.keep_invalid"
_MARK_INVALID = "smarthole_actors.mark_invalid"
_LINE = re.compile(r"(?!\Z)[^\r\n]*(?:\r\n?|\n)?")


def decode(content: bytes | None) -> str:
    """A file's bytes as text: UTF-8, or UTF-16 if its byte order mark says so. It never fails.

    The mark is dropped, and line ends are left alone. Invalid bytes become lone surrogates, which
    `encode` turns back into those bytes and `well_formed` replaces. `None`, for no file, is empty.
    """
    return _decoded(content or b"")[0]


def decode_stream(chunks: Iterable[bytes]) -> Iterator[str]:
    """As `decode`, a piece at a time, but all that is invalid becomes the lone surrogate U+DCFF."""
    return iter(webencodings.iter_decode(chunks, webencodings.UTF8, _MARK_INVALID)[0])


def encode(text: str, *, like: bytes | None) -> bytes:
    """Text as bytes, saved as `like` was. `encode(decode(content), like=content)` is `content`."""
    like = like or b""
    codec = _decoded(like[:3])[1].codec_info.name
    mark = "\ufeff".encode(codec)
    if codec == "utf-8":
        return mark * like.startswith(mark) + text.encode(codec, "surrogateescape")
    half_character = like[len(like) // 2 * 2 :]  # of a file that was cut off
    return mark + text.encode(codec, "surrogatepass") + half_character


def _decoded(content: bytes) -> tuple[str, webencodings.Encoding]:
    return webencodings.decode(content, webencodings.UTF8, _KEEP_INVALID)


def _keep_invalid(error: UnicodeError) -> tuple[str, int]:
    """Python has a lossless error handler for UTF-8 and another for UTF-16, but none for both."""
    assert isinstance(error, UnicodeDecodeError)
    rest, end = error.object[error.start :], len(error.object)
    if error.encoding == "utf-8":
        return rest.decode(error.encoding, "surrogateescape"), end
    return rest[: len(rest) // 2 * 2].decode(error.encoding, "surrogatepass"), end


def _mark_invalid(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "\udcff", error.end


codecs.register_error(_KEEP_INVALID, _keep_invalid)
codecs.register_error(_MARK_INVALID, _mark_invalid)


def line_end(text: str) -> str:
    """The line end that a text uses, judged by its first line."""
    first = text.find("\n")
    return "\r\n" if first > 0 and text[first - 1] == "\r" else "\n"


def lines_with_ends(text: str) -> list[str]:
    """Lines that join to give the text back. Unlike in `splitlines`, only CR and LF end one."""
    return _LINE.findall(text)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which neither UTF-8, SQLite nor a provider accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def shorten(text: str, limit: int) -> str:
    """Keep about `limit` characters from both ends, and say how many were cut between them."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    head = limit - tail
    return f"{text[:head]} [… {len(text) - limit:,} characters cut …] {text[len(text) - tail :]}"


def one_line(text: str, limit: int) -> str:
    """Fold white space, and end with an ellipsis past `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """`1 turn`, `2 turns`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


class _Folding(dict[int, str]):
    """What each character is searched as, worked out when it is first seen."""

    def __missing__(self, code: int) -> str:
        plain = unicodedata.normalize("NFKD", chr(code)).casefold()
        plain = _IGNORED.sub("", unicodedata.normalize("NFKD", plain))
        plain = unicodedata.normalize("NFC", plain).translate(_PLAIN_LETTERS)
        # One Chinese character or emoji is a word, so it is made long enough for the index.
        folded = "".join(each * SHORTEST_INDEXED if each >= "\u2000" else each for each in plain)
        if code < 0x20000:
            self[code] = folded
        return folded


_FOLDING = _Folding()


def searchable(text: str) -> str:
    """The same for texts that differ only in letter case, accents, width or white space."""
    if text.isascii():
        text = text.lower()
    else:
        text = unicodedata.normalize("NFKC", text).translate(_FOLDING)
    return " ".join(text.replace("\0", " ").split())
