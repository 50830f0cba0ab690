"""Registers with the server and empties the spool into it, one report at a time, through any outage."""

import logging
import threading
import time
from typing import Protocol

from workers.launcher import Status
from workers.link.blob_cache import BlobCache, hashes_of
from workers.link.http import Refused, ServerApi, Unreachable
from workers.link.report_builder import Batch
from workers.link.spool import Delay, Spool
from workers.link.uploader import Uploader, give_up
from workers.protocol import HEARTBEAT_SECONDS, VERSION
from workers.protocol.backoff import Backoff
from workers.protocol.capabilities import Capabilities
from workers.protocol.reports import REPORT_BYTES, Finished, Hello, Reply, Welcome

log = logging.getLogger(__name__)

MAX_EVENTS = 2000
# Where a proxy refuses large reports, they shrink until they are this small.
MIN_REPORT_BYTES = 64 * 1024
# The longest pause between tries: a restarted server hears from its hosts within this time.
MAX_RETRY_SECONDS = 1.0


class Host(Protocol):
    """The reporter's view of its worker."""

    instance: str
    name: str

    def status(self) -> Status: ...

    def welcomed(self, welcome: Welcome) -> None: ...

    def answered(self, reply: Reply) -> None: ...


class Reporter:
    def __init__(self, server: ServerApi, spool: Spool, cache: BlobCache, host: Host) -> None:
        self._server = server
        self._spool = spool
        self._cache = cache
        self._host = host
        self.uploader = Uploader(server, spool, cache)
        self._must_register = True
        self._ever_registered = False
        self._advertised: Capabilities | None = None
        self._room = REPORT_BYTES
        self._max_events = MAX_EVENTS
        self._tried = threading.Condition()  # notified after each try to report
        self._failing = ""  # why the last try failed

    def register_again(self) -> None:
        self._must_register = True
        self._spool.hurry()

    def flush(self, seconds: float, leases_end: bool) -> None:
        """Wait until the spool has nothing to send, or the server proves to be away."""

        def done() -> bool:
            with self._spool.lock:
                has_events = any(outbox.pending for outbox in self._spool.outboxes.values())
                awaits_leases = leases_end and bool(self._spool.held())
            return bool(self._failing) or not (has_events or awaits_leases)

        with self._tried:
            self._spool.hurry()
            self._tried.wait(min(seconds, 0.3))
            self._tried.wait_for(done, seconds)

    def run(self) -> None:
        """Raises `Refused` when the server will have nothing more to do with this worker."""
        backoff = Backoff(first=0.05, longest=MAX_RETRY_SECONDS)
        while True:
            self._wait_until_due()
            try:
                if self._must_register:
                    self._register()
                self._report()
                if self._failing:
                    log.info("In touch with the server again.")
                self._failing = ""
                backoff.reset()
            except Unreachable as error:
                if str(error) != self._failing:
                    log.warning(
                        "Can't reach %s (%s); trying again until it answers.", self._server.url, error
                    )
                self._failing = str(error) or repr(error)
                self._spool.hurry()
            with self._tried:
                self._tried.notify_all()
            if self._failing:
                time.sleep(backoff.next_pause())

    def _wait_until_due(self) -> None:
        spool = self._spool
        with spool.lock:
            while (remaining := spool.due - time.monotonic()) > 0:
                spool.lock.wait(remaining)
            spool.reported_at = time.monotonic()
            spool.due = spool.reported_at + HEARTBEAT_SECONDS

    def _register(self) -> None:
        host = self._host
        capabilities = host.status().capabilities
        hello = Hello(version=VERSION, instance=host.instance, name=host.name, capabilities=capabilities)
        try:
            welcome = self._server.register(hello)
        except Refused as error:
            # A proxy may answer anything while the server behind it is away.
            if self._ever_registered and error.status not in (401, 409):
                raise Unreachable(str(error)) from None
            raise
        self._must_register = False
        self._ever_registered = True
        self._advertised = capabilities
        host.welcomed(welcome)

    def _report(self) -> None:
        status = self._host.status()
        batch = Batch(self._spool, self._cache, self.uploader, self._room, self._max_events)
        changed = status.capabilities is not self._advertised and status.capabilities != self._advertised
        document = batch.document(
            instance=self._host.instance,
            sent_at=time.time(),
            capabilities=status.capabilities.model_dump() if changed else None,
            trouble=status.trouble,
            load=status.load,
            memory_used=status.memory_used,
        )
        try:
            reply = self._server.report(document)
        except Unreachable:
            batch.put_back()
            raise
        except Refused as error:
            batch.put_back()
            self._answer_refusal(error, batch)
            return
        self._advertised = status.capabilities
        batch.settle(reply)
        self._host.answered(reply)
        if batch.more or reply.rewind or reply.missing:
            self._spool.hurry(Delay(after_news=0, after_last_report=0.002))
        else:
            self._max_events = MAX_EVENTS

    def _answer_refusal(self, error: Refused, batch: Batch) -> None:
        """Find a way round, so that no one event can hold up all the others for ever."""
        if error.status == 401:
            raise error
        if error.status == 409:
            self._must_register = True
            self._spool.hurry(Delay(after_news=0, after_last_report=0.1))
            return
        if error.status == 413 and self._room > MIN_REPORT_BYTES:
            self._room //= 4
        elif error.status in (400, 413) and len(batch.events) > 1:
            self._max_events = 1  # to find the one that it refuses
        elif error.status in (400, 413) and batch.events:
            self._get_past_event(batch, error)
        else:
            raise Unreachable(str(error))
        self._spool.hurry()

    def _get_past_event(self, batch: Batch, error: Refused) -> None:
        """The report's one event was refused. A result is sent again without files; the rest is dropped."""
        pending = batch.events[0].pending
        event = pending.event
        hashes = []
        if isinstance(event, Finished):
            hashes = hashes_of(event.outputs + (event.checkpoint or []))
        if hashes:
            give_up(pending, set(hashes), f"the server refused the result ({error})")
        else:
            log.error("Dropping an event that the server refuses (%s): %.300s", error, pending.text)
            batch.settle(Reply())
