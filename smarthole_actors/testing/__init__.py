"""Test a host's timeout behaviour in virtual time. `schedules` needs the `testing` extra."""

from smarthole_actors.testing.host import Host, SocketInSimulation
from smarthole_actors.testing.promises import check_promises
from smarthole_actors.testing.run import Run
from smarthole_actors.testing.scripted_model import Delayed, ScriptedModel
from smarthole_actors.testing.simulation import Simulation, open_simulation, simulate
from smarthole_actors.testing.steps import (
    Act,
    Announce,
    Cancel,
    Crash,
    Decide,
    DeliveryOutage,
    Deploy,
    End,
    ModelOutage,
    Send,
    SetTimer,
    Shuffle,
    Step,
    Wait,
)
from smarthole_actors.testing.strategies import schedules
from smarthole_actors.testing.virtual_time import run_in_virtual_time

__all__ = [
    "Act",
    "Announce",
    "Cancel",
    "Crash",
    "Decide",
    "Delayed",
    "DeliveryOutage",
    "Deploy",
    "End",
    "Host",
    "ModelOutage",
    "Run",
    "ScriptedModel",
    "Send",
    "SetTimer",
    "Shuffle",
    "Simulation",
    "SocketInSimulation",
    "Step",
    "Wait",
    "check_promises",
    "open_simulation",
    "run_in_virtual_time",
    "schedules",
    "simulate",
]
