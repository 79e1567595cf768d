"""Reads and changes notes: their lines, and the YAML front matter between two `---` lines on top.

`read_note` is for reading many notes, and `Document` for changing one. A change replaces only the
text of the values that it sets, so comments, quotes, encoding and line ends stay as they were.
"""

import difflib
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import yaml

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.text import decode, encode, one_line
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.markdown import harmless

T = TypeVar("T")
Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"

MAX_CHARACTERS = 65_536
_MAX_VALUES = 10_000  # Aliases let a few lines stand for billions.

_OPENING = re.compile(r"\s*?^---[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
# Pasted from a web page, where YAML wants a space.
_NO_BREAK_SPACE = re.compile(r"^([\w-]+:| *-)\xa0", re.MULTILINE)
# Pasted from a word processor. They end a line in YAML 1.1, but not in an editor.
_SOFT_BREAK = re.compile("[\x85\u2028\u2029]")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|0o\d+")
_NULLS = ("", "~", "null", "Null", "NULL")
_TAG = "tag:yaml.org,2002:"


class BrokenFrontMatter(InvalidInput):
    """The message says what is wrong and on which line. The caller knows which file it is."""


class Note(NamedTuple):
    """Field names are in lower case, and the body has LF line ends.

    A scalar is its text, or `None` for a null. So a date reads the same with or without quotes.
    """

    fields: dict[str, Value]
    body: str

    def text(self, name: str) -> str:
        """A field as text: empty if it is missing, null, or no scalar."""
        value = self.fields.get(name)
        return value.strip() if isinstance(value, str) else ""


def read_note(content: bytes | str) -> Note:
    """A note without front matter has no fields. Raises `BrokenFrontMatter`."""
    text = decode(content) if isinstance(content, bytes) else content
    _, header, _, body = _split(_with_line_feeds(text.removeprefix("\ufeff")))
    return Note(_parse(header).fields, body)


class Document:
    """A note to change: call `set`, assign to `body`, and write what `render` gives."""

    def __init__(self, content: bytes | None = None) -> None:
        """`None` starts a new note. Raises `BrokenFrontMatter`."""
        self._original = content
        self._opening, self._header, self._closing, self.body = _split(text_of(content))
        self._fields = _parse(self._header).fields
        self._changes: dict[str, object] = {}

    @property
    def note(self) -> Note:
        """The fields as they were read, and the body as it is now."""
        return Note(self._fields, self.body)

    def set(self, **fields: object) -> None:
        """Change fields, in whatever letter case the note has them, or add them at the end."""
        self._changes |= fields

    def render(self) -> bytes:
        """Raises `BrokenFrontMatter` if a field cannot be set without changing another."""
        opening, header, closing = self._opening, self._header, self._closing
        for name, value in self._changes.items():
            header = _with_field(header, name, value)
        if header and not opening:
            opening = closing = "---\n"
        if closing and self.body and not closing.endswith("\n"):
            closing += "\n"
        return content_of(opening + header + closing + self.body, like=self._original)


class Shelf(NamedTuple, Generic[T]):
    """The notes of one folder, and by path what is wrong with each of the others."""

    items: list[T]
    damaged: dict[str, str]

    def warnings(self) -> list[str]:
        return [
            f"{path} is damaged, and was left alone. {why}" for path, why in self.damaged.items()
        ]


def read_shelf(
    files: Files,
    folder: str,
    parse: Callable[[str, Note], T],
    *,
    but: str = "",
    known: Mapping[str, T] | None = None,
) -> Shelf[T]:
    """`parse` gets each note's path and content, and raises `InvalidInput` for a damaged one."""
    shelf: Shelf[T] = Shelf([], {})
    for name in files.names(folder):
        if (
            name.lower().endswith(".md")
            and not name.startswith(".")
            and name.lower() != but.lower()
        ):
            path = posixpath.join(folder, name)
            try:
                if known and path in known:  # The caller has seen that it has not changed.
                    shelf.items.append(known[path])
                elif (content := files.read(path)) is not None:
                    shelf.items.append(parse(path, read_note(content)))
            except (InvalidInput, StorageError) as error:
                shelf.damaged[path] = str(error)
    return shelf


def edit_note(files: Files, path: str, edit: Callable[[Document], None]) -> None:
    def change(content: bytes | None) -> bytes:
        document = Document(content)
        edit(document)
        return document.render()

    rewrite(files, path, change)


def edit_lines(files: Files, path: str, edit: Callable[[list[str]], list[str]]) -> None:
    """Change a text file by its lines, and keep its encoding and line ends."""

    def change(content: bytes | None) -> bytes | None:
        before = lines_of(content)
        after = edit(list(before))
        if after == before:
            return None
        return content_of("".join(f"{line}\n" for line in after), like=content)

    rewrite(files, path, change)


def text_of(content: bytes | None) -> str:
    """A file's text, with LF line ends."""
    return _with_line_feeds(decode(content))


def content_of(text: str, *, like: bytes | None) -> bytes:
    """The reverse of `text_of`. If `like` mixes line ends, each line keeps its own."""
    old = decode(like)
    old_ends = re.findall(r"\r?\n" if "\n" in old else r"\r", old) or ["\n"]
    *lines, rest = text.split("\n")
    ends = [old_ends[0]] * len(lines)
    if len(set(old_ends)) > 1:
        matcher = difflib.SequenceMatcher(None, text_of(like).split("\n")[:-1], lines)
        for _, was_at, was_until, is_at, is_until in matcher.get_opcodes():
            count = min(was_until - was_at, is_until - is_at)
            ends[is_at : is_at + count] = old_ends[was_at : was_at + count]
    return encode("".join(map(str.__add__, lines, ends)) + rest, like=like)


def lines_of(content: bytes | None) -> list[str]:
    text = text_of(content)
    return text.removesuffix("\n").split("\n") if text else []


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def time_of(text: str) -> datetime | None:
    """An ISO date or time. One without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def _split(text: str) -> tuple[str, str, str, str]:
    """The opening line, the YAML, the closing line and the body, which together are the text."""
    opening = _OPENING.match(text)
    if opening is None:
        return "", "", "", text
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise BrokenFrontMatter("The front matter has no closing '---' line.")
    header = text[opening.end() : closing.start()]
    if len(header) > MAX_CHARACTERS:
        raise BrokenFrontMatter(f"The front matter is longer than {MAX_CHARACTERS:,} characters.")
    return opening[0], header, closing[0], text[closing.end() :]


class _Header:
    """The fields, built from the parser's events, and where in the text each value stands.

    PyYAML's own loading would turn `007` into 7, and overflow the C stack on deep nesting.
    """

    def __init__(self, events: Iterator[Any]) -> None:
        self.spans: dict[str, tuple[int, int]] = {}
        """From the end of each field's name to the end of its value."""
        self.indent = 0
        self.brace: int | None = None
        """Just behind the `{`, if the fields are written as `{name: value}`."""
        self._events = events
        self._anchors: dict[str, tuple[Value, int] | None] = {}
        self._count = self._end = 0
        documents = (each for each in events if isinstance(each, yaml.DocumentStartEvent))
        fields = self._value(next(events), is_root=True) if next(documents, None) else {}
        if not isinstance(fields, dict) or next(documents, None):
            raise BrokenFrontMatter("The front matter must be lines of the form 'name: value'.")
        self.fields = fields

    def _value(self, event: Any, *, is_root: bool = False) -> Value:
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(event)
        count_before = self._count
        self._add(1)
        if event.anchor:
            self._anchors[event.anchor] = None
        value: Value
        if isinstance(event, yaml.ScalarEvent):
            self._passed(event)
            is_bare = not event.style and event.tag in (None, "!")
            is_null = event.tag == f"{_TAG}null" or (is_bare and event.value in _NULLS)
            value = None if is_null else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item) for item in self._inside(event)]
        else:
            value = self._mapping(event, is_root)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count_before
        return value

    def _mapping(self, start: Any, is_root: bool) -> dict[str, Value]:
        mapping: dict[str, Value] = {}
        if is_root and start.flow_style:
            self.brace = start.end_mark.index
        for key in self._inside(start):
            name = str(getattr(key, "value", self._value(key))).lower()
            if name in mapping:
                raise BrokenFrontMatter(f"The front matter sets {one_line(name, 60)} twice.")
            name_end = self._end
            mapping[name] = self._value(next(self._events))
            if is_root:
                self.spans[name], self.indent = (name_end, self._end), key.start_mark.column
        return mapping

    def _inside(self, start: Any) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event
        if start.flow_style:  # The end of a block lies behind the comments that follow it.
            self._passed(event)

    def _aliased(self, alias: Any) -> Value:
        if alias.anchor not in self._anchors:
            raise yaml.MarkedYAMLError(None, None, "found undefined alias", alias.start_mark)
        if (anchored := self._anchors[alias.anchor]) is None:
            raise RecursionError  # It stands inside of what it names.
        self._passed(alias)
        self._add(anchored[1])
        return anchored[0]

    def _passed(self, event: Any) -> None:
        self._end = event.end_mark.index

    def _add(self, values: int) -> None:
        self._count += values
        if self._count > _MAX_VALUES:
            raise BrokenFrontMatter(f"The front matter has more than {_MAX_VALUES:,} values.")


