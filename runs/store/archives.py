"""Tar and zip files, read into the store and streamed out of it. Nothing is ever unpacked by name."""

import lzma
import os
import posixpath
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, NamedTuple

from runs.core import secret_files
from runs.core.problems import Invalid
from runs.models import Snapshot
from runs.store import blobs, trees
from workers.protocol.file_times import FileTimes, folders_of, parents
from workers.protocol.files import Entry, is_inside

_BROKEN = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)
# What an archiver or a version control system adds, and no run needs. `.git` can hold credentials.
_CLUTTER = {".git", "__MACOSX"}
_LATEST_TIME = 2**33  # in seconds; what is later can't be counted in 64 bits of nanoseconds
_HEADERS = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # `tarfile` reads an extended header into memory whole, whatever size it claims.
        if self.type in _HEADERS and self.size > blobs.CHUNK:
            raise Invalid("the archive has a header of over 1 MiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def store_members(stream: IO[bytes]) -> int:
    """Store each file of a tar stream. Returns how many there were."""
    count = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=blobs.CHUNK // 16, tarinfo=_Member) as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    blobs.check_upload(member.size)
                    blobs.put(blobs.chunks_of(content))
                    count += 1
    except _BROKEN as error:
        raise Invalid(f"the body is not a whole, uncompressed tar file ({error})") from None
    return count


class Unpacked(NamedTuple):
    snapshot: Snapshot
    times: str  # the blob of its files' times
    secrets: list[str]  # the paths that were left out


def check_archive_size(size: int) -> None:
    trees.check_snapshot_size(0, size // 2)  # an archive's headers can double its size


def make_snapshot(file: IO[bytes]) -> Unpacked:
    """From a tar (compressed or not) or a zip."""
    is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    file.seek(0)
    collected = _Collector()
    try:
        collected.read_zip(file) if is_zip else collected.read_tar(file)
    except (*_BROKEN, RuntimeError, UnicodeError):
        raise Invalid("the upload is not a whole tar or zip file, or it is encrypted") from None
    snapshot = trees.make_snapshot(list(collected.files.values()))
    times, _ = blobs.put([collected.times().encode()])
    return Unpacked(snapshot, times, sorted(collected.secrets))


class _Collector:
    """Checks the limits before it unpacks each member, so that a small archive can't fill the disk."""

    def __init__(self) -> None:
        self.files: dict[str, Entry] = {}
        self.secrets: set[str] = set()
        self.count = self.size = 0
        self._modified: dict[str, int] = {}  # of each member, folders included

    def times(self) -> FileTimes:
        """A folder that is no member itself is dated as the oldest file, so that it makes nothing stale."""
        files = [self._modified[path] for path in sorted(self.files)]
        members = self._modified.keys() - self.files.keys() - self.secrets
        own = [path for path in members if is_inside(path) and self.files.keys().isdisjoint(parents(path))]
        folders = folders_of([*self.files, *own]).union(own)
        oldest = min(files, default=0)
        return FileTimes(files, {path: self._modified.get(path, oldest) for path in folders})

    def read_tar(self, file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, tarinfo=_Member) as archive:
            for member in archive:
                if not (path := self._admit(member.name, member.size, member.mtime)) or member.isdir():
                    continue
                if member.issym():
                    self.files[path] = {"path": path, "link": member.linkname}
                elif member.islnk() and posixpath.normpath(member.linkname) in self.secrets:
                    self.secrets.add(path)
                elif member.islnk() and (twin := self.files.get(posixpath.normpath(member.linkname))):
                    self.files[path] = twin | {"path": path}  # type: ignore[assignment, unused-ignore]
                elif member.isfile() and (content := archive.extractfile(member)):
                    self._add(path, content, member.mode)
                else:
                    raise Invalid(f"{path!r} in the archive is not a file, a folder or a link within it")

    def read_zip(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                name = member.filename.replace("\\", "/") if member.create_system == 0 else member.filename
                modified = time.mktime((*member.date_time, 0, 0, -1))
                if not (path := self._admit(name, member.file_size, modified)) or name.endswith("/"):
                    continue
                # `zipfile` unpacks the other methods with no bound on memory.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise Invalid(f"{path!r} is not compressed with deflate; use the usual zip, or a tar")
                mode = member.external_attr >> 16
                with archive.open(member) as content:
                    if stat.S_ISLNK(mode):
                        self.files[path] = {"path": path, "link": os.fsdecode(content.read(4096))}
                    else:
                        self._add(path, content, mode)

    def _admit(self, name: str, size: int, modified: float) -> str:
        self.count += 1
        self.size += size
        trees.check_snapshot_size(self.count, self.size)
        if _CLUTTER.intersection(name.split("/")):
            return ""
        path = posixpath.normpath(name)
        self._modified[path] = round(modified * 10**9) if abs(modified) < _LATEST_TIME else 0
        return path

    def _add(self, path: str, content: IO[bytes], mode: int) -> None:
        start = content.read(secret_files.SEARCHED_BYTES)
        if secret_files.NAME.search(path) or secret_files.is_private_key(start):
            self.secrets.add(path)
            return
        sha256, size = blobs.put(chain([start], blobs.chunks_of(content)))
        self.files[path] = {"path": path, "sha256": sha256, "size": size, "executable": bool(mode & 0o100)}


def by_hash(hashes: Iterable[str]) -> list[Entry]:
    """Entries for a tar whose members are named by hash."""
    return [{"path": sha256, "sha256": sha256} for sha256 in dict.fromkeys(hashes)]


def stream_tar(entries: Iterable[Entry], *, annotated: bool = False, start: int = 0) -> Iterator[bytes]:
    """In pieces of bounded size. `tarfile` itself can only push a whole member at a time.

    A file that is missing or damaged breaks the stream off, unless it is `annotated`. Then each file has a
    pax comment: `sha256 HASH`, or `lost MESSAGE` on an empty member `PATH.lost` that stands in for it.
    With `start`, the first file lacks that many bytes at its start, and has the comment `from START`.
    """
    pending = bytearray()
    for entry in entries:
        for piece in _member(entry, annotated, start):
            pending += piece
            if len(pending) >= blobs.STREAMED_CHUNK or not piece:
                yield bytes(pending)
                pending.clear()
        start = 0
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _member(entry: Entry, annotated: bool, start: int) -> Iterator[bytes]:
    header = tarfile.TarInfo(entry["path"])
    header.mode = 0o755 if entry.get("executable") else 0o644
    if "link" in entry:
        header.type, header.linkname = tarfile.SYMTYPE, entry["link"]
        yield header.tobuf()
        return
    if annotated and (error := next(blobs.faults([entry]), None)):
        header.name += ".lost"
        header.pax_headers = {"comment": f"lost {error}"}
        yield header.tobuf()
        return
    if annotated:
        header.pax_headers = {"comment": f"sha256 {entry['sha256']}"}
    if start:
        header.pax_headers = {"comment": f"from {start}"}
    with blobs.open_blob(entry["sha256"]) as content:
        header.size = max(os.fstat(content.fileno()).st_size - start, 0)
        yield header.tobuf()
        yield from blobs.checked_chunks(content, entry["sha256"], start)
    if padding := -header.size % tarfile.BLOCKSIZE:
        yield bytes(padding)
