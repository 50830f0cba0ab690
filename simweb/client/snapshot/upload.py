"""Send the server the content that it lacks, and no more."""

import hashlib
import io
import tarfile
from collections.abc import Callable, Iterator
from http import HTTPStatus

from simweb.client.errors import Invalid, NotFound, Refused
from simweb.client.progress import Bar
from simweb.client.snapshot.tree import Tree
from simweb.client.transport import BLOCK, Transport, whole
from workers.protocol.files import Entry
from workers.protocol.quantities import format_size

# A request costs more than a small file's bytes, so small files travel together.
SMALL = 1024**2
BATCH_BYTES = 16 * 1024**2
BATCH_FILES = 2000
HASHES_A_QUESTION = 10_000


class _Changed(Exception):
    """The file no longer has the content that was hashed."""


def upload(server: Transport, tree: Tree, limit: int | None = None, progress: bool | None = False) -> str:
    """The snapshot's id on the server. `limit` is the size of the largest request that it takes."""
    try:
        return server.get(f"snapshots/{tree.id}/")["id"]
    except NotFound:
        pass
    batch_bytes = min(limit or BATCH_BYTES, BATCH_BYTES)
    with Bar(progress) as bar:
        # A file that changes is frozen, which changes the tree; no file is frozen twice.
        while changed := _send(server, tree, batch_bytes, bar):
            for path in changed:
                tree.freeze(path)
    return server.send("POST", "snapshots/", {"files": list(tree.entries.values())})["id"]


def upload_times(server: Transport, tree: Tree) -> str:
    """After `upload`, which may read files again. Gives the hash by which a source names them."""
    content = tree.times().encode()
    sha256 = hashlib.sha256(content).hexdigest()
    if server.send("POST", "blobs/missing/", {"sha256": [sha256]})["missing"]:
        headers = {"Content-Type": "application/octet-stream"}
        server.request("PUT", f"blobs/{sha256}/", whole, body=content, headers=headers)
    return sha256


def _missing(server: Transport, tree: Tree) -> tuple[list[Entry], dict[str, int]]:
    """What the server lacks, and how many bytes it has of each file whose upload broke off."""
    by_hash = {entry["sha256"]: entry for entry in tree.entries.values() if "sha256" in entry}
    hashes = list(by_hash)
    missing = []
    partial = {}
    for start in range(0, len(hashes), HASHES_A_QUESTION):
        answer = server.send("POST", "blobs/missing/", {"sha256": hashes[start : start + HASHES_A_QUESTION]})
        missing += [by_hash[sha256] for sha256 in answer["missing"]]
        partial.update(answer.get("partial", {}))
    return missing, partial


def _send(server: Transport, tree: Tree, batch_bytes: int, bar: Bar) -> list[str]:
    """The paths of the files that turned out to have changed."""
    entries, partial = _missing(server, tree)
    total = sum(entry["size"] for entry in entries)
    done = 0
    changed: list[str] = []

    def advance(sent: int) -> None:
        bar.show("Uploading", done + sent, total, f"{len(entries):,} files, {format_size(total)}")

    for batch in _batches(entries, batch_bytes):
        if len(batch) == 1:
            changed += _send_one(server, tree, batch[0], partial.get(batch[0]["sha256"], 0), advance)
        else:
            changed += _send_together(server, tree, batch)
        done += sum(entry["size"] for entry in batch)
        advance(0)
    return changed


def _batches(entries: list[Entry], most: int) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = tarfile.RECORDSIZE * 2
    for entry in entries:
        if entry["size"] > SMALL:
            yield [entry]
            continue
        room = entry["size"] + 2 * tarfile.BLOCKSIZE
        if batch and (size + room > most or len(batch) == BATCH_FILES):
            yield batch
            batch = []
            size = tarfile.RECORDSIZE * 2
        batch.append(entry)
        size += room
    if batch:
        yield batch


def _send_one(
    server: Transport, tree: Tree, entry: Entry, offset: int, advance: Callable[[int], None]
) -> list[str]:
    """The server has the first `offset` bytes already."""
    sha256 = entry["sha256"]
    headers = {"Content-Type": "application/octet-stream"}

    def start_at(position: int) -> None:
        nonlocal offset
        offset = position if position <= entry["size"] else 0
        headers["Upload-Offset"] = str(offset)
        headers["Content-Length"] = str(entry["size"] - offset)

    def resume() -> bool:
        before = offset
        answer = server.send("POST", "blobs/missing/", {"sha256": [sha256]})
        start_at(answer.get("partial", {}).get(sha256, 0))
        return offset > before

    def content() -> Iterator[bytes]:
        return _verified(tree, entry, advance, offset)

    start_at(offset)
    while True:
        try:
            server.request("PUT", f"blobs/{sha256}/", whole, body=content, headers=headers, resume=resume)
        except _Changed:
            return [entry["path"]]
        except Refused as error:
            if error.status != HTTPStatus.CONFLICT or not offset:
                raise
            start_at(0)  # the server no longer has the start, or has a wrong one
        else:
            return []


def _send_together(server: Transport, tree: Tree, entries: list[Entry]) -> list[str]:
    changed = []
    body = io.BytesIO()
    with tarfile.open(fileobj=body, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for entry in entries:
            member = tarfile.TarInfo(entry["sha256"])
            member.size = entry["size"]
            try:
                archive.addfile(member, io.BytesIO(b"".join(_verified(tree, entry, lambda _: None))))
            except _Changed:
                changed.append(entry["path"])
    server.request(
        "POST", "blobs/", whole, body=body.getvalue(), headers={"Content-Type": "application/x-tar"}
    )
    return changed


def _verified(tree: Tree, entry: Entry, advance: Callable[[int], None], start: int = 0) -> Iterator[bytes]:
    """The file's content from `start`. The last block is held back until all has proved to be right."""
    digest = hashlib.sha256()
    sent = 0
    block = b""
    try:
        with open(tree.location(entry["path"]), "rb") as file:
            while following := file.read(min(BLOCK, entry["size"] - sent)):
                yield block
                block = following[max(start - sent, 0) :]
                digest.update(following)
                sent += len(following)
                advance(sent)
    except FileNotFoundError:
        raise _Changed from None
    except OSError as error:
        raise Invalid(f"{tree.location(entry['path'])} can't be read: {error.strerror}.") from None
    if digest.hexdigest() != entry["sha256"]:
        raise _Changed
    yield block
