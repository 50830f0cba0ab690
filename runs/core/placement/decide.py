"""What to start, take back and stop: a pure function of the queue, the fleet and the time."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from runs.core.placement import batches, fit, seat_eviction, sharing
from runs.core.placement.capacity import Need, Share
from runs.core.placement.fair_share import FairShareQueue, Request, latest_moment
from runs.core.placement.host_search import HostSearch, Slot
from runs.core.placement.host_state import BackfillWindow, HostState
from runs.core.placement.lines import Line, Reading
from runs.core.placement.preemption import Departure, Eviction, EvictionPlanner, Way
from runs.core.placement.seats import Limit, covers
from runs.core.placement.types import Decisions, Demand, Held, HostView, Place, Preempt, Reserve, TakeBack
from runs.core.placement.usage import QuotaCheck, Usage
from workers.protocol.orders import Grant

# Making room means looking at every lease, so among requests that suit the same hosts, only the
# first few sizes try it. The others could only wait behind these.
_MOST_EVICTION_SEARCHES = 16


class _Room(Enum):
    """What came of trying to make room."""

    CLAIMED = auto()
    NONE = auto()
    NOT_SOUGHT = auto()  # too many requests ahead have tried


class _Waiter(NamedTuple):
    """A request that found no free slot."""

    priority: int
    person: str
    search: HostSearch


def place(
    queue: Sequence[Demand], hosts: Sequence[HostView], now: float, lines: Sequence[Line] = ()
) -> Decisions:
    """The tasks in `lines` fare just as they would in `queue`, except that short ones may share slots."""
    if not queue and not lines:
        return Decisions()
    return PlacementPass(queue, hosts, now, lines).decide()


def in_order(queue: Sequence[Demand], hosts: Sequence[HostView], now: float | None = None) -> list[Demand]:
    """The demands with queued units, in the order in which their next units are offered a place."""
    if now is None:
        now = latest_moment(queue, hosts)
    requests = FairShareQueue(queue, Usage(hosts), now)
    ordered = []
    for request in requests:
        if request.unplaced:
            ordered.append(request.demand)
            requests.served(request, None, requeue=False)
    return ordered


class PlacementPass:
    """Goes through the queue once. Each request gets a free slot, makes room, or waits."""

    def __init__(
        self, queue: Sequence[Demand], hosts: Sequence[HostView], now: float, lines: Sequence[Line] = ()
    ) -> None:
        self.now = now
        self.hosts = {host.id: HostState(host) for host in hosts}
        self._decisions = Decisions()
        self._matcher = fit.Matcher(hosts)
        self._usage = Usage(hosts)
        self.seats = self._usage.seats
        self._queue = FairShareQueue(queue, self._usage, now, lines)
        self._planner = EvictionPlanner(self._usage, now)
        self._runs_with_leases = {lease.claimant.run for host in hosts for lease in host.leases}
        self._runs_with_a_host = {host.reserved_by for host in hosts}
        self._awaited_quotas: set[tuple[str, str]] = set()  # that a request ahead is waiting for
        self._interrupted: set[str] = set()  # leases already asked to give something up
        self._waiters: set[_Waiter] = set()
        self._openings: defaultdict[Line, list[sharing.Opening]] = defaultdict(list)

        # Answers that many requests share. They keep a pass over a long queue quick.
        self._suited: dict[Hashable, list[HostState]] = {}
        self._maybe_free: dict[Hashable, list[HostState]] = {}
        self._searches: dict[Hashable, HostSearch] = {}
        self._eviction_searches: Counter[Hashable] = Counter()
        self._done_with_evictions: set[Hashable] = set()
        self._backlogs: dict[int, list[Held]] = {}
        self._unstarted: dict[int, int] = {}

    def decide(self) -> Decisions:
        for request in self._queue:
            if request.unplaced or self._leases_with_backlog(request):
                self._serve(request)
        self._share_slots()
        return self._decisions

    def _serve(self, request: Request) -> None:
        demand = request.demand
        if lacking := self.seats.lacking(demand):
            self._wait_for_seats(request, lacking)
            _hold_up_line(request)
            return  # so it claims no room, reserves no host and awaits no quota
        if demand.reserve in self.hosts:
            self._reserve(request, self.hosts[demand.reserve])
        requirements = self._requirements(demand)
        search = self._search_for(demand, requirements)
        if demand.claimant.quotas and not self._within_quotas(request, search):
            _hold_up_line(request)
            return
        slot = search.free_slot(request)
        if slot and request.unplaced:
            self._place(request, search, slot)
            self._book(request, slot)
        elif slot:
            if self._rebalance(request):
                self._book(request, slot)
        elif request.unplaced:
            self._waiters.add(_Waiter(request.priority, demand.claimant.person, search))
            room = self._make_room(request, search, requirements)
            if request.reading and self._rest_would_wait(demand, request.reading, search, room):
                _hold_up_line(request)

    def _rest_would_wait(self, demand: Demand, reading: Reading, search: HostSearch, room: _Room) -> bool:
        """Whether the rest of a line is sure to get nothing, now that its front has found no slot."""
        if not search.usable:
            return True
        # Where others take the last seats meanwhile, a later task of the line will await them.
        if room == _Room.CLAIMED or demand.resources.licences:
            return False
        if reading.line.is_uniform:
            return not search.may_yet_backfill
        # A task that has needed less memory or time might fit, unless the hosts are full for any.
        reading.memories_without_room.add(demand.learned_memory)
        if room == _Room.NONE and len(reading.memories_without_room) < len(reading.line.memories):
            return False
        return not self._maybe_free_hosts(replace(demand, learned_memory=None), self._requirements(demand))

    # Finding hosts

    def _requirements(self, demand: Demand) -> Hashable:
        """Equal for demands that suit the same hosts."""
        run = demand.claimant.run
        # A run that reserves a host sees another fleet than the rest do.
        if demand.reserve is not None or run in self._runs_with_a_host:
            return fit.requirements(demand), run
        return fit.requirements(demand), None

    def _search_for(self, demand: Demand, requirements: Hashable) -> HostSearch:
        key = (requirements, Need.of(demand), demand.resources.time, demand.bind)
        if key not in self._searches:
            if requirements not in self._suited:
                self._suited[requirements] = self._suited_hosts(demand)
            maybe_free = self._maybe_free_hosts(demand, requirements)
            self._searches[key] = HostSearch(demand, self._suited[requirements], maybe_free)
        return self._searches[key]

    def _suited_hosts(self, demand: Demand) -> list[HostState]:
        if demand.bound_host is None:
            candidates = list(self.hosts.values())
        elif demand.bound_host in self.hosts:
            candidates = [self.hosts[demand.bound_host]]
        else:
            candidates = []
        return [
            state
            for state in candidates
            if state.host.reserved_by in (None, demand.claimant.run)
            and not any(self._matcher.unsuited(demand, state.host))
        ]

    def _maybe_free_hosts(self, demand: Demand, requirements: Hashable) -> list[HostState]:
        """Rules out full hosts once for many sizes.

        Learned memory gives each task a size of its own. Rounded down to a power of two, they share a list.
        """
        need = Need.of(demand)
        rounded = need._replace(memory=2 ** need.memory.bit_length() // 2, scratch=0)
        key = (requirements, rounded)
        earlier = self._maybe_free.get(key, self._suited[requirements])
        self._maybe_free[key] = [state for state in earlier if not state.free.lacks(rounded)]
        return self._maybe_free[key]

    def _within_quotas(self, request: Request, search: HostSearch) -> bool:
        checks = list(self._usage.quota_checks(request.demand))
        if any(check.can_never_fit or self._is_awaited(check) for check in checks):
            return False
        exceeded = [(check.identity, check.noun) for check in checks if not check.fits_now]
        # Smaller requests behind it must not use up the quota as it comes free.
        if exceeded and request.unplaced and search.usable:
            self._awaited_quotas.update(exceeded)
        return not exceeded

    def _is_awaited(self, check: QuotaCheck) -> bool:
        return (check.identity, check.noun) in self._awaited_quotas

    # Waiting for seats

    def _wait_for_seats(self, request: Request, lacking: list[Limit]) -> None:
        demand = request.demand
        for limit in lacking:
            if not limit.pool or limit.can_never_fit or self.seats.is_awaited(limit):
                return
        # A unit that couldn't start with the seats either must not keep them from others.
        checks = self._usage.quota_checks(demand)
        if not request.unplaced or any(self._is_awaited(check) or not check.fits_now for check in checks):
            return
        search = self._search_for(demand, self._requirements(demand))
        if not search.usable:
            return

        shortfall = {limit.pool: limit.asked - self.seats.free(demand, limit) for limit in lacking}
        holders = seat_eviction.holders(request, shortfall, self.hosts.values(), self._planner)
        eviction = seat_eviction.plan(holders, shortfall)
        if eviction and seat_eviction.leaves_room(eviction, search.need, search.usable):
            self._evict(eviction, demand.claimant.run)
        elif any(covers(lease, demand) for lease in self._usage.in_flight.get(demand.task, ())):
            return  # its own seats will go to its next unit, so others may have those that are left over
        else:
            for holder in holders:
                if holder.take_back:
                    self._take_back(holder.lease, keep=0)
        self.seats.wait(demand)

    # Using a free slot

    def _place(self, request: Request, search: HostSearch, slot: Slot) -> None:
        demand = request.demand
        count = self._batch_size(request, search, slot)
        grant = _grant(demand, slot.share)
        place = Place(demand.task, slot.state.host.id, grant, count, demand.claimant.priority)
        self._decisions.place.append(place)
        if request.reading and demand.claimant.short_streak and not slot.state.window:
            self._openings[request.reading.line].append(sharing.Opening(place, slot.state))
        request.unplaced -= count
        _bind(request, slot.state)

    def _book(self, request: Request, slot: Slot) -> None:
        state = slot.state
        state.free.book(slot.share)
        # Backfilled work will be gone by the time that the claims are met.
        is_backfill = state.window is not None and slot.seconds == state.window.seconds
        if state.free_after_claims and not is_backfill:
            state.free_after_claims.book(slot.share)
        self._queue.served(request, state.host)

    def _batch_size(self, request: Request, search: HostSearch, slot: Slot) -> int:
        demand = request.demand
        if slot.state.host.kind.one_unit_a_lease or request.unplaced == 1 or demand.unit_seconds is None:
            return 1
        if demand.task not in self._unstarted:
            leases = self._usage.in_flight.get(demand.task, ())
            self._unstarted[demand.task] = demand.queued + sum(lease.unstarted for lease in leases)
        size = batches.batch_size(demand, self._unstarted[demand.task], search.slots, slot.seconds)
        return min(request.unplaced, size)

    def _leases_with_backlog(self, request: Request) -> list[Held]:
        """The task's leases that have units waiting, the best to take from last."""
        task = request.demand.task
        if task not in self._backlogs:
            leases = [lease for lease in self._usage.in_flight.get(task, ()) if lease.unstarted]
            leases.sort(key=lambda lease: (lease.recalling, batches.backlog_seconds(lease, self.now)))
            self._backlogs[task] = leases
        return self._backlogs[task]

    def _rebalance(self, request: Request) -> bool:
        """A slot is idle while units wait in another's batch. Returns whether some are coming back."""
        lease = self._leases_with_backlog(request).pop()
        if not lease.recalling and batches.backlog_seconds(lease, self.now) <= batches.ROUND_TRIP_SECONDS:
            # Not worth a round trip. But no event will tell if its running unit turns out to be a long one.
            self._decisions.again_in = batches.overdue_after(lease)
            return False
        self._take_back(lease, batches.units_to_keep(lease, self.now))
        return True

    # Sharing slots

    def _share_slots(self) -> None:
        placed = {place.task for place in self._decisions.place}
        shared: dict[int, Place] = {}
        for line, openings in self._openings.items():
            openings = [each for each in openings if sharing.may_lead(line, each)]
            if not openings:
                continue
            demand = line.demand_of(openings[0].place.task)
            contested = self._hosts_that_others_await(demand)
            for opening in openings:
                opening.is_contested = opening.state in contested
            sharing.fill(line, openings, self._search_for(demand, self._requirements(demand)), placed)
            shared |= {opening.place.task: opening.shared_place for opening in openings}
        self._decisions.place = [shared.get(place.task, place) for place in self._decisions.place]

    def _hosts_that_others_await(self, demand: Demand) -> set[HostState]:
        """Those whose next free slot might not go to this demand's person."""
        claimant = demand.claimant
        awaited = set()
        for waiter in self._waiters:
            is_rival = waiter.priority == claimant.priority and waiter.person != claimant.person
            if is_rival or waiter.priority > claimant.priority:
                awaited.update(waiter.search.usable)
        return awaited

    # Making room

    def _make_room(self, request: Request, search: HostSearch, requirements: Hashable) -> _Room:
        run = request.demand.claimant.run
        # A run never preempts itself, so each run that holds leases has its own choice of victims.
        viewpoint = run if run in self._runs_with_leases else None
        # Once one of a person's requests has had to do without a search, their later ones wait behind it.
        turn = (requirements, request.priority, request.demand.claimant.person)
        if turn in self._done_with_evictions:
            return _Room.NOT_SOUGHT
        if not search.has_planned_evictions(viewpoint):
            if self._eviction_searches[requirements] == _MOST_EVICTION_SEARCHES:
                self._done_with_evictions.add(turn)
                return _Room.NOT_SOUGHT
            if search.usable:
                self._eviction_searches[requirements] += 1
            for state in search.usable:
                state.highest_waiting_priority = max(state.highest_waiting_priority, request.priority)

        found = search.cheapest_eviction(request, self._planner, viewpoint)
        if not found:
            return _Room.NONE
        state, eviction = found
        state.claim([departure.lease for departure in eviction.departures], search.need, run)
        self._evict(eviction, run)
        if eviction.has_to_wait:
            seconds = self._planner.backfill_seconds(request, eviction)
            line = request.reading.line if request.reading else None
            state.window = BackfillWindow(run, request.priority, seconds, line)
            self.seats.keep(request.demand)
            return _Room.CLAIMED
        # Its unit is as good as placed: the pass that follows the departures will lease it.
        request.unplaced -= 1
        _bind(request, state)
        self._queue.served(request, state.host, requeue=request.unplaced > 0)
        return _Room.CLAIMED

    def _evict(self, eviction: Eviction, run: int) -> None:
        # Nothing is preempted while the request would have to wait for something else anyway.
        may_preempt = not eviction.has_to_wait
        for departure in eviction.departures:
            lease = departure.lease
            if departure.way == Way.PREEMPTED and may_preempt and lease.id not in self._interrupted:
                self._interrupted.add(lease.id)
                self._decisions.preempt.append(Preempt(lease.id, run))
            elif departure.take_back:
                self._take_back(lease, keep=0)

    def _take_back(self, lease: Held, keep: int) -> None:
        if not lease.recalling and lease.id not in self._interrupted:
            self._interrupted.add(lease.id)
            self._decisions.take_back.append(TakeBack(lease.id, keep))

    # Reserving a whole host

    def _reserve(self, request: Request, state: HostState) -> None:
        run = request.demand.claimant.run
        if self._may_reserve(request, state):
            state.reserved_by = run
            self._decisions.reserve.append(Reserve(state.host.id, run))
        if state.reserved_by == run and state.host.kind.preemptible:
            self._vacate(request, state)

    def _may_reserve(self, request: Request, state: HostState) -> bool:
        if state.reserved_by is not None:
            return False
        # Work that claimed the host, waits for it or was placed on it in this pass is ahead in the queue.
        if state.free_after_claims is not None or state.highest_waiting_priority > request.priority:
            return False
        if state.free.booked_units != len(state.host.leases):
            return False
        demand = request.demand
        if any(check.can_never_fit for check in self._usage.quota_checks(demand)):
            return False
        if any(self._matcher.unsuited(demand, state.host)):
            return False
        return not any(fit.too_small(demand, state.host))

    def _vacate(self, request: Request, state: HostState) -> None:
        """Other runs start nothing more there, whatever their priority."""
        run = request.demand.claimant.run
        departures: list[Departure] = []
        for lease in state.host.leases:
            if lease.claimant.run != run:
                departure = self._planner.departure(request, lease)
                departures.append(departure._replace(take_back=lease.unstarted > 0 and not lease.stopping))
        self._evict(Eviction(departures), run)


def _hold_up_line(request: Request) -> None:
    if request.reading:
        request.reading.is_stuck = True


def _bind(request: Request, state: HostState) -> None:
    """A task that stays on one host chooses it with its first lease."""
    if request.demand.bind and request.demand.bound_host is None:
        request.demand = replace(request.demand, bound_host=state.host.id)


def _grant(demand: Demand, share: Share) -> Grant:
    asked = demand.resources
    return Grant(
        **share._asdict(),
        enforce_memory=bool(asked.memory),
        time=asked.time,
        idle_time=asked.idle_time,
        nodes=asked.nodes,
        licences=asked.licences,
    )
