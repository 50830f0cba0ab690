"""One file on its way into the store. It is written once, and what has come of it outlasts a break."""

import fcntl
import hashlib
import os
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from runs.core.problems import Invalid
from runs.errors import Conflict
from runs.store import blobs
from runs.store.storage import files_in
from workers.protocol.verification import LARGE

# How long the start of a file is kept for its sender to go on.
KEPT_SECONDS = 24 * 3600


class Upload:
    """Content for the hash `sha256`, from byte `offset` on. The bytes before it came in earlier requests."""

    def __init__(self, sha256: str, offset: int = 0) -> None:
        self._sha256 = sha256
        self._offset = offset
        self._digest = hashlib.sha256()
        self._may_resume = True
        _remove_abandoned()
        self._path, self._file = _new_draft(sha256)
        try:
            if offset:
                self._take_over()
        except BaseException:
            self._may_resume = False
            self.close()
            raise

    def write(self, data: bytes) -> None:
        self._may_resume = False  # if this is refused, what has come only takes up room
        blobs.check_upload(self._file.tell() + len(data))
        blobs.require_room(len(data))
        self._digest.update(data)
        self._file.write(data)
        self._file.flush()
        self._may_resume = True

    def finish(self) -> None:
        self._may_resume = False
        found = self._digest.hexdigest()
        if found != self._sha256 and self._offset:
            raise Conflict("The parts of this file don't add up to its hash. Send it from its start.")
        if found != self._sha256:
            raise Invalid(f"the content's SHA-256 is {found}, not {self._sha256}; nothing was stored")
        os.fsync(self._file.fileno())

    def store(self) -> None:
        """It replaces any file of that name, which may have been damaged."""
        blobs.storage().move_in(self._path, blobs.name_of(self._sha256))
        for path, _ in _drafts_of(self._sha256):
            with suppress(FileNotFoundError), open(path, "rb") as file:
                if _lock(file):
                    os.unlink(path)

    def close(self) -> None:
        if self._file.closed:
            return
        if not self._may_resume or self._file.tell() < LARGE:
            Path(self._path).unlink(missing_ok=True)
        with suppress(OSError):  # a full disk refuses what is still buffered
            self._file.close()

    def _take_over(self) -> None:
        for path, size in _drafts_of(self._sha256):
            if size >= self._offset:
                with suppress(FileNotFoundError):
                    self._go_on_from(path)
                    return
        raise Conflict(f"The server doesn't have this file's first {self._offset:,} bytes. Send them too.")

    def _go_on_from(self, path: str) -> None:
        earlier = open(path, "r+b")  # noqa: SIM115
        if _lock(earlier):
            self._file.close()
            self._file = earlier
            os.replace(path, self._path)
            earlier.truncate(self._offset)
            for chunk in blobs.chunks_of(earlier):
                self._digest.update(chunk)
            return
        # Its request has not yet noticed the break, and may still write to it. So it is copied.
        with earlier:
            while chunk := earlier.read(min(blobs.CHUNK, self._offset - self._file.tell())):
                self.write(chunk)


def partial(hashes: Collection[str]) -> dict[str, int]:
    """For those of these files whose upload broke off, how many bytes have come."""
    wanted = set(hashes)
    sizes: dict[str, int] = {}
    for entry, status in files_in(_folder()):
        sha256 = entry.name.partition("-")[0]
        if sha256 in wanted and status.st_size >= LARGE:
            sizes[sha256] = max(sizes.get(sha256, 0), status.st_size)
    return sizes


def _folder() -> Path:
    return Path(blobs.storage().location) / "arriving"


def _new_draft(sha256: str) -> tuple[str, IO[bytes]]:
    _folder().mkdir(parents=True, exist_ok=True)
    descriptor, path = tempfile.mkstemp(dir=_folder(), prefix=f"{sha256}-")
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return path, open(descriptor, "r+b")


def _drafts_of(sha256: str) -> list[tuple[str, int]]:
    """Paths and sizes. An empty one is left out, as its request may not have locked it yet."""
    drafts = [(entry.path, status.st_size) for entry, status in files_in(_folder())]
    return [(path, size) for path, size in drafts if size and os.path.basename(path).startswith(sha256)]


def _lock(file: IO[bytes]) -> bool:
    """False if a request is writing to it, or has moved it since it was opened."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.path.exists(file.name)


def _remove_abandoned() -> None:
    for entry, status in files_in(_folder()):
        if status.st_mtime < time.time() - KEPT_SECONDS:
            Path(entry.path).unlink(missing_ok=True)
