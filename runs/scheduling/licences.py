"""The licence pools, and who holds their seats.

No count is stored. A seat is held by a lease, so it can't outlive the lease through any crash.
"""

import time
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from runs.core.placement.types import Holder, Pool
from runs.core.wording import counted
from runs.messaging import notices
from runs.models import Identity, Lease, LicencePool, prepared
from runs.models.lease import read_grant
from runs.transitions import changing, leases
from runs.transitions.attempts import Attempts


class _UnclosedLease(NamedTuple):
    """Its fields are columns of `Lease`."""

    id: str
    state: str
    grant_json: str
    run: int
    task__name: str
    host: int
    host__name: str
    host__online: bool
    host__last_contact: datetime | None
    leased_at: datetime
    confirmed_at: float | None


_pools = prepared.Prepared(lambda: LicencePool.objects.values_list("name", "seats", "hold"))
# One query for both states, or a lease whose host came back between two queries would be in neither.
_unclosed = prepared.Prepared(
    lambda: Lease.objects.filter(state__in=(Lease.OPEN, Lease.LOST), host__removed=False).values_list(
        *_UnclosedLease._fields
    )
)


def pools() -> dict[str, Pool]:
    """By name, in order."""
    rows = _pools()
    if not rows:
        return {}
    now = time.time()
    hold_of = {name: hold for name, _, hold in rows}
    holders = defaultdict(list)
    for lease in map(_UnclosedLease._make, _unclosed()):
        for name, seats in read_grant(lease.grant_json).licences.items():
            holder = _holder(lease, seats, hold_of.get(name, 0))
            if holder.kept_until is None or holder.kept_until > now:
                holders[name].append(holder)
    return {name: Pool(name, seats, tuple(holders[name])) for name, seats, _ in rows}


def _holder(lease: _UnclosedLease, seats: int, hold: float) -> Holder:
    kept_until = None
    is_unconfirmed = lease.confirmed_at is None
    if lease.state == Lease.LOST:
        # The server has given up on it, but a host that is only cut off runs its units on.
        last_news = lease.host__last_contact
        if is_unconfirmed or last_news is None:
            last_news = lease.leased_at
        kept_until = last_news.timestamp() + hold
    return Holder(
        lease=lease.id,
        run=lease.run,
        task=lease.task__name,
        host=lease.host__name,
        host_id=lease.host,
        seats=seats,
        kept_until=kept_until,
        may_yet_arrive=lease.state == Lease.LOST and is_unconfirmed and lease.host__online,
    )


def release(name: str, by: Identity | None = None) -> int:
    """Free the pool's seats that lost work holds, and say how many.

    Its leases are closed, so a host that does come back is told to end those units.
    """
    freed = 0
    with changing(by) as change:
        pool = pools().get(name)
        for holder in pool.holders if pool else ():
            lease = leases.load(change, holder.lease)
            if lease and lease.state == Lease.LOST:
                leases.close(Attempts(change, lease))
                freed += holder.seats
        if freed:
            change.note("admin.changed", f'Freed {counted(freed, "seat")} of "{name}" from lost work')
            change.groups.add(notices.HOSTS)
    return freed
