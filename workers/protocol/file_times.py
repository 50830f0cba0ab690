"""When a snapshot's files and folders were last modified, which is what `make` goes by.

A snapshot's id is a hash of content alone, so its times are a blob of their own, which each run's source
names. That is one JSON object. Times are nanoseconds since 1970.
"""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workers.protocol.files import Entry, is_inside

_TIMES = range(-(2**63), 2**63)


class FileTimes(NamedTuple):
    files: list[int]  # in the order of the manifest
    folders: dict[str, int]  # by path, with "" for the root. Empty folders are recorded only here.

    def encode(self) -> bytes:
        return json.dumps(self._asdict(), separators=(",", ":"), sort_keys=True).encode()

    def by_path(self, entries: Sequence[Entry]) -> dict[str, int]:
        files = {entry["path"]: time for entry, time in zip(entries, self.files, strict=True)}
        return files | self.folders


def read_times(content: bytes, entries: Sequence[Entry]) -> FileTimes:
    """Raises ValueError unless these are times of that tree, with folders that can be made inside it."""
    match json.loads(content):
        case {"files": list(files), "folders": dict(folders)}:
            times = FileTimes(files, folders)
        case _:
            raise ValueError('they need a list "files" and an object "folders"')
    if len(files) != len(entries):
        raise ValueError(f"there are {len(files):,} times for {len(entries):,} files")
    if not all(type(time) is int and time in _TIMES for time in (*files, *folders.values())):
        raise ValueError("each must be a whole number of nanoseconds")
    paths = {entry["path"] for entry in entries}
    for folder in filter(None, folders):
        if not is_inside(folder) or folder in paths or folder.rpartition("/")[0] not in folders:
            raise ValueError(f"{folder!r} can't be a folder of the snapshot")
    return times


def parents(path: str) -> Iterator[str]:
    """From the nearest up to the root, which is ""."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def folders_of(paths: Sequence[str]) -> set[str]:
    """Those that hold the paths, however deep, and the root."""
    folders = {""}
    for nearest in {path.rpartition("/")[0] for path in paths}:
        folders.add(nearest)
        folders.update(parents(nearest))
    return folders
