"""The limits that cgroups put on the worker, and a delegated cgroup to put limits on its units."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from workers.settings import CannotStart

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_limit(root: Path = ROOT, membership: Path = MEMBERSHIP) -> float | None:
    limits = []
    for folder in _folders("cpu", root, membership):
        # A quota and its period: in one file in version 2, and in two files in version 1.
        words = _read(folder / "cpu.max")
        if not words:
            words = _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            limits.append(int(words[0]) / int(words[1]))
    return min(limits, default=None)


def memory_limit(root: Path = ROOT, membership: Path = MEMBERSHIP) -> int | None:
    words = (
        word
        for folder in _folders("memory", root, membership)
        for word in _read(folder / "memory.max") + _read(folder / "memory.limit_in_bytes")
    )
    return min((int(word) for word in words if word.isdigit()), default=None)


def _folders(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """The worker's cgroups, of either version, and their ancestors, whose limits bind it too."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                relative = Path(path.lstrip("/"))
                yield from (root / controllers / part for part in (relative, *relative.parents))


def _read(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def find_delegated(root: Path = ROOT, membership: Path = MEMBERSHIP) -> Path | None:
    """The cgroup of the worker's own service, if systemd has marked it as delegated (`Delegate=yes`)."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            if line.startswith("0::/"):
                own = root / line[4:]
                folder = own.parent if own.name == "worker" else own
                if folder != root and _is_marked(folder) and "memory" in _read(folder / "cgroup.controllers"):
                    return folder
    return None


def _is_marked(folder: Path) -> bool:
    for name in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(folder, name) == b"1"
    return False


class Delegated:
    """A version 2 cgroup that is the worker's to divide: a child for each slot."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if "memory" not in _read(folder / "cgroup.controllers"):
            raise CannotStart(f"--cgroup: {folder} is not a version 2 cgroup with the memory controller")
        try:
            # A cgroup can't both hold processes and share its memory among children.
            if str(os.getpid()) in _read(folder / "cgroup.procs"):
                (folder / "worker").mkdir(exist_ok=True)
                (folder / "worker/cgroup.procs").write_text(str(os.getpid()))
            (folder / "cgroup.subtree_control").write_text("+memory")
        except OSError as error:
            raise CannotStart(f"--cgroup: can't divide {folder}: {error.strerror}") from None

    def limit(self, slot: str, memory: int) -> str:
        """Gives the cgroup that the slot's next process should join."""
        folder = self._folder / f"slot-{slot}"
        folder.mkdir(exist_ok=True)
        (folder / "memory.max").write_text(str(memory))
        for name, value in (("memory.swap.max", "0"), ("memory.oom.group", "1")):
            with suppress(OSError):
                (folder / name).write_text(value)
        return str(folder)

    def remove(self, slot: str) -> None:
        with suppress(OSError):
            (self._folder / f"slot-{slot}").rmdir()
