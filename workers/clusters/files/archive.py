"""Tar archives as streams: one whose size is known before it is sent, and one that is read as it comes."""

import errno
import io
import tarfile
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import IO, Any, NamedTuple

from workers.clusters.transports.session import Payload
from workers.protocol.file_times import FileTimes
from workers.protocol.files import Entry

_BLOCK = tarfile.BLOCKSIZE


class _Streamed(NamedTuple):
    """A file that is read only while the archive is sent."""

    opener: Callable[[], IO[bytes]]
    size: int


class Archive:
    def __init__(self) -> None:
        self._parts: list[bytearray | _Streamed] = [bytearray()]

    def add_folder(self, name: str) -> None:
        self._header(name, type=tarfile.DIRTYPE, mode=0o755)

    def add_link(self, name: str, target: str) -> None:
        self._header(name, type=tarfile.SYMTYPE, linkname=target)

    def add_file(self, name: str, content: bytes = b"", executable: bool = False) -> None:
        self._header(name, size=len(content), mode=0o755 if executable else 0o644)
        self._append(content + bytes(-len(content) % _BLOCK))

    def add_stream(self, name: str, opener: Callable[[], IO[bytes]], size: int, executable: bool) -> None:
        self._header(name, size=size, mode=0o755 if executable else 0o644)
        self._parts += [_Streamed(opener, size), bytearray(-size % _BLOCK)]

    def payload(self) -> Payload:
        self._append(bytes(2 * _BLOCK))
        size = sum(part.size if isinstance(part, _Streamed) else len(part) for part in self._parts)
        return Payload(size, self._blocks())

    def _header(self, name: str, **fields: Any) -> None:
        info = tarfile.TarInfo(name)
        for field, value in fields.items():
            setattr(info, field, value)
        self._append(info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape"))

    def _append(self, data: bytes) -> None:
        last = self._parts[-1]
        assert isinstance(last, bytearray)
        last += data

    def _blocks(self) -> Iterator[bytes]:
        for part in self._parts:
            if not isinstance(part, _Streamed):
                yield bytes(part)
                continue
            opener, left = part
            with opener() as file:
                while left:
                    if not (block := file.read(min(left, 1 << 18))):
                        raise OSError(errno.EIO, "a cached file is shorter than it should be")
                    left -= len(block)
                    yield block


def dated_outline(entries: Sequence[Entry], times: FileTimes) -> bytes:
    """An archive of a tree's folders and of its files, emptied, each with its time to the nanosecond."""
    links = {entry["path"] for entry in entries if "link" in entry}
    headers = []
    # tar dates a folder when it leaves it, so each one's content must follow it.
    for path, modified in sorted(times.by_path(entries).items(), key=lambda item: item[0].split("/")):
        if path in links:
            continue
        info = tarfile.TarInfo(f"./{path}")
        if path in times.folders:
            info.type = tarfile.DIRTYPE
            info.mode = 0o755
        info.pax_headers = {"mtime": f"{Decimal(modified).scaleb(-9):f}"}
        headers.append(info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))
    return b"".join([*headers, bytes(2 * _BLOCK)])


class _Reader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count


def files_in(blocks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    """The content of each file, whatever its name. Each must be read before the next is asked for."""
    with tarfile.open(fileobj=_Reader(blocks), mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield content
    for _ in blocks:
        pass
