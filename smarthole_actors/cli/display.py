"""Terminal output. What users and models wrote is shown as text, never as markup or escapes."""

import logging
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console
from rich.markdown import Markdown
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from smarthole_actors.records import ToolCall
from smarthole_actors.text import one_line, well_formed
from smarthole_actors.vault.markdown import contained

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", well_formed(text).replace("\r", ""))


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str, style: str = "") -> None:
    """One unwrapped line, so that a path in it can be copied."""
    out.print(plain(text, style), soft_wrap=True)


def complain(text: str) -> None:
    err.print(plain(text, "red"), soft_wrap=True)


def show_line(speaker: str, text: str, style: str) -> None:
    out.print(Text.assemble(plain(f"{speaker} ", style), plain(text)))


def tool_line(call: ToolCall) -> str:
    return call.name + ("" if call.error is None else f" failed: {one_line(call.error, 200)}")


def show_retrospection(title: str, text: str) -> None:
    body = Markdown(contained(printable(text)), hyperlinks=False)
    heading = plain(f"Retrospection: {title}", "bold magenta")
    out.print(Panel(body, title=heading, title_align="left", border_style="magenta"))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if not out.is_terminal:  # One record a line, for grep and cut.
        for row in (headings, *rows):
            print("\t".join(printable(" ".join(str(cell).split())) for cell in row))
        return
    ids = Column(headings[0], no_wrap=True)
    table = Table(ids, *(Column(name, overflow="fold") for name in headings[1:]), box=None)
    for row in rows:
        table.add_row(*(plain(str(cell)) for cell in row))
    out.print(table)


def local_time(when: datetime) -> str:
    return f"{when.astimezone():%Y-%m-%d %H:%M}"


class LogLines(logging.Handler):
    """Shows the library's warnings without their tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())
