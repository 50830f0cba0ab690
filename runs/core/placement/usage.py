"""What each person holds, for fair shares and quotas."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runs.core.placement.capacity import EPSILON
from runs.core.placement.seats import Seats
from runs.core.placement.types import Claimant, Demand, Held, HostView

# A task's units beyond its first in flight have this much less priority. So one run's sweep
# fills an idle fleet, but gives way to the first unit of another run of the same priority.
EXTRA_UNIT_DISCOUNT = 100


class QuotaCheck(NamedTuple):
    """One cap that bears on a request."""

    identity: str
    noun: str  # "CPU" or "GPU"
    cap: float
    used: float
    asked: float

    @property
    def can_never_fit(self) -> bool:
        return self.asked > self.cap + EPSILON

    @property
    def fits_now(self) -> bool:
        return self.used + self.asked <= self.cap + EPSILON


class Usage:
    def __init__(self, hosts: Sequence[HostView]) -> None:
        machines = [host.capabilities for host in hosts if host.online and not host.kind.elastic]
        self._fleet_cpus = sum(machine.cpus for machine in machines) or 1
        self._fleet_gpus = sum(len(machine.gpus) for machine in machines) or 1
        # By identity, on every kind of host. An agent's use also counts for its person.
        self._cpus: defaultdict[str, float] = defaultdict(int)
        self._gpus: defaultdict[str, int] = defaultdict(int)
        # By person, as fractions of the lab's own machines.
        self.shares: defaultdict[str, float] = defaultdict(float)
        self.largest_unit: defaultdict[str, float] = defaultdict(float)
        self.served_at: dict[str, float] = {}
        # By task, oldest first.
        self.in_flight: dict[int, list[Held]] = {}
        self.seats = Seats(hosts)
        for host in hosts:
            for lease in host.leases:
                self._count(lease, host)
        for leases in self.in_flight.values():
            leases.sort(key=lambda lease: (lease.began_at, lease.id))

    def _count(self, lease: Held, host: HostView) -> None:
        grant = lease.grant
        self.charge(lease.claimant, grant.cpus * grant.nodes, len(grant.gpus) * grant.nodes, host)
        self.note_served(lease.claimant.person, lease.leased_at)
        # A unit that is stopping, or on a silent host, doesn't keep its run moving.
        if not lease.stopping and host.online:
            self.in_flight.setdefault(lease.task, []).append(lease)

    def charge(self, claimant: Claimant, cpus: float, gpus: int, host: HostView | None) -> None:
        for identity in {claimant.identity, claimant.person}:
            self._cpus[identity] += cpus
            self._gpus[identity] += gpus
        if host is not None and host.kind.elastic:
            return
        size = self.fraction_of_fleet(cpus, gpus)
        self.shares[claimant.person] += size
        self.largest_unit[claimant.person] = max(self.largest_unit[claimant.person], size)

    def fraction_of_fleet(self, cpus: float, gpus: int) -> float:
        """Of whichever resource it takes more of."""
        return max(cpus / self._fleet_cpus, gpus / self._fleet_gpus)

    def note_served(self, person: str, moment: float | None) -> None:
        if moment is not None and moment > self.served_at.get(person, -math.inf):
            self.served_at[person] = moment

    def is_extra(self, lease: Held) -> bool:
        """Whether it is beyond its task's first in flight."""
        leases = self.in_flight.get(lease.task)
        return leases is not None and leases[0] is not lease

    def priority_of(self, lease: Held) -> int:
        if self.is_extra(lease):
            return lease.claimant.priority - EXTRA_UNIT_DISCOUNT
        return lease.claimant.priority

    def quota_checks(self, demand: Demand) -> Iterator[QuotaCheck]:
        asked = demand.resources
        for quota in demand.claimant.quotas:
            identity = quota.identity
            if quota.cpus is not None:
                yield QuotaCheck(identity, "CPU", quota.cpus, self._cpus[identity], asked.cpus * asked.nodes)
            if quota.gpus is not None and asked.gpus:
                yield QuotaCheck(identity, "GPU", quota.gpus, self._gpus[identity], asked.gpus * asked.nodes)
