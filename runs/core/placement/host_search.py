"""Finds a host for requests of one size: free now, by backfill, or by the cheapest eviction.

Within a pass hosts only fill. So one that can't take a request can't take the next of the same
size either, and is dropped from the search.
"""

import heapq
import math
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from runs.core.placement import fit
from runs.core.placement.capacity import Need, Share
from runs.core.placement.fair_share import Request
from runs.core.placement.host_state import HostState
from runs.core.placement.preemption import Cost, Eviction, EvictionPlanner, Way
from runs.core.placement.types import Demand

# Backfilled work must be expected to end this much sooner than its window does.
_BACKFILL_MARGIN = 1.25
# Below any real cost, so that each host is planned for once before any is chosen.
_NOT_YET_PLANNED = Cost(Way.ENDS_SOON, -math.inf, 0)


class Slot(NamedTuple):
    state: HostState
    share: Share
    seconds: float  # for which it is free: infinite, or the length of a backfill window


class _Preference(NamedTuple):
    """The lowest is chosen."""

    elastic: bool  # the lab's own machines come first
    wastes_gpus: bool
    load: float
    smallness: float


class _FreeHost(NamedTuple):
    preference: _Preference
    id: int
    state: HostState


class _FullHost(NamedTuple):
    cost: Cost
    id: int
    state: HostState


class HostSearch:
    """Shared by all the requests that have the same requirements and size."""

    def __init__(self, demand: Demand, suited: list[HostState], maybe_free: list[HostState]) -> None:
        self.need = Need.of(demand)
        self._demand = demand
        self._suited = suited
        self._free = [
            _FreeHost(self._preference(state), state.host.id, state)
            for state in maybe_free
            if not state.free.lacks(self.need) and self._is_large_enough(state)
        ]
        heapq.heapify(self._free)
        self._backfill_only: list[HostState] = []  # free now, but kept for a request ahead
        self._evictions: dict[Hashable, list[_FullHost]] = {}

    @cached_property
    def usable(self) -> list[HostState]:
        """The hosts that would take such a unit if they were idle."""
        return [state for state in self._suited if self._is_large_enough(state)]

    @cached_property
    def slots(self) -> int:
        """How many such units the hosts that take batches can run at once."""
        batching = [state for state in self.usable if not state.host.kind.one_unit_a_lease]
        return max(1, sum(state.free.slots(self.need) for state in batching))

    def free_slot(self, request: Request) -> Slot | None:
        while self._free:
            best = self._free[0]
            state = best.state
            if state.free.lacks(self.need) or self._is_reserved_against(request, state):
                heapq.heappop(self._free)
                continue
            share = self._unclaimed_share(state)
            if share is None:
                heapq.heappop(self._free)
                self._backfill_only.append(state)
                continue
            # The host may have got busier since it was ranked.
            preference = self._preference(state)
            if preference != best.preference:
                heapq.heapreplace(self._free, best._replace(preference=preference))
                continue
            # Backfilling one of the lab's own machines is better than queueing on a cluster.
            if preference.elastic and (backfill := self._backfill_slot(request)):
                return backfill
            return Slot(state, share, math.inf)
        return self._backfill_slot(request)

    @property
    def may_yet_backfill(self) -> bool:
        """A host has room that is kept for a request ahead, and a later one may open a window there."""
        return any(not state.window and not state.free.lacks(self.need) for state in self._backfill_only)

    def has_planned_evictions(self, viewpoint: Hashable) -> bool:
        return viewpoint in self._evictions

    def cheapest_eviction(
        self, request: Request, planner: EvictionPlanner, viewpoint: Hashable
    ) -> tuple[HostState, Eviction] | None:
        """Requests with the same `viewpoint` may evict the same leases, so they share a ranking."""
        if viewpoint not in self._evictions:
            unranked = [_FullHost(_NOT_YET_PLANNED, state.host.id, state) for state in self.usable]
            heapq.heapify(unranked)
            self._evictions[viewpoint] = unranked
        ranking = self._evictions[viewpoint]
        while ranking:
            # Its cost may be out of date. It is chosen if it still leads once that is worked out anew.
            state = heapq.heappop(ranking).state
            if self._is_reserved_against(request, state):
                continue
            eviction = planner.plan(request, self.need, state)
            if eviction is None:
                continue
            heapq.heappush(ranking, _FullHost(eviction.cost, state.host.id, state))
            if ranking[0].state is not state:
                continue
            if eviction.has_to_wait:
                ranking.clear()  # one host is held for each size of request
            return state, eviction
        return None

    def _is_large_enough(self, state: HostState) -> bool:
        if any(fit.too_small(self._demand, state.host)):
            return False
        if fit.below_learned_memory(self._demand, state.host):
            return not self._some_host_has_learned_memory
        return True

    @cached_property
    def _some_host_has_learned_memory(self) -> bool:
        for state in self._suited:
            host = state.host
            if host.kind.elastic or fit.below_learned_memory(self._demand, host):
                continue
            if not any(fit.too_small(self._demand, host)):
                return True
        return False

    def _is_reserved_against(self, request: Request, state: HostState) -> bool:
        demand = request.demand
        # A run that wants a host to itself starts there only once it has it, and it is empty.
        if demand.reserve == state.host.id and state.reserved_by is None:
            return True
        if fit.not_vacated(demand, state.host):
            return True
        return bool(fit.reserved_for_another(demand, state.reserved_by))

    def _preference(self, state: HostState) -> _Preference:
        total = state.host.capabilities
        free = state.free
        if self._demand.bind and self._demand.bound_host is None:
            # All of the task's units will follow this one, so it goes where most of them fit at once.
            room = min(free.cpus / self.need.cpus, free.slots(self.need))
            return _Preference(free.elastic, wastes_gpus=False, load=-room, smallness=0)
        load = free.booked_units if free.elastic else 1 - free.cpus / total.cpus
        wastes_gpus = bool(total.gpus) and not self.need.gpus
        return _Preference(free.elastic, wastes_gpus, load, smallness=-total.cpus)

    def _unclaimed_share(self, state: HostState) -> Share | None:
        """A share that is free now, and that no request ahead is counting on."""
        after_claims = state.free_after_claims
        if after_claims is None:
            return state.free.share_for(self.need)
        if after_claims.lacks(self.need):
            return None
        # The very same GPUs must be free both now and then.
        free_then = after_claims.free_gpus(self.need)
        gpus = [gpu.id for gpu in state.free.free_gpus(self.need) if gpu in free_then]
        if len(gpus) < self.need.gpus:
            return None
        return state.free.share_for(self.need)._replace(gpus=gpus[: self.need.gpus])

    def _backfill_slot(self, request: Request) -> Slot | None:
        demand = request.demand
        for state in self._backfill_only:
            window = state.window
            if window is None or state.free.lacks(self.need) or self._is_reserved_against(request, state):
                continue
            # Work that the waiting request may preempt can't delay it for longer than a grace period.
            preemptible = demand.spec.preemptible and demand.spec.restartable
            gives_way = preemptible and demand.claimant.priority < window.priority
            if gives_way or window_needed(demand) <= window.seconds:
                return Slot(state, state.free.share_for(self.need), window.seconds)
        return None


def window_needed(demand: Demand) -> float:
    """The seconds of a backfill window that one unit needs."""
    limit = demand.resources.time or math.inf
    if demand.unit_seconds is None:
        return limit
    return min(limit, max(0.001, demand.unit_seconds) * _BACKFILL_MARGIN)
