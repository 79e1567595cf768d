"""The same conversations on more than one machine, kept and ordered by Restate.

A caller needs only this module. The workers, which `smarthole-actors worker` runs, need the
extra `cluster`.
"""

from smarthole_actors.cluster.client import Cluster, connect

__all__ = ["Cluster", "connect"]
