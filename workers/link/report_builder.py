"""Chooses what goes into one report, and settles it with the spool once the server has answered."""

import base64
import json
import os
from typing import Any

from workers.link.blob_cache import BlobCache
from workers.link.spool import STREAMS, Outbox, Pending, Spool, files_for_server
from workers.link.uploader import Uploader, give_up
from workers.protocol.reports import INLINE_BYTES, Reply, Stream

MIN_CHUNK = 16 * 1024


class Batch:
    """A lease's events go in order, and a result only with or after the last of its log and files."""

    def __init__(
        self, spool: Spool, cache: BlobCache, uploader: Uploader, room: int, max_events: int
    ) -> None:
        self._spool, self._cache, self._uploader = spool, cache, uploader
        self._room, self._max_events = room, max_events
        self.events: list[tuple[Outbox, Pending]] = []
        self.more = False  # whether something was left for want of room
        self._counts: dict[str, int] = {}
        self._chunks: list[str] = []
        self._ends: dict[tuple[str, int, Stream], int] = {}
        self._blobs: dict[str, str] = {}
        self._carried: list[tuple[Pending, str]] = []
        with spool.lock:
            self.held = spool.held()
            # Events are listed before logs are measured, so no result can get ahead of its log.
            work = [(lease, box, box.pending[:], box.grown) for lease, box in spool.outboxes.items()]
            for _, outbox, _, _ in work:
                outbox.grown = set()
        self._grown = [(outbox, grown) for _, outbox, _, grown in work]
        share = max(room // 2 // max(sum(bool(grown) for _, grown in self._grown), 1), MIN_CHUNK)
        for lease, outbox, pending, grown in work:
            behind = self._add_streams(lease, outbox, grown, share)
            self._add_events(lease, outbox, pending, behind)

    def document(self, **fields: Any) -> str:
        """The `Report`, put together from JSON that is already written."""
        ended = {(p.event.lease, p.event.index) for _, p in self.events if p.event.kind == "finished"}
        events = (
            pending.text
            for _, pending in self.events
            if pending.event.kind != "started" or (pending.event.lease, pending.event.index) not in ended
        )
        blobs = (f'"{sha256}":"{content}"' for sha256, content in self._blobs.items())
        return (
            f'{json.dumps({**fields, "held": self.held})[:-1]},"events":[{",".join(events)}],'
            f'"chunks":[{",".join(self._chunks)}],"blobs":{{{",".join(blobs)}}}}}'
        )

    def put_back(self) -> None:
        with self._spool.lock:
            for outbox, grown in self._grown:
                outbox.grown |= grown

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
        if not (outbox := self._spool.outboxes.get(lease)):
            return
        outbox.offsets[index, stream] = offset
        outbox.grown.add((index, stream))
        size = self._spool.stream_size(lease, index)
        for pending in outbox.pending:
            event = pending.event
            if event.kind == "finished" and event.index == index and event.log_size > size:
                warnings = [*event.warnings, "The end of the log was lost on the host."]
                pending.event = event.model_copy(update={"log_size": size, "warnings": warnings})
                pending.text = json.dumps(pending.event.model_dump())

    def _send_again(self, missing: set[str]) -> None:
        for outbox, pending in self.events:
            for entry in files_for_server(pending.event, outbox.keep_on_host):
                if entry["sha256"] in missing and entry["sha256"] in self._blobs:
                    give_up(pending, {entry["sha256"]}, "the host's copy is damaged")
                elif entry["sha256"] in missing:
                    pending.files[entry["sha256"]] = entry["size"]

    def _add_streams(self, lease: str, outbox: Outbox, grown: set[tuple[int, Stream]], room: int) -> set[int]:
        """Gives the units that still have more to send."""
        behind = set()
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
            self.events.append((outbox, item))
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
            # The server's time goes by the file as well as by the byte.
            self._room -= len(self._blobs[sha256]) + 2048
            self._carried.append((pending, sha256))
        return True
