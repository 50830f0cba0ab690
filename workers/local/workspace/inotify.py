"""Tells which watched files were touched, so that a large folder needn't be scanned after each unit."""

import ctypes
import os
import struct
import threading

from workers.local.keeper.processes import read

_libc = ctypes.CDLL(None, use_errno=True)
# Modify, attrib, close after writing (the only sign of a write through mmap), move, create and delete.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_DONT_FOLLOW = 0x2000000
_OVERFLOW = 0x4000
_HEADER = struct.Struct("iIII")


class _Budget:
    """The kernel's allowance is for all of a user's programs, their editor included."""

    def __init__(self, name: str, share: float) -> None:
        self._left = int(int(read(f"/proc/sys/fs/inotify/{name}") or 0) * share)
        self._lock = threading.Lock()

    def take(self, count: int) -> bool:
        with self._lock:
            if count > self._left:
                return False
            self._left -= count
            return True


_instances = _Budget("max_user_instances", 0.5)
_watches = _Budget("max_user_watches", 0.5)


class Watcher:
    """Files are watched as well as folders, since a write through a hard link elsewhere tells no folder."""

    def __init__(self) -> None:
        self._paths: dict[int, str] = {}
        self._watch_of: dict[str, int] = {}
        self._fd = -1
        if _instances.take(1):
            self._fd = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if self._fd < 0:
                _instances.take(-1)

    def watch(self, root: str, path: str) -> None:
        """If a watch can't be had, the watcher gives up for good."""
        if self._fd < 0:
            return
        self.unwatch(path)
        watch = _libc.inotify_add_watch(self._fd, os.fsencode(f"{root}/{path}"), _CHANGES | _DONT_FOLLOW)
        if watch < 0 or not _watches.take(1):
            self.close()
        else:
            self._paths[watch] = path
            self._watch_of[path] = watch

    def unwatch(self, path: str) -> None:
        if (watch := self._watch_of.pop(path, None)) is not None:
            self._paths.pop(watch, None)
            _libc.inotify_rm_watch(self._fd, watch)
            _watches.take(-1)

    def touched(self) -> tuple[set[str], bool]:
        """The paths touched since the last call, and whether that is sure to be all of them."""
        paths: set[str] = set()
        complete = self._fd >= 0
        while self._fd >= 0:
            try:
                data = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                break
            offset = 0
            while offset < len(data):
                watch, mask, _, length = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + length
                complete = complete and not mask & _OVERFLOW
                if (path := self._paths.get(watch)) is not None:
                    name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                    paths.add(f"{path}/{name}" if path and name else path or name)
        return paths, complete

    def close(self) -> None:
        if self._fd >= 0:
            # Closing waits some milliseconds for the kernel.
            threading.Thread(target=os.close, args=(self._fd,), daemon=True).start()
            _instances.take(-1)
            _watches.take(-len(self._watch_of))
            self._fd = -1
            self._paths = {}
            self._watch_of = {}
