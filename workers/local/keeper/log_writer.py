"""Writes a unit's output to its log. Past the limit, or while the disk is full, only the tail is kept."""

import os

from workers.units.log_limits import NOTICE_BYTES, PASSED_LIMIT, LogLimit, gap_notice, gap_warning


class LogWriter:
    def __init__(self, path: str, limit: int) -> None:
        self._path = path
        self._limit = LogLimit(limit)
        self._fd = -1
        self._room = self._limit.head  # what is left of the head
        self._tail = bytearray()  # what is still to be written
        self._gap = 0  # how many bytes were dropped just before the tail
        self._fault = ""  # why a write failed
        self._warning = ""

    def write(self, data: bytes) -> None:
        if not self._tail and not self._gap:
            written = self._append(data, within_head=True)
            self._tail += data[written:]
            return
        self._tail += data
        if self._has_room():
            self._catch_up(within_head=True)  # the disk was full, and may not be any longer
        # Cutting the tail moves it in memory, so it may grow well past its size between cuts.
        self._cut_tail(if_over=4 * self._limit.tail + NOTICE_BYTES)

    def close(self) -> str:
        """Gives a warning if the log isn't whole."""
        if self._tail or self._gap:
            fits = self._limit.tail
            if not self._gap:
                fits += max(self._room, 0) + self._limit.notice  # a whole log needs no notice
            self._cut_tail(if_over=fits)
            self._catch_up(within_head=False)
        if self._fd >= 0:
            os.close(self._fd)
        if self._tail:
            return f"The end of the log was lost: {self._fault}."
        return self._warning

    def _has_room(self) -> bool:
        return self._room > NOTICE_BYTES

    def _cut_tail(self, if_over: int) -> None:
        if len(self._tail) > if_over:
            surplus = len(self._tail) - self._limit.tail
            self._gap += surplus
            del self._tail[:surplus]

    def _catch_up(self, within_head: bool) -> None:
        if self._gap:
            cause = self._fault if self._has_room() else PASSED_LIMIT
            if not self._append(gap_notice(self._gap, cause), within_head=False):
                return
            self._warning = gap_warning(self._gap, cause)
            self._gap = 0
        written = self._append(self._tail, within_head)
        del self._tail[:written]

    def _append(self, data: bytes | bytearray, within_head: bool) -> int:
        """Gives how many bytes were written."""
        written = 0
        try:
            if self._fd < 0:
                self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                self._room -= os.fstat(self._fd).st_size
            wanted = len(data)
            if within_head:
                wanted = min(wanted, max(self._room, 0))
            while written < wanted:
                written += os.write(self._fd, data[written:wanted])
        except OSError as error:
            self._fault = f"the host couldn't write it ({error.strerror})"
        self._room -= written
        return written
