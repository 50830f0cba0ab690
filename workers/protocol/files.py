"""Trees of files, named by content: snapshots, inputs, outputs and checkpoints.

A tree's manifest has one JSON line for each entry, and the tree's id is the manifest's SHA-256.
Entries are plain dicts, since a tree can hold a million and a name need not be valid Unicode
(such a name is spelled as `os.fsdecode` gives it; only the standard `json` module carries that).
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NotRequired, TypedDict

SHA256 = re.compile(r"[0-9a-f]{64}\Z")
EMPTY_TREE = hashlib.sha256().hexdigest()
_LINES_AT_ONCE = 500
_quoted = json.JSONEncoder().encode


class Entry(TypedDict):
    """A file (`sha256`, `size`, `executable`) or a symbolic link (`link`)."""

    path: str
    sha256: NotRequired[str]
    size: NotRequired[int]
    executable: NotRequired[bool]
    link: NotRequired[str]


def manifest_lines(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Compact JSON, put together by hand: `json.dumps` would take a quarter of a submission's time."""
    for entry in entries:
        if "link" in entry:
            rest = f'"link":{_quoted(entry["link"])}'
        else:
            executable = "true" if entry.get("executable") else "false"
            rest = f'"sha256":{_quoted(entry["sha256"])},"size":{entry["size"]},"executable":{executable}'
        yield f'{{"path":{_quoted(entry["path"])},{rest}}}\n'.encode()


def read_manifest(lines: Iterable[bytes]) -> Iterator[Entry]:
    """Many lines are parsed at once, which is several times quicker."""
    remaining = iter(lines)
    while batch := list(islice(remaining, _LINES_AT_ONCE)):
        yield from json.loads(b"[%s]" % b",".join(batch))


def tree_id(entries: Iterable[Entry]) -> str:
    digest = hashlib.sha256()
    for line in manifest_lines(entries):
        digest.update(line)
    return digest.hexdigest()


def is_inside(path: str) -> bool:
    """Whether `path` is relative, normalised, and can't climb out of its folder."""
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))


def tree_problems(entries: Iterable[Entry]) -> Iterator[str]:
    """Why writing these entries into an empty folder could write outside it, or fail."""
    paths: set[str] = set()
    folders: set[str] = set()
    for entry in entries:
        path = entry["path"]
        if not is_inside(path):
            yield f"{path!r} is not a relative path inside its folder"
        elif path in paths:
            yield f"{path!r} is listed twice"
        elif "link" in entry and (not entry["link"] or "\0" in entry["link"]):
            yield f"{path!r} is a link without a valid target"
        elif "link" not in entry and not SHA256.match(entry.get("sha256", "")):
            yield f"{path!r} needs a sha256 of 64 lower-case hex digits, or a link"
        paths.add(path)
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    for path in sorted(paths & folders):
        yield f"{path!r} is a file or link, so nothing can lie under it"


def resolve_link(entries: list[Entry], path: str) -> Entry | None:
    """The file at that path, or the one that a link there leads to."""
    for _ in range(40):
        entry = next((entry for entry in entries if entry["path"] == path), None)
        if not entry or "link" not in entry:
            return entry
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry["link"]))
    return None
