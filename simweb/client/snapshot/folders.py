"""A snapshot's folders. git knows only those that hold files, but a program may need an empty one."""

import os
from collections.abc import Sequence
from contextlib import suppress

from simweb.client.snapshot.selection import Selection
from workers.protocol.file_times import folders_of, parents

_CLUTTER = (".git", "__pycache__", ".ipynb_checkpoints")


def folder_times(selection: Selection, files: Sequence[str]) -> dict[str, int]:
    """Each folder's time of modification. An ignored folder that is empty is no longer left out."""
    holding_files = folders_of(files)
    times = {}
    pending = list(holding_files)
    while pending:
        folder = pending.pop()
        location = f"{selection.root}/{folder}"
        times[folder] = 0
        with suppress(OSError):  # it has just gone, or can't be listed
            times[folder] = os.lstat(location).st_mtime_ns
            if not _is_left_out(selection, folder):
                others = set(_subfolders(location, folder)) - holding_files
                pending += [path for path in others if _keep(selection, path)]
    return times


def _subfolders(location: str, folder: str) -> list[str]:
    with os.scandir(location) as items:
        names = [item.name for item in items if item.is_dir(follow_symlinks=False)]
    return [f"{folder}/{name}" if folder else name for name in names if name not in _CLUTTER]


def _is_left_out(selection: Selection, folder: str) -> bool:
    """As is an ignored folder of which `include` takes one file."""
    return any(f"{place}/" in selection.left_out for place in (folder, *parents(folder)))


def _keep(selection: Selection, folder: str) -> bool:
    """An empty stand-in for an ignored folder, such as build/, would pass for the real one."""
    name = f"{folder}/"
    if selection.excluded and selection.excluded(name):
        return False
    if selection.left_out.get(name) == "ignored" and _is_empty(f"{selection.root}/{folder}"):
        del selection.left_out[name]
    return name not in selection.left_out


def _is_empty(location: str) -> bool:
    try:
        with os.scandir(location) as items:
            return next(items, None) is None
    except OSError:
        return False
