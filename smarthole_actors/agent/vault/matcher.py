"""The program that runs a search's regular expression, in a process of its own.

Python's `re` holds the interpreter and cannot be stopped, and a pattern can make it run for years.
This reads one request as JSON, prints a line of JSON for each file that matches, and imports
nothing from the package, so that it starts at once.
"""

import codecs
import faulthandler
import json
import re
import sys
from pathlib import Path

EXCERPTS_PER_FILE = 5
LINE_WIDTH = 240


def read_lines(path: Path, size_limit: int) -> list[str]:
    """None of a file that is not a note."""
    try:
        if not path.is_file() or path.stat().st_size > size_limit:
            return []
        content = path.read_bytes()
    except OSError:
        return []
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    if not text or "\0" in text:
        return []
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def excerpts(lines: list[str], pattern: re.Pattern[str], context: int) -> list[str]:
    """Numbered lines as grep gives them: `:` marks a match, and `-` its context."""
    hits = {at: match.start() for at, line in enumerate(lines) if (match := pattern.search(line))}
    shown = sorted(
        {
            at
            for hit in list(hits)[:EXCERPTS_PER_FILE]
            for at in range(max(0, hit - context), min(len(lines), hit + context + 1))
        }
    )
    rows = [f"{at + 1}{':' if at in hits else '-'} {near(lines[at], hits.get(at))}" for at in shown]
    if left_out := len(hits.keys() - shown):
        rows.append(f"[{left_out:,} more in this file.]")
    return rows


def near(line: str, column: int | None) -> str:
    start = max(0, (column or 0) - LINE_WIDTH // 3) if len(line) > LINE_WIDTH else 0
    end = start + LINE_WIDTH
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def main() -> None:
    request = json.load(sys.stdin)
    # Ends this process even if its parent has been killed.
    faulthandler.dump_traceback_later(request["seconds"] + 1, exit=True)
    try:
        pattern = re.compile(request["pattern"])
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        print(json.dumps({"error": str(error)}))
        return
    room = request["most"]
    for name, path in request["files"]:
        lines = read_lines(Path(path), request["size_limit"])
        if any(map(pattern.search, lines)):
            rows = excerpts(lines, pattern, request["context"])
            print(json.dumps({"name": name, "rows": rows}), flush=True)
            if not (room := room - 1):
                return


if __name__ == "__main__":
    main()
