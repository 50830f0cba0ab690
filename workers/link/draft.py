"""A file on its way into the cache, hashed as it is written."""

import hashlib
import os
import uuid
from collections.abc import Iterable
from pathlib import Path


class Draft:
    def __init__(self, folder: str) -> None:
        self.path = f"{folder}/{uuid.uuid4().hex}"
        self.size = 0
        self._digest = hashlib.sha256()

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def extend(self, blocks: Iterable[bytes], sync: bool = False) -> None:
        """If `blocks` breaks off, what it gave stays, and another call can add the rest."""
        with open(self.path, "ab") as file:
            for block in blocks:
                file.write(block)
                self._digest.update(block)
                self.size += len(block)
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def discard(self) -> None:
        Path(self.path).unlink(missing_ok=True)
