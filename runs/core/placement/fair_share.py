"""The order of the queue: by priority, and within a priority fairly by person."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runs.core.placement.lines import Line, Member, Reading
from runs.core.placement.types import Demand, HostView
from runs.core.placement.usage import EXTRA_UNIT_DISCOUNT, Usage

# After this long, a request that fair shares keep passing over goes first in its priority.
STARVATION_SECONDS = 300.0
_AHEAD_OF_EVERY_SHARE = -1


@dataclass(slots=True, eq=False)
class Request:
    """A demand, as one pass works through it."""

    demand: Demand
    unplaced: int  # queued units that this pass hasn't found a place for yet
    in_flight: int  # leases, with those of this pass
    waiting_since: float  # when it last got a lease, or became ready
    reading: Reading | None = None  # of its line, while it is at the front of that

    @property
    def priority(self) -> int:
        """That of its next unit."""
        if self.in_flight:
            return self.demand.claimant.priority - EXTRA_UNIT_DISCOUNT
        return self.demand.claimant.priority


class _OwnRank(NamedTuple):
    """Orders one person's requests, lowest first. Tasks differ, so requests are never compared."""

    in_flight: int
    waiting_since: float
    task: int
    request: Request

    @classmethod
    def of(cls, request: Request) -> "_OwnRank":
        return cls(request.in_flight, request.waiting_since, request.demand.task, request)


class _PersonRank(NamedTuple):
    """Orders people, lowest first, each by their next request."""

    share: float
    served_at: float
    waiting_since: float
    task: int
    person: str


class FairShareQueue:
    """Yields requests in order. One that is `served` meanwhile comes up again, in its new place."""

    def __init__(self, queue: Sequence[Demand], usage: Usage, now: float, lines: Sequence[Line] = ()) -> None:
        self._usage = usage
        self._now = now
        self._by_priority: defaultdict[int, list[Request]] = defaultdict(list)
        self._requeue_current = False
        self._charged_quota = False
        requests = [self._request(demand) for demand in queue]
        requests += filter(None, (self._front(Reading(line)) for line in lines))
        for request in requests:
            demand = request.demand
            self._by_priority[request.priority].append(request)
            usage.note_served(demand.claimant.person, demand.served_at)
            usage.note_served(demand.claimant.person, demand.claimant.served_at)

    def _request(self, demand: Demand, reading: Reading | None = None) -> Request:
        waiting_since = demand.ready_at
        if demand.served_at is not None:
            waiting_since = max(waiting_since, demand.served_at)
        in_flight = len(self._usage.in_flight.get(demand.task, ()))
        return Request(demand, demand.queued, in_flight, waiting_since, reading)

    def _front(self, reading: Reading) -> Request | None:
        demand = reading.next_demand()
        return self._request(demand, reading) if demand else None

    def served(self, request: Request, host: HostView | None, requeue: bool = True) -> None:
        """Charge one more unit of the request that was yielded last."""
        asked = request.demand.resources
        claimant = request.demand.claimant
        self._usage.charge(claimant, asked.cpus * asked.nodes, asked.gpus * asked.nodes, host)
        self._usage.note_served(claimant.person, self._now)
        self._usage.seats.take(request.demand)
        request.in_flight += 1
        request.waiting_since = self._now
        self._requeue_current = requeue
        self._charged_quota = bool(claimant.quotas)

    def __iter__(self) -> Iterator[Request]:
        # Negated, since a heap gives its lowest first.
        pending = [-priority for priority in self._by_priority]
        heapq.heapify(pending)
        while pending:
            priority = -heapq.heappop(pending)
            yield from self._at_priority(priority)
            # Requests that got their first unit have dropped to a priority that may be new.
            lower = priority - EXTRA_UNIT_DISCOUNT
            if lower in self._by_priority and -lower not in pending:
                heapq.heappush(pending, -lower)

    def _at_priority(self, priority: int) -> Iterator[Request]:
        requests = self._by_priority.pop(priority, [])
        by_person: defaultdict[str, list[_OwnRank]] = defaultdict(list)
        for request in requests:
            by_person[request.demand.claimant.person].append(_OwnRank.of(request))
        for own in by_person.values():
            heapq.heapify(own)
        smallest = math.inf
        if len(by_person) > 1:
            smallest = min(map(self._size, requests))
        people = [self._rank_person(own[0].request, smallest) for own in by_person.values()]
        heapq.heapify(people)

        stuck: defaultdict[str, list[Reading]] = defaultdict(list)  # by person
        while people:
            person = heapq.heappop(people).person
            own = by_person[person]
            request = heapq.heappop(own).request
            self._requeue_current = False
            self._charged_quota = False
            yield request
            self._move_lines_on(request, own, stuck[person])
            if self._requeue_current and request.priority == priority:
                heapq.heappush(own, _OwnRank.of(request))
            elif self._requeue_current:
                self._by_priority[request.priority].append(request)
            if own:
                # The tasks that are passed over would have had to take their turns first.
                in_turn = [*self._pass_over(stuck[person], own[0]), own[0].request]
                heapq.heappush(people, max(self._rank_person(each, smallest) for each in in_turn))

    def _move_lines_on(self, request: Request, own: list[_OwnRank], stuck: list[Reading]) -> None:
        moving: list[Reading] = []
        if reading := request.reading:
            request.reading = None
            (stuck if reading.is_stuck else moving).append(reading)
        if self._charged_quota:  # a stuck line's next task may now lack the quota, and would await it
            moving += stuck
            stuck.clear()
        for reading in moving:
            reading.is_stuck = False
            if front := self._front(reading):
                heapq.heappush(own, _OwnRank.of(front))

    def _pass_over(self, stuck: list[Reading], upcoming: _OwnRank) -> Iterator[Request]:
        """Of each stuck line, the last task that is ahead of the upcoming request."""
        limit = Member(math.inf if upcoming.in_flight else upcoming.waiting_since, upcoming.task)
        for reading in stuck:
            if last := reading.skip_to(limit):
                yield self._request(last)

    def _size(self, request: Request) -> float:
        asked = request.demand.resources
        return self._usage.fraction_of_fleet(asked.cpus, asked.gpus)

    def _rank_person(self, request: Request, smallest: float) -> _PersonRank:
        """Whoever holds least goes first, unless someone is starving.

        `smallest` is the size of the smallest request at this priority.
        """
        person = request.demand.claimant.person
        share = round(self._usage.shares[person], 9)
        served_at = self._usage.served_at.get(person, -math.inf)
        starving_before = self._now - STARVATION_SECONDS
        if request.waiting_since < starving_before:
            # By shares alone, a person who holds a little would always be behind those who hold nothing.
            # Their small units would take each core as it came free, and a large unit would never start.
            # The same goes for seats, of which shares know nothing.
            is_large = share and self._size(request) > max(smallest, self._usage.largest_unit[person])
            if is_large or request.demand.resources.licences:
                share = _AHEAD_OF_EVERY_SHARE
                served_at = request.waiting_since
            elif not share and served_at < starving_before:
                share = _AHEAD_OF_EVERY_SHARE
                served_at = max(request.waiting_since, served_at)
        return _PersonRank(share, served_at, request.waiting_since, request.demand.task, person)


def latest_moment(queue: Sequence[Demand], hosts: Sequence[HostView]) -> float:
    """Stands in for the present, where a caller gives none."""
    moments = [demand.served_at or demand.ready_at for demand in queue]
    for host in hosts:
        moments += [lease.began_at for lease in host.leases]
    return max(moments, default=0.0)
