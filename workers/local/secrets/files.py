"""What becomes of a file in which a unit wrote a secret."""

import codecs
import os
import stat
from contextlib import suppress
from typing import IO, Any

from workers.link.blob_cache import BlobCache
from workers.local.secrets.spellings import READ_BYTES, Secrets
from workers.protocol.files import Entry
from workers.protocol.orders import Lease
from workers.units.folders import anchored, open_inside, remove, walk
from workers.units.outputs import Collection

# A file's times come from a coarser clock than `time.time`, on some disks a much coarser one.
CLOCK_SLACK_SECONDS = 2


class ScreenedCollection(Collection):
    """Keeps no secret. With `may_mask`, a text file is kept masked. Any other that holds one is refused.

    Masking would damage a binary file without a sign, and a unit can't go on from a changed checkpoint.
    """

    def __init__(
        self, cache: BlobCache, lease: Lease, secrets: Secrets, *, may_mask: bool, **options: Any
    ) -> None:
        super().__init__(cache, lease, **options)
        self._secrets = secrets
        self._may_mask = may_mask

    def _store(self, file: IO[bytes], size: int, path: str, final: bool) -> tuple[str, int]:
        self._refuse_in_name(path)
        name = self._secrets.name_in_file(file)
        if not name and final:
            return super()._store(file, size, path, final)
        if name and not self._may_mask:
            raise OSError(0, f"it holds the secret {name}")
        if name and not _is_text(file):
            raise OSError(0, f"it holds the secret {name}, which can be masked only in text")
        if name:
            self._warn(f"{path!r} held the secret {name}, and was kept with that masked.")
        # Also a file that had none, if its unit may still be writing to it.
        return self._cache.add_blocks(self._lease.id, self._secrets.masked_blocks(file), self._keep)

    def _enter(self, entry: Entry) -> None:
        if "link" in entry:
            self._refuse_in_name(f"{entry['path']} {entry['link']}")
        super()._enter(entry)

    def _refuse_in_name(self, path: str) -> None:
        if name := self._secrets.name_in(path):
            raise OSError(0, f"its name holds the secret {name}")


def new_collection(
    cache: BlobCache, lease: Lease, secrets: Secrets, may_mask: bool, **options: Any
) -> Collection:
    if secrets:
        return ScreenedCollection(cache, lease, secrets, may_mask=may_mask, **options)
    return Collection(cache, lease, **options)


def remove_holders(root: str, secrets: Secrets, since: float) -> None:
    """Remove each file under `root` that was written since then and holds a secret, or can't be checked."""
    for path, info in list(walk(root)):
        if path and info.st_ctime >= since - CLOCK_SLACK_SECONDS:
            with suppress(OSError):
                _remove_if_holder(root, path, info, secrets)


def _remove_if_holder(root: str, path: str, info: os.stat_result, secrets: Secrets) -> None:
    is_named = secrets.name_in(path)
    if is_named:
        while secrets.name_in(os.path.dirname(path)):
            path = os.path.dirname(path)
    with anchored(root, path) as place:
        if is_named or _may_hold(root, path, info, secrets):
            remove(place)


def _may_hold(root: str, path: str, info: os.stat_result, secrets: Secrets) -> bool:
    try:
        if stat.S_ISLNK(info.st_mode):
            return bool(secrets.name_in(os.readlink(f"{root}/{path}")))
        if not stat.S_ISREG(info.st_mode):
            return stat.S_ISDIR(info.st_mode)  # `walk` gives only a folder that it can't read
        with open_inside(root, path) as file:
            return bool(secrets.name_in_file(file))
    except OSError:
        return True


def _is_text(file: IO[bytes]) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    offset = 0
    try:
        while block := os.pread(file.fileno(), READ_BYTES, offset):
            if "\0" in decoder.decode(block):
                return False
            offset += len(block)
    except UnicodeDecodeError:
        return False
    return True
