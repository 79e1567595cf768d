"""Readers of the chat logs that other programs save, one file for each format."""

from smarthole_actors.transcripts.reader import read_recordings
from smarthole_actors.transcripts.recording import (
    BadRecord,
    RecordedMessage,
    RecordedTurn,
    Recording,
)

__all__ = ["BadRecord", "RecordedMessage", "RecordedTurn", "Recording", "read_recordings"]
