"""Whose turn it is: by priority, then fairly by person, and within quotas."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runs.core.placement.capacity import EPSILON
from runs.core.placement.types import Claimant, Demand, Held, HostView, Quota

# A task's units beyond its first in flight have this much less priority.
ELASTIC_DISCOUNT = 100
# After this long, a request that fair shares keep passing over goes first in its level.
PATIENCE_SECONDS = 300.0


@dataclass(slots=True, eq=False)
class Turn:
    """A demand, as one pass works through it."""

    demand: Demand
    left: int
    in_flight: int
    since: float  # when it last got a lease, or became ready

    @property
    def level(self) -> int:
        return self.demand.claimant.priority - (ELASTIC_DISCOUNT if self.in_flight else 0)


class Usage:
    """What everyone holds."""

    def __init__(self, hosts: Sequence[HostView]) -> None:
        local = [host.capabilities for host in hosts if host.online and not host.capabilities.cluster]
        self._fleet = (sum(has.cpus for has in local) or 1, sum(len(has.gpus) for has in local) or 1)
        self._totals: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0])  # CPUs and GPUs
        self.shares: defaultdict[str, float] = defaultdict(float)  # a person's part of the lab's machines
        self.largest: defaultdict[str, float] = defaultdict(float)
        self.served_at: dict[str, float] = {}
        self.leases: dict[int, list[Held]] = {}  # by task, oldest first, without those that are stopping
        for host in hosts:
            for lease in host.leases:
                grant = lease.grant
                self.charge(lease.claimant, grant.cpus * grant.nodes, len(grant.gpus) * grant.nodes, host)
                self.note_served(lease.claimant.person, lease.leased_at)
                # A unit on a silent host doesn't keep its run moving.
                if not lease.stopping and host.online:
                    self.leases.setdefault(lease.task, []).append(lease)
        for leases in self.leases.values():
            leases.sort(key=lambda lease: (lease.started_at or lease.leased_at, lease.id))

    def charge(self, claimant: Claimant, cpus: float, gpus: int, host: HostView | None) -> None:
        for name in {claimant.identity, claimant.person}:
            totals = self._totals[name]
            totals[0] += cpus
            totals[1] += gpus
        if host is None or not host.capabilities.cluster:
            size = self.size(cpus, gpus)
            self.shares[claimant.person] += size
            self.largest[claimant.person] = max(self.largest[claimant.person], size)

    def size(self, cpus: float, gpus: int) -> float:
        return max(cpus / self._fleet[0], gpus / self._fleet[1])

    def note_served(self, person: str, moment: float | None) -> None:
        if moment is not None and moment > self.served_at.get(person, -math.inf):
            self.served_at[person] = moment

    def is_extra(self, lease: Held) -> bool:
        """Whether it is beyond its task's first in flight."""
        return self.leases.get(lease.task, [lease])[0] is not lease

    def level(self, lease: Held) -> int:
        return lease.claimant.priority - (ELASTIC_DISCOUNT if self.is_extra(lease) else 0)

    def caps(self, demand: Demand) -> Iterator[tuple[Quota, str, float, float, float]]:
        """Each cap that bears on the demand: its quota, noun and size, what is used, and what is asked."""
        asked = demand.resources
        for quota in demand.claimant.quotas:
            cpus, gpus = self._totals[quota.identity]
            if quota.cpus is not None:
                yield quota, "CPU", quota.cpus, cpus, asked.cpus * asked.nodes
            if quota.gpus is not None and asked.gpus:
                yield quota, "GPU", quota.gpus, gpus, asked.gpus * asked.nodes


def exceeds(amount: float, cap: float) -> bool:
    return amount > cap + EPSILON


class Turns:
    """Yields demands in order. One that is `served` meanwhile comes up again, in its new place."""

    def __init__(self, queue: Sequence[Demand], usage: Usage, now: float) -> None:
        self._usage, self._now = usage, now
        self._levels: defaultdict[int, list[Turn]] = defaultdict(list)
        self._again = False
        for demand in queue:
            since = demand.ready_at if demand.served_at is None else max(demand.ready_at, demand.served_at)
            turn = Turn(demand, demand.queued, len(usage.leases.get(demand.task, ())), since)
            self._levels[turn.level].append(turn)
            usage.note_served(demand.claimant.person, demand.served_at)
            usage.note_served(demand.claimant.person, demand.claimant.served_at)

    def served(self, turn: Turn, host: HostView | None, again: bool = True) -> None:
        asked, claimant = turn.demand.resources, turn.demand.claimant
        self._usage.charge(claimant, asked.cpus * asked.nodes, asked.gpus * asked.nodes, host)
        self._usage.note_served(claimant.person, self._now)
        turn.in_flight += 1
        turn.since = self._now
        self._again = again

    def __iter__(self) -> Iterator[Turn]:
        pending = [-level for level in self._levels]
        heapq.heapify(pending)
        while pending:
            level = -heapq.heappop(pending)
            yield from self._level(level)
            if (lower := level - ELASTIC_DISCOUNT) in self._levels and -lower not in pending:
                heapq.heappush(pending, -lower)

    def _level(self, level: int) -> Iterator[Turn]:
        turns = self._levels.pop(level, [])
        own: defaultdict[str, list[tuple[int, float, int, Turn]]] = defaultdict(list)
        for turn in turns:
            own[turn.demand.claimant.person].append(_entry(turn))
        for entries in own.values():
            heapq.heapify(entries)
        smallest = min(map(self._size, turns)) if len(own) > 1 else math.inf
        people = [self._standing(entries[0][-1], smallest) for entries in own.values()]
        heapq.heapify(people)
        while people:
            entries = own[heapq.heappop(people)[-1]]
            turn = heapq.heappop(entries)[-1]
            self._again = False
            yield turn
            if self._again and turn.level == level:
                heapq.heappush(entries, _entry(turn))
            elif self._again:
                self._levels[turn.level].append(turn)
            if entries:
                heapq.heappush(people, self._standing(entries[0][-1], smallest))

    def _size(self, turn: Turn) -> float:
        return self._usage.size(turn.demand.resources.cpus, turn.demand.resources.gpus)

    def _standing(self, turn: Turn, smallest: float) -> tuple[float, float, float, int, str]:
        """A person's place in line, given their next demand."""
        person = turn.demand.claimant.person
        share = round(self._usage.shares[person], 9)
        served_at = self._usage.served_at.get(person, -math.inf)
        overdue = self._now - PATIENCE_SECONDS
        if turn.since < overdue:
            # Shares alone never let someone who holds a little collect room for something large.
            if share and self._size(turn) > max(smallest, self._usage.largest[person]):
                return -1, turn.since, turn.since, turn.demand.task, person
            if not share and served_at < overdue:
                return -1, max(turn.since, served_at), turn.since, turn.demand.task, person
        return share, served_at, turn.since, turn.demand.task, person


def _entry(turn: Turn) -> tuple[int, float, int, Turn]:
    return turn.in_flight, turn.since, turn.demand.task, turn


def latest_moment(queue: Sequence[Demand], hosts: Sequence[HostView]) -> float:
    """Stands in for the present, where a caller gives none."""
    moments = [demand.served_at or demand.ready_at for demand in queue]
    moments += [lease.started_at or lease.leased_at for host in hosts for lease in host.leases]
    return max(moments, default=0.0)
