"""Everything that the server has yet to hear, kept on disk until it has.

Each held lease has a file of records, LEASE.journal: the lease, then its launcher's notes, its events,
and marks of how many of those the server has accepted. Each log is a file beside it.
"""

import base64
import json
import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from workers.link.record_file import RecordFile, SeenLeases, read_records
from workers.protocol.files import Entry
from workers.protocol.orders import Lease
from workers.protocol.reports import Checkpointed, Closed, Event, Finished, Stream

log = logging.getLogger(__name__)


class Delay(NamedTuple):
    """How many seconds news may wait, so that other news can share its report."""

    after_news: float
    after_last_report: float


# A report costs the server about 5 ms, so short units' results go in batches, and a short unit's start
# goes with its end.
EVENT_DELAY = Delay(after_news=0.01, after_last_report=0.1)
RESULT_DELAY = Delay(after_news=0.01, after_last_report=0.25)
LOG_DELAY = Delay(after_news=0.001, after_last_report=0.05)
AT_ONCE = Delay(after_news=0, after_last_report=0)
DELAYS = {
    "closed": AT_ONCE,
    "released": AT_ONCE,
    "peeked": AT_ONCE,
    "finished": RESULT_DELAY,
    "reused": RESULT_DELAY,
}
# The key of the outbox for answers that belong to no held lease.
NO_LEASE = ""
STREAMS: tuple[Stream, ...] = ("log", "progress")


@dataclass(frozen=True)
class Recovered:
    """A lease that the last worker held."""

    lease: Lease
    notes: list[dict[str, Any]]
    events: list[Event]  # all that it ever had, sent or not, except `Started` and `Plotted`

    def unsettled(self) -> list[int]:
        """The indexes of the units with no result, that were not released either."""
        settled: set[int] = set()
        for event in self.events:
            if event.kind == "released":
                settled.update(event.indexes)
            elif event.kind == "finished" or event.kind == "reused":
                settled.add(event.index)
        return [unit.index for unit in self.lease.units if unit.index not in settled]


@dataclass(slots=True)
class Pending:
    """An event that the server hasn't accepted."""

    event: Event
    text: str  # the event as JSON
    inline: dict[str, str]  # small files that go with it, in base64
    files: dict[str, int]  # the size of each file in the cache that the server may still lack
    number: int = 0  # its place among the events of the record file, from 1
    uploading: bool = False

    def replace_event(self, event: Event) -> None:
        self.event = event
        self.text = json.dumps(event.model_dump())


@dataclass(slots=True)
class Outbox:
    """One lease's share of the spool."""

    record_file: RecordFile | None = None
    keep_on_host: bool = False
    pending: list[Pending] = field(default_factory=list)
    written: int = 0  # how many events the record file has
    # Both are by a unit's index and the name of its stream.
    offsets: dict[tuple[int, Stream], int] = field(default_factory=dict)  # how much the server has
    grown: set[tuple[int, Stream]] = field(default_factory=set)  # those that may have more to send
    closed: bool = False


