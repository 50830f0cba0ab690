"""Reads what `survey` in `scripts/files.sh` found in a unit's folder."""

import os
import posixpath
from collections import defaultdict
from dataclasses import dataclass, field

from workers.protocol.files import SHA256, Entry, is_inside
from workers.units.outputs import MAX_WARNINGS, was_deleted

Listing = dict[str, dict[str, str]]  # what is known of each path


@dataclass
class Tree:
    by_path: dict[str, Entry] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # where each file is in the unit's folder
    warnings: list[str] = field(default_factory=list)
    failure: str = ""
    _folders: set[str] = field(default_factory=set)

    @property
    def entries(self) -> list[Entry]:
        return [self.by_path[path] for path in sorted(self.by_path)]

    def files(self) -> list[Entry]:
        return [entry for entry in self.by_path.values() if "link" not in entry]

    def leave_out(self, entry: Entry, why: str) -> None:
        self.failure = self.failure or f"The file {entry['path']!r} could not be kept: {why}."
        del self.by_path[entry["path"]]

    def add_all(self, listing: Listing, folder: str) -> None:
        for name, facts in listing.items():
            if "unmatched" in facts:
                # The name is a pattern of the task's `outputs`, which are looked for in its work folder.
                if folder.startswith("work"):
                    self._warn(f"No file matches {name!r} in outputs.")
                continue
            source = posixpath.normpath(name)
            if source == folder and "deleted" in facts:
                self._warn(was_deleted(folder))
            elif source == folder:
                self.failure = (
                    f"The folder {folder!r} was replaced or can't be read, so nothing in it was kept."
                )
            elif source.startswith(f"{folder}/"):
                self._add(folder, source, facts)

    def _add(self, folder: str, source: str, facts: dict[str, str]) -> None:
        path = source[len(folder) + 1 :]
        parents = [path.rsplit("/", depth)[0] for depth in range(1, path.count("/") + 1)]
        if path in self.by_path:
            return
        if path in self._folders or any(parent in self.by_path for parent in parents):
            self._warn(f"{path!r} was left out: there is something else by that name.")
        elif "link" in facts and _stays_inside(folder, path, facts):
            self.by_path[path] = {"path": path, "link": facts["link"]}
        elif SHA256.match(facts.get("hash", "")):
            size, mode = facts["stat"].split()[:2]
            executable = bool(int(mode, 8) & 0o100)
            self.by_path[path] = {
                "path": path,
                "sha256": facts["hash"],
                "size": int(size),
                "executable": executable,
            }
            self.sources[path] = source
        elif "link" in facts:
            self._warn(f"{path!r} was left out: it is a link that leads out of its folder.")
        elif "special" in facts:
            self._warn(f"{path!r} was left out: it is not a regular file.")
        else:
            self.failure = self.failure or f"The file {path!r} could not be kept: it can't be read."
        if path in self.by_path:
            self._folders.update(parents)

    def _warn(self, warning: str) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(warning)
        elif len(self.warnings) == MAX_WARNINGS:
            self.warnings.append("More files were left out than are listed here.")


def read_listing(data: bytes) -> Listing | None:
    """None unless it is whole."""
    fields = os.fsdecode(data).split("\0")
    if fields[-4:] != ["end", "", "", ""] or len(fields) % 3 != 1:
        return None
    listing: Listing = defaultdict(dict)
    for kind, path, value in zip(fields[:-4:3], fields[1:-4:3], fields[2:-4:3], strict=True):
        listing[path][kind] = value
    return listing


def _stays_inside(folder: str, path: str, facts: dict[str, str]) -> bool:
    """As written and as resolved, since a chain of harmless-looking links can climb out."""
    written = posixpath.normpath(posixpath.join(posixpath.dirname(path), facts["link"]))
    return (written == "." or is_inside(written)) and f"{facts['real']}/".startswith(f"{folder}/")
