"""A mistake gets one line that says what to do, and the right exit status."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.cli.harness import JOURNAL


def assert_refused(result, status, advice):
    assert (result.status, result.out) == (status, "")
    (line,) = result.err.splitlines()
    assert line.startswith("Error: ")
    assert advice in line


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["chat"], "Pass --model"),
        (["chat", "--model", "anthropic:any"], "set ANTHROPIC_API_KEY"),
        (["demo", "--model", "gpt"], "In --model: "),
        (["history"], "Name a vault"),
        (["history", "--vault", "absent"], "There is no vault at absent"),
        (["history", "--vault", ".", "nobody"], "No conversation has the id or the key"),
        (["jobs", "--vault", ".", "retry", "7"], "There is no failed job 7"),
    ],
)
def test_misuse_creates_nothing(shell, tmp_path, arguments, advice):
    assert_refused(shell.run(*arguments, SMARTHOLE_VAULT=""), 2, advice)
    assert list(tmp_path.iterdir()) == []


def test_a_vault_that_is_a_file(shell, vault):
    vault.write_text("mine")
    assert_refused(shell.run("demo"), 1, "A file is where a folder should be")
    assert vault.read_text() == "mine"


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_vault_that_cannot_be_written(shell, vault):
    vault.mkdir(0o555)
    assert_refused(shell.run("demo"), 1, "choose another vault")


def test_a_newer_or_damaged_journal_is_left_as_it_is(shell, vault, three):
    shell.run("replay", three)
    with closing(sqlite3.connect(vault / JOURNAL)) as journal:
        journal.execute("PRAGMA user_version = 999")
    assert_refused(shell.run("history"), 1, "Upgrade smarthole-actors")

    (vault / JOURNAL).write_bytes(b"rubbish" * 1_000)
    assert_refused(shell.run("replay", three), 1, "is damaged")
    assert (vault / JOURNAL).read_bytes() == b"rubbish" * 1_000


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import smarthole_actors.actors", "typer rich pydantic httpx"),
        (
            "from smarthole_actors.cli.app import run; sys.exit = print; run(['--help'])",
            "pydantic httpx",
        ),
        # httpx imports rich for a command of its own wherever click is installed.
        (
            "sys.modules['click'] = None; from smarthole_actors import *",
            "typer rich prompt_toolkit starlette restate",
        ),
    ],
)
def test_the_library_loads_none_of_the_commands_packages(tmp_path, statement, unwanted):
    program = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert set(unwanted.split()) & set(loaded.split()) == set()
