"""Append-only files of JSON records, which a kill or a full disk can only cut short."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

# The server resends a lease only until it hears of it, so a duplicate never comes this late.
SEEN_LIMIT = 5000


class RecordFile:
    def __init__(self, path: str | Path) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def append(self, record: str) -> None:
        # The line end comes first, so that a torn record can't spoil the next one.
        data = f"\n{record}".encode()
        if os.write(self._fd, data) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def sync(self) -> None:
        os.fsync(self._fd)

    def close(self) -> None:
        os.close(self._fd)


def read_records(path: Path) -> Iterator[Any]:
    with suppress(FileNotFoundError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line)


class SeenLeases:
    """The ids of the latest leases, so that one delivered twice runs once, even across a restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ids = dict.fromkeys(read_records(path))
        self._file = RecordFile(path)

    def __contains__(self, lease: str) -> bool:
        return lease in self._ids

    def add(self, lease: str) -> None:
        self._ids[lease] = None
        with suppress(OSError):
            self._file.append(json.dumps(lease))
            if len(self._ids) > 2 * SEEN_LIMIT:
                self._shorten()

    def _shorten(self) -> None:
        self._ids = dict.fromkeys(list(self._ids)[-SEEN_LIMIT:])
        draft = self._path.with_suffix(".new")
        draft.write_text("\n".join(map(json.dumps, self._ids)))
        draft.replace(self._path)
        stale = self._file
        self._file = RecordFile(self._path)
        stale.close()
