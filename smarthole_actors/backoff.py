"""How long to pause before trying again. Everything that retries takes its pauses from here."""

import random
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Backoff:
    """Pauses in seconds, which start at `first` and double up to `longest`.

    Each is shortened by a random share of up to `jitter`, so that a crowd does not return as one.
    """

    first: float
    longest: float
    jitter: float = 0.25

    def pause_after(self, failures: int) -> float:
        pause = min(self.first * 2.0 ** min(failures - 1, 64), self.longest)
        return pause * (1 - self.jitter * random.random())