def _parse(header: str) -> _Header:
    header = _NO_BREAK_SPACE.sub(r"\1 ", header)
    try:
        try:
            return _Header(yaml.parse(header, yaml.CBaseLoader))
        except (yaml.YAMLError, UnicodeError):
            # The slow parser also takes JSON's escapes of emoji, and names a cause more exactly.
            return _Header(yaml.parse(_SOFT_BREAK.sub(" ", header), yaml.BaseLoader))
    except RecursionError:
        raise BrokenFrontMatter("The front matter is nested too deeply.") from None
    except BrokenFrontMatter:
        raise
    # An escape such as "\Uffffffff" raises built-in errors.
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 2}" if mark else ""
        problem = one_line(str(getattr(error, "problem", None) or error), 200)
        raise BrokenFrontMatter(f"The front matter is not valid YAML{where}: {problem}.") from None


def _with_field(header: str, name: str, value: object) -> str:
    """The YAML with one value replaced, or with one field added."""
    old = _parse(header)
    in_braces = old.brace is not None
    dumped = yaml.dump(
        {name: value},
        Dumper=_Dumper,
        default_flow_style=in_braces,
        allow_unicode=True,
        sort_keys=False,
        width=MAX_CHARACTERS,
    )
    list_indent = 2 if re.search(r"^ +- ", header, re.MULTILINE) else 0
    field = (dumped[1:-2] if in_braces else dumped[:-1]).replace(
        "\n", "\n" + " " * (old.indent + list_indent)
    )
    if span := old.spans.get(name.lower()):
        end = len(header[: span[1]].rstrip(" \t\n"))
        edited = header[: span[0]] + field[field.index(":") :] + header[end:]
    elif in_braces:
        edited = header[: old.brace] + field + ", " * bool(old.fields) + header[old.brace :]
    else:
        edited = f"{header}{' ' * old.indent}{field}\n"
    with suppress(BrokenFrontMatter):
        if _parse(edited).fields == old.fields | _parse(dumped).fields:
            return edited
    raise BrokenFrontMatter(
        f"Setting {name} would change or break other fields of the front matter. "
        "Write it as plain lines of the form 'name: value'."
    )


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """On one line, and in quotes where Obsidian, which reads YAML 1.2, would see a number."""
        data = harmless(data)
        style = "'" if _NUMBER.fullmatch(data) else None if data.isprintable() else '"'
        return self.represent_scalar(f"{_TAG}str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
