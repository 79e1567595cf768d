"""Runs the command as a user does: in a process of its own, on pipes or on a terminal."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "smarthole_actors"]
ENTRIES = ".smarthole/retrospection.md"
JOURNAL = ".smarthole/state/journal.sqlite3"

_UNWANTED = re.compile(
    r"(SMARTHOLE|ANTHROPIC|OPENAI|TTY)_.*|.*_COLOR|.*_PROXY|COLUMNS"
    r"|PYTHON(UNBUFFERED|DEVMODE|DONTWRITEBYTECODE)",
    re.IGNORECASE,
)
# A session leader takes the first terminal that it opens, and only then gets its Ctrl-C.
_TAKE_TERMINAL = (
    "import os, sys; os.close(os.open(os.ttyname(0), os.O_RDWR)); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


@dataclass
class Result:
    status: int
    out: str
    err: str

    def __post_init__(self):
        assert "Traceback" not in self.out + self.err
        assert "Unexpected error" not in self.out + self.err


class Running:
    """A live command. pytest-timeout ends a wait for output that never comes."""

    def __init__(self, process, keyboard, screen):
        self.process = process
        self._keyboard, self._screen = keyboard, screen
        self._shown = b""
        self._seen = 0

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def expect(self, text):
        """Wait for `text`, behind whatever was expected last."""
        while (found := self._shown.find(text.encode(), self._seen)) < 0:
            assert self._read(), f"no {text!r} in {self._shown.decode(errors='replace')}"
        self._seen = found + len(text.encode())

    def finish(self):
        while self._read():
            pass
        errors = self.process.stderr.read() if self.process.stderr else b""
        return Result(self.process.wait(), self._shown.decode(), errors.decode())

    def _read(self):
        try:
            piece = os.read(self._screen, 65_536)
        except OSError:  # How a terminal says that its program has left.
            piece = b""
        self._shown += piece
        return bool(piece)


class Shell:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.env = {
            name: text for name, text in os.environ.items() if not _UNWANTED.fullmatch(name)
        }
        self.env |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "PYTHONIOENCODING": "utf-8"}
        self.env["XDG_STATE_HOME"] = str(folder / "user-state")  # Where `serve` keeps its token.
        self._cleanup = cleanup

    def use(self, server, provider="openai"):
        self.env["SMARTHOLE_MODEL"] = f"{provider}:any"
        self.env["SMARTHOLE_BASE_URL"] = server.base_url(provider)

    def run(self, *arguments, typed="", **variables):
        process = self._spawn(COMMAND, arguments, subprocess.PIPE, variables)
        out, err = process.communicate(typed.encode())
        return Result(process.returncode, out.decode(), err.decode())

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").out)

    def start(self, *arguments, **variables):
        process = self._spawn(COMMAND, arguments, subprocess.PIPE, variables)
        return Running(process, process.stdin.fileno(), process.stdout.fileno())

    def start_at_terminal(self, *arguments, **variables):
        ours, theirs = os.openpty()
        self._cleanup.callback(os.close, ours)
        command = [sys.executable, "-S", "-c", _TAKE_TERMINAL, *COMMAND]
        process = self._spawn(command, arguments, theirs, variables)
        os.close(theirs)
        return Running(process, ours, ours)

    def _spawn(self, command, arguments, streams, variables):
        process = subprocess.Popen(
            [*command, *map(str, arguments)],
            stdin=streams,
            stdout=streams,
            stderr=streams,
            cwd=self.folder,
            env=self.env | variables,
            start_new_session=True,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process


def record(*texts):
    """One line of JSON Lines, in which the user and the assistant take turns."""
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    return json.dumps({"messages": messages}) + "\n"


def entries(vault):
    """The conversation ids in the vault's file."""
    file = vault / ENTRIES
    return re.findall(r"<!-- conversation: (\S+) -->", file.read_text("utf-8"))
