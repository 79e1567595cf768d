"""Read recorded conversations: OpenAI-style messages, and the SmartHole plugin's `data.json`."""

from smarthole_actors.cli.recordings.reader import read_recordings
from smarthole_actors.cli.recordings.recording import BadRecord, Exchange, Note, Recording

__all__ = ["BadRecord", "Exchange", "Note", "Recording", "read_recordings"]
