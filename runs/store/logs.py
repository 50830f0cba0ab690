"""An attempt's log and progress: append-only bytes, addressed by offset. An empty one has no file.

When an attempt finishes, the hash of each is added to its lease's file of seals, and readers check it.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from django.conf import settings

from runs.errors import Damaged
from runs.models import Attempt
from runs.store.blobs import CHUNK
from runs.store.storage import files_in, sync_folder
from workers.protocol.files import Entry

SEALS = ".seals"
_SEAL = re.compile(rb"^(\d+) (log|progress) ([0-9a-f]{64})$", re.MULTILINE)


def run_folder(run_id: int) -> Path:
    return settings.LOGS / str(run_id)


def folders() -> dict[int, Path]:
    """By run."""
    return {int(path.name): path for path in settings.LOGS.glob("*") if path.name.isdecimal()}


def folder_size(run_id: int) -> int:
    files = files_in(run_folder(run_id))
    return sum(status.st_size for entry, status in files if not entry.name.endswith(SEALS))


def sealed(run_id: int) -> Iterator["Log"]:
    for path in run_folder(run_id).glob(f"*{SEALS}"):
        for index, stream in _seals(path):
            yield Log(run_id, path.stem, index, stream)


class Log:
    def __init__(self, run_id: int, lease_id: str, index: int, stream: str = "log") -> None:
        self.path = run_folder(run_id) / f"{lease_id}.{index}.{stream}"
        self.lease_id = lease_id
        self.index = index
        self.stream = stream
        self._recorded_size = 0

    @classmethod
    def of(cls, attempt: Attempt, run_id: int, stream: str = "log") -> "Log":
        log = cls(run_id, attempt.lease_id, attempt.index, stream)
        if stream == "log":
            log._recorded_size = min(attempt.log_size, settings.MAX_LOG)
        return log

    def seal(self) -> None:
        """It is complete. A later seal replaces an earlier one."""
        if sha256 := _digest(self.path):
            with open(os.open(self._seals_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
                # The first line break ends any line that a crash left unfinished.
                file.write(f"\n{self.index} {self.stream} {sha256}\n".encode())

    def fault(self) -> str:
        """Empty if it is sound. One without a seal, such as a lost attempt's, is checked by size alone."""
        expected = _seals(self._seals_path).get((self.index, self.stream))
        is_altered = expected is not None and _digest(self.path) != expected
        if not is_altered and self.size >= self._recorded_size:
            return ""
        return "damaged" if self.path.exists() else "missing"

    def as_entry(self) -> Entry | None:
        """As a file that a host may ask for. None if it was never sealed."""
        sha256 = _seals(self._seals_path).get((self.index, self.stream))
        return {"path": self.stream, "sha256": sha256, "size": self.size} if sha256 else None

    def checked(self) -> "Log":
        if fault := self.fault():
            raise Damaged(f"the {self.stream} of unit {self.index} ({self.name})", fault)
        return self

    @property
    def name(self) -> str:
        """Its path in the data folder."""
        return f"logs/{self.path.parent.name}/{self.path.name}"

    @property
    def _seals_path(self) -> Path:
        return self.path.with_name(self.lease_id + SEALS)

    @property
    def size(self) -> int:
        try:
            return os.stat(self.path).st_size
        except FileNotFoundError:
            return 0

    def read(self, offset: int, limit: int) -> bytes:
        try:
            with open(self.path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), limit, offset)
        except FileNotFoundError:
            return b""

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        while start < end and (chunk := self.read(start, min(CHUNK // 4, end - start))):
            start += len(chunk)
            yield chunk

    def tail(self, limit: int) -> str:
        """Its last whole lines within `limit` bytes, as text. If it is damaged, a line that says so."""
        if fault := self.fault():
            return f"The server's copy of this log is {fault}."
        start = max(0, self.size - limit)
        data = self.read(start, limit)
        if start and b"\n" in data[:-1]:
            data = data.partition(b"\n")[2]
        return data.decode(errors="replace")

    def write(self, offset: int, data: bytes) -> bool:
        """Add what is new of `data`. False if that would leave a gap."""
        size = self.size
        if offset > size:
            return False
        if new := memoryview(data)[size - offset :]:
            if not size:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            # Not O_APPEND: a repeated report that races with the first then writes the same bytes twice.
            with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(size)
                file.write(new)
        return True

    def sync(self) -> None:
        with open(self.path, "rb", buffering=0) as file:
            os.fsync(file.fileno())
        sync_folder(self.path.parent)

    def copy_from(self, other: "Log") -> None:
        if other.size and not self.size:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(other.path, self.path)
            except OSError:
                shutil.copyfile(other.path, self.path)
            self.seal()


def _seals(path: Path) -> dict[tuple[int, str], str]:
    """Hashes, by unit and stream."""
    with suppress(FileNotFoundError):
        return _read_seals(path, _version(path))
    return {}


def _digest(path: Path) -> str:
    with suppress(FileNotFoundError):
        return _read_digest(path, _version(path))
    return ""


def _version(path: Path) -> tuple[int, ...]:
    """A key for the caches below, as a viewer asks for a long log in many pieces."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=16)
def _read_seals(path: Path, version: tuple[int, ...]) -> dict[tuple[int, str], str]:
    found = _SEAL.findall(path.read_bytes())
    return {(int(index), stream.decode()): sha256.decode() for index, stream, sha256 in found}


@lru_cache(maxsize=256)
def _read_digest(path: Path, version: tuple[int, ...]) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
