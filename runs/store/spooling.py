"""A long answer that is drawn from the database, written down so that it can go out at a client's pace."""

import json
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from django.conf import settings

from runs.store import blobs


class Spooled:
    """The chunks are all read now. Little stays in memory, and its file goes when it does."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._file = tempfile.SpooledTemporaryFile(blobs.CHUNK, dir=str(settings.DATA))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0
        next_check = blobs.CHUNK
        for chunk in chunks:
            self.size += self._file.write(chunk)
            if self.size > next_check:
                blobs.require_room()
                next_check = self.size + blobs.CHUNK

    def chunks(self) -> Iterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(blobs.STREAMED_CHUNK):
            yield chunk

    def lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        while line := self._file.readline():
            yield line


class SpooledRecords:
    """JSON values, which can be read any number of times, one reading after another."""

    def __init__(self, records: Iterable[Any]) -> None:
        self._spooled = Spooled(f"{json.dumps(record)}\n".encode() for record in records)

    def __iter__(self) -> Iterator[Any]:
        return map(json.loads, self._spooled.lines())
