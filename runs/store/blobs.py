"""Content, stored once under its SHA-256, and checked against it whenever it is read.

Readers raise `NotFound` for content that is absent, and `Damaged` for content that is wrong. To those who
bring content, both count as missing, so the next good copy mends the store.
"""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

from django.conf import settings
from django.core.files import File
from django.core.files.storage import storages

from runs.core.problems import Invalid
from runs.errors import Damaged, DiskFull, NotFound, TooLarge
from runs.store.storage import DurableStorage
from workers.protocol.files import SHA256, Entry
from workers.protocol.quantities import format_size

log = logging.getLogger(__name__)

CHUNK = 1 << 20
# A download that has stalled keeps a few of these in memory.
STREAMED_CHUNK = CHUNK // 4


def storage() -> DurableStorage:
    return cast(DurableStorage, storages["default"])


def name_of(sha256: str) -> str:
    if not SHA256.match(sha256):
        raise Invalid(f'"{sha256[:80]}" is not a SHA-256: it takes 64 lower-case hex digits')
    return f"{sha256[:2]}/{sha256}"


def claim(sha256: str) -> int | None:
    """Its size, or None if the server lacks a sound copy. Call this before recording a reference to it."""
    return storage().claim(name_of(sha256))


def missing(hashes: Iterable[str]) -> list[str]:
    is_missing: dict[str, bool] = {}
    for sha256 in hashes:
        if sha256 not in is_missing:
            is_missing[sha256] = claim(sha256) is None
    return [sha256 for sha256, lacking in is_missing.items() if lacking]


def open_blob(sha256: str, *, afresh: bool = False) -> IO[bytes]:
    """`afresh` hashes it even if it is untouched since it was last found sound."""
    with ExitStack() as on_failure:
        try:
            file = on_failure.enter_context(open(_path(sha256), "rb"))
            is_sound = storage().verifier.is_sound(file.fileno(), sha256, afresh=afresh)
        except FileNotFoundError:
            raise NotFound(f"The server has no file with the hash {sha256}.") from None
        except OSError as error:
            raise Damaged(f"the file {sha256}", f"unreadable ({error.strerror})") from None
        if not is_sound:
            raise _damaged(file, sha256)
        on_failure.pop_all()
    return file


def verified_path(sha256: str) -> Path:
    """For a reader that needs a path, such as another process. It must not write there."""
    open_blob(sha256).close()
    return Path(_path(sha256))


def fault(sha256: str, *, afresh: bool = False) -> str:
    """What is wrong with it, such as "missing" or "damaged". Empty if it is sound."""
    try:
        open_blob(sha256, afresh=afresh).close()
    except NotFound:
        return "missing"
    except Damaged as error:
        return error.fault
    return ""


def faults(entries: Iterable[Entry]) -> Iterator[Damaged]:
    """One for each of these files that can't be had, which names it by its path."""
    store = storage()
    for entry in entries:
        if "sha256" not in entry:
            continue
        # Each submission asks this of every file in its snapshot, so most are spared the opening.
        if store.verifier.is_remembered(f"{store.location}/{name_of(entry['sha256'])}", entry["sha256"]):
            continue
        if found := fault(entry["sha256"]):
            yield Damaged(repr(entry["path"]), found)


def require_sound(entries: Iterable[Entry]) -> None:
    for error in faults(entries):
        raise error


def is_stored(sha256: str) -> bool:
    """Whether the server has a file of that name, sound or not."""
    return os.path.exists(_path(sha256))


def read(sha256: str, limit: int = -1) -> bytes:
    with open_blob(sha256) as file:
        content = file.read(limit)
        is_whole = limit < 0 or len(content) < limit
        if is_whole and hashlib.sha256(content).hexdigest() != sha256:
            raise _damaged(file, sha256)
    return content


def checked_chunks(file: IO[bytes], sha256: str, start: int = 0) -> Iterator[bytes]:
    """The last chunk is held back until all has proved right, so wrong content never arrives whole.

    What lies before `start` is checked too, and comes as empty chunks.
    """
    digest = hashlib.sha256()
    held = None
    while chunk := file.read(STREAMED_CHUNK):
        if held is not None:
            yield held
        digest.update(chunk)
        held = chunk[start:]
        start = max(start - len(chunk), 0)
    if digest.hexdigest() != sha256:
        raise _damaged(file, sha256)
    if held:
        yield held


def _path(sha256: str) -> str:
    return f"{storage().location}/{name_of(sha256)}"


def _damaged(file: IO[bytes], sha256: str) -> Damaged:
    log.error("The stored file blobs/%s is damaged.", name_of(sha256))
    storage().verifier.forget(file.fileno(), sha256)
    return Damaged(f"the file {sha256}")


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
        if expected is not None:
            _check_hash(sha256, expected)
        if storage().claim(name_of(sha256), afresh=True) is None:
            require_room(size)
            storage().save(name_of(sha256), File(draft))
    return sha256, size


def put_small(contents: Mapping[str, bytes]) -> None:
    """A few dozen files at most, by their expected hashes. This costs less than `put` for each."""
    new = {}
    for expected, content in contents.items():
        check_upload(len(content))
        _check_hash(hashlib.sha256(content).hexdigest(), expected)
        if storage().claim(name_of(expected), afresh=True) is None:
            new[name_of(expected)] = content
    if new:
        require_room(sum(map(len, new.values())))
        storage().save_small(new)


def _check_hash(sha256: str, expected: str) -> None:
    if sha256 != expected:
        raise Invalid(f"the content's SHA-256 is {sha256}, not {expected[:80]}; nothing was stored")


def stream(sha256: str, start: int = 0) -> Iterator[bytes]:
    """A blob that is absent or damaged raises now, and not when the first chunk is wanted."""
    open_blob(sha256).close()

    def chunks() -> Iterator[bytes]:
        with open_blob(sha256) as file:
            yield from checked_chunks(file, sha256, start)

    return chunks()
