"""The disk that units work on: how full it is, and the folders of failed units that stay there a while."""

import logging
import os
import shutil
import time
import uuid
from contextlib import suppress

from workers.local.keeper.processes import read
from workers.local.machine.run_as import Account, check_reach
from workers.local.workspace.layout import Workspace
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.quantities import format_size
from workers.settings import CannotStart, Settings
from workers.units.folders import remove

log = logging.getLogger(__name__)

MAX_FAILED_FOLDERS = 200


class Scratch:
    def __init__(self, settings: Settings, instance: str, account: Account | None) -> None:
        self._settings = settings
        self._mode = 0o711 if account else 0o700
        self.root = settings.data / "scratch"
        if settings.scratch:
            # Several workers may be given the same scratch folder.
            self.root = settings.scratch / f"simweb-{instance[:8]}"
        self.slots = self.root / "slots"
        self._failed = self.root / "failed"
        try:
            self._make_folders()
            if account and not settings.scratch:
                settings.data.chmod(settings.data.stat().st_mode | 0o011)
        except OSError as error:
            raise CannotStart(f"can't keep units' folders in {self.root}: {error.strerror}") from None
        if account:
            check_reach(account, self.slots)

    def _make_folders(self) -> None:
        for folder in (self.root, self.slots, self._failed):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
                raise PermissionError(0, f"{folder} is someone else's")
            folder.chmod(self._mode)

    def take_over(self, units_were_running: bool) -> None:
        """Refuse to follow a worker whose units are writing their outputs somewhere else."""
        record = self._settings.data / "last-scratch"
        last = os.fsdecode(read(str(record)))
        if last and last != str(self.root) and units_were_running:
            raise CannotStart(
                f"the last worker left units in {last}; keep its --scratch until they have ended"
            )
        if last != str(self.root):
            with suppress(OSError):
                record.write_bytes(os.fsencode(self.root))

    def free(self) -> int:
        return shutil.disk_usage(self.root).free

    def shortage(self) -> str:
        """Why there is too little space to take work, if there is."""
        for folder in (self.root, self._settings.data):
            try:
                disk = os.statvfs(folder)
            except OSError as error:
                return f"its folder {folder} can't be used ({error.strerror})"
            if (free := disk.f_bavail * disk.f_frsize) < self._settings.min_free:
                return f"its disk is full ({format_size(free)} free at {folder})"
            if disk.f_files and disk.f_favail < 100:
                return f"its disk is full (no room for more files at {folder})"
        return ""

    def keep_failed(self, workspace: Workspace, lease: Lease, unit: UnitOrder) -> str:
        """Move a failed unit's folder aside, and give the place where the unit started."""
        if not self._settings.keep_failed:
            return ""
        folder = self._failed / f"{lease.run}-{lease.task}-{unit.index}-{unit.attempt}-{lease.id[:6]}"
        try:
            folder.mkdir(exist_ok=True)
            workspace.forget("work")
            os.rename(f"{workspace.root}/work", folder / "work")
            with suppress(OSError):
                os.rename(f"{workspace.root}/out", folder / "out")
        except OSError:
            return ""
        return str(folder / "work" / lease.directory)

    def discard(self, workspace: Workspace) -> None:
        """Empty a slot. What can't be removed, such as files that Docker wrote as root, is moved aside."""
        self._make_folders()
        try:
            workspace.clear()
        except OSError as error:
            aside = self._failed / f"stuck-{uuid.uuid4().hex[:8]}"
            os.rename(workspace.root, aside)
            log.warning("A unit left what this worker can't remove, now in %s: %s", aside, error)

    def tidy(self, short_of_space: bool = False) -> None:
        with suppress(OSError):
            self._make_folders()  # what cleans out /tmp takes empty folders too
            folders = sorted((path.lstat().st_mtime, path) for path in self._failed.iterdir())
            for position, (made_at, path) in enumerate(folders):
                surplus = short_of_space or len(folders) - position > MAX_FAILED_FOLDERS
                expired = time.time() - made_at > self._settings.keep_failed
                if not (surplus or expired or self.shortage()):
                    break  # the rest are newer still
                with suppress(OSError):
                    remove(path)
