"""Takes in a host's report: its logs and files first, then its events in one transaction.

Events are applied only once all that they name is stored. Until then the reply says what is lacking, and
the host sends the events again. A repeated report changes nothing. `lease_events` turns them into results.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from runs.errors import Conflict
from runs.hosts import contact, heartbeats, lifecycle, live_files, task_facts
from runs.hosts.lease_events import LeaseEvents, Summaries, read_summaries
from runs.messaging import notices
from runs.models import Host, Lease, prepared
from runs.store import blobs
from runs.store.logs import Log
from runs.transitions import changing, leases
from runs.transitions.attempts import Attempts
from runs.transitions.change import Change
from workers.protocol import reports as protocol
from workers.protocol.files import Entry

# A report of nothing but log writes to the database this seldom.
CONTACT_SECONDS = 1.0
LOG_SLACK = 1 << 20  # a log that was cut at its limit may pass it by this much, for the notice that says so
FILES_AT_ONCE = 50
_NOT_REGISTERED = "This worker isn't registered, or another has taken its place."


class KnownLease(NamedTuple):
    """A lease of this host that has not closed, as read before the write lock is taken."""

    id: str
    run_id: int
    task_id: int
    state: str
    confirmed_at: float | None


class StreamId(NamedTuple):
    """An attempt's log, or its progress."""

    lease: str
    index: int  # type: ignore[assignment]
    stream: protocol.Stream


KnownLeases = dict[str, KnownLease]
EventsByLease = dict[str, list[protocol.Event]]

_unclosed = prepared.Prepared(
    lambda host: Lease.objects.filter(state__in=(Lease.OPEN, Lease.LOST), host=host).values_list(
        *KnownLease._fields
    ),
    int,
)


def receive(host: Host, report: protocol.Report) -> protocol.Reply:
    if report.instance != host.instance:
        raise Conflict(_NOT_REGISTERED)
    known = {lease.id: lease for lease in map(KnownLease._make, _unclosed(host.id))}
    events: EventsByLease = defaultdict(list)
    for event in report.events:
        if isinstance(event, protocol.Peeked):
            live_files.answer(host, event)
        elif event.lease in known:
            events[event.lease].append(event)
    try:
        rewind = _write_streams(host, report, known)
        for contents in contact.kept_up(host, _in_groups(report.blobs)):
            blobs.put_small(contents)
        missing = blobs.missing(contact.kept_up(host, _named_blobs(events, known)))
        if rewind or missing:
            events.clear()
        summaries = read_summaries(contact.kept_up(host, chain.from_iterable(events.values())))
    except Exception:
        # Even if the server's disk is full, the host was heard, and the leases that it holds have arrived.
        _record(host, report, known, events={}, summaries={})
        raise
    _record(host, report, known, events, summaries)
    closing = {event.lease for event in report.events if isinstance(event, protocol.Closed)}
    unknown = [lease for lease in report.held if lease not in known and lease not in closing]
    return protocol.Reply(
        rewind=rewind, missing=missing, unknown=unknown, check_paths=task_facts.wanted_paths()
    )


