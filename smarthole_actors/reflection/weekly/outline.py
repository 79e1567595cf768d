"""A note's headings, and the words that lead each section."""

import itertools
import posixpath
from dataclasses import dataclass, field

from markdown_it import MarkdownIt

from smarthole_actors.reflection.weekly.markup import plain
from smarthole_actors.vault.front_matter import Note

_BLOCKS = MarkdownIt().enable("table").disable("inline")


@dataclass(slots=True)
class Section:
    """`blocks` has a list of lines for each paragraph and list. Code and tables are left out."""

    level: int
    heading: str
    blocks: list[list[str]] = field(default_factory=list)


def outline(body: str) -> list[Section]:
    """The first section is what stands above all headings, and has level 0."""
    sections = [Section(0, "")]
    item_depth = 0
    block: list[str] = []
    for token, following in itertools.pairwise(_BLOCKS.parse(body)):
        if token.type.startswith("list_item"):
            item_depth += token.nesting
        elif token.type == "heading_open" and token.level == 0:
            sections.append(Section(int(token.tag[1]), plain(following.content)))
        elif token.level == 0 and token.nesting == 1:
            block = []
        # A nested item is a detail of the one above it.
        if token.type == "paragraph_open" and item_depth < 2:
            if not block:
                sections[-1].blocks.append(block)
            block.append(following.content)
    return sections


def title_of(path: str, note: Note, sections: list[Section]) -> str:
    folder, name = posixpath.split(path)
    file_name = posixpath.basename(folder) if name.startswith("_") else name[: -len(".md")]
    heading = next((section.heading for section in sections if section.level == 1), "")
    return heading or note.text("title") or note.text("name") or file_name
