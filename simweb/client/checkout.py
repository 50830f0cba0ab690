"""A run's sources, fetched back exactly as they were submitted."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from simweb.client.downloads import fetch_archive
from simweb.client.errors import Damaged, Invalid, Refused
from simweb.client.records import Run
from simweb.client.transport import Transport
from workers.protocol.files import Entry, tree_problems

HASHES_A_REQUEST = 2000


def source_files(server: Transport, run: Run, source: str | None = None) -> list[Entry]:
    """With several sources, each one's paths begin with its name."""
    chosen = [own for own in run["sources"] if source in (None, own["name"])]
    if source and not chosen:
        names = ", ".join(own["name"] for own in run["sources"]) or "none"
        raise Invalid(f'Run {run["id"]} has no source "{source}"; it has {names}.')
    entries: list[Entry] = [
        entry | {"path": f"{own['name']}/{entry['path']}"} if len(chosen) > 1 else entry
        for own in chosen
        for entry in server.pages(f"snapshots/{own['snapshot']}/files/")
    ]
    if problem := next(tree_problems(entries), None):
        raise Refused(f"The sources of run {run['id']} can't be written: {problem}.")
    return entries


def contents(server: Transport, entries: Sequence[Entry], near: Path) -> Iterator[tuple[Entry, IO[bytes]]]:
    """Each file with its content, checked against its hash. Equal files are fetched once."""
    sharing: dict[str, list[Entry]] = {}
    for entry in entries:
        if "link" not in entry:
            sharing.setdefault(entry["sha256"], []).append(entry)
    hashes = list(sharing)
    for start in range(0, len(hashes), HASHES_A_REQUEST):
        wanted = hashes[start : start + HASHES_A_REQUEST]
        with fetch_archive(server, "blobs/archive/", near, {"sha256": wanted}, annotated=True) as archive:
            members = {member.name: member for member in archive}
            for sha256 in wanted:
                content = archive.extractfile(members[sha256]) if sha256 in members else None
                if not content or hashlib.file_digest(content, "sha256").hexdigest() != sha256:  # type: ignore[call-overload]
                    path = sharing[sha256][0]["path"]
                    raise Damaged(
                        f"The server's copy of {path!r} is missing or damaged; see `simweb admin verify`."
                    )
                for entry in sharing[sha256]:
                    content.seek(0)
                    yield entry, content


def checkout(server: Transport, run: Run, folder: Path, source: str | None) -> list[Entry]:
    """The files appear only once all of them have been fetched."""
    if not run["sources"]:
        raise Invalid(f"Run {run['id']} has no source: its units started in an empty folder.")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise Invalid(f"{folder} exists and is not an empty folder. Name a new one, so that nothing is lost.")
    entries = source_files(server, run, source)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".simweb-", dir=folder) as scratch:
        draft = Path(scratch)
        for entry, content in contents(server, entries, draft):
            target = _place(draft, entry)
            target.touch(0o777 if entry.get("executable") else 0o666, exist_ok=False)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
        for entry in entries:
            if "link" in entry:
                _place(draft, entry).symlink_to(entry["link"])
        for child in draft.iterdir():
            child.rename(folder / child.name)
    return entries


def _place(folder: Path, entry: Entry) -> Path:
    target = folder / entry["path"]
    # Where names ignore case, a link `A` could otherwise stand in for the folder `a`.
    if not target.parent.resolve().is_relative_to(folder.resolve()):
        raise Refused(f"{entry['path']!r} would be written outside the folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
