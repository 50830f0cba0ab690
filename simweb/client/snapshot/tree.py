"""A snapshot's entries and provenance, before any server has seen it."""

import hashlib
import heapq
import json
import os
import stat
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from simweb.client.errors import Invalid, Refused
from simweb.client.progress import Bar
from simweb.client.snapshot import hashing
from simweb.client.snapshot.folders import folder_times
from simweb.client.snapshot.projects import find_projects
from simweb.client.snapshot.selection import Selection
from workers.protocol.file_times import FileTimes
from workers.protocol.files import Entry, tree_id
from workers.protocol.quantities import format_size

# Reading less than this is over before a bar could be seen.
_WORTH_A_BAR = 200 * 1024**2


@dataclass
class Tree:
    selection: Selection
    entries: dict[str, Entry]  # sorted by path
    modified: dict[str, int] = field(default_factory=dict)  # each file's time
    _copies: dict[str, IO[bytes]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return tree_id(self.entries.values())

    def location(self, path: str) -> str:
        return self._copies[path].name if path in self._copies else f"{self.selection.root}/{path}"

    def freeze(self, path: str) -> None:
        """Take a private copy of a file that has changed since it was hashed, and go by that."""
        copy = tempfile.NamedTemporaryFile(prefix="simweb-")  # noqa: SIM115 (lives as long as the tree)
        try:
            (_, modified, _, _), (sha256, size, _) = hashing.read(f"{self.selection.root}/{path}", copy)
        except FileNotFoundError:
            copy.close()
            del self.entries[path]
            return
        copy.flush()
        self._copies[path] = copy
        self.entries[path].update({"sha256": sha256, "size": size})
        self.modified[path] = modified

    def times(self) -> FileTimes:
        paths = list(self.entries)
        return FileTimes([self.modified[path] for path in paths], folder_times(self.selection, paths))

    def provenance(self) -> dict[str, Any]:
        left_out = [{"path": path, "reason": why} for path, why in sorted(self.selection.left_out.items())]
        checkout = self.selection.checkout
        projects = find_projects(self.selection.root, self.entries, in_git=bool(checkout))
        found: dict[str, Any] = {"projects": projects} if projects else {}
        if not checkout:
            return found | {"left_out": left_out}
        sparse = {path for path, why in self.selection.left_out.items() if why == "sparse"}
        deleted = {path for path in checkout.changed if not os.path.lexists(self.location(path))}
        edited = (checkout.changed | self.selection.new) & self.entries.keys()
        changed = sorted(edited | deleted | sparse | checkout.moved.keys())
        # What each changed path now holds: the same edits hash alike, staged or not, on any machine.
        states = [[path, self.entries.get(path) or checkout.moved.get(path)] for path in changed]
        diff = hashlib.sha256(json.dumps(states, sort_keys=True).encode()).hexdigest() if changed else ""
        known = {
            "commit": checkout.commit,
            "branch": checkout.branch,
            "remote": checkout.remote,
            "version": checkout.version,
            "submodules": dict(sorted(checkout.submodules.items())),
            "diff_sha256": diff,
        }
        found |= {name: value for name, value in known.items() if value}
        return found | {"changed_files": changed, "left_out": left_out}


def scan(
    selection: Selection, limits: Mapping[str, int] | None = None, progress: bool | None = False
) -> Tree:
    statuses = _statuses(selection)
    total = sum(status.st_size for status in statuses.values())
    _check_size(selection, statuses, total, limits or {})
    hashes = hashing.Hashes(selection.root)
    entries: dict[str, Entry] = {}
    root = f"{selection.root}/"
    done = 0
    with Bar(progress if total > _WORTH_A_BAR else False) as bar:
        for path, status in statuses.items():
            try:
                entry = _entry(selection, path, root + path, status, hashes)
            except FileNotFoundError:
                continue
            except PermissionError:
                raise Invalid(f"{root}{path} can't be read; list it in .simwebignore.") from None
            if entry:
                entries[path] = entry
            if bar.shown:
                done += status.st_size
                bar.show("Reading", done, total, format_size(total))
    hashes.save()
    return Tree(selection, entries, {path: statuses[path].st_mtime_ns for path in entries})


def _statuses(selection: Selection) -> dict[str, os.stat_result]:
    statuses = {}
    root = f"{selection.root}/"
    for path in sorted(selection.paths):
        try:
            status = os.lstat(root + path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            statuses[path] = status
        else:
            folder = "/" if stat.S_ISDIR(status.st_mode) else ""
            selection.leave_out(path, "special", path.rstrip("/") + folder)
    return statuses


def _entry(
    selection: Selection, path: str, location: str, status: os.stat_result, hashes: hashing.Hashes
) -> Entry | None:
    if stat.S_ISLNK(status.st_mode):
        return {"path": path, "link": os.readlink(location)}
    sha256, size, is_key = hashes.of(location, status)
    if is_key and path in selection.new and path not in selection.asked_for:
        selection.leave_out(path, "secret")
        return None
    return {"path": path, "sha256": sha256, "size": size, "executable": bool(status.st_mode & 0o100)}


def _check_size(
    selection: Selection, statuses: dict[str, os.stat_result], total: int, limits: Mapping[str, int]
) -> None:
    whole = limits.get("snapshot") or total
    each = limits.get("upload") or total
    if total <= min(whole, each):
        return
    largest = heapq.nlargest(8, ((status.st_size, path) for path, status in statuses.items()))
    if total > whole:
        trouble = (
            f"holds {format_size(total)}, over the server's limit of {format_size(whole)} for a snapshot"
        )
    elif largest[0][0] > each:
        trouble = f"holds a file over the server's limit of {format_size(each)} for one upload"
    else:
        return
    listing = "".join(f"\n  {format_size(size):>9}  {path}" for size, path in largest)
    raise Refused(
        f"{selection.root} {trouble}. The largest files are:{listing}\n"
        'List what the run doesn\'t need in .simwebignore. Large inputs can stay on the host as "data".'
    )
