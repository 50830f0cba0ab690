"""Content, stored once under its SHA-256."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, cast

from django.conf import settings
from django.core.files import File
from django.core.files.storage import storages

from runs.core.problems import Invalid
from runs.errors import DiskFull, NotFound, TooLarge
from runs.store.storage import DurableStorage
from workers.protocol.files import SHA256
from workers.protocol.quantities import format_size

CHUNK = 1 << 20


def storage() -> DurableStorage:
    return cast(DurableStorage, storages["default"])


def name_of(sha256: str) -> str:
    if not SHA256.match(sha256):
        raise Invalid(f'"{sha256[:80]}" is not a SHA-256: it takes 64 lower-case hex digits')
    return f"{sha256[:2]}/{sha256}"


def claim(sha256: str) -> int | None:
    """Its size, or None if the server lacks it. Call this before recording a reference to a blob."""
    return storage().claim(name_of(sha256))


def missing(hashes: Iterable[str]) -> list[str]:
    return [sha256 for sha256 in dict.fromkeys(hashes) if claim(sha256) is None]


def open_blob(sha256: str) -> IO[bytes]:
    try:
        return cast(IO[bytes], storage().open(name_of(sha256)).file)
    except FileNotFoundError:
        raise NotFound(f"The server has no file with the hash {sha256}.") from None


def read(sha256: str, limit: int = -1) -> bytes:
    with open_blob(sha256) as file:
        return file.read(limit)


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")


def require_room(size: int = 0) -> None:
    """Files stop short of a full disk, which leaves the database room to go on."""
    if shutil.disk_usage(settings.DATA).free < size + settings.MIN_FREE_DISK:
        raise DiskFull


def check_upload(size: int) -> None:
    if size > settings.MAX_UPLOAD:
        raise TooLarge(f"A file may have at most {format_size(settings.MAX_UPLOAD)} (SIMWEB_MAX_UPLOAD).")


def put(chunks: Iterable[bytes], expected: str | None = None) -> tuple[str, int]:
    """Store the content, and return its hash and size."""
    digest, size = hashlib.sha256(), 0
    with tempfile.SpooledTemporaryFile(4 * CHUNK, dir=str(settings.DATA)) as draft:
        for chunk in chunks:
            size += len(chunk)
            check_upload(size)
            if len(chunk) >= CHUNK:
                require_room(size)  # the draft and the stored file exist together for a moment
            digest.update(chunk)
            draft.write(chunk)
        sha256 = digest.hexdigest()
        if expected is not None and sha256 != expected:
            raise Invalid(f"the content's SHA-256 is {sha256}, not {expected[:80]}; nothing was stored")
        if claim(sha256) is None:
            require_room(size)
            storage().save(name_of(sha256), File(draft))
    return sha256, size


def stream(sha256: str) -> Iterator[bytes]:
    """A blob that is absent raises now, and not when the first chunk is wanted."""
    if claim(sha256) is None:
        open_blob(sha256).close()

    def chunks() -> Iterator[bytes]:
        with open_blob(sha256) as file:
            yield from chunks_of(file)

    return chunks()
