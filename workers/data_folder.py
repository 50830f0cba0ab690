"""A worker's data folder: its lock, its identity, and whether the machine has restarted since."""

import fcntl
import os
import uuid
from contextlib import suppress
from pathlib import Path

from workers.settings import CannotStart
from workers.units.folders import remove


class DataFolder:
    """Held from construction until the process ends."""

    def __init__(self, path: Path) -> None:
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock(path / "lock")
            self.instance = _read(path / "instance") or _write(path / "instance", uuid.uuid4().hex)
            self._boot, self._boot_file = _read(Path("/proc/sys/kernel/random/boot_id")), path / "boot"
            self.rebooted = _read(self._boot_file) not in ("", self._boot)
        except OSError as error:
            raise CannotStart(f"can't use the data folder {path}: {error.strerror}") from None
        self._path = path

    def drop_cache(self, needed: set[str]) -> None:
        """Cached files aren't synced, so a power cut may have torn them."""
        for blob in (self._path / "cache").iterdir():
            if blob.name not in needed:
                remove(blob)

    def mark_boot(self) -> None:
        """Call once all that a restart of the machine called for is done."""
        if _read(self._boot_file) != self._boot:
            with suppress(OSError):
                _write(self._boot_file, self._boot)

    def _lock(self, path: Path) -> None:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            raise CannotStart(
                f"another worker (process {_read(path) or 'unknown'}) is using {path.parent}; "
                "stop it, or give this one its own folder with --data"
            ) from None
        with suppress(OSError):
            os.pwrite(fd, f"{os.getpid():<10}".encode(), 0)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return ""


def _write(path: Path, text: str) -> str:
    draft = path.with_suffix(".new")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    return text
