"""The hashes of this host's programs and libraries, and the fingerprints of its `data` paths."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from workers.units import data_fingerprints
from workers.units.data_fingerprints import END_BYTES, HASHED_DATA_BYTES, DataFile
from workers.units.folders import signature, walk

MOST_REMEMBERED = 5000
# A file written within one tick of the file system's clock could change again with the same signature.
CLOCK_TICK_SECONDS = 2


class _Known(NamedTuple):
    signature: tuple[int, ...]
    sha256: str


class FileHashes:
    """A file is read again only when it has changed."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}

    def sha256(self, path: str) -> str | None:
        """None unless it is a regular file that can be read."""
        try:
            info = os.stat(path)
            known = self._known.get(path)
            if known and known.signature == signature(info):
                return known.sha256
            if not stat.S_ISREG(info.st_mode):
                return None
            with open(path, "rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None
        if time.time() - info.st_ctime > CLOCK_TICK_SECONDS:
            if len(self._known) > MOST_REMEMBERED:
                self._known.clear()
            self._known[path] = _Known(signature(info), sha256)
        return sha256

    def data_fingerprint(self, path: str) -> str:
        info = os.stat(path)
        if stat.S_ISDIR(info.st_mode):
            return data_fingerprints.of_folder(os.path.realpath(path), _list_folder)
        if info.st_size <= HASHED_DATA_BYTES and (sha256 := self.sha256(path)):
            return data_fingerprints.of_content(sha256)
        return data_fingerprints.of_unhashed_file(info.st_size, info.st_mtime_ns, _ends(path, info))


def _ends(path: str, info: os.stat_result) -> bytes:
    if stat.S_ISREG(info.st_mode):
        with suppress(OSError), open(path, "rb") as file:
            first = file.read(END_BYTES)
            file.seek(max(info.st_size - END_BYTES, 0))
            return first + file.read(END_BYTES)
    return b""


def _list_folder(folder: str) -> Iterator[DataFile]:
    for path, info in walk(folder):
        linked_folder = ""
        if stat.S_ISLNK(info.st_mode):
            with suppress(OSError):  # a broken link keeps its own figures
                info = os.stat(f"{folder}/{path}")
            if stat.S_ISDIR(info.st_mode):
                linked_folder = os.path.realpath(f"{folder}/{path}")
        yield DataFile(path, info.st_size, info.st_mtime_ns, linked_folder)
