"""The file of signals, which other programs append to as well."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict

from smarthole_actors.reflection.notes import edit_lines, lines_of
from smarthole_actors.reflection.signals.detecting import Signal
from smarthole_actors.text import well_formed
from smarthole_actors.vault.files import Files

PATH = ".groundwork/struggle-signals.jsonl"
RECENT = 5_000


def read_signals(files: Files, last: int | None = RECENT) -> list[Signal]:
    """The signals in the last lines, or in all. A line that is none is passed over."""
    return _signals(lines_of(files.read(PATH))[-(last or 0) :])


def append_signals(files: Files, signals: Iterable[Signal]) -> None:
    """One that is among the recent lines already, as after a crash, is not written again."""
    fresh = {signal.identity: signal for signal in signals}

    def extended(lines: list[str]) -> list[str]:
        known = {signal.identity for signal in _signals(lines[-RECENT:])}
        return lines + [_line(each) for identity, each in fresh.items() if identity not in known]

    edit_lines(files, PATH, extended)


def remove_signals(files: Files, conversation_ids: Collection[str]) -> int:
    removed = 0

    def without(lines: list[str]) -> list[str]:
        nonlocal removed
        kept = [line for line in lines if not is_theirs(line)]
        removed = len(lines) - len(kept)
        return kept

    def is_theirs(line: str) -> bool:
        if signal := _signal(line):
            return signal.session_id in conversation_ids
        return any(f'"{each}"' in line for each in conversation_ids)  # It was cut off.

    edit_lines(files, PATH, without)
    return removed


def _line(signal: Signal) -> str:
    line = well_formed(json.dumps(asdict(signal), ensure_ascii=False, separators=(",", ":")))
    # Some readers would take these for the end of the line.
    return line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _signals(lines: list[str]) -> list[Signal]:
    return list(filter(None, map(_signal, lines)))


def _signal(line: str) -> Signal | None:
    try:
        record = json.loads(line)
        detail = record.get("detail") or {}
        return Signal(
            str(record.get("ts") or ""),
            well_formed(str(record["session_id"]).strip()),
            record["kind"].strip().lower(),
            str(record["fingerprint"]).strip().lower(),
            detail if isinstance(detail, dict) else {"text": detail},
        )
    except (ValueError, KeyError, AttributeError, RecursionError):
        return None
