"""Turns the files that a unit left into entries, with their content ready for the server."""

import hashlib
import os
import posixpath
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from workers.link.blob_cache import BlobCache
from workers.protocol.files import Entry, is_inside
from workers.protocol.orders import Lease
from workers.protocol.quantities import format_size
from workers.protocol.verification import LARGE
from workers.units.folders import anchored, matches, open_inside, walk

# This much of a unit's files goes straight into the spool's journal, which spares a file for each.
JOURNALED_BYTES = 16 * 1024
MAX_WARNINGS = 10


def was_deleted(folder: str) -> str:
    return f"It deleted $SIMWEB_{folder.upper()}, so nothing that it had written there was kept."


class Collection:
    """Gathers one tree. Pass `inline` to `Spool.add` with the event that names `entries`.

    `final` promises that the files will be removed without another write, so they needn't be copied.
    A link to a file elsewhere under `home`, the unit's own folder, is kept as that file.
    """

    def __init__(
        self, cache: BlobCache, lease: Lease, *, keep: bool = False, final: bool = False, home: str = ""
    ) -> None:
        self._cache = cache
        self._lease = lease
        self._keep = keep
        self._final = final
        self._home = home
        self._entries: dict[str, Entry] = {}
        self._folders: set[str] = set()
        self._room = JOURNALED_BYTES
        self._large: list[tuple[str, str, str]] = []  # of each that is final: its root, path and hash
        self.inline: dict[str, bytes] = {}
        self.warnings: list[str] = []
        self.failure = ""  # set if a file could not be kept

    @property
    def entries(self) -> list[Entry]:
        return [self._entries[path] for path in sorted(self._entries)]

    def add_folder(self, root: str) -> None:
        if os.path.islink(root):
            self.failure = (
                f"The folder {posixpath.basename(root)!r} was replaced by a link, so nothing in it was kept."
            )
        elif not os.path.exists(root):
            self._warn(was_deleted(posixpath.basename(root)))
        elif not os.path.isdir(root):
            self.failure = (
                f"The folder {posixpath.basename(root)!r} was replaced by a file, which was not kept."
            )
        else:
            self._add_all(root, walk(root), whole=True)

    def add_globs(self, root: str, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            inside = ".." not in pattern.split("/") and os.path.realpath(root) == root
            found = dict(matches(root, pattern)) if inside else {}
            if not found:
                self._warn(f"No file matches {pattern!r} in outputs.")
            self._add_all(root, found.items(), whole=False)

    def remove_large_files(self) -> None:
        """From the unit's folder, so the cache has them to itself. Call it once their event is spooled."""
        for root, source, sha256 in self._large:
            with suppress(OSError), anchored(root, source) as place:
                os.unlink(place)
            self._cache.disowned(sha256, self._keep)

    def _add_all(self, root: str, found: Iterable[tuple[str, os.stat_result]], whole: bool) -> None:
        earlier = bool(self._entries)
        # A starting folder may lie within folders of the unit's, any of which it could swap for a link.
        base = root if whole else self._home or root
        below = f"{root}/"[len(base) + 1 :]
        for path, info in found:
            if earlier and self._is_taken(path):
                continue
            try:
                if stat.S_ISLNK(info.st_mode):
                    self._add_link(root, path, whole)
                elif stat.S_ISREG(info.st_mode):
                    self._add_file(base, below + path, path, self._final and info.st_nlink == 1)
                elif stat.S_ISDIR(info.st_mode):
                    raise OSError(0, "the folder can't be read")
                else:
                    self._warn(f"{path!r} was left out: it is not a regular file.")
            except OSError as error:
                self.failure = self.failure or f"The file {path!r} could not be kept: {error.strerror}."

    def _is_taken(self, path: str) -> bool:
        parents = _parents(path)
        if path in self._folders or any(parent in self._entries for parent in parents):
            self._warn(f"{path!r} was left out: $SIMWEB_OUT has something else by that name.")
            return True
        return path in self._entries

    def _add_link(self, root: str, path: str, whole: bool) -> None:
        """Unless the `whole` folder is kept, a link's target may not be, so its file is kept instead."""
        target = os.readlink(f"{root}/{path}")
        real = os.path.realpath(f"{root}/{path}")
        written = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        # As written and as resolved, since a chain of harmless-looking links can climb out.
        inner = (written == "." or is_inside(written)) and f"{real}/".startswith(f"{root}/")
        if inner and (whole or not os.path.isfile(real)):
            self._enter({"path": path, "link": target})
        elif self._home and real.startswith(f"{self._home}/") and os.path.isfile(real):
            self._add_file(self._home, real[len(self._home) + 1 :], path, final=False)
        else:
            self._warn(f"{path!r} was left out: it is a link that leads out of its folder.")

    def _add_file(self, root: str, source: str, path: str, final: bool) -> None:
        lease = self._lease
        with open_inside(root, source) as file:
            info = os.fstat(file.fileno())
            if info.st_size > lease.limits.upload and not self._keep:
                size = format_size(info.st_size)
                limit = format_size(lease.limits.upload)
                raise OSError(0, f"it is {size}, and the server takes {limit}; use `keep: host`")
            sha256, length = self._store(file, info.st_size, path, final)
        if final and length >= LARGE:
            self._large.append((root, source, sha256))
        self._enter(
            {"path": path, "sha256": sha256, "size": length, "executable": bool(info.st_mode & 0o100)}
        )

    def _store(self, file: IO[bytes], size: int, path: str, final: bool) -> tuple[str, int]:
        """Gives the hash and the length of what was stored for the file at `path`."""
        if size > self._room or self._keep:
            return (self._cache.adopt if final else self._cache.add)(self._lease.id, file, self._keep)
        content = file.read(size)
        sha256 = hashlib.sha256(content).hexdigest()
        self.inline[sha256] = content
        self._cache.remember(sha256, content)
        self._room -= len(content)
        return sha256, len(content)

    def _enter(self, entry: Entry) -> None:
        self._entries[entry["path"]] = entry
        self._folders.update(_parents(entry["path"]))

    def _warn(self, warning: str) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(warning)
        elif len(self.warnings) == MAX_WARNINGS:
            self.warnings.append("More files were left out than are listed here.")


def _parents(path: str) -> list[str]:
    parents = []
    while path := path.rpartition("/")[0]:
        parents.append(path)
    return parents
