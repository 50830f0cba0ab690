"""How many of a bisection's trials can run side by side without keeping other work waiting."""

from collections.abc import Collection

from runs.bisection import readings
from runs.core.bisection.plan import Plan
from runs.core.spec import Resources
from runs.models import Run
from runs.scheduling.situation import Situation
from workers.protocol.capabilities import Capabilities
from workers.protocol.orders import Grant

# More would only try mixes that the search is unlikely to need.
MOST_SLOTS = 8


def idle(plan: Plan, other: Run, own_runs: Collection[int]) -> int:
    """At least 1. What `own_runs` hold counts as idle."""
    situation = Situation()
    if any(demand.queued and demand.claimant.run not in own_runs for demand in situation.queue):
        return 1
    counts = [MOST_SLOTS]
    for probe in plan.probes:
        host = next((host for host in situation.hosts if host.id == plan.hosts.get(probe.task)), None)
        task = other.tasks.filter(name=probe.task).first()
        if not (host and task):
            return 1
        grants = [held.grant for held in host.leases if held.claimant.run not in own_runs]
        units = 1 if probe.replicate is not None else len(readings.units_of(other, probe))
        counts.append(int(_fitting(task.spec.resources, host.capabilities, grants) / units))
    return max(min(counts), 1)


def _fitting(asked: Resources, offered: Capabilities, grants: list[Grant]) -> float:
    """How many units fit beside those grants."""
    fits = [float("inf") if offered.max_units is None else offered.max_units - len(grants)]
    if offered.cluster:  # whose other figures bound each job, and not their sum
        return min(*fits, 1_000_000)
    fits.append((offered.cpus - sum(grant.cpus for grant in grants)) / asked.cpus)
    if asked.memory and offered.memory:
        fits.append((offered.memory - sum(grant.memory for grant in grants)) / asked.memory)
    if asked.gpus:
        fits.append((len(offered.gpus) - sum(len(grant.gpus) for grant in grants)) / asked.gpus)
    return min(fits)
