"""Everything that the server has yet to hear, kept on disk until it has.

Each held lease has a journal: the lease, then its launcher's notes, its events, and marks of how many
of those the server has accepted. Each log is a file beside it.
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
from typing import Any

from pydantic import TypeAdapter

from workers.link.record_file import RecordFile, SeenLeases, read_records
from workers.protocol.files import Entry
from workers.protocol.orders import Lease
from workers.protocol.reports import Checkpointed, Closed, Event, Finished, Stream

log = logging.getLogger(__name__)

# How long news may wait for company: (after it happens, after the last report). A report costs the
# server about 5 ms, so short units' results go in batches; a short unit's start goes with its end.
EVENT_DELAY = (0.01, 0.1)
RESULT_DELAY = (0.01, 0.25)
LOG_DELAY = (0.001, 0.05)
AT_ONCE = (0.0, 0.0)
DELAYS = dict.fromkeys(("closed", "released", "peeked"), AT_ONCE) | dict.fromkeys(
    ("finished", "reused"), RESULT_DELAY
)
STREAMS: tuple[Stream, ...] = ("log", "progress")


@dataclass(frozen=True)
class Recovered:
    lease: Lease
    notes: list[dict[str, Any]]
    events: list[Event]  # all that it ever had, sent or not, except `Started`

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
    text: str
    inline: dict[str, str]  # small files that go with it, in base64
    files: dict[str, int]  # the size of each file in the cache that the server may still lack
    number: int = 0  # its place in the journal, from 1
    uploading: bool = False


@dataclass(slots=True)
class Outbox:
    """One lease's share of the spool."""

    record_file: RecordFile | None = None
    keep_on_host: bool = False
    pending: list[Pending] = field(default_factory=list)
    written: int = 0
    offsets: dict[tuple[int, Stream], int] = field(default_factory=dict)  # how much the server has
    grown: set[tuple[int, Stream]] = field(default_factory=set)
    closed: bool = False


class Spool:
    """Launchers call `add`, `note`, `stream_path`, `grew`, `append` and `abandon`, from any thread."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._seen = SeenLeases(folder / "seen")
        self.lock = threading.Condition()
        # Answers that belong to no held lease are under "".
        self.outboxes: dict[str, Outbox] = {"": Outbox()}
        self.due = 0.0
        self.reported_at = 0.0

    def take(self, lease: Lease) -> bool:
        """Hold a lease. False if it has been seen before, and so must not run."""
        with self.lock:
            if lease.id in self._seen or lease.id in self.outboxes:
                return False
            self.outboxes[lease.id] = outbox = Outbox(keep_on_host=lease.work.keep == "host")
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
            self._queue(self.outboxes[""], Closed(lease=lease), {})
            self.hurry(AT_ONCE)
            return True

    def held(self) -> list[str]:
        with self.lock:
            return [lease for lease in self.outboxes if lease]

    def unsent(self, lease: str) -> set[str]:
        """The files in the cache that a lease's events name, and that the server may still lack."""
        with self.lock:
            pending = self.outboxes[lease].pending if lease in self.outboxes else []
            return {sha256 for item in pending for sha256 in list(item.files)}

    def add(self, event: Event, inline: Mapping[str, bytes] | None = None) -> None:
        """Queue an event. The files that it names are in `inline`, by hash, or in the blob cache."""
        encoded = {sha256: base64.b64encode(data).decode() for sha256, data in (inline or {}).items()}
        with self.lock:
            outbox = None if event.kind == "peeked" else self.outboxes.get(event.lease)
            if outbox is None or outbox.closed:
                if event.kind != "peeked" and event.kind != "released":
                    return
                outbox = self.outboxes[""]
            pending = self._queue(outbox, event, encoded)
            if event.kind != "started" and outbox.record_file:
                outbox.written = pending.number = outbox.written + 1
                record = (
                    f'{{"number":{pending.number},"event":{pending.text},"inline":{json.dumps(encoded)}}}'
                )
                # On a full disk the event still reaches the server, from memory.
                with suppress(OSError):
                    outbox.record_file.append(record)
            outbox.closed |= event.kind == "closed"
            self.hurry(DELAYS.get(event.kind, EVENT_DELAY))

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
            if not lease or not (outbox := self.outboxes.pop(lease, None)):
                return
            for index, stream in outbox.offsets:
                self._remove_stream(lease, index, stream)
            if outbox.record_file:
                outbox.record_file.close()
                (self._folder / f"{lease}.journal").unlink(missing_ok=True)

    def hurry(self, delay: tuple[float, float] = AT_ONCE) -> None:
        """Bring the next report forward."""
        with self.lock:
            due = max(time.monotonic() + delay[0], self.reported_at + delay[1])
            if due < self.due:
                self.due = due
                self.lock.notify_all()

    def accept(self, lease: str, count: int) -> None:
        """The server has applied a lease's first `count` pending events."""
        with self.lock:
            if not (outbox := self.outboxes.get(lease)):
                return
            accepted, outbox.pending = outbox.pending[:count], outbox.pending[count:]
            if lease and outbox.closed and not outbox.pending:
                self.forget(lease)
            elif outbox.record_file and (number := max((item.number for item in accepted), default=0)):
                with suppress(OSError):
                    outbox.record_file.append(f'{{"accepted":{number}}}')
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
                    # Offer the last byte; the server says so if it has less than the rest.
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
        self.outboxes[lease.id] = outbox = Outbox(RecordFile(path), lease.work.keep == "host")
        self._seen.add(lease.id)
        accepted = max(record.get("accepted", 0) for record in records)
        adapter: TypeAdapter[Event] = TypeAdapter(Event)
        for record in records:
            if "event" in record:
                event = adapter.validate_python(record["event"])
                recovered.events.append(event)
                outbox.written = record["number"]
                outbox.closed |= event.kind == "closed"
                if record["number"] > accepted:
                    self._queue(outbox, event, record["inline"]).number = record["number"]
        return recovered

    def _queue(self, outbox: Outbox, event: Event, inline: dict[str, str]) -> Pending:
        files = {
            entry["sha256"]: entry["size"]
            for entry in files_for_server(event, outbox.keep_on_host)
            if entry["sha256"] not in inline
        }
        outbox.pending.append(pending := Pending(event, json.dumps(event.model_dump()), inline, files))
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
    entries: list[Entry] = []
    if type(event) is Checkpointed:
        entries = event.files
    elif type(event) is Finished:
        entries = [entry for entry in event.outputs if not keep_on_host or entry["path"] == "summary.json"]
        entries += event.checkpoint or []
    return [entry for entry in entries if "link" not in entry]
