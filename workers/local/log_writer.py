"""Writes a unit's output to its log. Past the limit, or on a full disk, only the tail is kept."""

import os

TAIL_BYTES = 1024**2


class LogWriter:
    def __init__(self, path: str, limit: int) -> None:
        self._path, self._limit = path, limit
        self._tail_size = min(TAIL_BYTES, limit // 4)
        self._fd = -1
        self._room = limit - self._tail_size - min(200, limit // 4)  # the note of what is left out
        self._tail = bytearray()
        self._overflow = 0
        self._cause = "it passed its limit"

    def write(self, data: bytes) -> None:
        if not self._overflow:
            data = data[self._append(data, capped=True) :]
        if data:
            self._overflow += len(data)
            self._tail += data
            if len(self._tail) > 4 * self._tail_size + 200:
                del self._tail[: len(self._tail) - self._tail_size]

    def close(self) -> str:
        """Gives a warning if the log isn't whole."""
        warning = ""
        if self._overflow:
            tail = bytes(self._tail)
            if self._overflow > self._tail_size + min(200, self._limit // 4):
                tail = tail[len(tail) - self._tail_size :]
                warning = f"{self._overflow - len(tail):,} bytes of the log were left out: {self._cause}."
                tail = f"\n[simweb: {warning}]\n".encode() + tail
            if self._append(tail, capped=False) < len(tail):
                warning = f"The end of the log was lost: {self._cause}."
        if self._fd >= 0:
            os.close(self._fd)
        return warning

    def _append(self, data: bytes, capped: bool) -> int:
        written = 0
        try:
            if self._fd < 0:
                self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                self._room -= os.fstat(self._fd).st_size
            wanted = min(len(data), max(self._room, 0)) if capped else len(data)
            while written < wanted:
                written += os.write(self._fd, data[written:wanted])
        except OSError as error:
            self._cause = f"the host couldn't write it ({error.strerror})"
        self._room -= written
        return written
