"""The kernel: keyed actors with bounded mailboxes, shared deadlines and supervision."""

from smarthole_actors.actors.actor import Actor, RestartPolicy
from smarthole_actors.actors.group import ActorGroup
from smarthole_actors.actors.supervisor import Supervisor, open_supervisor

__all__ = ["Actor", "ActorGroup", "RestartPolicy", "Supervisor", "open_supervisor"]
