"""A note's bytes as text and back, without changing any of them on the way."""

import codecs
from dataclasses import dataclass
from typing import Self

_CODEC_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True, slots=True)
class TextFormat:
    """How a note was saved. What is not valid in its encoding travels as lone surrogates."""

    bom: bytes = b""
    codec: str = "utf-8"
    odd_byte: bytes = b""
    """The last byte of a UTF-16 file that was cut in the middle of a character."""

    @classmethod
    def of(cls, content: bytes) -> Self:
        for bom, codec in _CODEC_BY_BOM.items():
            if content.startswith(bom):
                is_cut = codec != "utf-8" and len(content) % 2
                return cls(bom, codec, content[-1:] if is_cut else b"")
        return cls()

    def decode(self, content: bytes) -> str:
        end = len(content) - len(self.odd_byte)
        return content[len(self.bom) : end].decode(self.codec, self._errors)

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.codec, self._errors) + self.odd_byte

    @property
    def _errors(self) -> str:
        return "surrogateescape" if self.codec == "utf-8" else "surrogatepass"


def line_end(text: str) -> str:
    """The line end that a note uses, judged by its first line."""
    first = text.find("\n")
    return "\r\n" if first > 0 and text[first - 1] == "\r" else "\n"
