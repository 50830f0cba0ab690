"""A folder of things that are built once for a host and shared by its units: environments and images."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.units.folders import remove
from workers.units.variables import BuildFailed

UNUSED_SECONDS = 30 * 86400
MAX_BUILDS = 20
# Every unit of a sweep would otherwise try the same broken build again.
FAILURE_SECONDS = 60


class Builds:
    def __init__(self, folder: Path, account: Account | None) -> None:
        self._folder = folder
        self._account = account
        self._locks: dict[str, threading.Lock] = {}
        self._failed: dict[tuple[str, int, int], tuple[float, BuildFailed]] = {}

    def provide(
        self,
        key: str,
        occasion: tuple[int, int],
        steps: Steps,
        build: Callable[[Path], None],
        is_whole: Callable[[], bool] = lambda: True,
    ) -> Path:
        """The folder that `build` has filled, now or before. `occasion` is the run and the attempt."""
        folder = self._folder / key
        ready = self._folder / f"{key}.ready"
        lock = self._lock_of(key)
        steps.wait_for(lock)
        try:
            if not (ready.exists() and folder.exists() and is_whole()):
                failed_at, failure = self._failed.get((key, *occasion), (0.0, None))
                if failure and time.time() - failed_at < FAILURE_SECONDS:
                    steps.say(failure.output)
                    raise BuildFailed(str(failure), failure.output)
                ready.unlink(missing_ok=True)
                self._build(folder, build, (key, *occasion))
            ready.touch()
        finally:
            lock.release()
        return folder

    def tidy(self, short_of_space: bool) -> None:
        """Remove the least recently used."""
        now = time.time()
        self._failed = {
            key: item for key, item in list(self._failed.items()) if now - item[0] < FAILURE_SECONDS
        }
        with suppress(OSError):
            self._remove_unfinished()
            self._remove_unused(now, short_of_space)

    def _remove_unfinished(self) -> None:
        """Those that the last worker was building when it was killed."""
        for folder in self._folder.iterdir():
            if folder.suffix or folder.name in self._locks:
                continue
            with self._lock_of(folder.name):
                if not folder.with_suffix(".ready").exists():
                    remove(folder)

    def _remove_unused(self, now: float, short_of_space: bool) -> None:
        # `provide` touches a build's `.ready` file at each use.
        marks = [(ready.stat().st_mtime, ready) for ready in self._folder.glob("*.ready")]
        for position, (used_at, ready) in enumerate(sorted(marks, reverse=True)):
            is_surplus = short_of_space or position >= MAX_BUILDS or now - used_at > UNUSED_SECONDS
            if not is_surplus:
                continue
            with self._lock_of(ready.stem):
                just_used = ready.stat().st_mtime != used_at or now - used_at <= 5
                if not just_used:
                    ready.unlink()
                    remove(ready.with_suffix(""))

    def _lock_of(self, key: str) -> threading.Lock:
        return self._locks.setdefault(key, threading.Lock())

    def _build(self, folder: Path, build: Callable[[Path], None], occasion: tuple[str, int, int]) -> None:
        remove(folder)
        folder.mkdir(parents=True)
        self._folder.chmod(0o755)
        if self._account:
            os.chown(folder, self._account.uid, self._account.gid)
        try:
            build(folder)
        except BaseException as error:
            if isinstance(error, BuildFailed):
                self._failed[occasion] = (time.time(), error)
            remove(folder)
            raise
