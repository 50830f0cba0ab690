"""How much of a unit's log and progress is kept, on any kind of host.

A log that passes its limit keeps its head, then a notice of what was left out, then its tail.
Keepers import this module, so it imports nothing.
"""

TAIL_BYTES = 1024**2
NOTICE_BYTES = 200
MAX_PROGRESS_BYTES = 64 * 1024**2

PASSED_LIMIT = "it passed its limit"


class LogLimit:
    """A limit, shared out in bytes. A small one still leaves the head at least half."""

    def __init__(self, limit: int) -> None:
        self.tail = min(TAIL_BYTES, limit // 4)
        self.notice = min(NOTICE_BYTES, limit // 4)
        self.head = limit - self.tail - self.notice


def gap_warning(left_out: int, cause: str = PASSED_LIMIT) -> str:
    return f"{left_out:,} bytes of the log were left out: {cause}."


def gap_notice(left_out: int, cause: str = PASSED_LIMIT) -> bytes:
    """What stands in the log where those bytes would have been."""
    return f"\n[simweb: {gap_warning(left_out, cause)}]\n".encode()
