"""The fingerprint of a task's `data` path. A launcher only looks at the files, and this is the one formula.

A path that several hosts share must get the same fingerprint from each, or a comparison would say that the
data changed. Fingerprints are stored with results, so a change to the formula would say so too.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

# A larger file is known by its size, time and two ends, since reading it all could take hours.
HASHED_DATA_BYTES = 256 * 1024**2
END_BYTES = 64 * 1024


class DataFile(NamedTuple):
    """Anything in a folder, at any depth, but a folder that can be read. A link has its target's figures."""

    path: str  # from the folder
    size: int
    mtime_ns: int
    linked_folder: str = ""  # for a link to a folder, that folder's real path


# Given a folder's real path, lists its files in any order, and enters no link.
ListFolder = Callable[[str], Iterable[DataFile]]


def of_content(sha256: str) -> str:
    return f"sha256:{sha256}"


def of_unhashed_file(size: int, mtime_ns: int, ends: bytes) -> str:
    """`ends` is its first `END_BYTES` and then its last, or nothing if it can't be read."""
    digest = hashlib.sha256(f"{size} {mtime_ns}".encode() + ends)
    return f"listing:{digest.hexdigest()}"


def of_folder(real_path: str, list_folder: ListFolder) -> str:
    """A hash of names, sizes and times. Links are followed, since data folders are often made of them."""
    digest = hashlib.sha256()
    for file in _in_order(real_path, list_folder, visited=set()):
        digest.update(os.fsencode(f"{file.path}\0{file.size} {file.mtime_ns}\0"))
    return f"listing:{digest.hexdigest()}"


def of_unknown() -> str:
    """For data that could not be looked through. It matches no other, so no result is reused on a guess."""
    return f"unchecked:{os.urandom(16).hex()}"


def _in_order(folder: str, list_folder: ListFolder, visited: set[str]) -> Iterator[DataFile]:
    visited.add(folder)
    for file in sorted(list_folder(folder)):
        if file.linked_folder and file.linked_folder not in visited:
            yield from _in_order(file.linked_folder, list_folder, visited)
        yield file
