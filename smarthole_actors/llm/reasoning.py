"""Takes out reasoning that a server leaves in an answer's text, between tags."""

import re
from itertools import islice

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
_MOST_MENTIONS = 100
_MID_SENTENCE = re.compile(r"[\w,] ")
OPENS_IN_THE_PROMPT = re.compile(
    r"think|reason|\br1\b|qwq|qwen-?3\.\d|minimax-m|glm-?(4\.[7-9]|[5-9])|nemotron|exaone-deep",
    re.IGNORECASE,
)
"""The names of models whose chat template is likely to leave only the closing tag to the answer."""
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

    def expect_none(self) -> None:
        """The server has sent reasoning in a field of its own, so no text need wait for a tag."""
        self._expected = False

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
        if not self._had_thought and (after := _after_unmarked_thought(self.text)) is not None:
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
            self.began_unmarked |= self._expected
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
        if _is_quoted(before) or _MID_SENTENCE.fullmatch(before[-2:]):
            self._text.append(_OPEN)
            self._held = self._held[len(_OPEN) :]
        else:
            self._closing = _CLOSE
        return True


def _after_unmarked_thought(text: str) -> str | None:
    """What follows the first closing tag that the text does not just speak of."""
    for found in islice(re.finditer(_CLOSE, text), _MOST_MENTIONS):
        before, after = text[: found.start()], text[found.end() :]
        is_in_code = before.count("`") % 2 == after.count("`") % 2 == 1
        is_in_quotes = before.endswith(('"', "'")) and before[-1] == after[:1]
        is_in_a_sentence = _MID_SENTENCE.fullmatch(before[-2:]) and not after.startswith("\n")
        if not (is_in_code or is_in_quotes or is_in_a_sentence or _closes_a_mention(before)):
            return after
    return None


def _closes_a_mention(before: str) -> bool:
    return before.rfind(_OPEN) > before.rfind(_CLOSE)


def _is_quoted(before: str) -> bool:
    """Whether what follows `before` stands in code or in quotation marks."""
    return before.count("`") % 2 == 1 or before.endswith(('"', "'"))
