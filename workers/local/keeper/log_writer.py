"""Writes a unit's output to its log. Past the limit, or while the disk is full, only the tail is kept."""

import os

TAIL_BYTES = 1024**2
NOTE_BYTES = 200


class LogWriter:
    def __init__(self, path: str, limit: int) -> None:
        self._path = path
        self._tail_size, self._note_size = min(TAIL_BYTES, limit // 4), min(NOTE_BYTES, limit // 4)
        self._fd = -1
        self._room = limit - self._tail_size - self._note_size
        self._tail = bytearray()  # what is still to be written
        self._gap = 0  # what was dropped just before it
        self._fault = self._warning = ""

    def write(self, data: bytes) -> None:
        if not self._tail and not self._gap:
            self._tail += data[self._append(data, capped=True) :]
            return
        self._tail += data
        if self._room > NOTE_BYTES:
            self._catch_up(capped=True)
        self._shorten(4 * self._tail_size + NOTE_BYTES)

    def close(self) -> str:
        """Gives a warning if the log isn't whole."""
        if self._tail or self._gap:
            self._shorten(self._tail_size + (0 if self._gap else max(self._room, 0) + self._note_size))
            self._catch_up(capped=False)
        if self._fd >= 0:
            os.close(self._fd)
        return f"The end of the log was lost: {self._fault}." if self._tail else self._warning

    def _shorten(self, most: int) -> None:
        if len(self._tail) > most:
            self._gap += (surplus := len(self._tail) - self._tail_size)
            del self._tail[:surplus]

    def _catch_up(self, capped: bool) -> None:
        if self._gap:
            cause = self._fault if self._room > NOTE_BYTES else "it passed its limit"
            warning = f"{self._gap:,} bytes of the log were left out: {cause}."
            if not self._append(f"\n[simweb: {warning}]\n".encode(), capped=False):
                return
            self._gap, self._warning = 0, warning
        del self._tail[: self._append(self._tail, capped)]

    def _append(self, data: bytes | bytearray, capped: bool) -> int:
        written = 0
        try:
            if self._fd < 0:
                self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                self._room -= os.fstat(self._fd).st_size
            wanted = min(len(data), max(self._room, 0)) if capped else len(data)
            while written < wanted:
                written += os.write(self._fd, data[written:wanted])
        except OSError as error:
            self._fault = f"the host couldn't write it ({error.strerror})"
        self._room -= written
        return written
