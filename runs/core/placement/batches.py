"""How many units a lease takes, and when it gives some back."""

import math

from runs.core.placement.host_search import window_needed
from runs.core.placement.seats import most_at_once
from runs.core.placement.types import Demand, Held
from workers.protocol.orders import Work

# Long enough to hide the cost of a lease, and short enough that priorities take effect at once.
BATCH_SECONDS = 5.0
MAX_BATCH = 1000
# About what it takes to get units back and lease them again.
ROUND_TRIP_SECONDS = 0.03


def batch_size(demand: Demand, unstarted: int, slots: int, window_seconds: float) -> int:
    """`unstarted` counts the task's units that wait in leases or in the queue."""
    if demand.unit_seconds is None or _chooses_programs(demand.spec.work):
        return 1
    # If its host is lost, nobody can tell which units of a batch had started.
    if not demand.spec.restartable:
        return 1
    within_batch_time = BATCH_SECONDS / max(demand.unit_seconds, 1e-6)
    within_window = window_seconds / window_needed(demand)
    slots = max(1, most_at_once(demand, slots))
    even_share = math.ceil(unstarted / slots)
    return max(1, int(min(MAX_BATCH, within_batch_time, within_window, even_share)))


def _chooses_programs(work: Work) -> bool:
    """Whether its units may differ in their executable or packages, which a lease records only once."""
    if "SIMWEB_PARAM_" in work.environment.setup:
        return True
    if work.run and "{{" in work.run[0]:
        return True
    search_paths = [text for name, text in work.env.items() if name == "PATH" or name.startswith("PY")]
    return any("{{" in text for text in search_paths)


def backlog_seconds(lease: Held, now: float) -> float:
    """How long until its last unit starts."""
    if _is_overdue(lease, now):
        return lease.elapsed(now) * lease.unstarted
    return (lease.unit_seconds or 0) * lease.unstarted


def units_to_keep(lease: Held, now: float) -> int:
    """Half; or none, behind a unit that is far over its estimate."""
    if _is_overdue(lease, now):
        return 0
    return lease.unstarted // 2


def overdue_after(lease: Held) -> float:
    """The seconds after which its running unit counts as far over its estimate."""
    return 3 * (lease.unit_seconds or 0) + ROUND_TRIP_SECONDS


def _is_overdue(lease: Held, now: float) -> bool:
    elapsed = lease.elapsed(now)
    # Without a reported start, the time since the lease began says nothing about any one unit,
    # until the whole batch should have ended.
    if lease.started_at is None and elapsed <= 2 * BATCH_SECONDS:
        return False
    return elapsed > overdue_after(lease)
