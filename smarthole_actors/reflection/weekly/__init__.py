"""The weekly and monthly review of a vault of notes."""

from smarthole_actors.reflection.weekly.pipeline import (
    finalize,
    latest_contradictions,
    nudge,
    review,
)
from smarthole_actors.reflection.weekly.results import Contradiction, Review

__all__ = ["Contradiction", "Review", "finalize", "latest_contradictions", "nudge", "review"]
