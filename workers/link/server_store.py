"""The server's own files, for the worker that `simweb up` runs beside it. Each large file is then kept once.

Units never get these files, only copies. And the stamps that tell whether a file is untouched are the
server's, so whatever changes one later is noticed as any other damage is.
"""

import fcntl
import os
import signal
import threading
from collections import defaultdict
from pathlib import Path
from typing import IO

from workers.protocol.verification import LARGE, Verifier


class ServerStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._verifier = Verifier(str(folder / "checked"))
        self._hashed: set[str] = set()  # by this worker
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def open(self, sha256: str) -> IO[bytes]:
        return open(self._path(sha256), "rb", buffering=0)

    def holds(self, sha256: str) -> bool:
        """Whether it has a large file of that name, sound or not."""
        try:
            return os.stat(self._path(sha256)).st_size >= LARGE
        except OSError:
            return False

    def has_sound(self, sha256: str) -> bool:
        """The first time, it is read whole, as a download would be: decay of a disk changes no stamp."""
        if not self.holds(sha256):
            return False
        try:
            with self._turns[sha256], self.open(sha256) as file:
                is_sound = self._verifier.is_sound(file.fileno(), sha256, afresh=sha256 not in self._hashed)
                if is_sound:
                    self._hashed.add(sha256)
                return is_sound
        except OSError:
            return False

    def move_in(self, path: str, sha256: str) -> None:
        """The file is on the disk, has just been found sound, and has no other name and no writer."""
        target = self._path(sha256)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.chmod(path, 0o600)
        os.rename(path, target)

    def confirm(self, sha256: str) -> None:
        """Follows `move_in`: the new name goes to the disk, and the server learns that the file is sound."""
        target = self._path(sha256)
        _sync_folder(target.parent)
        _sync_folder(self._folder)
        self._verifier.vouch(str(target), sha256)
        self._hashed.add(sha256)

    def _path(self, sha256: str) -> Path:
        return self._folder / sha256[:2] / sha256


def has_no_writer(descriptor: int) -> bool:
    """Linux grants a read lease only on a file that no one has open or mapped for writing."""
    try:
        # Whoever opens the file during the lease makes the kernel signal us, by default fatally.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except (OSError, AttributeError):  # or this system can't tell
        return False
    return True


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
