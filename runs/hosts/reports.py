"""Takes in a host's report: its files first, then its events in one transaction. It can be repeated."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from runs import result_cache
from runs.core import summaries
from runs.core.states import FAILED, SUCCEEDED
from runs.errors import Conflict
from runs.hosts import lifecycle, live_files, task_facts
from runs.messaging import notices
from runs.models import Host, Lease, Platform, prepared
from runs.store import blobs
from runs.store.logs import Log
from runs.transitions import changing, leases
from runs.transitions.attempts import Attempts, Ending, Seat
from runs.transitions.change import Change
from workers.protocol import reports as said
from workers.protocol.files import Entry, tree_problems
from workers.protocol.quantities import format_size

# Below this, a difference between clocks can't be told from the report's time in transit.
SKEW_SECONDS = 2.0
# A report of nothing but log writes to the database this seldom.
CONTACT_SECONDS = 1.0
LOG_SLACK = 1 << 20  # for the notice in a log that was cut


class Known(NamedTuple):
    id: str
    run_id: int
    task_id: int
    state: str
    confirmed_at: float | None


_unclosed = prepared.Prepared(
    lambda host: Lease.objects.filter(state__in=(Lease.OPEN, Lease.LOST), host=host).values_list(
        *Known._fields
    ),
    int,
)


def receive(host: Host, report: said.Report) -> said.Reply:
    if report.instance != host.instance:
        raise Conflict("This worker isn't registered, or another has taken its place.")
    known = {row[0]: Known(*row) for row in _unclosed(host.id)}
    events: dict[str, list[said.Event]] = defaultdict(list)
    for event in report.events:
        if isinstance(event, said.Peeked):
            live_files.answer(host, event)
        elif event.lease in known:
            events[event.lease].append(event)
    try:
        rewind = _write_streams(report, known)
        for sha256, content in report.blobs.items():
            blobs.put([content], sha256)
        missing = blobs.missing(_named_blobs(events, known))
    except Exception:
        _record(host, report, known, {})  # a full disk must not make the host look silent, or deaf
        raise
    if rewind or missing:
        events.clear()
    _record(host, report, known, events)
    closing = {event.lease for event in report.events if isinstance(event, said.Closed)}
    unknown = [lease for lease in report.held if lease not in known and lease not in closing]
    return said.Reply(rewind=rewind, missing=missing, unknown=unknown, check_paths=task_facts.wanted_paths())


def _write_streams(report: said.Report, known: dict[str, Known]) -> list[said.Position]:
    behind: dict[tuple[str, int, said.Stream], int] = {}
    groups = set()
    if report.chunks:
        blobs.require_room()
    for chunk in report.chunks:
        if (lease := known.get(chunk.lease)) and 0 <= chunk.offset <= settings.MAX_LOG + LOG_SLACK:
            log = Log(lease.run_id, lease.id, chunk.index, chunk.stream)
            if not log.write(chunk.offset, chunk.data):
                behind[chunk.lease, chunk.index, chunk.stream] = log.size
            is_log = chunk.stream == "log"
            groups.add(
                notices.log_group(lease.task_id, chunk.index)
                if is_log
                else notices.progress_group(lease.run_id)
            )
    if groups:
        notices.publish(groups)
    for event in report.events:
        if isinstance(event, said.Finished) and event.log_size and (lease := known.get(event.lease)):
            log = Log(lease.run_id, lease.id, event.index)
            if log.size < min(event.log_size, settings.MAX_LOG):
                behind[event.lease, event.index, "log"] = log.size
            elif log.size:
                log.sync()
    return [said.Position(lease=k[0], index=k[1], stream=k[2], offset=size) for k, size in behind.items()]


def _named_blobs(events: dict[str, list[said.Event]], known: dict[str, Known]) -> Iterator[str]:
    for lease_id, told in events.items():
        kept = None
        for event in told:
            files: list[Entry] = []
            if isinstance(event, said.Checkpointed):
                files = event.files
            elif isinstance(event, said.Finished) and (event.outputs or event.checkpoint):
                kept = (
                    task_facts.spec_of(known[lease_id].task_id).work.keep == "host" if kept is None else kept
                )
                files = [e for e in event.outputs if not kept or e["path"] == "summary.json"] + (
                    event.checkpoint or []
                )
            yield from (entry["sha256"] for entry in files if "link" not in entry)


def _record(
    host: Host, report: said.Report, known: dict[str, Known], events: dict[str, list[said.Event]]
) -> None:
    held = set(report.held)
    changed = [
        lease.id
        for lease in known.values()
        if lease.id in events
        or (lease.id in held and (lease.confirmed_at is None or lease.state == Lease.LOST))
        or (lease.id not in held and _should_be_held(lease, report))
    ]
    recent = host.last_contact and (timezone.now() - host.last_contact).total_seconds() < CONTACT_SECONDS
    if not changed and recent and host.online and not report.capabilities and report.trouble == host.trouble:
        return
    with changing() as change:
        _update_host(change, host, report)
        for lease_id in changed:
            if not (lease := leases.load(change, lease_id)):
                continue
            lease.host = host
            if lease_id in held or lease_id in events:
                _Reading(change, lease, report).apply(events.get(lease_id, []))
            elif lease.state == Lease.OPEN:
                leases.lose(change, lease, f"the worker on {host} no longer has it")
            else:
                leases.close(Attempts(change, lease))  # it was lost, and won't be back


def _should_be_held(lease: Known, report: said.Report) -> bool:
    # A report that was delayed past a later one knows nothing of the leases that the later one confirmed.
    return lease.confirmed_at is not None and lease.confirmed_at < report.sent_at


def _update_host(change: Change, stale: Host, report: said.Report) -> None:
    host = prepared.get(Host, stale.id)
    if not host or host.removed or host.instance != report.instance:
        raise Conflict("This worker isn't registered, or another has taken its place.")
    lifecycle.mark_heard(change, change.track(host))
    if report.load is not None:
        host.load, host.memory_used = report.load, report.memory_used
    if report.capabilities:
        host.capabilities_json, change.wake = report.capabilities.model_dump_json(), True
    if report.trouble != host.trouble:
        if bool(report.trouble) != bool(host.trouble):
            message = (
                f"Host {host} takes no work: {report.trouble}"
                if report.trouble
                else f"Host {host} is well again"
            )
            change.note("host.trouble" if report.trouble else "host.well", message, host=host.name)
        host.trouble, change.wake = report.trouble, True
    if change.wake or (
        stale.last_contact and (change.now - stale.last_contact).total_seconds() > CONTACT_SECONDS
    ):
        change.groups.add(notices.HOSTS)


class _Reading:
    """One lease's events, in order."""

    def __init__(self, change: Change, lease: Lease, report: said.Report) -> None:
        self.lease, self.attempts = lease, Attempts(change, lease)
        self.now, self.held = change.now.timestamp(), lease.id in report.held
        skew = self.now - report.sent_at
        self.skew = skew if abs(skew) > SKEW_SECONDS else 0.0
        lease.confirmed_at = lease.confirmed_at or report.sent_at

    def apply(self, events: list[said.Event]) -> None:
        indexes = {index for event in events for index in _indexes(event)}
        if self.lease.state == Lease.LOST:
            leases.revive(self.attempts, self._fruitful(events))
        seats = self.attempts.open_seats(min(indexes), max(indexes)) if indexes else {}
        finishing = {event.index for event in events if isinstance(event, said.Finished)}
        for event in events:
            match event:
                case said.Started(index=index) if index in seats and index not in finishing:
                    self.attempts.start(seats[index], self._moment(event.at))
                case said.Checkpointed(index=index) if index in seats and not any(tree_problems(event.files)):
                    self.attempts.checkpoint(seats[index], event.files)
                case said.Finished(index=index) if index in seats:
                    self._finish(seats.pop(index), event)
                case said.Reused(index=index) if index in seats:
                    result_cache.reuse(self.attempts, seats.pop(index))
                case said.Released():
                    self.attempts.release(
                        seats.pop(i) for i in event.indexes if i in seats and not seats[i].started_at
                    )
                    self.lease.keep, self.attempts.change.wake = None, True
                case said.Described():
                    self._describe(event)
                case said.Job():
                    self.lease.job = {"id": event.id, "state": event.state, "reason": event.reason}
                    self.attempts.change.groups |= {notices.run_group(self.lease.run_id), notices.HOSTS}
                case said.Closed():
                    leases.close(self.attempts)
                    break
        if self.lease.drop:
            gone = finishing | {
                i for e in events if isinstance(e, said.Released | said.Reused) for i in _indexes(e)
            }
            self.lease.drop = [index for index in self.lease.drop if index not in gone]
        self.attempts.write()

    def _fruitful(self, events: list[said.Event]) -> Callable[[Seat], bool]:
        outcomes = {event.index: event.outcome for event in events if isinstance(event, said.Finished)}
        started = {event.index for event in events if isinstance(event, said.Started)}
        goes_on = self.held and not any(isinstance(event, said.Closed) for event in events)

        def fruitful(seat: Seat) -> bool:
            if seat.index in outcomes:
                return outcomes[seat.index] == SUCCEEDED
            return goes_on and (bool(seat.started_at) or seat.index in started)

        return fruitful

    def _moment(self, at: float) -> datetime:
        """By the server's clock, and within the lease's life whatever the host's clock has done."""
        return datetime.fromtimestamp(
            min(max(at + self.skew, self.lease.leased_at.timestamp()), self.now), UTC
        )

    def _describe(self, event: said.Described) -> None:
        key = hashlib.sha256(json.dumps(event.facts, sort_keys=True).encode()).hexdigest()
        if not prepared.get(Platform, key):
            prepared.create(Platform(key, event.facts))
        self.lease.platform_id, self.lease.fingerprint = key, event.fingerprint

    def _finish(self, seat: Seat, event: said.Finished) -> None:
        ending = Ending(
            event.outcome,
            event.message,
            event.exit_code,
            self._moment(event.started_at),
            self._moment(max(event.started_at, event.ended_at)),
            event.peak_memory,
            event.cpu_seconds,
            event.log_size,
            event.folder,
            event.outputs,
            event.warnings,
        )
        if problem := next(tree_problems(event.outputs), None):
            ending.outcome, ending.message, ending.outputs = (
                FAILED,
                f"its outputs were refused: {problem}",
                None,
            )
        elif event.outputs:
            ending.summary, warnings = _summary(event.outputs)
            ending.warnings = [*event.warnings, *warnings]
        if ending.outcome == SUCCEEDED:
            if self.lease.checkpointed_at or seat.number:
                self.attempts.checkpoint(seat, [])
        elif event.checkpoint is not None and not any(tree_problems(event.checkpoint)):
            self.attempts.checkpoint(seat, event.checkpoint)
        self.attempts.end(seat, ending)


def _indexes(event: said.Event) -> list[int]:
    if isinstance(event, said.Released):
        return event.indexes
    return (
        [event.index]
        if isinstance(event, said.Started | said.Checkpointed | said.Finished | said.Reused)
        else []
    )


def _summary(outputs: list[Entry]) -> tuple[summaries.Summary | None, list[str]]:
    sha256 = next((entry.get("sha256") for entry in outputs if entry["path"] == "summary.json"), None)
    if not sha256:
        return None, []
    if len(data := blobs.read(sha256, settings.MAX_SUMMARY + 1)) > settings.MAX_SUMMARY:
        limit = format_size(settings.MAX_SUMMARY)
        return None, [f"summary.json is over {limit} (SIMWEB_MAX_SUMMARY), so it is kept only as a file"]
    return summaries.parse(data)
