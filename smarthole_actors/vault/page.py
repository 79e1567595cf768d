"""A file of retrospections as text: where its entries begin and end. No I/O.

The file is the user's, who may have added, reworded or broken anything in it. So nothing here
prints it anew: every operation cuts and joins the text that was found.
"""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from smarthole_actors.vault.encoding import TextFormat, line_end
from smarthole_actors.vault.entry import MARKER, marked_id

# Loose enough for the SmartHole plugin's stamps in any locale, for no-break spaces, and for a dash
# that an editor saved as a hyphen or in Windows-1252.
_HEADING = r"## (?=[^\n]*[ \xa0][-—\udc97][ \xa0])[^\n]*\d[:.]\d\d[^\n\d]{0,12}$"
_RULE = r"---[ \t]*\r?$"

_ENTRY_HEADING = re.compile(f"^{_HEADING}", re.MULTILINE)
_BETWEEN_ENTRIES = re.compile(rf"^{_RULE}\s*\n(?={_HEADING})", re.MULTILINE)
_LANDMARK = re.compile(rf"{MARKER.pattern}|^## |^{_RULE}", re.MULTILINE)
_AFTER_MARKER = re.compile(rf"\s*(?:^{_RULE}\n?(?:\r?\n)?|^(?={_HEADING})|\Z)", re.MULTILINE)
_FRONT_MATTER = re.compile(
    rf"{_RULE}\n(?:(?!{_HEADING}|{MARKER.pattern})[^\n]*\n)*?(?:{_RULE}|\.\.\.\r?$)(?:\r?\n)*",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Page:
    """The main file or an archive. `front_matter + body` is all of its text."""

    saved_as: TextFormat
    front_matter: str
    body: str

    @classmethod
    def parse(cls, content: bytes | None) -> Self:
        saved_as = TextFormat.of(content or b"")
        text = saved_as.decode(content or b"")
        front_matter = _FRONT_MATTER.match(text)
        end = front_matter.end() if front_matter else 0
        return cls(saved_as, text[:end], text[end:])

    def to_bytes(self) -> bytes:
        return self.saved_as.encode(self.front_matter + self.body)

    def conversation_ids(self) -> set[str]:
        return set(map(marked_id, MARKER.finditer(self.front_matter + self.body)))

    def with_on_top(self, entries: str) -> Self:
        """Add rendered entries, in the page's own line ends."""
        if self.front_matter and not self.front_matter.endswith("\n"):
            entries = "\n" + entries
        entries = entries.replace("\n", line_end(self.front_matter or self.body))
        return replace(self, body=entries + self.body)

    def without_entries(self, conversation_ids: Set[str]) -> Self:
        """Cut these conversations' entries, except those whose bounds are unclear.

        An entry's text never holds a landmark. So it is whole if the landmark before its marker
        is a dated heading, and nothing stands between the marker and the closing rule.
        """
        kept, position = [], 0
        for before, landmark in pairwise(_LANDMARK.finditer(self.body)):
            if landmark[1] is None or marked_id(landmark) not in conversation_ids:
                continue
            heading = _ENTRY_HEADING.match(self.body, before.start())
            ending = _AFTER_MARKER.match(self.body, landmark.end())
            if heading and ending and self.body[landmark.start() - 1] == "\n":
                kept.append(self.body[position : heading.start()])
                position = ending.end()
        return replace(self, body="".join(kept) + self.body[position:])

    def overflow(self, keep_bytes: int) -> Self:
        """The oldest entries, beyond about `keep_bytes`, as a page. The newest is never in it."""
        newest, *older = self._sections()
        size = len(self.saved_as.encode(self.front_matter + newest))
        for index, section in enumerate(older):
            size += len(self.saved_as.encode(section))
            if size > keep_bytes:
                return replace(self, front_matter="", body="".join(older[index:]))
        return replace(self, front_matter="", body="")

    def without_copies_of(self, archive: "Page") -> Self:
        """Cut what the archive holds word for word, once for each copy, the oldest first."""
        copies = Counter(map(_wording, archive._sections()))
        kept = []
        for section in reversed(self._sections()):
            if copies[wording := _wording(section)]:
                copies[wording] -= 1
            else:
                kept.append(section)
        return replace(self, body="".join(reversed(kept)))

    def _sections(self) -> list[str]:
        """The body, cut wherever a rule meets a dated heading."""
        cuts = [between.end() for between in _BETWEEN_ENTRIES.finditer(self.body)]
        return [self.body[start:end] for start, end in pairwise([0, *cuts, len(self.body)])]


def _wording(section: str) -> str:
    """What is left the same by an editor that tidies line ends."""
    return section.replace("\r\n", "\n").rstrip()