class Spool:
    """Launchers call `add`, `note`, `stream_path`, `grew`, `append` and `abandon`, from any thread."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._seen = SeenLeases(folder / "seen")
        self.lock = threading.Condition()
        self.outboxes: dict[str, Outbox] = {NO_LEASE: Outbox()}
        self.due = 0.0  # when the next report should go, by `time.monotonic`
        self.reported_at = 0.0

    def take(self, lease: Lease) -> bool:
        """Hold a lease. False if it has been seen before, and so must not run."""
        with self.lock:
            if lease.id in self._seen or lease.id in self.outboxes:
                return False
            outbox = Outbox(keep_on_host=lease.work.keep == "host")
            self.outboxes[lease.id] = outbox
            try:
                outbox.record_file = RecordFile(self._folder / f"{lease.id}.journal")
                outbox.record_file.append(json.dumps({"lease": lease.model_dump(exclude_defaults=True)}))
            except OSError as error:
                log.error("Giving back a lease, which can't be written to %s: %s", self._folder, error)
                self.add(Closed(lease=lease.id))
            self._seen.add(lease.id)
            self.hurry(EVENT_DELAY)
            return not outbox.closed

    def turn_away(self, lease: str) -> bool:
        """Close a lease that isn't held, and ignore it should it come. False if it is held."""
        with self.lock:
            if lease in self.outboxes:
                return False
            self._seen.add(lease)
            self._queue(self.outboxes[NO_LEASE], Closed(lease=lease), {})
            self.hurry(AT_ONCE)
            return True

    def held(self) -> list[str]:
        with self.lock:
            return [lease for lease in self.outboxes if lease != NO_LEASE]

    def unsent(self, lease: str) -> set[str]:
        """The files in the cache that a lease's events name, and that the server may still lack."""
        with self.lock:
            pending = self.outboxes[lease].pending if lease in self.outboxes else []
            return {sha256 for item in pending for sha256 in list(item.files)}

    def add(
        self, event: Event, inline: Mapping[str, bytes] | None = None, delay: Delay | None = None
    ) -> None:
        """Queue an event. The files that it names are in `inline`, by hash, or in the blob cache."""
        encoded = {sha256: base64.b64encode(data).decode() for sha256, data in (inline or {}).items()}
        with self.lock:
            outbox = self._outbox_for(event)
            if outbox is None:
                return
            pending = self._queue(outbox, event, encoded)
            # A launcher that takes a unit up again repeats its start and its curves, so those need no record.
            if event.kind not in ("started", "plotted"):
                self._record(outbox, pending)
            if event.kind == "closed":
                outbox.closed = True
            self.hurry(delay or DELAYS.get(event.kind, EVENT_DELAY))

    def note(self, lease: str, note: Mapping[str, Any], sync: bool = False) -> None:
        """Write down what a restarted launcher must know. `sync` makes it outlast a power cut too."""
        with self.lock:
            if (outbox := self.outboxes.get(lease)) and outbox.record_file:
                outbox.record_file.append(json.dumps({"note": note}))
                if sync:
                    outbox.record_file.sync()

    def stream_path(self, lease: str, index: int, stream: Stream = "log") -> str:
        """The file to append a unit's log or progress to. It is removed once its result is accepted."""
        return f"{self._folder}/{lease}.{index}.{stream}"

    def stream_size(self, lease: str, index: int, stream: Stream = "log") -> int:
        try:
            return os.stat(self.stream_path(lease, index, stream)).st_size
        except FileNotFoundError:
            return 0

    def grew(self, lease: str, index: int, stream: Stream = "log") -> None:
        with self.lock:
            if outbox := self.outboxes.get(lease):
                outbox.offsets.setdefault((index, stream), 0)
                outbox.grown.add((index, stream))
                self.hurry(LOG_DELAY)
            else:
                self._remove_stream(lease, index, stream)

    def append(self, lease: str, index: int, stream: Stream, data: bytes) -> None:
        with open(self.stream_path(lease, index, stream), "ab") as file:
            file.write(data)
        self.grew(lease, index, stream)

    def abandon(self, lease: str) -> None:
        """Send what is known of a lease, then stop holding it, so that the server counts the rest as lost."""
        with self.lock:
            if outbox := self.outboxes.get(lease):
                outbox.closed = True
                self.accept(lease, 0)

    def forget(self, lease: str) -> None:
        with self.lock:
            if lease == NO_LEASE or not (outbox := self.outboxes.pop(lease, None)):
                return
            for index, stream in outbox.offsets:
                self._remove_stream(lease, index, stream)
            if outbox.record_file:
                outbox.record_file.close()
                (self._folder / f"{lease}.journal").unlink(missing_ok=True)

    def hurry(self, delay: Delay = AT_ONCE) -> None:
        """Bring the next report forward."""
        with self.lock:
            due = max(time.monotonic() + delay.after_news, self.reported_at + delay.after_last_report)
            if due < self.due:
                self.due = due
                self.lock.notify_all()

    def accept(self, lease: str, count: int) -> None:
        """The server has applied a lease's first `count` pending events."""
        with self.lock:
            if not (outbox := self.outboxes.get(lease)):
                return
            accepted = outbox.pending[:count]
            outbox.pending = outbox.pending[count:]
            if lease != NO_LEASE and outbox.closed and not outbox.pending:
                self.forget(lease)
                return
            last_number = max((item.number for item in accepted), default=0)
            if not outbox.record_file or not last_number:
                return
            with suppress(OSError):
                outbox.record_file.append(f'{{"accepted":{last_number}}}')
            for item in accepted:
                if item.event.kind == "finished":
                    self._drop_streams(lease, outbox, item.event.index)

    def recover(self) -> list[Recovered]:
        """Load what the last worker left, and give the leases that it hadn't closed."""
        loaded = [self._load(path) for path in sorted(self._folder.glob("*.journal"))]
        for stream in STREAMS:
            for path in self._folder.glob(f"*.{stream}"):
                lease, _, index = path.stem.rpartition(".")
                if outbox := self.outboxes.get(lease):
                    # Send the last byte again; the server says so if it has less than the rest.
                    outbox.offsets[int(index), stream] = max(path.stat().st_size - 1, 0)
                    outbox.grown.add((int(index), stream))
                else:
                    path.unlink()
        return [item for item in loaded if item and not self.outboxes[item.lease.id].closed]

    def _load(self, path: Path) -> Recovered | None:
        records = list(read_records(path))
        if not records or "lease" not in records[0]:
            path.unlink()
            return None
        lease = Lease.model_validate(records[0]["lease"])
        recovered = Recovered(lease, [record["note"] for record in records if "note" in record], [])
        outbox = Outbox(RecordFile(path), keep_on_host=lease.work.keep == "host")
        self.outboxes[lease.id] = outbox
        self._seen.add(lease.id)
        accepted = max(record.get("accepted", 0) for record in records)
        adapter: TypeAdapter[Event] = TypeAdapter(Event)
        for record in records:
            if "event" in record:
                event = adapter.validate_python(record["event"])
                recovered.events.append(event)
                outbox.written = record["number"]
                if event.kind == "closed":
                    outbox.closed = True
                if record["number"] > accepted:
                    pending = self._queue(outbox, event, record["inline"])
                    pending.number = record["number"]
        return recovered

    def _outbox_for(self, event: Event) -> Outbox | None:
        """None for late news of a lease that is no longer open. An answer to an order is always sent."""
        if event.kind == "peeked":
            return self.outboxes[NO_LEASE]
        outbox = self.outboxes.get(event.lease)
        if outbox and not outbox.closed:
            return outbox
        if event.kind == "released":
            return self.outboxes[NO_LEASE]
        return None

    def _record(self, outbox: Outbox, pending: Pending) -> None:
        if not outbox.record_file:
            return
        outbox.written += 1
        pending.number = outbox.written
        record = f'{{"number":{pending.number},"event":{pending.text},"inline":{json.dumps(pending.inline)}}}'
        # On a full disk the event still reaches the server, from memory.
        with suppress(OSError):
            outbox.record_file.append(record)

    def _queue(self, outbox: Outbox, event: Event, inline: dict[str, str]) -> Pending:
        files = {
            entry["sha256"]: entry["size"]
            for entry in files_for_server(event, outbox.keep_on_host)
            if entry["sha256"] not in inline
        }
        pending = Pending(event, json.dumps(event.model_dump()), inline, files)
        outbox.pending.append(pending)
        return pending

    def _drop_streams(self, lease: str, outbox: Outbox, index: int) -> None:
        for stream in STREAMS:
            if outbox.offsets.pop((index, stream), None) is not None:
                outbox.grown.discard((index, stream))
                self._remove_stream(lease, index, stream)

    def _remove_stream(self, lease: str, index: int, stream: Stream) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.stream_path(lease, index, stream))


def files_for_server(event: Event, keep_on_host: bool) -> list[Entry]:
    """The files that an event names, and that the server must have before it accepts the event."""
    entries: list[Entry] = []
    if type(event) is Checkpointed:
        entries = event.files
    elif type(event) is Finished:
        entries = [entry for entry in event.outputs if not keep_on_host or entry["path"] == "summary.json"]
        entries += event.checkpoint or []
    return [entry for entry in entries if "link" not in entry]
