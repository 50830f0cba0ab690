"""How room is made on a full host: which leases are waited for, and which are preempted."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from runs.core.placement.capacity import FreeCapacity, Need
from runs.core.placement.fair_share import Request
from runs.core.placement.host_state import HostState
from runs.core.placement.types import Held
from runs.core.placement.usage import Usage

# Stopping a unit takes about this long, so one that ends sooner is waited for.
SOON_SECONDS = 2.0
# By default, no unit loses more work than this, unless it holds a checkpoint.
YOUNG_SECONDS = 600.0
# A unit of unknown length is guessed to run as long again as it has, and at least this.
GUESS_SECONDS = 60.0
# A slot changes hands only if its owner leads by more than this many slots. With less, the two
# people would swap places at each move, and pass the slot back and forth.
_FAIR_SHARE_MARGIN = 1.5


class Way(IntEnum):
    """How a lease would give up its share, best first."""

    ENDS_SOON = 0
    PREEMPTED = 1
    ENDS_LATER = 2


class Departure(NamedTuple):
    way: Way
    seconds: float  # CPU seconds of work lost if it is preempted; else until it ends, which may be infinite
    lease: Held
    take_back: bool  # its unstarted units go back to the queue


class Cost(NamedTuple):
    """Of an eviction. The lowest is chosen."""

    worst_way: Way
    seconds: float
    # This settles a tie between unknown waits. It falls as a host drains, so the choice stays put.
    leases: int


@dataclass(frozen=True)
class Eviction:
    """The leases that must leave a host before a unit fits."""

    departures: list[Departure]

    @property
    def has_to_wait(self) -> bool:
        return any(departure.way == Way.ENDS_LATER for departure in self.departures)

    @property
    def cost(self) -> Cost:
        worst = max((departure.way for departure in self.departures), default=Way.ENDS_SOON)
        each = [departure.seconds for departure in self.departures if departure.way == worst]
        # Lost work adds up, while waits run side by side.
        seconds = sum(each) if worst == Way.PREEMPTED else max(each, default=0)
        return Cost(worst, seconds, len(self.departures))


class EvictionPlanner:
    def __init__(self, usage: Usage, now: float) -> None:
        self._usage = usage
        self._now = now

    def plan(self, request: Request, need: Need, state: HostState) -> Eviction | None:
        """The cheapest way to fit the unit on this host, if there is one."""
        if not state.host.kind.preemptible:
            return None
        candidates = [
            self.departure(request, lease)
            for lease in state.host.leases
            if lease.id not in state.claimed_leases and not _will_take_next_unit(lease, request)
        ]
        candidates.sort(key=lambda each: (each.way, each.seconds, each.lease.id))
        departures = _fewest_that_make_room(candidates, need, _capacities_to_fit(state))
        if departures is None:
            return None
        eviction = Eviction(departures)
        # A host has one backfill window, so only one request may wait there.
        if state.window and eviction.has_to_wait:
            return None
        return eviction

    def departure(self, request: Request, lease: Held) -> Departure:
        """How this lease would make way for this request."""
        if lease.stopping:
            return Departure(Way.ENDS_SOON, 0, lease, take_back=False)
        take_back = self._should_take_back(request, lease)
        units_behind = 0 if take_back else lease.unstarted
        seconds = self._seconds_left(lease, units_behind)
        if seconds <= SOON_SECONDS:
            return Departure(Way.ENDS_SOON, seconds, lease, take_back)
        if self._may_preempt(request, lease):
            return Departure(Way.PREEMPTED, self._work_at_stake(lease), lease, take_back)
        return Departure(Way.ENDS_LATER, seconds, lease, take_back)

    def backfill_seconds(self, request: Request, eviction: Eviction) -> float:
        """How long the request is expected to wait, which is how long other work may use its room."""
        waits = []
        for departure in eviction.departures:
            if departure.way != Way.ENDS_LATER:
                continue
            if departure.seconds < math.inf:
                waits.append(departure.seconds)
            elif departure.lease.leased_at <= request.waiting_since:
                waits.append(max(GUESS_SECONDS, departure.lease.elapsed(self._now)))
            else:
                # It began after the request did. Guessing for it would let backfilled work
                # lengthen the window, and so admit more of the same for ever.
                waits.append(0)
        return max(waits)

    def _may_preempt(self, request: Request, lease: Held) -> bool:
        if self._usage.priority_of(lease) >= request.priority:
            return False
        if lease.claimant.run == request.demand.claimant.run:
            return False
        if not lease.spec.restartable:
            return False
        if lease.spec.preemptible is not None:
            return lease.spec.preemptible
        # By default a task keeps its first unit in flight, and any unit that would lose much.
        loses_little = lease.elapsed(self._now) < YOUNG_SECONDS or lease.checkpointed_at is not None
        return loses_little and self._usage.is_extra(lease)

    def _work_at_stake(self, lease: Held) -> float:
        """The CPU seconds that preemption would throw away."""
        if lease.started_at is None:
            return 0
        seconds = lease.elapsed(self._now)
        if lease.checkpointed_at is not None:
            seconds = min(seconds, max(0, self._now - lease.checkpointed_at))
        return seconds * lease.grant.cpus

    def _should_take_back(self, request: Request, lease: Held) -> bool:
        """Whether the request should have the slot before the rest of the lease's batch."""
        if not lease.unstarted:
            return False
        priority = self._usage.priority_of(lease)
        if priority != request.priority:
            return priority < request.priority
        asker = request.demand.claimant
        holder = lease.claimant
        never_served = request.demand.served_at is None and not request.in_flight
        if never_served:
            return asker.run != holder.run
        slot = self._usage.fraction_of_fleet(lease.grant.cpus, len(lease.grant.gpus))
        shares = self._usage.shares
        return shares[asker.person] + _FAIR_SHARE_MARGIN * slot < shares[holder.person]

    def _seconds_left(self, lease: Held, units_behind: int) -> float:
        """By its time limit or its usual duration, whichever says sooner. Infinite if neither tells."""
        ran = lease.elapsed(self._now)
        limit = lease.grant.time
        by_limit = math.inf
        if limit and ran < limit + lease.spec.work.grace:
            by_limit = max(0, limit - ran) + units_behind * limit
        usual = lease.unit_seconds
        if usual is None or ran > usual + max(1, usual / 4):
            return by_limit
        return min(by_limit, max(0, usual - ran) + units_behind * usual)


