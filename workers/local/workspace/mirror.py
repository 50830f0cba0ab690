"""A private, writable copy of a tree, put back in order between units by mending only what changed."""

import io
import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import IO

from workers.link.blob_cache import BlobCache, hashes_of
from workers.local.workspace.inotify import Watcher
from workers.protocol.file_times import FileTimes, folders_of
from workers.protocol.files import Entry
from workers.units.folders import anchored, remove, signature

Owner = tuple[int, int] | None

SECOND_NS = 10**9
MICROSECOND_NS = 1000
# Files are dated by a clock that lags by up to this much.
CLOCK_TICK_NS = 10**7


class Mirror:
    """Paths are relative to `root`, which is itself "". Nothing is ever written through a link."""

    def __init__(self, root: str, cache: BlobCache, owner: Owner = None, watch: bool = True) -> None:
        self.root = root
        self._cache = cache
        self._owner = owner
        self._watch = watch
        self.entries: dict[str, Entry] = {}
        self._folders: set[str] = set()
        self._signatures: dict[str, tuple[int, ...]] = {}  # of all that it has made
        self._watcher: Watcher | None = None
        self._dirty = {""}
        self._times: dict[str, int] = {}  # of files and folders, in nanoseconds
        self.newest = 0  # the latest of the times that it was given
        self._stamp = 0  # in seconds, for a tree that comes without times
        self._stamps_given = 0
        self._misdated: set[str] = set()

    def restore(
        self,
        fetch: Callable[[list[str]], None],
        entries: list[Entry] | None = None,
        times: FileTimes | None = None,
        newer_than: int = 0,
    ) -> None:
        """Undo whatever was done to the copy; with `entries`, make it that tree instead.

        Without `times`, all its files get one time, which is later than `newer_than`.
        """
        self._dirty |= self._changes()
        if entries is not None:
            self._retarget(entries, times)
            self._retime(entries, times, newer_than)
        if not self._dirty and not self._misdated:
            return
        wanted = self._under(self._dirty)
        fetch(hashes_of(self.entries[path] for path in wanted if path in self.entries))
        self._clear(self._dirty)
        if self._watch and not self._watcher and self.entries:
            self._watcher = Watcher()
        for path in sorted(wanted):
            self._make(path)
        # Making or removing anything changes the time of its folder.
        disturbed = {path.rpartition("/")[0] for path in self._dirty} | wanted
        self._restamp((self._misdated - wanted) | (disturbed & self._folders))
        if self._watcher:
            for path in wanted:
                self._watcher.watch(self.root, path)
            self._watcher.touched()  # drops the events of its own writes
        self._dirty = set()
        self._misdated = set()

    def overwrite(self, path: str, content: bytes, executable: bool) -> None:
        """Replace one of its files until the next `restore`. As if just edited, it is the newest."""
        self._dirty.add(path)
        with self._place(path) as target:
            remove(target)
            just_now = time.time_ns() - CLOCK_TICK_NS
            self._write(target, io.BytesIO(content), executable, max(just_now, self.newest + 1))

    def add_folder(self, path: str) -> None:
        """Make a folder that the tree lacks, until the next `restore`."""
        parts = path.split("/")
        for depth in range(1, len(parts) + 1):
            with anchored(self.root, "/".join(parts[:depth])) as target, suppress(FileExistsError):
                os.mkdir(target)
                if self._owner:
                    os.lchown(target, *self._owner)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    def _place(self, path: str) -> AbstractContextManager[str]:
        """Root writes here for an owner, whose units in other slots could swap a link in at any moment."""
        if self._owner and path:
            return anchored(self.root, path)
        return nullcontext(f"{self.root}/{path}" if path else self.root)

    def _changes(self) -> set[str]:
        if "" in self._dirty:
            return set()
        if not self._watcher:
            return self._scan()
        touched, complete = self._watcher.touched()
        if complete:
            return touched
        return touched | self._scan()

    def _scan(self) -> set[str]:
        # A file that came and went has left no trace but its folder's time.
        self._misdated |= self._folders & self._times.keys()
        if not self._is_intact(""):
            return {""}
        changed = set()
        seen = {""}
        folders = [""]
        while folders:
            folder = folders.pop()
            for name in os.listdir(f"{self.root}/{folder}"):
                path = f"{folder}/{name}" if folder else name
                seen.add(path)
                if not self._is_intact(path):
                    changed.add(path)
                elif path in self._folders:
                    folders.append(path)
        return changed | (self._signatures.keys() - seen)

    def _is_intact(self, path: str) -> bool:
        try:
            return path in self._signatures and self._signatures[path] == self._signature(path)
        except OSError:
            return False

    def _signature(self, path: str) -> tuple[int, ...]:
        info = os.lstat(f"{self.root}/{path}" if path else self.root)
        return (info.st_ino, info.st_mode) if stat.S_ISDIR(info.st_mode) else signature(info)

    def _retarget(self, entries: list[Entry], times: FileTimes | None) -> None:
        new = {entry["path"]: entry for entry in entries}
        folders = folders_of(list(new))
        if times:
            folders.update(times.folders)
        self._dirty |= {path for path in new.keys() | self.entries if new.get(path) != self.entries.get(path)}
        self._dirty |= folders ^ self._folders
        if self._watch and new and not self._watcher:
            self._dirty.add("")
        self.entries = new
        self._folders = folders

    def _retime(self, entries: list[Entry], times: FileTimes | None, newer_than: int) -> None:
        """`make` must not find some files newer than others by an accident of this copy's past."""
        before = self._times
        if times:
            self._times = times.by_path(entries)
            self.newest = max(times.files, default=0)
        else:
            self._times = dict.fromkeys(self.entries, self._next_stamp(newer_than))
            self.newest = 0
        self._misdated |= {path for path, moment in self._times.items() if before.get(path) != moment}

    def _next_stamp(self, newer_than: int) -> int:
        """Never the same twice, or a compiler's cache could take a changed file for the old one.

        It lies in the past if it may, so that even a write in the same clock tick shows.
        """
        self._stamp = max(self._stamp + 1, int(time.time()) - 3600)
        self._stamps_given += 1
        return max(self._stamp * SECOND_NS, newer_than + self._stamps_given * MICROSECOND_NS)

    def _restamp(self, paths: set[str]) -> None:
        for path in paths & self._times.keys():
            with self._place(path) as target:
                os.utime(target, ns=(self._times[path],) * 2, follow_symlinks=False)
            self._signatures[path] = self._signature(path)

    def _under(self, dirty: set[str]) -> set[str]:
        """What has to be made again."""
        wanted = {path for path in dirty if path in self.entries or path in self._folders}
        if not wanted.isdisjoint(self._folders):
            wanted |= {path for path in self.entries.keys() | self._folders if _lies_in(path, dirty)}
        return wanted

    def _clear(self, dirty: set[str]) -> None:
        gone = dirty & self._signatures.keys()
        includes_a_folder = any(stat.S_ISDIR(self._signatures[path][1]) for path in gone)
        if includes_a_folder:
            gone |= {path for path in self._signatures if _lies_in(path, dirty)}
        for path in gone:
            del self._signatures[path]
            if self._watcher:
                self._watcher.unwatch(path)
        for path in dirty:
            if not _lies_in(path, dirty):
                with self._place(path) as target:
                    remove(target)

    def _make(self, path: str) -> None:
        entry = self.entries.get(path)
        with self._place(path) as target:
            if entry is None:
                os.mkdir(target)
            elif "link" in entry:
                os.symlink(entry["link"], target)
            else:
                with self._cache.open(entry["sha256"]) as source:
                    self._write(target, source, entry.get("executable", False), self._times[path])
            if self._owner and (entry is None or "link" in entry):
                os.lchown(target, *self._owner)
        self._signatures[path] = self._signature(path)

    def _write(self, target: str, source: IO[bytes], executable: bool, modified: int) -> None:
        mode = 0o777 if executable else 0o666
        fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with open(fd, "wb") as file:
            # The kernel copies faster, and shares the blocks where the file system can.
            # Pythons that are built for an old C library, such as conda-forge's, lack the function.
            with suppress(OSError, AttributeError):
                while os.copy_file_range(source.fileno(), file.fileno(), 1 << 30):
                    pass
            shutil.copyfileobj(source, file)
            file.flush()
            os.utime(file.fileno(), ns=(modified, modified))
            if self._owner:
                os.fchown(file.fileno(), *self._owner)


def _lies_in(path: str, folders: set[str]) -> bool:
    while path:
        if (path := path.rpartition("/")[0]) in folders:
            return True
    return False
