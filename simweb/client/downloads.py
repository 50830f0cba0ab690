"""Archives from the server, unpacked so that no name or link in them leads out of the folder."""

import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from simweb.client.errors import Refused
from simweb.client.transport import Response, Transport, blocks
from workers.protocol.files import is_inside


@contextmanager
def download(
    server: Transport, path: str, near: Path | None = None, body: object = None, **query: object
) -> Iterator[IO[bytes]]:
    """Fetched whole before it is read, so that a broken transfer can start again. A `body` is posted."""
    with tempfile.TemporaryFile(dir=near) as file:

        def save(response: Response) -> None:
            file.seek(0)
            file.truncate()
            file.writelines(blocks(response))

        sent = None if body is None else json.dumps(body).encode()
        server.request("POST" if sent else "GET", path, save, query=query, body=sent)
        file.seek(0)
        yield file


@contextmanager
def fetch_archive(
    server: Transport, path: str, near: Path | None = None, body: object = None, **query: object
) -> Iterator[tarfile.TarFile]:
    with download(server, path, near, body, **query) as file, tarfile.open(fileobj=file) as archive:
        yield archive


def unpack(archive: tarfile.TarFile, folder: Path) -> list[Path]:
    """Write its files and links into the folder, replacing any of the same name."""
    written = []
    # Links go last, so that no file is written through one.
    for member in sorted(archive, key=lambda member: member.issym()):
        if not (member.isfile() or member.issym()):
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
