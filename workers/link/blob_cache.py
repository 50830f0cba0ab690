"""Files by their SHA-256: a bounded cache of the server's, and the store of outputs kept on the host."""

import errno
import hashlib
import io
import logging
import os
import shutil
import threading
import time
import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO, NamedTuple

from workers.link.draft import Draft
from workers.link.http import Download, Refused, ServerApi, Unreachable
from workers.link.server_store import ServerStore, has_no_writer
from workers.protocol.backoff import Backoff
from workers.protocol.file_times import FileTimes, read_times
from workers.protocol.files import EMPTY_TREE, Entry, read_manifest, tree_problems
from workers.protocol.verification import LARGE, Verifier, mark_used

log = logging.getLogger(__name__)

FETCH_BATCH = 1000
# The latest small outputs stay in memory, so that the next task of a chain needn't ask for them.
REMEMBERED_BYTES = 2 * 1024**2
# What Python spends on each of them, beside its content.
REMEMBERED_OVERHEAD = 200


class Unavailable(Exception):
    """Files that a unit needs can't be had, and waiting won't help."""


class Interrupted(Exception):
    """The work was stopped while it was being prepared."""


class Blob(NamedTuple):
    sha256: str
    size: int


class _Version(NamedTuple):
    """Unlike a verifier's stamp, this stays the same when the file loses one of its names."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "_Version":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class BlobCache:
    """Whatever is fetched or added for a lease is safe from eviction until that lease is released.

    Whoever lays files out calls `fetch` first, which checks each and replaces any that is damaged.
    """

    def __init__(self, folder: Path, server: ServerApi, server_files: Path | None = None) -> None:
        self._server = server
        self._server_store = ServerStore(server_files) if server_files else None
        self._cache = str(folder / "cache")
        self._kept = str(folder / "kept")
        self._partial = str(folder / "partial")
        shutil.rmtree(self._partial, ignore_errors=True)
        for path in (self._cache, self._kept, self._partial):
            os.makedirs(path, mode=0o700, exist_ok=True)
        # Its stamps don't outlast a start, as a power cut can leave a cached file's content unwritten.
        self._verifier = Verifier(f"{self._partial}/checked")
        self._lock = threading.Condition()
        self._trimming = threading.Lock()
        self._pins: defaultdict[str, set[str]] = defaultdict(set)
        self._fetching: set[str] = set()
        self._broken: dict[str, Draft] = {}  # downloads that will go on
        self._adopted: dict[str, _Version] = {}  # large files, as they were when they were hashed
        self._remembered: OrderedDict[str, bytes] = OrderedDict()
        self._remembered_size = 0
        self._expired_at = 0.0
        self._size: int | None = None  # an upper bound, once the cache has been measured

    def open(self, sha256: str) -> IO[bytes]:
        if (content := self._remembered.get(sha256)) is not None:
            return io.BytesIO(content)
        with suppress(FileNotFoundError):
            return open(f"{self._cache}/{sha256}", "rb", buffering=0)
        try:
            return open(f"{self._kept}/{sha256}", "rb", buffering=0)
        except FileNotFoundError:
            if not self._server_store:
                raise
        return self._server_store.open(sha256)

    def read(self, sha256: str) -> bytes:
        with self.open(sha256) as file:
            content = file.read()
        if hashlib.sha256(content).hexdigest() != sha256:
            raise OSError(errno.EIO, "it is damaged")
        return content

    def tree(self, lease: str, tree: str, stop: threading.Event | None = None) -> list[Entry]:
        """A tree's entries, checked to stay inside their folder. Its files are not fetched."""
        if tree == EMPTY_TREE:
            return []
        self.fetch(lease, [tree], stop)
        return checked(list(read_manifest(self.read(tree).splitlines())))

    def file_times(
        self, lease: str, times: str, entries: list[Entry], stop: threading.Event | None = None
    ) -> FileTimes:
        self.fetch(lease, [times], stop)
        try:
            return read_times(self.read(times), entries)
        except ValueError as error:
            raise Unavailable(f"its files' times can't be used: {error}") from None

    def fetch(self, lease: str, hashes: Iterable[str], stop: threading.Event | None = None) -> None:
        """Make these blobs openable, waiting out any outage of the server until `stop` is set."""
        stop = stop or threading.Event()
        wanted = list(dict.fromkeys(hashes))
        self.pin(lease, wanted)
        backoff = Backoff(first=0.1, longest=2)
        while wanted := [sha256 for sha256 in wanted if not self._touch(sha256)]:
            try:
                for start in range(0, len(wanted), FETCH_BATCH):
                    with self._claim(wanted[start : start + FETCH_BATCH]) as claimed:
                        self._download(lease, claimed, stop)
            except Unreachable:
                stop.wait(backoff.next_pause())
            except Refused as error:
                if error.status == HTTPStatus.GONE:
                    raise Unavailable(f"this host lacks a file that it needs. {error}") from None
                raise Unavailable(f"the server refused its files: {error}") from None
            if stop.is_set():
                raise Interrupted

    def add(self, lease: str, file: IO[bytes], keep: bool = False) -> Blob:
        """Copy a file in. With `keep`, it goes among the kept outputs, which are never evicted."""
        return self.add_blocks(lease, iter(lambda: file.read(1 << 18), b""), keep)

    def add_blocks(self, lease: str, blocks: Iterable[bytes], keep: bool = False) -> Blob:
        draft = Draft(self._partial)
        try:
            draft.extend(blocks, sync=keep)
            written = _Version.of(os.stat(draft.path))
            self._enter(lease, draft.path, draft.sha256, draft.size, keep)
        except BaseException:
            draft.discard()
            raise
        if draft.size >= LARGE:
            self._vouch(self._place(draft.sha256, keep), draft.sha256, written)
        return Blob(draft.sha256, draft.size)

    def adopt(self, lease: str, file: IO[bytes], keep: bool = False) -> Blob:
        """Like `add`, but without a copy, for a file that will never be written again."""
        path = f"{self._partial}/{uuid.uuid4().hex}"
        try:
            # Only with a dir_fd does Python ask the kernel to follow the link; the path is absolute.
            os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
        except OSError:
            return self.add(lease, file, keep)
        try:
            mark_used(file.fileno())
            version = _Version.of(os.fstat(file.fileno()))
            is_still = version.size >= LARGE and has_no_writer(file.fileno())
            will_stay = keep or bool(self._server_store)
            with _syncing(file) if will_stay and version.size >= LARGE else nullcontext():
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
            size = file.tell()
            if keep:
                os.fsync(file.fileno())
            self._enter(lease, path, sha256, size, keep)
            if is_still:
                self._adopted[sha256] = version
        finally:
            Path(path).unlink(missing_ok=True)
        return Blob(sha256, size)

    def disowned(self, sha256: str, keep: bool) -> None:
        """An adopted file is gone from its unit's folder. If unchanged, it needn't be hashed again."""
        if version := self._adopted.pop(sha256, None):
            self._vouch(self._place(sha256, keep), sha256, version)

    def hand_over(self, sha256: str) -> bool:
        """Move a large file into the store of a server on this machine. False if it has to be uploaded."""
        if not self._server_store:
            return False
        path = self._place(sha256, keep=False)
        try:
            with open(path, "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size < LARGE:
                    return False
                os.fsync(file.fileno())
                if os.fstat(file.fileno()).st_nlink != 1 or not has_no_writer(file.fileno()):
                    return False
                if not self._verifier.is_sound(file.fileno(), sha256):
                    return False
                with self._lock:  # or another unit's file of this hash could take its place
                    if not os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                        return False
                    self._server_store.move_in(path, sha256)
            self._server_store.confirm(sha256)
        except OSError:  # such as a store on another disk
            return False
        return True

    def delivered(self, sha256: str) -> None:
        """The server has a sound copy. If that can be read from here, one is enough."""
        if self._server_store and self._server_store.holds(sha256):
            with suppress(OSError):
                self._remove(self._place(sha256, keep=False))

    def has_kept(self, hashes: Iterable[str]) -> bool:
        """Whether all are among the kept outputs, and sound. They then count as just used."""
        return all(self._check(f"{self._kept}/{sha256}", sha256) for sha256 in hashes)

    def remember(self, sha256: str, content: bytes) -> None:
        with self._lock:
            if sha256 in self._remembered:
                return
            self._remembered[sha256] = content
            self._remembered_size += len(content) + REMEMBERED_OVERHEAD
            while self._remembered_size > REMEMBERED_BYTES:
                oldest, dropped = next(iter(self._remembered.items()))
                if self._is_pinned(oldest):
                    with suppress(OSError):
                        self.add("", io.BytesIO(dropped))
                del self._remembered[oldest]
                self._remembered_size -= len(dropped) + REMEMBERED_OVERHEAD

    def pin(self, lease: str, hashes: Iterable[str]) -> None:
        with self._lock:
            self._pins[lease].update(hashes)

    def unpin(self, lease: str, hashes: Iterable[str]) -> None:
        with self._lock:
            self._pins[lease].difference_update(hashes)

    def unpin_all_but(self, lease: str, hashes: Iterable[str]) -> None:
        with self._lock:
            self._pins[lease].intersection_update(hashes)

    def release_all_but(self, leases: Iterable[str]) -> None:
        with self._lock:
            for lease in self._pins.keys() - set(leases):
                del self._pins[lease]
            for sha256 in list(self._adopted):
                if not self._is_pinned(sha256):
                    self._adopted.pop(sha256, None)
            for sha256 in list(self._broken):
                if sha256 not in self._fetching and not self._is_pinned(sha256):
                    self._broken.pop(sha256).discard()

    def trim(self, limit: int) -> None:
        """Evict the least recently used blobs until the cache holds at most `limit` bytes."""
        with self._trimming:
            if self._size is None or self._size > limit:
                self._evict(limit)

    def expire_kept(self, seconds: float) -> None:
        """Remove the kept outputs that were last made or read so long ago. Most calls do nothing."""
        if (now := time.time()) < self._expired_at + min(seconds / 10, 3600):
            return
        self._expired_at = now
        with os.scandir(self._kept) as found:
            old = [item for item in found if item.stat().st_mtime < now - seconds]
        for item in old:
            with self._lock:
                if not self._is_pinned(item.name) and os.stat(item).st_mtime < now - seconds:
                    self._remove(item.path)

    def _evict(self, limit: int) -> None:
        self._size = 0
        with os.scandir(self._cache) as found:
            blobs = sorted((item.stat().st_mtime, item.stat().st_blocks * 512, item.name) for item in found)
        total = sum(size for _, size, _ in blobs)
        # Going a little further spares measuring it again after each new file.
        target = limit * 0.9 if total > limit else limit
        for _, size, sha256 in blobs:
            if total <= target:
                break
            with self._lock:
                if not self._is_pinned(sha256):
                    self._remove(f"{self._cache}/{sha256}")
                    total -= size
        with self._lock:
            self._size += total

    def _vouch(self, path: str, sha256: str, hashed: _Version) -> None:
        """Unless the file there is no longer the one that was hashed, or can be written by another name."""
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if _Version.of(status) == hashed and status.st_nlink == 1:
                self._verifier.vouch(f"/proc/self/fd/{file.fileno()}", sha256)

    def _place(self, sha256: str, keep: bool) -> str:
        return f"{self._kept if keep else self._cache}/{sha256}"

    def _is_pinned(self, sha256: str) -> bool:
        return any(sha256 in pins for pins in self._pins.values())

    def _touch(self, sha256: str) -> bool:
        """Whether a sound copy is here. If so, it now counts as just used."""
        if sha256 in self._remembered:
            return True
        found = [self._check(f"{folder}/{sha256}", sha256) for folder in (self._cache, self._kept)]
        return any(found) or bool(self._server_store and self._server_store.has_sound(sha256))

    def _check(self, path: str, sha256: str) -> bool:
        """A damaged copy is removed, so that nothing opens it."""
        try:
            with open(path, "rb", buffering=0) as file:
                if self._verifier.is_sound(file.fileno(), sha256, renew=True):
                    return True
        except FileNotFoundError:
            return False
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EACCES):
                raise
        log.warning("%s is damaged, and is removed.", path)
        self._remove(path)
        return False

    def _remove(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)
        self._verifier.remove_stamp(os.path.basename(path))

    @contextmanager
    def _claim(self, hashes: list[str]) -> Iterator[list[str]]:
        """Those that nobody else is fetching: all the slots of a host want a snapshot at once."""
        with self._lock:
            claimed = [sha256 for sha256 in hashes if sha256 not in self._fetching]
            self._fetching.update(claimed)
            if not claimed:
                self._lock.wait(0.5)
        try:
            yield [sha256 for sha256 in claimed if not self._touch(sha256)]
        finally:
            with self._lock:
                self._fetching.difference_update(claimed)
                if claimed:
                    self._lock.notify_all()

    def _download(self, lease: str, hashes: list[str], stop: threading.Event) -> None:
        if not hashes:
            return
        absent = set(hashes)
        start = 0
        if broken := next((sha256 for sha256 in hashes if sha256 in self._broken), None):
            hashes = [broken, *(sha256 for sha256 in hashes if sha256 != broken)]
            start = self._broken[broken].size
        for download in self._server.download(lease, hashes, start):
            self._take(lease, download, stop)
            absent.discard(download.sha256)
        # An archive that was cut between two members looks whole, so only an empty answer is final.
        if len(absent) == len(hashes):
            raise Unavailable(f"neither the server nor this host has the file {min(absent)}")

    def _take(self, lease: str, download: Download, stop: threading.Event) -> None:
        sha256 = download.sha256
        draft = self._broken.pop(sha256, None)
        if draft and not download.start:
            draft.discard()
            draft = None
        draft = draft or Draft(self._partial)
        try:
            draft.extend(_until(stop, download.blocks))
            if draft.sha256 != sha256:
                raise Unavailable(f"the server's file {sha256} is damaged; run `simweb admin verify` there")
            self._enter(lease, draft.path, sha256, draft.size, keep=False)
        except Unreachable:
            self._broken[sha256] = draft
            raise
        except BaseException:
            draft.discard()
            raise
        # The start of a resumed file has lain on the disk meanwhile, so it is read again before its use.
        if draft.size >= LARGE and not download.start:
            self._verifier.vouch(f"{self._cache}/{sha256}", sha256)

    def _enter(self, lease: str, path: str, sha256: str, size: int, keep: bool) -> None:
        with self._lock:
            self._pins[lease].add(sha256)
            os.rename(path, self._place(sha256, keep))
            if self._size is not None and not keep:
                self._size += size + 4096


def checked(entries: list[Entry]) -> list[Entry]:
    for problem in tree_problems(entries):
        raise Unavailable(f"its files can't be laid out: {problem}")
    return entries


def hashes_of(entries: Iterable[Entry]) -> list[str]:
    return [entry["sha256"] for entry in entries if "link" not in entry]


@contextmanager
def _syncing(file: IO[bytes]) -> Iterator[None]:
    """The disk writes the file while the caller does something else."""
    with ThreadPoolExecutor(1) as thread:
        synced = thread.submit(os.fsync, file.fileno())
        yield
    synced.result()


def _until(stop: threading.Event, blocks: Iterable[bytes]) -> Iterator[bytes]:
    for block in blocks:
        if stop.is_set():
            raise Interrupted
        yield block
