"""Test a host's timeout behaviour in virtual time. `schedules` needs the `testing` extra."""

from smarthole_actors.testing.promises import check_promises
from smarthole_actors.testing.run import Run
from smarthole_actors.testing.scripted_model import Delayed, ScriptedModel
from smarthole_actors.testing.simulation import Simulation, open_simulation, simulate
from smarthole_actors.testing.steps import Cancel, Crash, End, Send, Step, Wait
from smarthole_actors.testing.strategies import schedules
from smarthole_actors.testing.virtual_time import run_in_virtual_time

__all__ = [
    "Cancel",
    "Crash",
    "Delayed",
    "End",
    "Run",
    "ScriptedModel",
    "Send",
    "Simulation",
    "Step",
    "Wait",
    "check_promises",
    "open_simulation",
    "run_in_virtual_time",
    "schedules",
    "simulate",
]