def _in_groups(contents: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
    items = list(contents.items())
    for start in range(0, len(items), FILES_AT_ONCE):
        yield dict(items[start : start + FILES_AT_ONCE])


def _write_streams(host: Host, report: protocol.Report, known: KnownLeases) -> list[protocol.Position]:
    """Returns, for each stream of which the server lacks a part, where the host must go back to."""
    behind = _write_chunks(report.chunks, known)
    behind |= _sync_finished_logs(contact.kept_up(host, report.events), known)
    if not behind:
        _seal_finished_streams(contact.kept_up(host, report.events), known)
    return [
        protocol.Position(lease=stream.lease, index=stream.index, stream=stream.stream, offset=size)
        for stream, size in behind.items()
    ]


def _write_chunks(chunks: list[protocol.Chunk], known: KnownLeases) -> dict[StreamId, int]:
    """Returns the size of each stream in which a chunk would have left a gap."""
    behind = {}
    groups = set()
    if chunks:
        blobs.require_room()
    for chunk in chunks:
        lease = known.get(chunk.lease)
        if not lease or not 0 <= chunk.offset <= settings.MAX_LOG + LOG_SLACK:
            continue
        log = Log(lease.run_id, lease.id, chunk.index, chunk.stream)
        if not log.write(chunk.offset, chunk.data):
            behind[StreamId(lease.id, chunk.index, chunk.stream)] = log.size
        if chunk.stream == "log":
            groups.add(notices.log_group(lease.task_id, chunk.index))
        else:
            groups.add(notices.progress_group(lease.run_id))
    if groups:
        notices.publish(groups)
    return behind


def _sync_finished_logs(events: Iterable[protocol.Event], known: KnownLeases) -> dict[StreamId, int]:
    """A result counts only once its whole log is on the disk. Returns the size of each log that is short."""
    behind = {}
    for event in events:
        if not isinstance(event, protocol.Finished) or not event.log_size or event.lease not in known:
            continue
        log = Log(known[event.lease].run_id, event.lease, event.index)
        if log.size < min(event.log_size, settings.MAX_LOG):
            behind[StreamId(event.lease, event.index, "log")] = log.size
        elif log.size:
            log.sync()
    return behind


def _seal_finished_streams(events: Iterable[protocol.Event], known: KnownLeases) -> None:
    for event in events:
        if isinstance(event, protocol.Finished) and event.lease in known:
            run_id = known[event.lease].run_id
            if event.log_size:
                Log(run_id, event.lease, event.index).seal()
            Log(run_id, event.lease, event.index, "progress").seal()


def _named_blobs(events: EventsByLease, known: KnownLeases) -> Iterator[str]:
    for lease_id, lease_events in events.items():
        for entry in _files_for_server(known[lease_id], lease_events):
            if "link" not in entry:
                yield entry["sha256"]


def _files_for_server(lease: KnownLease, events: list[protocol.Event]) -> Iterator[Entry]:
    """Checkpoints and outputs. Under `keep: host`, the only output that is uploaded is the summary."""
    kept_on_host = None  # looked up at most once, as most reports name no output
    for event in events:
        if isinstance(event, protocol.Checkpointed):
            yield from event.files
        elif isinstance(event, protocol.Finished):
            for entry in event.outputs:
                if kept_on_host is None:
                    kept_on_host = task_facts.spec_of(lease.task_id).work.keep == "host"
                if not kept_on_host or entry["path"] == "summary.json":
                    yield entry
            yield from event.checkpoint or ()


def _record(
    host: Host, report: protocol.Report, known: KnownLeases, events: EventsByLease, summaries: Summaries
) -> None:
    held = set(report.held)
    changed = [
        lease.id
        for lease in known.values()
        if lease.id in events or _holding_is_news(lease, report, is_held=lease.id in held)
    ]
    is_heartbeat = not changed and not _host_has_news(host, report)
    if is_heartbeat and (_was_just_heard(host) or heartbeats.put_off(host, report)):
        return
    with changing() as change:
        _update_host(change, host, report)
        # A busy host's report confirms many leases at once, and for that none need be read.
        arrived = {
            key for key in changed if key in held and key not in events and known[key].state == Lease.OPEN
        }
        leases.confirm(arrived, report.sent_at)
        # Some may have closed while this report waited for the lock.
        for lease in leases.load_each(change, [key for key in changed if key not in arrived]):
            lease.host = host
            if lease.id in held or lease.id in events:
                LeaseEvents(change, lease, report, summaries).apply(events.get(lease.id, []))
            elif lease.state == Lease.OPEN:
                leases.lose(change, lease, f"the worker on {host} no longer has it")
            else:
                leases.close(Attempts(change, lease))  # it was lost, and won't be back


def _holding_is_news(lease: KnownLease, report: protocol.Report, *, is_held: bool) -> bool:
    """Whether the host has just got the lease, has come back with it, or no longer has it."""
    if is_held:
        return lease.confirmed_at is None or lease.state == Lease.LOST
    # A report that was delayed past a later one knows nothing of the leases that the later one confirmed.
    return lease.confirmed_at is not None and lease.confirmed_at < report.sent_at


def _host_has_news(host: Host, report: protocol.Report) -> bool:
    return bool(report.capabilities) or report.trouble != host.trouble or not host.online


def _was_just_heard(host: Host) -> bool:
    if not host.last_contact:
        return False
    return (timezone.now() - host.last_contact).total_seconds() < CONTACT_SECONDS


def _update_host(change: Change, before: Host, report: protocol.Report) -> None:
    host = prepared.get(Host, before.id)  # read again under the lock, as another worker may have registered
    if not host or host.removed or host.instance != report.instance:
        raise Conflict(_NOT_REGISTERED)
    lifecycle.mark_heard(change, change.track(host))
    lifecycle.note_load(host, report)
    if report.capabilities:
        host.capabilities_json = report.capabilities.model_dump_json()
        change.wake = True
    if report.trouble != host.trouble:
        _set_trouble(change, host, report.trouble)
    # A busy host reports many times a second, and viewers of the hosts need not hear of each report.
    was_quiet = before.last_contact and (change.now - before.last_contact).total_seconds() > CONTACT_SECONDS
    if change.wake or was_quiet:
        change.groups.add(notices.HOSTS)


def _set_trouble(change: Change, host: Host, trouble: str) -> None:
    if trouble and not host.trouble:
        change.note("host.trouble", f"Host {host} takes no work: {trouble}", host=host.name)
    elif host.trouble and not trouble:
        change.note("host.well", f"Host {host} is well again", host=host.name)
    host.trouble = trouble
    change.wake = True
