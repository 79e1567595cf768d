"""Reads and changes notes: their lines, and the YAML front matter between two `---` lines on top.

`read_note` is for reading many notes. `Document` is for changing one, and keeps the order, comments
and quotes of its fields, its BOM and its line ends. Each call makes its own YAML object, since one
cannot be shared between threads.
"""

import functools
import io
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.text import decode, encode, line_end, one_line
from smarthole_actors.vault.files import Files, rewrite

if TYPE_CHECKING:
    from ruamel.yaml import YAML

T = TypeVar("T")
Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"

MAX_CHARACTERS = 65_536
_MAX_VALUES = 10_000  # Aliases let a few lines stand for billions.

_OPENING = re.compile(r"\s*?^---[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
# Pasted from a web page, where YAML wants a space.
_NO_BREAK_SPACE = re.compile(r"^([\w-]+:| *-)\xa0", re.MULTILINE)

# The plain forms that nearly all notes keep to. Any other line sends the note to the YAML parser.
_FIELD = re.compile(r"([A-Za-z_][\w-]{0,99}):(?: +(.*))?")
_ITEM = re.compile(r"( *)- +(.+)")
_SCALAR = re.compile(r"""(\w(?:[^:#]|:(?=\S))*)|"([^"\\]*)"|'([^']*)'""")
_FLOW_ITEM = re.compile(r"\w[\w ./+-]*")
_NULLS = ("null", "Null", "NULL")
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
    _, header, body = _split(text.removeprefix("\ufeff"))
    return Note(_fields(header), body)


class Document:
    """A note to change: call `set`, assign to `body`, and write what `render` gives."""

    def __init__(self, content: bytes | None = None) -> None:
        """`None` starts a new note. Raises `BrokenFrontMatter`."""
        self._original = content
        text = decode(content)
        self._line_end = line_end(text)
        self._lead, self._header, self.body = _split(text)
        self._fields = _fields(self._header)
        self._changes: dict[str, object] = {}

    @property
    def note(self) -> Note:
        """The fields as they were read, and the body as it is now."""
        return Note(self._fields, self.body)

    def set(self, **fields: object) -> None:
        """Change fields, in whatever letter case the note has them, or add them at the end."""
        self._changes |= fields

    def render(self) -> bytes:
        header = _edited(self._header or "", self._changes) if self._changes else self._header
        text = self.body if header is None else f"{self._lead}---\n{header}---\n{self.body}"
        return encode(text.replace("\n", self._line_end), like=self._original)


class Shelf(NamedTuple, Generic[T]):
    """The notes of one folder, and by path what is wrong with each of the others."""

    items: list[T]
    damaged: dict[str, str]

    def warnings(self) -> list[str]:
        return [
            f"{path} is damaged, and was left alone. {why}" for path, why in self.damaged.items()
        ]


def read_shelf(
    files: Files, folder: str, parse: Callable[[str, Note], T], *, but: str = ""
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
                if (content := files.read(path)) is not None:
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
        end = line_end(decode(content))
        return (
            None if after == before else encode("".join(each + end for each in after), like=content)
        )

    rewrite(files, path, change)


def text_of(content: bytes | None) -> str:
    text = decode(content)
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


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


def _split(text: str) -> tuple[str, str | None, str]:
    """Blank lines before the front matter, the YAML if there is any, and the body."""
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    opening = _OPENING.match(text)
    if opening is None:
        return "", None, text
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise BrokenFrontMatter("The front matter has no closing '---' line.")
    header = text[opening.end() : closing.start()]
    if len(header) > MAX_CHARACTERS:
        raise BrokenFrontMatter(f"The front matter is longer than {MAX_CHARACTERS:,} characters.")
    header = _NO_BREAK_SPACE.sub(r"\1 ", header)
    return opening[0].partition("---")[0], header, text[closing.end() :]


def _fields(header: str | None) -> dict[str, Value]:
    try:
        return _scanned(header or "")
    except _NotPlain:
        return _parsed(header or "")


class _NotPlain(Exception):
    pass


def _scanned(header: str) -> dict[str, Value]:
    fields: dict[str, Value] = {}
    open_name, indent = None, None
    items: list[Value] = []
    for line in header.split("\n"):
        if not line.isprintable():
            raise _NotPlain
        line = line.rstrip(" ")
        if (field := _FIELD.fullmatch(line)) and (name := field[1].lower()) not in fields:
            fields[name] = _plain_value(field[2]) if field[2] else None
            open_name, indent, items = None if field[2] else name, None, []
        elif open_name and (item := _ITEM.fullmatch(line)) and indent in (None, item[1]):
            items.append(_plain_value(item[2]))
            fields[open_name], indent = items, item[1]
        elif line:
            raise _NotPlain
    return fields


def _plain_value(text: str) -> Value:
    if scalar := _SCALAR.fullmatch(text):
        return None if text in _NULLS else "".join(scalar.groups(""))
    if text[0] + text[-1] == "[]":
        items = [item.strip() for item in text[1:-1].split(",")] if text[1:-1].strip() else []
        if all(map(_FLOW_ITEM.fullmatch, items)):
            return [_plain_value(item) for item in items]
    raise _NotPlain


def _parsed(header: str) -> dict[str, Value]:
    budget = iter(range(_MAX_VALUES))

    def value_of(node: Any) -> Value:
        if next(budget, None) is None:
            raise BrokenFrontMatter(f"The front matter has more than {_MAX_VALUES:,} values.")
        if node.id == "scalar":
            return None if str(node.tag).endswith(":null") else str(node.value)
        if node.id == "sequence":
            return [value_of(item) for item in node.value]
        mapping: dict[str, Value] = {}
        for key, value in node.value:
            name = str(key.value if key.id == "scalar" else value_of(key)).lower()
            if name in mapping:
                raise BrokenFrontMatter(f"The front matter sets {one_line(name, 60)} twice.")
            mapping[name] = value_of(value)
        return mapping

    with _yaml("safe") as yaml:
        root = yaml.compose(header)
        fields = {} if root is None else value_of(root)
    if not isinstance(fields, dict):
        raise BrokenFrontMatter("The front matter must be lines of the form 'name: value'.")
    return fields


def _edited(header: str, changes: Mapping[str, object]) -> str:
    with _yaml("rt") as yaml:
        yaml.preserve_quotes = True
        yaml.width = MAX_CHARACTERS
        if re.search(r"^ +- ", header, re.MULTILINE):
            yaml.indent(mapping=2, sequence=4, offset=2)
        fields = yaml.load(header)
        output = io.StringIO()
        if not isinstance(fields, dict):  # Nothing, or only comments.
            output.write(header)
            fields = {}
        spelled = {str(name).lower(): name for name in fields}
        for name, value in changes.items():
            fields[spelled.get(name.lower(), name)] = value
        yaml.dump(fields, output)
    return output.getvalue()


@contextmanager
def _yaml(kind: str) -> Iterator["YAML"]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    yaml = YAML(typ=kind, pure=True)
    if kind == "rt":
        yaml.Constructor, yaml.Representer = _keeping_spellings(yaml.Constructor, yaml.Representer)
    yaml.composer.warn_double_anchors = False
    try:
        yield yaml
    except BrokenFrontMatter:
        raise
    except RecursionError:
        raise BrokenFrontMatter("The front matter is nested too deeply.") from None
    # Constructors raise built-in errors, as for `!!int x`.
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 2}" if mark else ""
        problem = one_line(str(getattr(error, "problem", None) or error), 200)
        raise BrokenFrontMatter(f"The front matter is not valid YAML{where}: {problem}.") from None


@dataclass(frozen=True, eq=False)
class _Spelled:
    tag: str
    text: str


@functools.cache
def _keeping_spellings(constructor: Any, representer: Any) -> tuple[Any, Any]:
    """Left alone, the library would respell `null`, `True` and times, and refuse a wrong date."""
    constructor = type("Constructor", (constructor,), {})
    representer = type("Representer", (representer,), {})
    for kind in ("null", "bool", "timestamp"):
        constructor.add_constructor(
            _TAG + kind, lambda _, node: _Spelled(str(node.tag), node.value)
        )
    representer.add_representer(_Spelled, lambda self, it: self.represent_scalar(it.tag, it.text))
    representer.add_representer(
        type(None), lambda self, _: self.represent_scalar(_TAG + "null", "null")
    )
    return constructor, representer
