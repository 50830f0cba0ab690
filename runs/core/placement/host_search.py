"""Where requests of one kind could go. Within a pass rooms only fill, so none is searched twice."""

import heapq
import math
from collections.abc import Hashable
from functools import cached_property

from runs.core.placement import fit
from runs.core.placement.capacity import Need, Share
from runs.core.placement.fair_share import Turn
from runs.core.placement.preemption import Plan, Planner, Room
from runs.core.placement.types import Demand

# Work that fills a gap must be expected to end this much sooner than the gap does.
_BACKFILL_MARGIN = 1.25


class Vacancies:
    """For requests with the same wishes and size."""

    def __init__(self, demand: Demand, suited: list[Room], free: list[Room]) -> None:
        self.need = Need.of(demand)
        self._demand, self._suited = demand, suited
        self._open = [
            (self._preference(room), room.host.id, room)
            for room in free
            if not room.now.lacks(self.need) and self._takes(room)
        ]
        heapq.heapify(self._open)
        self._gaps: list[Room] = []  # free now, but kept for other work
        self._plans: dict[Hashable, list[tuple[tuple[int, float, int], int, Room]]] = {}

    @cached_property
    def rooms(self) -> list[Room]:
        """Those that would take it if they were idle."""
        return [room for room in self._suited if self._takes(room)]

    @cached_property
    def slots(self) -> int:
        local = [room for room in self.rooms if not room.host.capabilities.cluster]
        return max(1, sum(room.now.slots(self.need) for room in local))

    def find(self, turn: Turn) -> tuple[Room, Share, float] | None:
        """A room with a share that is free now, and for how long."""
        while self._open:
            preference, number, room = self._open[0]
            if room.now.lacks(self.need) or self._closed(turn, room):
                heapq.heappop(self._open)
            elif (share := self._spare(room)) is None:
                self._gaps.append(heapq.heappop(self._open)[-1])
            elif preference != (current := self._preference(room)):
                heapq.heapreplace(self._open, (current, number, room))
            elif room.host.capabilities.cluster and (gap := self._gap(turn)):
                return gap
            else:
                return room, share, math.inf
        return self._gap(turn)

    def has_planned(self, view: Hashable) -> bool:
        return view in self._plans

    def cheapest(self, turn: Turn, planner: Planner, view: Hashable) -> tuple[Room, Plan] | None:
        """The best way to make room. Requests with the same `view` may claim the same leases."""
        if view not in self._plans:
            self._plans[view] = [((-1, 0, 0), room.host.id, room) for room in self.rooms]
            heapq.heapify(self._plans[view])
        heap = self._plans[view]
        while heap:
            _, number, room = heapq.heappop(heap)
            plan = None if self._closed(turn, room) else planner.plan(turn, self.need, room)
            if plan is None:
                continue
            heapq.heappush(heap, (plan.cost, number, room))
            if heap[0][-1] is room:
                if plan.waits:
                    heap.clear()  # one place is held for each kind of request
                return room, plan
        return None

    def _takes(self, room: Room) -> bool:
        if any(fit.too_small(self._demand, room.host)):
            return False
        return not (fit.cramped(self._demand, room.host) and self._roomier_exists)

    @cached_property
    def _roomier_exists(self) -> bool:
        demand = self._demand
        hosts = [room.host for room in self._suited if not room.host.capabilities.cluster]
        return any(not fit.cramped(demand, host) and not any(fit.too_small(demand, host)) for host in hosts)

    def _closed(self, turn: Turn, room: Room) -> bool:
        demand = turn.demand
        if demand.reserve == room.host.id and (
            room.reserved_by is None or fit.not_vacated(demand, room.host)
        ):
            return True
        return bool(fit.kept_for_another(demand, room.host, room.reserved_by))

    def _preference(self, room: Room) -> tuple[bool, bool, float, float]:
        """Own machines before clusters, GPU hosts last for work that needs none, then the least busy."""
        has, ledger = room.host.capabilities, room.now
        if self._demand.bind and self._demand.bound_host is None:
            return bool(has.cluster), False, -min(ledger.cpus / self.need.cpus, ledger.slots(self.need)), 0
        busy = ledger.units if has.cluster else 1 - ledger.cpus / has.cpus
        return bool(has.cluster), bool(has.gpus) and not self.need.gpus, busy, -has.cpus

    def _spare(self, room: Room) -> Share | None:
        """A share that is free now, and that no request ahead is counting on."""
        if room.later is None:
            return room.now.share(self.need)
        if room.later.lacks(self.need):
            return None
        later = room.later.free_gpus(self.need)
        gpus = [gpu.id for gpu in room.now.free_gpus(self.need) if gpu in later][: self.need.gpus]
        return room.now.share(self.need)._replace(gpus=gpus) if len(gpus) == self.need.gpus else None

    def _gap(self, turn: Turn) -> tuple[Room, Share, float] | None:
        spec = turn.demand.spec
        for room in self._gaps:
            if room.hold is None or room.now.lacks(self.need) or self._closed(turn, room):
                continue
            # Work that the holder may stop can't delay it for longer than its grace period.
            yields = spec.preemptible and spec.restartable and turn.demand.claimant.priority < room.hold.level
            if yields or backfill_seconds(turn.demand) <= room.hold.seconds:
                return room, room.now.share(self.need), room.hold.seconds
        return None


def backfill_seconds(demand: Demand) -> float:
    """How long a gap one unit needs."""
    expected = math.inf if demand.unit_seconds is None else max(0.001, demand.unit_seconds) * _BACKFILL_MARGIN
    return min(expected, demand.resources.time or math.inf)
