"""Copies a unit's log and progress into the spool, by offset. Past its limit, a log keeps head and tail."""

from workers.clusters.state import Unit
from workers.link.spool import STREAMS, Spool
from workers.local.attempt import MAX_PROGRESS_BYTES
from workers.local.keeper.log_writer import TAIL_BYTES
from workers.protocol.quantities import format_size
from workers.protocol.reports import Stream

_NOTICE_BYTES = 200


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
        log_from, log_to, progress_from, progress_to = ranges(unit)
        log, progress = (unit.sizes.get(stream, 0) for stream in STREAMS)
        return log_from < min(log, log_to) or progress_from < min(progress, progress_to)

    def finish(self, unit: Unit) -> bool:
        """For a unit that has ended: whether all that the cluster shows has been copied."""
        limit, size, copied = unit.lease.limits.log, unit.sizes.get("log", 0), unit.copied.get("log", 0)
        if size > limit and not unit.log_skipped and copied >= _head(limit):
            left_out = size - copied - min(TAIL_BYTES, limit // 4)
            notice = (
                f"\n[simweb: {left_out:,} bytes of the log were left out: it passed its limit.]\n".encode()
            )
            self._append(unit, "log", notice)
            unit.log_skipped = left_out - len(notice)
            self._spool.note(unit.lease.id, {"log_skipped": unit.log_skipped})
        return not self.is_behind(unit)

    def warnings(self, unit: Unit) -> list[str]:
        warnings = ["The middle of the log was left out: it passed its limit."] * bool(unit.log_skipped)
        if unit.exit and unit.sizes.get("log", 0) < unit.exit.log_size:
            warnings.append("The end of the log never showed on the login node.")
        if unit.sizes.get("progress", 0) > MAX_PROGRESS_BYTES:
            warnings.append(f"Only the first {format_size(MAX_PROGRESS_BYTES)} of its progress were kept.")
        return warnings

    def _append(self, unit: Unit, stream: Stream, data: bytes) -> None:
        try:
            self._spool.append(unit.lease.id, unit.order.index, stream, data)
        finally:
            unit.copied[stream] = self._spool.stream_size(unit.lease.id, unit.order.index, stream)


def ranges(unit: Unit) -> tuple[int, int, int, int]:
    """From where and up to where to read the log, and then the progress."""
    limit, copied = unit.lease.limits.log, unit.copied.get("log", 0)
    end = limit + unit.log_skipped if unit.exit or unit.is_leaving else _head(limit)
    if unit.sizes.get("log", 0) > limit and not unit.log_skipped:
        end = _head(limit)
    return copied + unit.log_skipped, end, unit.copied.get("progress", 0), MAX_PROGRESS_BYTES


def _head(limit: int) -> int:
    return limit - min(TAIL_BYTES, limit // 4) - min(_NOTICE_BYTES, limit // 4)
