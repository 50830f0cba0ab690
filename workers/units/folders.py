"""Reading and removing folders that a unit has had its way with, without following its links."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import IO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def _open_parent(root: str, path: str) -> tuple[int, str]:
    *folders, name = path.split("/")
    parent = os.open(root, _FOLDER)
    for folder in folders:
        outer = parent
        try:
            parent = os.open(folder, _FOLDER, dir_fd=outer)
        finally:
            os.close(outer)
    return parent, name


@contextmanager
def anchored(root: str, path: str) -> Iterator[str]:
    """A name for `path` that leads through no link, even if one is swapped in meanwhile."""
    parent, name = _open_parent(root, path)
    try:
        yield f"/proc/self/fd/{parent}/{name}"
    finally:
        os.close(parent)


def open_inside(root: str, path: str) -> IO[bytes]:
    """Open a regular file for reading, refusing a link at any step, even one swapped in meanwhile."""
    parent, name = _open_parent(root, path)
    try:
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    finally:
        os.close(parent)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(0, "it is not a regular file")
    return open(fd, "rb", buffering=0)


def walk(root: str, start: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Everything under `start` but folders, by its path from `root`. An unreadable folder is given itself."""
    folders = [start]
    while folders:
        folder = folders.pop()
        try:
            items = _list(root, folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            with suppress(OSError):
                yield folder, os.lstat(f"{root}/{folder}")
            continue
        for path, item in items:
            with suppress(FileNotFoundError):
                if item.is_dir(follow_symlinks=False):
                    folders.append(path)
                else:
                    yield path, item.stat(follow_symlinks=False)


def matches(root: str, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
    """What a glob matches, as a shell with `**` would have it, and all within the folders that it matches."""
    return _matches(root, "", [part for part in pattern.split("/") if part not in ("", ".")])


def _matches(root: str, folder: str, parts: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    if not parts or parts == ["**"]:
        yield from walk(root, folder)
        return
    part = parts[0]
    rest = parts[1:]
    if part == "**":
        yield from _matches(root, folder, rest)
    with suppress(OSError):
        for path, item in _list(root, folder):
            hidden = item.name.startswith(".") and not part.startswith(".")
            if hidden or not (item.name == part or fnmatchcase(item.name, part)):
                continue
            if item.is_dir(follow_symlinks=False):
                yield from _matches(root, path, parts if part == "**" else rest)
            elif not rest:
                yield path, item.stat(follow_symlinks=False)


def _list(root: str, folder: str) -> list[tuple[str, os.DirEntry[str]]]:
    with os.scandir(f"{root}/{folder}") as items:
        return [(f"{folder}/{item.name}" if folder else item.name, item) for item in items]


def remove(path: str | os.PathLike[str]) -> None:
    """Remove a file, link or folder, if it is there, whatever permissions it was left with."""
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (IsADirectoryError, PermissionError):
        try:
            _remove_folder(os.fspath(path))
        except RecursionError:
            parent, name = os.path.split(path)
            if subprocess.run(["rm", "-rf", "--", name], cwd=parent, stderr=subprocess.DEVNULL).returncode:
                raise OSError(0, "its folders are nested too deep to be removed", path) from None


def _remove_folder(path: str) -> None:
    try:
        shutil.rmtree(path)
    except PermissionError:
        _unlock(path)
        shutil.rmtree(path)


def _unlock(root: str) -> None:
    os.chmod(root, 0o700)
    for folder, names, _ in os.walk(root):
        for name in names:
            if not os.path.islink(path := f"{folder}/{name}"):
                os.chmod(path, 0o700)


def signature(info: os.stat_result) -> tuple[int, ...]:
    """Changes whenever the file does."""
    return info.st_ino, info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns
