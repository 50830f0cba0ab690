"""An attempt's log and progress: append-only bytes, addressed by offset. An empty one has no file."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings

from runs.models import Attempt
from runs.store.blobs import CHUNK
from runs.store.storage import files_in, sync_folder


def run_folder(run_id: int) -> Path:
    return settings.LOGS / str(run_id)


def folders() -> dict[int, Path]:
    """By run."""
    return {int(path.name): path for path in settings.LOGS.glob("*") if path.name.isdecimal()}


def folder_size(run_id: int) -> int:
    return sum(status.st_size for _, status in files_in(run_folder(run_id)))


class Log:
    def __init__(self, run_id: int, lease_id: str, index: int, stream: str = "log") -> None:
        self.path = run_folder(run_id) / f"{lease_id}.{index}.{stream}"

    @classmethod
    def of(cls, attempt: Attempt, run_id: int, stream: str = "log") -> "Log":
        return cls(run_id, attempt.lease_id, attempt.index, stream)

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
        """Its last whole lines within `limit` bytes, as text."""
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
