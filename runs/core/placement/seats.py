"""Limits that hold over all hosts together: licence pools, and a task's `max_parallel`.

Each is a number of seats. `max_parallel` is a pool that belongs to one task, whose units take a seat each.
A lease holds its seats from when it is granted until its host says that it has closed.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runs.core.placement.types import Demand, Held, HostView, Pool


class Limit(NamedTuple):
    """One pool that bears on a request."""

    pool: str  # empty for `max_parallel`
    size: int
    asked: int

    @property
    def can_never_fit(self) -> bool:
        return self.asked > self.size


def limits(demand: Demand) -> Iterator[Limit]:
    if demand.spec.max_parallel:
        yield Limit("", demand.spec.max_parallel, asked=1)
    for name, asked in demand.resources.licences.items():
        pool = demand.pools.get(name)
        yield Limit(name, pool.seats if pool else 0, asked)


def most_at_once(demand: Demand, slots: int) -> int:
    """How many of `slots` its units could fill, if no other task wanted seats."""
    return min([slots, *(limit.size // limit.asked for limit in limits(demand))])


def covers(lease: Held, demand: Demand) -> bool:
    """Whether the lease's seats would be enough for the demand's next unit."""
    return all(
        lease.grant.licences.get(name, 0) >= asked for name, asked in demand.resources.licences.items()
    )


class Seats:
    """Who has them, during one pass of placement."""

    def __init__(self, hosts: Sequence[HostView]) -> None:
        # A lease that is stopping, or on a silent host, may still be running a unit.
        self._by_task = Counter(lease.task for host in hosts for lease in host.leases)
        self._promised: Counter[str] = Counter()  # by pool, in this pass
        self._awaited: set[str] = set()
        self.kept_for: dict[str, int] = {}  # by pool, the first run that waits with a claim on it

    def free(self, demand: Demand, limit: Limit) -> int:
        """Below zero where a pool has shrunk under its holders."""
        if not limit.pool:
            return limit.size - self._by_task[demand.task]
        pool = demand.pools.get(limit.pool, Pool(limit.pool, seats=0))
        return pool.seats - pool.in_use - self._promised[limit.pool]

    def lacking(self, demand: Demand) -> list[Limit]:
        """The limits that keep its next unit from starting."""
        return [
            limit
            for limit in limits(demand)
            if self.is_awaited(limit) or self.free(demand, limit) < limit.asked
        ]

    def is_at_max_parallel(self, demand: Demand) -> bool:
        return any(not limit.pool for limit in self.lacking(demand))

    def is_awaited(self, limit: Limit) -> bool:
        return limit.pool in self._awaited

    def take(self, demand: Demand) -> None:
        self._by_task[demand.task] += 1
        if demand.resources.licences:
            self._promised.update(demand.resources.licences)

    def keep(self, demand: Demand) -> None:
        """Set aside the seats of a unit that holds a place on a host, and only waits for room there."""
        self._promised.update(demand.resources.licences)
        for name in demand.resources.licences:
            self.kept_for.setdefault(name, demand.claimant.run)

    def wait(self, demand: Demand) -> None:
        """Requests behind this one must not take its seats as they come free."""
        lacking = {limit.pool for limit in self.lacking(demand)}
        self._awaited |= lacking
        self.keep(demand)
