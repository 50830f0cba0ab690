"""Orders on their way to hosts. Celery delivers at most once, so each is repeated until it takes effect."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from runs.core.placement.types import Pool
from runs.messaging import broker
from runs.models import Lease
from runs.scheduling.situation import OpenLease
from workers.protocol import orders

RESEND_SECONDS = 2.0


class _Instructions(NamedTuple):
    """What the server wants of a lease, beyond running it."""

    stop: str
    drop: list[int]
    keep: int | None


class _Sent(NamedTuple):
    instructions: _Instructions
    at: float


_JUST_RUN_IT = _Instructions(stop="", drop=[], keep=None)


class Outbox:
    def __init__(self) -> None:
        self._by_host: dict[int, list[str]] = defaultdict(list)
        self._sent: dict[str, _Sent] = {}  # by lease
        self._withdrawn_at = 0.0
        # How long reports now wait at the server. To repeat orders meanwhile would only add to its load.
        self.reports_behind = 0.0

    def add_new(self, lease: Lease, now: float) -> None:
        self._by_host[lease.host_id].append(lease.order)
        self._sent[lease.id] = _Sent(_JUST_RUN_IT, now)

    def forget(self, lease_id: str) -> None:
        """Its next orders go out at once, even if they equal its last."""
        self._sent.pop(lease_id, None)

    def add_pending(self, open_leases: list[OpenLease], now: float) -> None:
        """Each order that is new, and again each that hasn't taken effect.

        The leases were read at `now`, so those that were granted since then are missing from them.
        """
        still_open = {lease.id for lease in open_leases}
        self._sent = {key: sent for key, sent in self._sent.items() if key in still_open or sent.at >= now}
        for lease in open_leases:
            instructions = _Instructions(lease.stop, lease.drop, lease.keep)
            last = self._sent.get(lease.id)
            overdue = last is None or now - last.at > RESEND_SECONDS + self.reports_behind
            if last and last.instructions == instructions and not overdue:
                continue
            if pending := _pending_orders(lease, resend=overdue):
                self._by_host[lease.host] += pending
            self._sent[lease.id] = _Sent(instructions, now)

    def add_withdrawals(self, pools: Iterable[Pool], now: float) -> None:
        """An order that was given up for lost may still be in Redis, and would start a unit if it arrived.

        So its seats are free only once its host has closed the lease, which a `Stop` makes it do.
        """
        stray = {holder.lease: holder for pool in pools for holder in pool.holders if holder.may_yet_arrive}
        if not stray or now - self._withdrawn_at <= RESEND_SECONDS:
            return
        self._withdrawn_at = now
        for lease_id, holder in stray.items():
            stop = orders.Stop(lease=lease_id, outcome="preempted")
            self._by_host[holder.host_id].append(broker.encode(stop))

    def send(self) -> None:
        while self._by_host:
            host_id, encoded = self._by_host.popitem()
            broker.send(host_id, encoded)


def _pending_orders(lease: OpenLease, *, resend: bool) -> list[str]:
    if lease.stop:
        return [broker.encode(orders.Stop.model_validate({"lease": lease.id, "outcome": lease.stop}))]
    pending: list[str] = []
    if lease.confirmed_at is None and resend:
        pending += Lease.objects.filter(id=lease.id, state=Lease.OPEN).values_list("order", flat=True)
    if lease.drop:
        pending.append(broker.encode(orders.Stop(lease=lease.id, outcome="cancelled", indexes=lease.drop)))
    if lease.keep is not None:
        pending.append(broker.encode(orders.Recall(lease=lease.id, keep=lease.keep)))
    return pending
