"""Sends the files that are too large for a report, on a thread of its own so that heartbeats go on."""

import logging
import os
import queue
import time
from http import HTTPStatus
from typing import IO

from workers.link.blob_cache import BlobCache
from workers.link.http import Refused, ServerApi, Unreachable
from workers.link.spool import Pending, Spool
from workers.protocol.backoff import Backoff
from workers.protocol.files import Entry
from workers.protocol.reports import INLINE_BYTES, Checkpointed, Finished, Released

log = logging.getLogger(__name__)

HASHES_A_REQUEST = 1000


class Uploader:
    def __init__(self, server: ServerApi, spool: Spool, cache: BlobCache) -> None:
        self._server = server
        self._spool = spool
        self._cache = cache
        self._queue: queue.SimpleQueue[tuple[str, Pending]] = queue.SimpleQueue()

    def send(self, lease: str, pending: Pending) -> None:
        pending.uploading = True
        self._queue.put((lease, pending))

    def run(self) -> None:
        while True:
            lease, pending = self._queue.get()
            backoff = Backoff(first=0.2, longest=3)
            while pending.uploading and lease in self._spool.outboxes:
                try:
                    self._upload(pending)
                    pending.uploading = False
                except (Unreachable, Refused) as error:
                    log.debug("An upload must wait: %s", error)
                    time.sleep(backoff.next_pause())
            self._spool.hurry()

    def _upload(self, pending: Pending) -> None:
        large = [sha256 for sha256, size in pending.files.items() if size > INLINE_BYTES]
        for start in range(0, len(large), HASHES_A_REQUEST):
            batch = large[start : start + HASHES_A_REQUEST]
            missing = self._server.missing(batch)
            for sha256 in batch:
                if sha256 not in missing or self._cache.hand_over(sha256):
                    self._cache.delivered(sha256)
                else:
                    self._upload_one(pending, sha256, missing[sha256])
                pending.files.pop(sha256, None)

    def _upload_one(self, pending: Pending, sha256: str, offset: int) -> None:
        try:
            with self._cache.open(sha256) as file:
                self._send_from(offset, sha256, file)
            self._cache.delivered(sha256)
        except OSError as error:
            give_up(pending, {sha256}, f"the host's copy can't be read ({error.strerror})")
        except Refused as error:
            if error.status not in (400, 413):
                raise
            give_up(pending, {sha256}, f"the server refused it ({error})")

    def _send_from(self, offset: int, sha256: str, file: IO[bytes]) -> None:
        if 0 < offset <= file.seek(0, os.SEEK_END):
            try:
                self._server.upload(sha256, file, offset)
                return
            except Refused as error:
                if error.status != HTTPStatus.CONFLICT:  # it no longer has the start, or has a wrong one
                    raise
        self._server.upload(sha256, file)


def give_up(pending: Pending, hashes: set[str], reason: str) -> None:
    """Rewrite an event without files that can't be delivered. A result that lacks one is no success."""

    def lost(entries: list[Entry] | None) -> list[Entry]:
        return [entry for entry in entries or [] if entry.get("sha256") in hashes]

    event = pending.event
    log.warning("A file can't be delivered: %s", reason)
    if isinstance(event, Checkpointed):
        event = Released(lease=event.lease, indexes=[])  # changes nothing, and keeps its place in line
    elif isinstance(event, Finished):
        if lost(event.checkpoint):
            warnings = [*event.warnings, f"The checkpoint was not saved: {reason}."]
            event = event.model_copy(update={"checkpoint": None, "warnings": warnings})
        if outputs := lost(event.outputs):
            message = f"The output {outputs[0]['path']!r} was not kept: {reason}."
            update: dict[str, object] = {"warnings": [*event.warnings, message]}
            if event.outcome == "succeeded":
                update = {"outcome": "failed", "message": message}
            update["outputs"] = [entry for entry in event.outputs if entry.get("sha256") not in hashes]
            event = event.model_copy(update=update)
    pending.replace_event(event)
    for sha256 in hashes:
        pending.files.pop(sha256, None)
        pending.inline.pop(sha256, None)
