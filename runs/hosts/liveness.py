"""Notices silent hosts, and gives their work to others."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from runs.hosts import lifecycle
from runs.messaging import broker, notices
from runs.models import Host, Lease, prepared
from runs.models.host import read_capabilities
from runs.transitions import changing, leases
from workers.protocol import HEARTBEAT_SECONDS, SILENT_SECONDS

_contacts = prepared.Prepared(
    lambda: Host.objects.filter(removed=False, last_contact__isnull=False).values_list(
        "id", "online", "last_contact", "capabilities_json"
    )
)
_open = prepared.Prepared(
    lambda: Lease.objects.filter(state=Lease.OPEN).values_list("id", "host", "confirmed_at", "leased_at")
)


def check_hosts(listening_since: datetime, behind: float = 0) -> None:
    """Silence counts only from `listening_since`: before that, the server itself couldn't hear.

    Nor do the last `behind` seconds count, whose reports the server may not have got to. To lose work
    for those would only add to its load.
    """
    heard_until = timezone.now() - timedelta(seconds=behind)
    # A shorter limit would lose a host for one late heartbeat.
    lost_after = max(settings.HOST_TIMEOUT, HEARTBEAT_SECONDS + 1)
    silent_after = min(SILENT_SECONDS, lost_after)

    def waited(since: datetime) -> float:
        return (heard_until - max(since, listening_since)).total_seconds()

    working = _open()
    busy = {host for _, host, _, _ in working}
    for host_id, online, last_contact, capabilities in _contacts():
        silence = waited(last_contact)
        lost = False
        if silence > lost_after and host_id in busy:
            lost = not read_capabilities(capabilities).kind.outlives_its_worker
        if lost or (online and silence > silent_after):
            _mark_silent(host_id, last_contact, lost=lost)
    for lease_id, _, confirmed_at, leased_at in working:
        if confirmed_at is None and waited(leased_at) > max(lost_after, 10 * HEARTBEAT_SECONDS):
            _give_up_unconfirmed(lease_id)


def _mark_silent(host_id: int, last_contact: datetime, *, lost: bool) -> None:
    with changing() as change:
        host = change.track(Host.objects.get(id=host_id))
        if host.last_contact != last_contact:  # it spoke just now
            return
        if host.online:
            host.online = False
            change.note("host.offline", f"Host {host} has gone silent", host=host.name)
            change.groups |= {notices.HOSTS, notices.RUNS}
            valid = Q(expires_at=None) | Q(expires_at__gt=change.now)
            if not host.tokens.filter(valid, revoked_at=None).exists():
                change.afterwards.append(lambda: broker.expel(host_id))
        if lost:
            silence = change.now - last_contact
            lifecycle.lose_work(change, host, f"{host} was silent for {silence.total_seconds():.0f} s")


def _give_up_unconfirmed(lease_id: str) -> None:
    """Its host reports, but doesn't get its orders."""
    with changing() as change:
        lease = leases.load(change, lease_id)
        if lease and lease.state == Lease.OPEN and lease.confirmed_at is None and lease.host.online:
            leases.lose(change, lease, f"{lease.host} never received it")
