"""Copies a unit's log and progress into the spool, by offset. Past its limit, a log keeps head and tail."""

from typing import NamedTuple

from workers.clusters.state import Unit
from workers.link.spool import STREAMS, Spool
from workers.protocol.reports import Stream
from workers.units.endings import PROGRESS_WAS_CUT
from workers.units.log_limits import MAX_PROGRESS_BYTES, LogLimit, gap_notice


class Ranges(NamedTuple):
    """Which bytes of the cluster's files to read next."""

    log_from: int
    log_to: int
    progress_from: int
    progress_to: int


class Streams:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def resume(self, unit: Unit) -> None:
        for stream in STREAMS:
            unit.copied[stream] = self._spool.stream_size(unit.lease.id, unit.order.index, stream)

    def take(self, unit: Unit, name: str, size: int, data: bytes) -> None:
        stream: Stream = "log" if name == "log" else "progress"
        unit.sizes[stream] = size
        if data:
            self._append(unit, stream, data)

    def is_behind(self, unit: Unit) -> bool:
        wanted = ranges(unit)
        log_end = min(unit.sizes.get("log", 0), wanted.log_to)
        progress_end = min(unit.sizes.get("progress", 0), wanted.progress_to)
        return wanted.log_from < log_end or wanted.progress_from < progress_end

    def finish(self, unit: Unit) -> bool:
        """For a unit that has ended: whether all that the cluster shows has been copied."""
        limit = LogLimit(unit.lease.limits.log)
        copied = unit.copied.get("log", 0)
        if _must_skip(unit) and copied >= limit.head:
            left_out = unit.sizes["log"] - copied - limit.tail
            notice = gap_notice(left_out)
            self._append(unit, "log", notice)
            # From here on, an offset in the cluster's log is this much ahead of the one in the copy.
            unit.log_skipped = left_out - len(notice)
            self._spool.note(unit.lease.id, {"log_skipped": unit.log_skipped})
        return not self.is_behind(unit)

    def warnings(self, unit: Unit) -> list[str]:
        warnings = []
        if unit.log_skipped:
            warnings.append("The middle of the log was left out: it passed its limit.")
        if unit.exit and unit.sizes.get("log", 0) < unit.exit.log_size:
            warnings.append("The end of the log never showed on the login node.")
        if unit.sizes.get("progress", 0) > MAX_PROGRESS_BYTES:
            warnings.append(PROGRESS_WAS_CUT)
        return warnings

    def _append(self, unit: Unit, stream: Stream, data: bytes) -> None:
        try:
            self._spool.append(unit.lease.id, unit.order.index, stream, data)
        finally:
            unit.copied[stream] = self._spool.stream_size(unit.lease.id, unit.order.index, stream)


def ranges(unit: Unit) -> Ranges:
    limit = unit.lease.limits.log
    # Only once the unit has ended is it known where the log's tail begins.
    log_to = LogLimit(limit).head
    if (unit.exit or unit.is_leaving) and not _must_skip(unit):
        log_to = limit + unit.log_skipped
    return Ranges(
        log_from=unit.copied.get("log", 0) + unit.log_skipped,
        log_to=log_to,
        progress_from=unit.copied.get("progress", 0),
        progress_to=MAX_PROGRESS_BYTES,
    )


def _must_skip(unit: Unit) -> bool:
    """Whether the log has passed its limit, and its middle is yet to be skipped."""
    return unit.sizes.get("log", 0) > unit.lease.limits.log and not unit.log_skipped
