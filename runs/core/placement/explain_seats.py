"""Words for a unit that lacks seats: why it is refused, or why it waits."""

from collections.abc import Iterator

from runs.core.placement.seats import Limit, Seats, limits
from runs.core.placement.types import Demand, Pool
from runs.core.wording import counted, listed, suggestion
from workers.protocol.quantities import format_time


def impossible(demand: Demand) -> str | None:
    """The refusal, if it asks for a pool or for seats that don't exist."""
    for limit in limits(demand):
        if not limit.can_never_fit:
            continue
        opening = f'the task "{demand.spec.id}" asks for {_seats_of(limit)}'
        if limit.pool in demand.pools:
            return f"{opening}, and that pool has {limit.size}"
        advice = suggestion(limit.pool, list(demand.pools))
        advice = advice or f'; an admin makes one with "simweb admin licence set {limit.pool} SEATS"'
        return f"{opening}, and there is no such licence pool{advice}"
    return None


def waiting(demand: Demand, seats: Seats, now: float) -> Iterator[str]:
    """Nothing, if there are seats for its next unit."""
    for limit in seats.lacking(demand):
        opening = f"It needs {_seats_of(limit)}"
        if not limit.pool:
            most = counted(limit.size, "unit")
            yield f'Its "max_parallel" allows {most} at once, so the next waits for one to end.'
        elif limit.pool not in demand.pools:
            yield f"{opening}, and that licence pool no longer exists. An admin can make it again."
        elif limit.can_never_fit:
            yield f"{opening}, and that pool now has {limit.size}. An admin can raise that."
        else:
            pool = demand.pools[limit.pool]
            runs = [str(run) for run in sorted({holder.run for holder in pool.holders})]
            by = f"run {runs[0]}" if len(runs) == 1 else f"runs {listed(runs, most=3)}"
            yield f"{opening}, which has {pool.seats}, with {pool.in_use} held by {by}."
            yield from _silent_holders(pool, now)


def kept_for_others(demand: Demand, rehearsed: Seats) -> Iterator[str]:
    """Seats can look free, yet be kept for a request ahead. `rehearsed` is from a pass of placement."""
    for limit in rehearsed.lacking(demand):
        run = rehearsed.kept_for.get(limit.pool)
        if run is not None:
            yield f'The free seats of "{limit.pool}" are kept for run {run}, which is ahead in the queue.'


def _silent_holders(pool: Pool, now: float) -> Iterator[str]:
    until_by_host: dict[str, float] = {}
    for holder in pool.holders:
        if holder.kept_until is not None:
            until_by_host[holder.host] = max(holder.kept_until, until_by_host.get(holder.host, 0))
    for host, until in until_by_host.items():
        minutes = max(1, round((until - now) / 60))
        yield (
            f"Work that was lost on {host} may still be running, so it keeps its seats until {host} answers, "
            f"or for another {format_time(60 * minutes)}. If {host} is down, an admin can free them: "
            f'"simweb admin licence release {pool.name}".'
        )


def _seats_of(limit: Limit) -> str:
    return f'{counted(limit.asked, "seat")} of "{limit.pool}"'
