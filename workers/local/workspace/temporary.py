"""A slot's TMPDIR. It lies outside the slot's folder, as a socket's path may have only 107 bytes."""

import hashlib
import os
import time
from contextlib import suppress

from workers.local.workspace.mirror import Owner
from workers.units.folders import remove, signature

# Open MPI puts its sockets some 50 bytes deep in TMPDIR.
LONGEST_PARENT = 30


class TemporaryFolder:
    def __init__(self, slot_folder: str, owner: Owner) -> None:
        parent = os.environ.get("TMPDIR", "").rstrip("/")
        if not (parent.startswith("/") and len(parent) <= LONGEST_PARENT and os.path.isdir(parent)):
            parent = "/tmp"
        # The same name after a restart, so that the next worker clears it away.
        name = hashlib.sha256(os.fsencode(slot_folder)).hexdigest()[:10]
        self.path = f"{parent}/simweb-{name}"
        self._fallback = f"{slot_folder}/tmp"
        self._owner = owner
        self._as_made: tuple[int, ...] | None = None

    def prepare(self, keep_files: bool) -> None:
        with suppress(OSError):
            now = signature(os.lstat(self.path))
            is_ours = self._as_made and now[:2] == self._as_made[:2]
            if now == self._as_made or (keep_files and is_ours):
                return
        try:
            self._make()
        except OSError:  # /tmp can't be written to, or someone else has the name
            self.path = self._fallback
            self._make()

    def remove(self) -> None:
        self._as_made = None
        with suppress(OSError):
            remove(self.path)

    def _make(self) -> None:
        self.remove()
        os.mkdir(self.path, 0o700)
        # An earlier time, so that even a write within this clock tick changes the signature.
        earlier = time.time() - 5
        os.utime(self.path, (earlier, earlier))
        if self._owner:
            os.lchown(self.path, *self._owner)
        self._as_made = signature(os.lstat(self.path))
