"""Archives from the server, checked, and unpacked so that no name or link in them leads out of the folder."""

import hashlib
import io
import json
import re
import shutil
import tarfile
import tempfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import IO

from simweb.client.errors import Damaged, Refused
from simweb.client.transport import Response, Transport, blocks
from workers.protocol.files import is_inside

LISTED_FAULTS = 20


class _Download:
    """Writes a reply into a file. After a break it asks only for the rest, which a server may refuse."""

    def __init__(self, file: IO[bytes]) -> None:
        self.headers: dict[str, str] = {}
        self.sha256 = ""  # where the reply is one stored file
        self.digest = hashlib.sha256()
        self._file = file
        self._furthest = 0

    def save(self, response: Response) -> None:
        if response.status != HTTPStatus.PARTIAL_CONTENT and not response.getheader("Resumed-After"):
            self._file.seek(0)
            self._file.truncate()
            self.digest = hashlib.sha256()
        if tagged := re.search(r"[0-9a-f]{64}", response.getheader("ETag", "")):
            self.sha256 = tagged[0]
        for block in blocks(response):
            self._file.write(block)
            self.digest.update(block)

    def resume(self) -> bool:
        size = self._file.tell()
        if self.sha256:
            self.headers.update({"Range": f"bytes={size}-", "If-Range": f'"{self.sha256}"'})
        else:
            self.headers["Resume-After"] = f"{size} {self.digest.hexdigest()}"
        got_further = size > self._furthest
        self._furthest = max(size, self._furthest)
        return got_further


def _fetch(server: Transport, path: str, file: IO[bytes], body: object, query: dict[str, object]) -> None:
    fetched = _Download(file)
    sent = None if body is None else json.dumps(body).encode()
    method = "POST" if sent else "GET"
    server.request(
        method, path, fetched.save, query=query, body=sent, headers=fetched.headers, resume=fetched.resume
    )
    if fetched.sha256 and fetched.digest.hexdigest() != fetched.sha256:
        raise Damaged("The file was damaged on its way from the server. Try again.")


@contextmanager
def download(
    server: Transport, path: str, near: Path | None = None, body: object = None, **query: object
) -> Iterator[IO[bytes]]:
    """Fetched whole before it is read, so that a broken transfer can go on. A `body` is posted."""
    with tempfile.TemporaryFile(dir=near) as file:
        _fetch(server, path, file, body, query)
        file.seek(0)
        yield file


@contextmanager
def fetch_archive(
    server: Transport, path: str, near: Path | None = None, body: object = None, **query: object
) -> Iterator[tarfile.TarFile]:
    with download(server, path, near, body, **query) as file, tarfile.open(fileobj=file) as archive:
        yield archive


def read_file(server: Transport, path: str) -> bytes:
    """A stored file, whose ETag is its hash."""
    content = io.BytesIO()
    _fetch(server, path, content, None, {})
    return content.getvalue()


@contextmanager
def fetch_outputs(
    server: Transport, path: str, near: Path | None = None, unit: int | None = None
) -> Iterator[tarfile.TarFile]:
    """All of a task's outputs, or an error."""
    with fetch_archive(server, path, near, unit=unit, annotated=True) as archive:
        if faults := _faults(archive):
            raise _damaged(faults, "")
        yield archive


def save_outputs(server: Transport, path: str, folder: Path, unit: int | None) -> list[Path]:
    """Every sound file is written before any other is complained of."""
    with fetch_archive(server, path, folder, unit=unit, annotated=True) as archive:
        faults = _faults(archive)
        written = unpack(archive, folder, leave_out=faults)
    if faults:
        error = _damaged(faults, f" The other {len(written):,} are in {folder}." if written else "")
        error.written = written
        raise error
    return written


def _faults(archive: tarfile.TarFile) -> dict[tarfile.TarInfo, str]:
    """By each member's annotation. A server of release 0.1.0 makes none."""
    faults = {}
    for member in archive:
        kind, _, value = member.pax_headers.get("comment", "").partition(" ")
        if kind == "lost":
            faults[member] = value
        elif kind == "sha256" and (content := archive.extractfile(member)):
            sha256 = hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]
            if sha256 != value:
                faults[member] = f"{member.name!r} was damaged on its way from the server. Try again."
    return faults


def _damaged(faults: dict[tarfile.TarInfo, str], remark: str) -> Damaged:
    listed = [{"message": message} for message in list(faults.values())[:LISTED_FAULTS]]
    return Damaged(f"{len(faults):,} of the outputs can't be delivered.{remark}", listed, 410)


def unpack(archive: tarfile.TarFile, folder: Path, leave_out: Container[tarfile.TarInfo] = ()) -> list[Path]:
    """Write its files and links into the folder, replacing any of the same name."""
    written = []
    # Links go last, so that no file is written through one.
    for member in sorted(archive, key=lambda member: member.issym()):
        if member in leave_out or not (member.isfile() or member.issym()):
            continue
        target = folder / member.name
        if not is_inside(member.name) or not target.parent.resolve().is_relative_to(folder.resolve()):
            raise Refused(f'"{member.name}" would be written outside {folder}; download to an empty folder.')
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if member.issym():
            target.symlink_to(member.linkname)
        elif content := archive.extractfile(member):
            target.touch(0o777 if member.mode & 0o100 else 0o666)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
        written.append(target)
    return written
