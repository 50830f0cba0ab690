"""Files' hashes, remembered by their status so that an unchanged tree is never read twice."""

import hashlib
import marshal
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from runs.core.secret_files import is_private_key
from simweb.client.errors import Invalid
from simweb.client.transport import BLOCK
from simweb.up.folder import user_folder

# The coarsest file systems count time in steps of two seconds. A file changed more recently than
# that could change again and keep its status, so its hash isn't remembered.
SETTLED_NS = 2_000_000_000
TRIES = 5

# Plain tuples, since `marshal` stores no named ones.
Signature = tuple[int, int, int, int]  # its size, its times of modification and of change, and its inode
Content = tuple[str, int, bool]  # its hash, its size, and whether it is a private key


def signature(status: os.stat_result) -> Signature:
    # The change time can't be set back, as `cp -p` and `touch` do with the modification time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def read(path: str, copy: IO[bytes] | None = None) -> tuple[Signature, Content]:
    """Hash one consistent state of the file, and write that state to `copy`."""
    for attempt in range(TRIES):
        with open(path, "rb", buffering=0) as file:
            before = signature(os.fstat(file.fileno()))
            digest = hashlib.sha256()
            size = 0
            is_key = False
            while size <= before[0] and (block := file.read(min(BLOCK, before[0] + 1))):
                is_key = is_key or (size == 0 and is_private_key(block))
                digest.update(block)
                size += len(block)
                if copy:
                    copy.write(block)
            if signature(os.fstat(file.fileno())) == before:
                return before, (digest.hexdigest(), size, is_key)
        if copy:
            copy.seek(0)
            copy.truncate()
        time.sleep(0.05 * attempt)
    raise Invalid(
        f"{path} keeps changing while it is read. Wait for its writer, or list it in .simwebignore."
    )


class Hashes:
    def __init__(self, root: Path) -> None:
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
        self._file = user_folder("XDG_CACHE_HOME", ".cache") / "hashes-1" / name
        self._known: dict[str, tuple[Signature, Content]] = {}
        self._kept: dict[str, tuple[Signature, Content]] = {}
        with suppress(OSError, ValueError, EOFError, TypeError):
            self._known = dict(marshal.loads(self._file.read_bytes()))

    def of(self, path: str, status: os.stat_result) -> Content:
        known = self._known.get(path)
        if not known or known[0] != signature(status):
            started = time.time_ns()
            known = read(path)
            if max(known[0][1:3]) > started - SETTLED_NS:
                return known[1]
        self._kept[path] = known
        return known[1]

    def save(self) -> None:
        if self._kept == self._known:
            return
        with suppress(OSError):  # a read-only or full home costs only speed
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._file.parent, delete=False) as draft:
                marshal.dump(self._kept, draft)
            os.replace(draft.name, self._file)