def _capacities_to_fit(state: HostState) -> list[FreeCapacity]:
    """Copies of the capacities in which a unit must fit, given what others have claimed."""
    if state.free_after_claims is None:
        return [state.free.copy()]
    if state.window:
        # The claimed leases won't leave for a long time, so the unit must also fit beside them.
        return [state.free.copy(), state.free_after_claims.copy()]
    return [state.free_after_claims.copy()]


def _will_take_next_unit(lease: Held, request: Request) -> bool:
    """A task's own slot goes to its next unit anyway, so the task needn't claim it."""
    if lease.task != request.demand.task:
        return False
    asked = request.demand.resources
    grant = lease.grant
    return asked.cpus <= grant.cpus and (asked.memory or 0) <= grant.memory and asked.gpus <= len(grant.gpus)


def _fewest_that_make_room(
    candidates: list[Departure], need: Need, capacities: list[FreeCapacity]
) -> list[Departure] | None:
    """The first candidates that together make room, less any that turn out not to matter."""

    def fits() -> bool:
        return not any(capacity.lacks(need) for capacity in capacities)

    def leave(departure: Departure) -> None:
        for capacity in capacities:
            capacity.release(departure.lease.grant)

    def stay(departure: Departure) -> None:
        for capacity in capacities:
            capacity.book(departure.lease.grant)

    count = 0
    while not fits():
        if count == len(candidates):
            return None
        leave(candidates[count])
        count += 1

    # Spare the costliest first.
    needed = []
    for departure in reversed(candidates[:count]):
        stay(departure)
        if not fits():
            leave(departure)
            needed.append(departure)
    return needed
