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
from simweb.client.records import Document, Run
from simweb.client.transport import Transport
from workers.protocol.file_times import read_times
from workers.protocol.files import Entry, tree_problems

HASHES_A_REQUEST = 2000


def source_files(server: Transport, run: Run, source: str | None = None) -> list[Entry]:
    """With several sources, each one's paths begin with its name."""
    entries: list[Entry] = [
        entry | {"path": prefix + entry["path"]}
        for prefix, own in _chosen(run, source).items()
        for entry in server.pages(f"snapshots/{own['snapshot']}/files/")
    ]
    if problem := next(tree_problems(entries), None):
        raise Refused(f"The sources of run {run['id']} can't be written: {problem}.")
    return entries


def _chosen(run: Run, source: str | None) -> dict[str, Document]:
    """Each source, by what its paths begin with."""
    chosen = [own for own in run["sources"] if source in (None, own["name"])]
    if source and not chosen:
        names = ", ".join(own["name"] for own in run["sources"]) or "none"
        raise Invalid(f'Run {run["id"]} has no source "{source}"; it has {names}.')
    if len(chosen) == 1:
        return {"": chosen[0]}
    return {f"{own['name']}/": own for own in chosen}


def source_times(server: Transport, source: Document, entries: Sequence[Entry], near: Path) -> dict[str, int]:
    """Of one source's files and folders, by path. Empty if they weren't recorded."""
    if not source.get("times"):
        return {}
    blob: Entry = {"path": f"the file times of {source['name']}", "sha256": source["times"]}
    [content] = [file.read() for _, file in contents(server, [blob], near)]
    try:
        return read_times(content, entries).by_path(entries)
    except ValueError as error:
        raise Refused(f"The file times of {source['name']} can't be used: {error}.") from None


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
    require_empty(folder)
    entries = source_files(server, run, source)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".simweb-", dir=folder) as scratch:
        draft = Path(scratch)
        write_files(server, entries, draft)
        times = _times(server, _chosen(run, source), entries, draft)
        for path in times.keys() - {"", *(entry["path"] for entry in entries)}:
            place(draft, {"path": path}).mkdir(exist_ok=True)
        for child in draft.iterdir():
            child.rename(folder / child.name)
    set_times(folder, times)
    return entries


def require_empty(folder: Path) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise Invalid(f"{folder} exists and is not an empty folder. Name a new one, so that nothing is lost.")


def write_files(server: Transport, entries: Sequence[Entry], draft: Path) -> None:
    """Links go last, so that no file is written through one."""
    for entry, content in contents(server, entries, draft):
        target = place(draft, entry)
        target.touch(0o777 if entry.get("executable") else 0o666, exist_ok=False)
        with target.open("wb") as file:
            shutil.copyfileobj(content, file)
    for entry in entries:
        if "link" in entry:
            place(draft, entry).symlink_to(entry["link"])


def set_times(folder: Path, times: dict[str, int]) -> None:
    """Do this last, since moving and removing anything changes the time of its folder."""
    for path, modified in times.items():
        if not (folder / path).is_symlink():
            os.utime(folder / path, ns=(modified, modified))


def _times(
    server: Transport, sources: dict[str, Document], entries: list[Entry], near: Path
) -> dict[str, int]:
    times: dict[str, int] = {}
    for prefix, source in sources.items():
        paths = [entry["path"].removeprefix(prefix) for entry in entries if entry["path"].startswith(prefix)]
        own = source_times(server, source, [{"path": path} for path in paths], near)
        times |= {(prefix + path).rstrip("/"): modified for path, modified in own.items()}
    return times


def place(folder: Path, entry: Entry) -> Path:
    target = folder / entry["path"]
    # Where names ignore case, a link `A` could otherwise stand in for the folder `a`.
    if not target.parent.resolve().is_relative_to(folder.resolve()):
        raise Refused(f"{entry['path']!r} would be written outside the folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
