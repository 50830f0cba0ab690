"""How many units a lease takes, and when it gives some back."""

import math

from runs.core.placement.host_search import backfill_seconds
from runs.core.placement.preemption import elapsed
from runs.core.placement.types import Demand, Held
from workers.protocol.orders import Work

# Long enough to hide the cost of a lease, and short enough that priorities take effect at once.
BATCH_SECONDS = 5.0
MAX_BATCH = 1000
# About what it takes to get units back and lease them again.
ROUND_TRIP_SECONDS = 0.03


def batch_size(demand: Demand, unstarted: int, slots: int, gap: float) -> int:
    """`unstarted` counts the task's units that wait in leases or in the queue."""
    # If its host is lost, nobody can tell which units of a batch had started.
    if demand.unit_seconds is None or not demand.spec.restartable or _chooses_programs(demand.spec.work):
        return 1
    by_time = min(BATCH_SECONDS / max(demand.unit_seconds, 1e-6), gap / backfill_seconds(demand))
    return max(1, min(MAX_BATCH, int(by_time), math.ceil(unstarted / slots)))


def _chooses_programs(work: Work) -> bool:
    """Whether its units may differ in their executable or packages, which a lease records only once."""
    searched = [text for name, text in work.env.items() if name == "PATH" or name.startswith("PY")]
    program = (work.run or [])[:1]
    return any("{{" in text for text in program + searched) or "SIMWEB_PARAM_" in work.environment.setup


def backlog_seconds(lease: Held, now: float) -> float:
    """How long until its last unit starts."""
    return max(lease.unit_seconds or 0, _overrun(lease, now)) * lease.unstarted


def units_to_keep(lease: Held, now: float) -> int:
    """Half; or none, behind a unit that is far over its estimate."""
    return 0 if _overrun(lease, now) else lease.unstarted // 2


def stranded_after(lease: Held) -> float:
    return 3 * (lease.unit_seconds or 0) + ROUND_TRIP_SECONDS


def _overrun(lease: Held, now: float) -> float:
    """How long the running unit has run, if that is far over its estimate."""
    # Without a start, the time since the lease began says nothing about any one unit.
    known = lease.started_at is not None or elapsed(lease, now) > 2 * BATCH_SECONDS
    return elapsed(lease, now) if known and elapsed(lease, now) > stranded_after(lease) else 0
