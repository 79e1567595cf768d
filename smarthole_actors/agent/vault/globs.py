"""Glob patterns, matched without backtracking, so that none can take long."""

import math
import re
import unicodedata

_TOKEN = re.compile(r"\*{2,}/|\*+|.", re.DOTALL)


class Glob:
    """`*` and `?` stay inside a name, `**` crosses folders, and `**/` may match nothing.

    Attributes:
        depth: How many names a matching path can have.
    """

    def __init__(self, pattern: str) -> None:
        pattern = pattern.strip().replace("\\", "/").removeprefix("./").strip("/")
        self._tokens = _TOKEN.findall(_plain(pattern))
        self.depth = math.inf if "**" in pattern else pattern.count("/") + 1

    def matches(self, path: str) -> bool:
        path = _plain(path)
        reached = {0}
        for token in self._tokens:
            reached = _advance(reached, token, path)
            if not reached:
                return False
        return len(path) in reached


def _advance(starts: set[int], token: str, path: str) -> set[int]:
    """Where in the path a token can end, given where it can start."""
    rest = range(min(starts), len(path))
    if token.startswith("**") and token.endswith("/"):
        return starts | {at + 1 for at in rest if path[at] == "/"}
    if token.startswith("*"):
        ends = set(starts)
        for at in rest:
            if at in ends and (token != "*" or path[at] != "/"):
                ends.add(at + 1)
        return ends
    if token == "?":
        return {at + 1 for at in starts if path[at : at + 1] not in ("", "/")}
    return {at + 1 for at in starts if path.startswith(token, at)}


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()
