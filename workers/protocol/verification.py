"""Whether a file holds what its SHA-256 says, without reading it again while it stays untouched.

The server's store and a worker's cache both go by this. Decay of the disk changes no file's times, so
whoever reads a file to its end checks the hash as well, and calls `forget` if it is wrong.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# From this size on, a check is written down, for the other processes and the next start.
LARGE = 1 << 20
REMEMBERED_SMALL_FILES = 100_000
# A file's times come from a coarse clock, so they may not show a write that closely follows another.
SETTLED_SECONDS = 2


class Verifier:
    """`folder` gets a stamp for each large file: its inode, size and times when it was last found sound."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._small: set[int] = set()  # hashes of stamps, which take less memory than they do

    def is_sound(self, descriptor: int, sha256: str, *, renew: bool = False, afresh: bool = False) -> bool:
        """`renew` marks a sound file as just used, by its time. `afresh` reads it whatever is known."""
        if afresh:
            self.forget(descriptor, sha256)
        if os.fstat(descriptor).st_size < LARGE:
            return self._check_small(descriptor, sha256, renew)
        with self._stamp_file(sha256) as stamp_file:
            stamp = _stamp(descriptor)
            is_known = stamp_file is not None and os.pread(stamp_file, 200, 0) == stamp
            if not is_known and _digest(descriptor) != sha256:
                return False
            if renew:
                mark_used(descriptor)
                stamp = _stamp(descriptor)
            if renew or not is_known:
                _write(stamp_file, stamp)
        return True

    def is_remembered(self, path: str, sha256: str) -> bool:
        """Whether it is a small file that was found sound and is untouched since. This opens nothing."""
        try:
            return hash((sha256, _stamp(path))) in self._small
        except OSError:
            return False

    def vouch(self, path: str, sha256: str) -> None:
        """The caller has just written this file, and hashed what it wrote."""
        with open(path, "rb", buffering=0) as file, self._stamp_file(sha256) as stamp_file:
            mark_used(file.fileno())
            _write(stamp_file, _stamp(file.fileno()))

    def forget(self, descriptor: int, sha256: str) -> None:
        self._small.discard(hash((sha256, _stamp(descriptor))))
        self.remove_stamp(sha256)

    def remove_stamp(self, sha256: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self.folder}/{sha256}")

    def _check_small(self, descriptor: int, sha256: str, renew: bool) -> bool:
        key = hash((sha256, _stamp(descriptor)))
        if key not in self._small and _digest(descriptor) != sha256:
            return False
        if renew:
            os.utime(descriptor)
        elif os.fstat(descriptor).st_ctime < time.time() - SETTLED_SECONDS:
            if len(self._small) >= REMEMBERED_SMALL_FILES:
                self._small.clear()
            self._small.add(key)
        return True

    @contextmanager
    def _stamp_file(self, sha256: str) -> Iterator[int | None]:
        """Locked, so that one reader hashes while the others wait. None if the disk has no room for it."""
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            descriptor = os.open(f"{self.folder}/{sha256}", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError:
            yield None
            return
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            os.close(descriptor)


def _stamp(file: int | str) -> bytes:
    status = os.stat(file)
    return b"%d %d %d %d" % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _write(stamp_file: int | None, stamp: bytes) -> None:
    if stamp_file is not None:
        with suppress(OSError):  # without its stamp, the file is merely hashed again
            os.ftruncate(stamp_file, os.pwrite(stamp_file, stamp, 0))


def mark_used(descriptor: int) -> None:
    """By the exact clock, so that even a write within the same tick of the coarse one changes the time."""
    now = time.time_ns()
    try:
        os.utime(descriptor, ns=(now, now))
    except PermissionError:  # only a file's owner may choose its time
        os.utime(descriptor)


def _digest(descriptor: int) -> str:
    digest = hashlib.sha256()
    offset = 0
    while block := os.pread(descriptor, 1 << 18, offset):
        digest.update(block)
        offset += len(block)
    return digest.hexdigest()
