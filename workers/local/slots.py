"""Slots: a keeper and a folder each, lent to one lease at a time and kept warm for the next."""

import itertools
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from workers.link.blob_cache import BlobCache
from workers.local.keeper import processes
from workers.local.keeper.link import KeeperLink
from workers.local.machine.cgroups import Delegated
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.protocol.orders import Lease
from workers.units.folders import remove

KEEPER_IDLE_SECONDS = 10
FOLDER_IDLE_SECONDS = 600
# A folder with more input than this goes when its keeper does, as the same input is seldom wanted later.
BULKY_INPUTS = 64 * 1024**2


class Slot:
    def __init__(self, name: str, control: Path, workspace: Workspace) -> None:
        self.name = name
        self.control = control  # the keeper's folder
        self.workspace = workspace  # the unit's folder
        self.link: KeeperLink | None = None
        self.last_token = ""  # of the last job that its keeper was given
        self.last_task: tuple[int, str] | None = None
        self.last_gpus: list[str] = []
        self.warm = False  # its keeper holds a harness that waits for more units
        self.idle_since = time.monotonic()

    def keeper(self) -> KeeperLink:
        """One that is ready for a new job."""
        if self.link and (self.link.is_outdated or self.link.is_gone()):
            self.dismiss_keeper()
        if not self.link:
            self.control.mkdir(exist_ok=True)
            self.link = KeeperLink.start(self.control)
            self.last_token = ""
        return self.link

    def dismiss_keeper(self) -> None:
        link = self.link
        self.link = None
        self.warm = False
        if link:
            link.close()

    def kill_orphans(self) -> None:
        """With their keeper killed, a unit's processes are known only by their environment."""
        mark = os.fsencode(f"\0SIMWEB_OUT={self.workspace.root}/out\0")
        for _ in range(100):
            pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
            orphans = [pid for pid in pids if mark in b"\0" + processes.read(f"/proc/{pid}/environ")]
            if not orphans:
                return
            processes.send(processes.with_descendants(orphans), signal.SIGKILL)
            time.sleep(0.01)


class Slots:
    def __init__(
        self,
        control: Path,
        folders: Path,
        cache: BlobCache,
        account: Account | None,
        cgroup: Delegated | None,
    ) -> None:
        self._control = control
        self._folders = folders
        self._cache = cache
        self._cgroup = cgroup
        self._owner = (account.uid, account.gid) if account else None
        control.mkdir(mode=0o700, exist_ok=True)
        self._lock = threading.Lock()
        self._all: dict[str, Slot] = {}
        self._idle: list[Slot] = []

    def left_behind(self) -> list[Slot]:
        """The last worker's slots, as if lent."""
        names = {path.name for parent in (self._control, self._folders) for path in parent.iterdir()}
        return [self._new(name) for name in sorted(names) if name.isdigit()]

    def borrow(self, lease: Lease) -> Slot:
        def fitness(slot: Slot) -> tuple[bool, bool, bool, float]:
            same_task = slot.last_task == (lease.run, lease.task)
            return same_task, bool(slot.link), slot.workspace.holds(lease), slot.idle_since

        with self._lock:
            if self._idle:
                slot = max(self._idle, key=fitness)
                self._idle.remove(slot)
            else:
                slot = self._new()
        slot.last_task = (lease.run, lease.task)
        slot.last_gpus = lease.grant.gpus
        if lease.grant.gpus:
            self._vacate(lease.grant.gpus)
        return slot

    def _vacate(self, gpus: list[str]) -> None:
        """A harness that waits for more units still holds the VRAM that its last one took."""
        for slot in self._idle[:]:
            if slot.warm and not set(gpus).isdisjoint(slot.last_gpus) and self._take_idle(slot):
                slot.dismiss_keeper()
                self.give_back(slot)

    def give_back(self, slot: Slot) -> None:
        if not slot.warm:
            slot.workspace.temporary.remove()
        with self._lock:
            slot.idle_since = time.monotonic()
            self._idle.append(slot)

    def keepers(self) -> set[int]:
        with self._lock:
            pids = [processes.read(f"{slot.control}/pid") for slot in self._all.values() if slot.link]
        return {int(pid) for pid in pids if pid}

    def tidy(self, short_of_space: bool) -> None:
        """Let go of what has long been idle, but keep one keeper ready, so that work starts at once."""
        now = time.monotonic()
        with self._lock:
            idle = sorted(self._idle, key=lambda slot: (bool(slot.link), slot.idle_since), reverse=True)
            if not self._all:
                idle = [self._new()]
                self._idle += idle
        for slot in idle:
            self._tidy_slot(slot, now - slot.idle_since, short_of_space, is_spare=slot is idle[0])

    def _tidy_slot(self, slot: Slot, idle_seconds: float, short_of_space: bool, is_spare: bool) -> None:
        # Even the spare's keeper goes if it holds a harness, which has all of a task's imports in memory.
        keeper_is_wanted = is_spare and not slot.warm
        dismiss = bool(slot.link) and idle_seconds > KEEPER_IDLE_SECONDS and not keeper_is_wanted
        is_bulky = slot.workspace.input_size > BULKY_INPUTS
        folder_is_surplus = short_of_space or idle_seconds > (
            KEEPER_IDLE_SECONDS if is_bulky else FOLDER_IDLE_SECONDS
        )
        clear = folder_is_surplus and os.path.lexists(slot.workspace.root)
        if clear and slot.warm:
            dismiss = True  # the harness has imported from that folder
        needs_keeper = is_spare and not slot.link
        if not (dismiss or clear or needs_keeper) or not self._take_idle(slot):
            return
        with suppress(OSError):
            self._rest(slot, dismiss, clear)
            if is_spare:
                slot.keeper()
        with self._lock:
            self._idle.append(slot)

    def close_idle(self, clear: bool) -> None:
        for slot in self._idle[:]:
            if self._take_idle(slot):
                with suppress(OSError):
                    self._rest(slot, dismiss=True, clear=clear)

    def _rest(self, slot: Slot, dismiss: bool, clear: bool) -> None:
        if dismiss:
            slot.dismiss_keeper()
            slot.workspace.temporary.remove()
            remove(slot.control)
            if self._cgroup:
                self._cgroup.remove(slot.name)
        if clear:
            slot.workspace.clear()

    def _take_idle(self, slot: Slot) -> bool:
        with self._lock:
            if slot not in self._idle:
                return False
            self._idle.remove(slot)
            return True

    def _new(self, name: str = "") -> Slot:
        name = name or next(str(number) for number in itertools.count() if str(number) not in self._all)
        workspace = Workspace(str(self._folders / name), self._cache, self._owner)
        self._all[name] = slot = Slot(name, self._control / name, workspace)
        return slot
