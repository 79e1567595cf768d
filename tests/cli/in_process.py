"""Runs the command in the tests' own process, which saves the second that a start takes."""

import contextlib
import functools
import logging
import os
from unittest import mock

import pytest

from smarthole_actors.cli.app import run
from tests.cli.harness import Result

_LOGGERS = ("smarthole_actors", "smarthole_actors.conversation", "smarthole_actors.reflection")


@pytest.fixture(autouse=True)
def in_process(shell, capfd):
    """Import it, and `shell.run` starts no process. A command at a terminal still gets one."""
    shell.run = functools.partial(_run_here, shell, capfd)


def _run_here(shell, capfd, *arguments, **variables):
    capfd.readouterr()
    with contextlib.ExitStack() as restored:
        restored.enter_context(contextlib.chdir(shell.folder))
        restored.enter_context(mock.patch.dict(os.environ, shell.env | variables, clear=True))
        for logger in map(logging.getLogger, _LOGGERS):
            restored.enter_context(mock.patch.multiple(logger, handlers=[], disabled=False))
        with pytest.raises(SystemExit) as left:
            run(list(map(str, arguments)))
    return Result(left.value.code, *capfd.readouterr())
