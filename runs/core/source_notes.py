"""Notes on what a source's snapshot lacks of its working tree."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from runs.core.notes import Note, first_few
from workers.protocol.file_times import parents
from workers.protocol.files import Entry

_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
# Its three lines, whose last holds a number of any length, with or without carriage returns.
_LFS_POINTER_SIZES = range(126, 146)
_LARGEST_LFS_POINTER = 1024  # with extensions


class Suspects(NamedTuple):
    """What is found from a snapshot's content alone, so it need be looked for only once."""

    links: dict[str, str]
    lfs_pointers: list[str]


def find_suspects(entries: Sequence[Entry], read: Callable[[Entry], bytes]) -> Suspects:
    links = {entry["path"]: entry["link"] for entry in entries if "link" in entry}
    files = [entry for entry in entries if "link" not in entry]
    attributes = [entry for entry in files if entry["path"].endswith(".gitattributes")]
    sizes = _LFS_POINTER_SIZES
    if any(b"filter=lfs" in read(entry) for entry in attributes):
        sizes = range(sizes.start, _LARGEST_LFS_POINTER)
    pointers = [
        entry["path"]
        for entry in files
        if entry["size"] in sizes and read(entry).replace(b"\r", b"").startswith(_LFS_POINTER)
    ]
    return Suspects(links, pointers)


def source_notes(suspects: Suspects, left_out: Mapping[str, str], prefix: str = "") -> Iterator[Note]:
    """`prefix` tells a further source's paths from the first's."""

    def note(kind: str, paths: Iterable[str], message: str) -> Iterator[Note]:
        if named := [prefix + path for path in sorted(paths)]:
            yield Note(kind, message.format(first_few(named)))

    yield from note(
        "lfs_pointer",
        suspects.lfs_pointers,
        "Units get a Git LFS pointer in place of the content of {}. Run `git lfs pull`, and submit again.",
    )
    yield from note(
        "sparse_checkout",
        (path for path, reason in left_out.items() if reason == "sparse"),
        "This is a sparse checkout, so the snapshot lacks part of its commit: {}.",
    )
    yield from note(
        "missing_submodule",
        (path for path, reason in left_out.items() if reason == "special" and path.endswith("/")),
        "A submodule that isn't checked out is not in the snapshot: {}. Run `git submodule update --init`.",
    )
    links: dict[str, list[str]] = {"absolute": [], "outside": [], "left out": [], "": []}
    for path, target in suspects.links.items():
        links[_where_it_leads(path, target, left_out)].append(f"{path} -> {target}")
    yield from note(
        "outside_link",
        links["outside"],
        "A link that leads out of the snapshot will be broken in units: {}. "
        'Add its target with --source NAME=DIR, or give its full path on the host as "data".',
    )
    yield from note(
        "absolute_link",
        links["absolute"],
        "Through a link to a full path, units read what their host has there then, not a frozen copy: {}. "
        'Make it relative, or name its target under "data" to have it checked and recorded.',
    )
    yield from note(
        "link_to_left_out",
        links["left out"],
        "A link to what the snapshot leaves out will be broken in units: {}. "
        'List its target under "include", or put a copy in its place.',
    )


def _where_it_leads(path: str, target: str, left_out: Mapping[str, str]) -> str:
    if target.startswith("/"):
        return "" if target == "/dev/null" else "absolute"
    full = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    if f"{full}/".startswith("../"):
        return "outside"
    # git-annex keeps its files' content in .git.
    if full in left_out or ".git" in full.split("/"):
        return "left out"
    if any(f"{folder}/" in left_out for folder in (full, *parents(full))):
        return "left out"
    return ""
