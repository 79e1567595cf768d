"""A cursor is a stored event's position, and for a passing event also a tick after that."""

import re

from smarthole_actors.errors import InvalidInput

_CURSOR = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


def parse_cursor(cursor: object) -> tuple[int, int]:
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if match is None:
        raise InvalidInput(f"{cursor!r:.60} is not a cursor. Pass an event's .cursor as it is.")
    return int(match[1]), int(match[2] or 0)
