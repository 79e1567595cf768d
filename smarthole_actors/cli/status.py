from enum import IntEnum


class Status(IntEnum):
    """Exit statuses. The last three are those that a shell gives to a death by signal."""

    DONE = 0
    FAILED = 1
    MISUSED = 2
    INTERRUPTED = 130
    OUTPUT_CLOSED = 141
    TERMINATED = 143
