"""What earlier units say about the next: their memory, their duration, and when a task will end."""

import hashlib
import json
import math
import statistics
from collections.abc import Iterable, Sequence

from runs.core.placement.capacity import FreeCapacity, Need
from runs.core.placement.fit import Matcher
from runs.core.placement.seats import most_at_once
from runs.core.placement.types import Demand, HostView
from runs.core.spec import TaskSpec

# How many of the latest units to learn from.
HISTORY = 20
_MARGIN_PERCENT = 110
# A unit that has run this many times its expected duration shows that the estimate is worthless.
_OVERDUE = 3


def learned_memory(peaks: Iterable[int | None]) -> int | None:
    """1.1 × the 95th percentile of the last 20 peaks, which are given oldest first."""
    recent = [peak for peak in peaks if peak][-HISTORY:]
    if not recent:
        return None
    percentile: float = recent[0]
    if len(recent) > 1:
        percentile = statistics.quantiles(recent, n=20, method="inclusive")[-1]
    return round(percentile * _MARGIN_PERCENT / 100)


def typical_seconds(durations: Iterable[float | None]) -> float | None:
    """The mean, since what counts is how long many units take together."""
    known = [max(0.0, seconds) for seconds in durations if seconds is not None]
    return statistics.fmean(known) if known else None


def task_kind(workflow_name: str, spec: TaskSpec) -> str:
    """Tasks of one kind learn from each other. Placeholders are unfilled here, so values don't count."""
    work = spec.work
    parts = [workflow_name, spec.id, work.run, work.shell, work.call, work.type, work.phase]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def eta(queued: int, running: Sequence[float], unit_seconds: float | None) -> float | None:
    """Seconds until a task ends, if it keeps the slots it has.

    `running` is how long each running unit has run, and `queued` counts all that haven't started.
    """
    if not queued and not running:
        return 0.0
    if unit_seconds is None or not running:
        return None
    if max(running) > _OVERDUE * max(unit_seconds, 1):
        return None
    free_in = sorted(max(0.0, unit_seconds - ran) for ran in running)
    full_rounds, left_over = divmod(queued, len(free_in))
    if not left_over:
        return free_in[-1] + full_rounds * unit_seconds
    # The units left over go to the slots that come free first.
    return free_in[left_over - 1] + (full_rounds + 1) * unit_seconds


def estimate_seconds(demand: Demand, units: int, hosts: Sequence[HostView]) -> float | None:
    """How long these units would take on the hosts that are up, if no other work ran."""
    if demand.unit_seconds is None:
        return None
    matcher = Matcher(hosts)
    need = Need.of(demand)
    by_host = [FreeCapacity(host.capabilities).slots(need) for host in hosts if matcher.usable(demand, host)]
    stays_on_one_host = demand.bind or demand.spec.split == "single-host"
    slots = max(by_host, default=0) if stays_on_one_host else sum(by_host)
    slots = most_at_once(demand, slots)
    for quota in demand.claimant.quotas:
        if quota.cpus is not None and need.cpus:
            slots = min(slots, int(quota.cpus / need.cpus))
        if quota.gpus is not None and need.gpus:
            slots = min(slots, int(quota.gpus / need.gpus))
    if not slots:
        return None
    return math.ceil(units / slots) * demand.unit_seconds
