from dataclasses import dataclass

from smarthole_actors.errors import InvalidSettings


@dataclass(frozen=True, slots=True)
class RestartPolicy:
    """An actor may restart `max_restarts` times `within` so many seconds.

    The pause before a restart starts at `backoff` seconds and doubles up to `max_backoff`.
    """

    max_restarts: int = 5
    within: float = 60.0
    backoff: float = 0.1
    max_backoff: float = 10.0

    def __post_init__(self) -> None:
        for name in ("max_restarts", "within", "backoff", "max_backoff"):
            if not 0 <= getattr(self, name) <= 1e9:
                raise InvalidSettings(f"RestartPolicy.{name} must lie between 0 and 1e9.")

    def pause_after(self, crashes: int) -> float:
        return min(self.backoff * 2.0 ** min(crashes - 1, 64), self.max_backoff)
