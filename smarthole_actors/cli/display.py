"""Terminal output. What users and models wrote is shown as text, never as markup or escapes."""

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NoReturn

from markdown_it import MarkdownIt
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.markdown import Markdown
from rich.panel import Panel
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from smarthole_actors.errors import describe
from smarthole_actors.records import ToolCall
from smarthole_actors.text import one_line, well_formed

_KILLED_BY_SIGPIPE = 141
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# With HTML on, as in rich's own parser, a quoted <tag> would not be shown.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


class _Console(Console):
    def on_broken_pipe(self) -> NoReturn:
        # As SIGPIPE would, and the journal is built for it. SystemExit would tear down the loop.
        os._exit(_KILLED_BY_SIGPIPE)


out = _Console(highlight=False, markup=False, emoji=False)
err = _Console(highlight=False, markup=False, emoji=False, stderr=True)


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", well_formed(text).replace("\r", ""))


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def write(text: str) -> None:
    """Without rich's layout, which would change tabs and spaces."""
    try:
        print(printable(text), end="", flush=True)
    except BrokenPipeError:
        out.on_broken_pipe()


def say(text: str, style: str = "") -> None:
    """One unwrapped line, so that a path in it can be copied."""
    out.print(plain(text, style), soft_wrap=True)


def complain(text: str, style: str = "red") -> None:
    err.print(plain(text, style), soft_wrap=True)


def show_line(speaker: str, text: str, style: str) -> None:
    line = Text.assemble(plain(f"{speaker} ", style), plain(text))
    out.print(line, soft_wrap=not out.is_terminal)


def tool_line(call: ToolCall) -> str:
    arguments = json.dumps(call.arguments, ensure_ascii=False) if call.arguments else ""
    outcome = "" if call.error is None else f" failed: {one_line(call.error, 200)}"
    return f"tool: {one_line(f'{call.name} {arguments}', 120)}{outcome}"


def show_retrospection(title: str, text: str) -> None:
    body = Markdown("", hyperlinks=False)
    body.parsed = _MARKDOWN.parse(printable(text))
    heading = plain(f"Retrospection: {title}", "bold magenta")
    out.print(Panel(body, title=heading, title_align="left", border_style="magenta"))


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One record a line, with tabs between its cells, for grep and cut."""
    for row in (headings, *rows):
        write("\t".join(" ".join(str(cell).split()) for cell in row) + "\n")


def print_json(records: Sequence[object]) -> None:
    """In ASCII, so that no locale can spoil it."""
    write(json.dumps(to_jsonable_python(records), indent=2) + "\n")


def progress_bar() -> Progress:
    """It is drawn only at a terminal, and leaves nothing behind."""
    label = TextColumn("{task.description}")
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal)


def local_time(when: datetime) -> str:
    return f"{when.astimezone():%Y-%m-%d %H:%M}"


class LogLines(logging.Handler):
    """Shows the library's warnings with their causes, and without their tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        error = record.exc_info[1] if record.exc_info else None
        cause = describe(error) if error else ""
        complain(message if cause in message else f"{message}: {cause}")
