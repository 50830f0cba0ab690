"""Chooses what goes into one report, and settles it with the spool once the server has answered."""

import base64
import json
import os
from itertools import zip_longest
from typing import Any, NamedTuple

from workers.link.blob_cache import BlobCache
from workers.link.spool import STREAMS, Outbox, Pending, Spool, files_for_server
from workers.link.uploader import Uploader, give_up
from workers.protocol.reports import INLINE_BYTES, Event, Finished, Reply, Stream

MIN_CHUNK = 16 * 1024
# The server's time goes by the file as well as by the byte, so each file counts as this many bytes more.
FILE_COST = 2048
# The server stores each summary inside its write lock, so a summary counts as this many times its size.
SUMMARY_WEIGHT = 20


class Unsent(NamedTuple):
    """What one lease had to send when the report was begun."""

    lease: str
    outbox: Outbox
    pending: list[Pending]
    grown: set[tuple[int, Stream]]


class Included(NamedTuple):
    """An event that is in the report."""

    outbox: Outbox
    pending: Pending


class Batch:
    """A lease's events go in order, and a result only with or after the last of its log and files."""

    def __init__(
        self, spool: Spool, cache: BlobCache, uploader: Uploader, room: int, max_events: int
    ) -> None:
        self._spool = spool
        self._cache = cache
        self._uploader = uploader
        self._room = room  # in bytes
        self._max_events = max_events

        self.events: list[Included] = []
        self.more = False  # whether something was left for want of room
        self._counts: dict[str, int] = {}  # how many events of each lease are included
        self._chunks: list[str] = []  # pieces of streams, as JSON
        self._ends: dict[tuple[str, int, Stream], int] = {}  # where each of those pieces ends
        self._blobs: dict[str, str] = {}  # small files in base64, by hash
        self._carried: list[tuple[Pending, str]] = []  # the event and the hash of each that is from the cache

        # Events are listed before logs are measured, so no result can get ahead of its log.
        self._unsent: list[Unsent] = []
        with spool.lock:
            self.held = spool.held()
            for lease, outbox in spool.outboxes.items():
                self._unsent.append(Unsent(lease, outbox, outbox.pending[:], outbox.grown))
                outbox.grown = set()
        # Half of the room is for streams, in equal shares, so that no busy log starves the others.
        writers = sum(bool(unsent.grown) for unsent in self._unsent)
        share = max(room // 2 // max(writers, 1), MIN_CHUNK)
        for lease, outbox, pending, grown in self._unsent:
            behind = self._add_streams(lease, outbox, grown, share)
            self._add_events(lease, outbox, pending, behind)

    def document(self, **fields: Any) -> str:
        """The `Report`, put together from JSON that is already written."""
        head = json.dumps({**fields, "held": self.held}).removesuffix("}")
        events = ",".join(self._event_texts())
        chunks = ",".join(self._chunks)
        blobs = ",".join(f'"{sha256}":"{content}"' for sha256, content in self._blobs.items())
        return f'{head},"events":[{events}],"chunks":[{chunks}],"blobs":{{{blobs}}}}}'

    def _event_texts(self) -> list[str]:
        """Without those that others in this report make needless."""
        items = [included.pending for included in self.events]
        # A unit's result says when it started.
        ended = {(item.event.lease, item.event.index) for item in items if item.event.kind == "finished"}
        items = [
            item
            for item in items
            if item.event.kind != "started" or (item.event.lease, item.event.index) not in ended
        ]
        return [
            item.text
            for item, following in zip_longest(items, items[1:])
            if not _is_replaced(item, following)
        ]

    def put_back(self) -> None:
        """The report didn't get through, so the next one must send the same."""
        with self._spool.lock:
            for unsent in self._unsent:
                unsent.outbox.grown |= unsent.grown

    def settle(self, reply: Reply) -> None:
        with self._spool.lock:
            for (lease, index, stream), end in self._ends.items():
                if outbox := self._spool.outboxes.get(lease):
                    outbox.offsets[index, stream] = end
            for pending, sha256 in self._carried:
                pending.files.pop(sha256, None)
            for position in reply.rewind:
                self._rewind(position.lease, position.index, position.stream, position.offset)
            if reply.missing:
                self._send_again(set(reply.missing))
            if not reply.rewind and not reply.missing:
                for lease, count in self._counts.items():
                    self._spool.accept(lease, count)

    def _rewind(self, lease: str, index: int, stream: Stream, offset: int) -> None:
        """The server has less of a stream than was thought."""
        if not (outbox := self._spool.outboxes.get(lease)):
            return
        outbox.offsets[index, stream] = offset
        outbox.grown.add((index, stream))
        size = self._spool.stream_size(lease, index)
        for pending in outbox.pending:
            event = pending.event
            if event.kind == "finished" and event.index == index and event.log_size > size:
                warnings = [*event.warnings, "The end of the log was lost on the host."]
                pending.replace_event(event.model_copy(update={"log_size": size, "warnings": warnings}))

    def _send_again(self, missing: set[str]) -> None:
        for outbox, pending in self.events:
            for entry in files_for_server(pending.event, outbox.keep_on_host):
                sha256 = entry["sha256"]
                if sha256 not in missing:
                    continue
                if sha256 in self._blobs:
                    # It was in this very report, so its content can't match its hash.
                    give_up(pending, {sha256}, "the host's copy is damaged")
                else:
                    pending.files[sha256] = entry["size"]

    def _add_streams(self, lease: str, outbox: Outbox, grown: set[tuple[int, Stream]], room: int) -> set[int]:
        """Gives the units that still have more to send."""
        behind = set()
        # A unit's progress goes before its log, which could use up all of the room.
        for index, stream in sorted(grown, key=lambda key: (key[0], -STREAMS.index(key[1]))):
            offset = outbox.offsets.get((index, stream), 0)
            data = self._read(lease, index, stream, offset, room + 1)
            if len(data) > room:
                data = data[:room]
                behind.add(index)
                self.more = True
                with self._spool.lock:
                    outbox.grown.add((index, stream))
            if data:
                room -= len(data)
                self._room -= len(data)
                self._ends[lease, index, stream] = offset + len(data)
                self._chunks.append(
                    f'{{"lease":{json.dumps(lease)},"index":{index},"stream":"{stream}","offset":{offset},'
                    f'"data":"{base64.b64encode(data).decode()}"}}'
                )
        return behind

    def _read(self, lease: str, index: int, stream: Stream, offset: int, most: int) -> bytes:
        try:
            with open(self._spool.stream_path(lease, index, stream), "rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                return os.pread(file.fileno(), max(min(most, size - offset), 0), offset)
        except FileNotFoundError:
            return b""

    def _add_events(self, lease: str, outbox: Outbox, pending: list[Pending], behind: set[int]) -> None:
        for item in pending:
            if item.files and not item.uploading and max(item.files.values()) > INLINE_BYTES:
                self._uploader.send(lease, item)
        for item in pending:
            if self.events and (self._room <= 0 or len(self.events) >= self._max_events):
                self.more = True
                return
            if item.uploading or (item.event.kind == "finished" and item.event.index in behind):
                return
            if item.files and not self._add_files(item):
                self.more = True
                return
            self._blobs.update(item.inline)
            self._room -= len(item.text) + sum(map(len, item.inline.values()))
            self._room -= SUMMARY_WEIGHT * _summary_size(item.event)
            self.events.append(Included(outbox, item))
            self._counts[lease] = self._counts.get(lease, 0) + 1

    def _add_files(self, pending: Pending) -> bool:
        """Whether all of an event's small files fit. If not, those that do go ahead of it."""
        for sha256 in list(pending.files):
            if self._room <= 0 and self._carried:
                return False
            try:
                self._blobs[sha256] = base64.b64encode(self._cache.read(sha256)).decode()
            except OSError as error:
                give_up(pending, {sha256}, f"the host's copy can't be read ({error.strerror})")
                continue
            self._room -= len(self._blobs[sha256]) + FILE_COST
            self._carried.append((pending, sha256))
        return True


def _is_replaced(item: Pending, following: Pending | None) -> bool:
    """What was known before a unit ran is told again, with more, once it has."""
    if not following or item.event.kind != "described" or following.event.kind != "described":
        return False
    return item.event.lease == following.event.lease


def _summary_size(event: Event) -> int:
    outputs = event.outputs if isinstance(event, Finished) else []
    return sum(entry.get("size", 0) for entry in outputs if entry["path"] == "summary.json")
