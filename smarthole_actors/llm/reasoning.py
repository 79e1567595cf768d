"""Takes out reasoning that a server leaves in an answer's text, between tags."""

import re

# Each opening tag, and what closes it.
_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
# The others are also words of ordinary XML, so they count only at the start of an answer.
_OPEN, _CLOSE = "<think>", "</think>"
_OPEN_OR_ITS_START = re.compile(r"<think>|<(?:t(?:h(?:i(?:nk?)?)?)?)?\Z")


class ReasoningFilter:
    """Is fed an answer in pieces of any size, and gives back the text that is for the reader.

    Some chat templates put the opening tag in the prompt, so that the answer has only the closing
    one. If that is `expected`, text is held until the tag or the end of the answer has come.

    Attributes:
        began_unmarked: Whether the answer had a closing tag and no opening one.
    """

    def __init__(self, *, expected: bool = False) -> None:
        self.began_unmarked = False
        self._expected = expected
        self._raw: list[str] = []
        self._text: list[str] = []
        self._held = ""
        self._closing: str | None = None
        self._thought: list[str] = []
        self._had_thought = False

    @property
    def raw(self) -> str:
        return "".join(self._raw)

    @property
    def text(self) -> str:
        return "".join(self._text)

    def feed(self, piece: str) -> str:
        self._raw.append(piece)
        if self._text and not (self._held or self._closing or "<" in piece):
            self._text.append(piece)
            return piece
        self._held += piece
        before = len(self._text)
        while self._held and self._advance():
            pass
        return "".join(self._text[before:])

    def finish(self, *, cut: bool) -> str:
        """What was held back and proves to be text. Reasoning that was `cut` has no closing tag."""
        rest = self._held
        if self._closing is not None:
            was_text = not cut and (self._expected or bool(self._text))
            rest = "".join(self._thought) + rest if was_text else ""
        self._held, self._closing = "", None
        self._text.append(rest)
        before, tag, after = self.text.partition(_CLOSE)
        if tag and not self._had_thought and _OPEN not in before and not _is_quoted(before):
            self.began_unmarked, self._text = True, [after.lstrip()]
        return rest

    def _advance(self) -> bool:
        """Settle some of the held text. Returns whether there may be more to settle."""
        if self._closing is not None:
            return self._skip_thought(self._closing)
        return self._pass_text() if self._text else self._begin()

    def _begin(self) -> bool:
        start = self._held.lstrip().lower()
        if any(tag.startswith(start) and tag != start for tag in _TAGS):
            return False
        if tag := next((tag for tag in _TAGS if start.startswith(tag)), None):
            self._closing, self._expected = _TAGS[tag], False
        elif self._expected:
            self._closing = _CLOSE
        else:
            text = self._held.lstrip() if self._had_thought else self._held
            self._text.append(text[0])
            self._held = text[1:]
        return True

    def _skip_thought(self, closing: str) -> bool:
        if found := re.search(re.escape(closing), self._held, re.IGNORECASE):
            self._held, self._thought = self._held[found.end() :], []
            self._closing, self._expected, self._had_thought = None, False, True
            return True
        self._thought.append(self._held[: -len(closing)])
        self._held = self._held[-len(closing) :]
        return False

    def _pass_text(self) -> bool:
        found = _OPEN_OR_ITS_START.search(self._held)
        end = found.start() if found else len(self._held)
        self._text.append(self._held[:end])
        self._held = self._held[end:]
        if not found or found[0] != _OPEN:
            return False
        before = self.text
        if _is_quoted(before) or before.endswith(" "):
            self._text.append(_OPEN)
            self._held = self._held[len(_OPEN) :]
        else:
            self._closing = _CLOSE
        return True


def _is_quoted(before: str) -> bool:
    """Whether what follows `before` stands in code or in quotation marks."""
    return before.count("`") % 2 == 1 or before.endswith(('"', "'"))
