"""How seats are freed for a request: the rules that make room on a host, applied to a pool's holders."""

from collections import Counter
from collections.abc import Iterable, Mapping

from runs.core.placement.capacity import Need
from runs.core.placement.fair_share import Request
from runs.core.placement.host_state import HostState
from runs.core.placement.preemption import Departure, Eviction, EvictionPlanner, Way


def holders(
    request: Request, pools: Iterable[str], hosts: Iterable[HostState], planner: EvictionPlanner
) -> list[Departure]:
    """How each lease of another task that could be asked for those pools' seats would go, best first."""
    wanted = set(pools)
    found = []
    for state in hosts:
        if not (state.host.online and state.host.kind.preemptible):
            continue
        for lease in state.host.leases:
            if lease.task != request.demand.task and not wanted.isdisjoint(lease.grant.licences):
                found.append(planner.departure(request, lease))
    return sorted(found, key=lambda each: (each.way, each.seconds, each.lease.id))


def plan(candidates: list[Departure], shortfall: Mapping[str, int]) -> Eviction | None:
    """The fewest that free enough seats at once, if any do."""
    chosen = [departure for departure in candidates if departure.way != Way.ENDS_LATER]
    freed: Counter[str] = Counter()
    for departure in chosen:
        freed.update(departure.lease.grant.licences)
    if any(freed[pool] < seats for pool, seats in shortfall.items()):
        return None

    # Spare the costliest first.
    needed = []
    for departure in reversed(chosen):
        held = departure.lease.grant.licences
        if all(freed[pool] - held.get(pool, 0) >= seats for pool, seats in shortfall.items()):
            freed.subtract(held)
        else:
            needed.append(departure)
    return Eviction(needed)


def leaves_room(eviction: Eviction, need: Need, usable: Iterable[HostState]) -> bool:
    """Whether a host could then start the unit. Seats alone are not worth stopping work for."""
    leaving = {departure.lease.id for departure in eviction.departures}
    for state in usable:
        if state.free_after_claims is not None:  # a request ahead is counting on its room
            continue
        free = state.free.copy()
        for lease in state.host.leases:
            if lease.id in leaving:
                free.release(lease.grant)
        if not free.lacks(need):
            return True
    return False
