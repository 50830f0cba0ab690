"""Tasks that must share a host, because one reads outputs that another keeps there."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from runs.core.placement import explain
from runs.core.placement.types import Demand, HostView
from runs.core.spec import TaskSpec


def groups(specs: Sequence[TaskSpec]) -> list[set[str]]:
    kept = {spec.id for spec in specs if spec.work.keep == "host"}
    found: list[set[str]] = []
    for spec in specs:
        producers = kept.intersection(given.task for given in spec.inputs.values())
        if not producers:
            continue
        # The task joins its producers, and with them every group that holds one.
        touching = [group for group in found if group & producers]
        found = [group for group in found if group not in touching]
        found.append(producers.union([spec.id], *touching))
    return found


def hosts_for(demands: Iterable[Demand], hosts: Sequence[HostView]) -> list[HostView]:
    """Those that could ever run each of these tasks of a group. A task that reads follows its inputs."""

    def suits(demand: Demand, host: HostView) -> bool:
        follows = replace(demand, bound_host=host.id) if demand.spec.inputs else demand
        return not any(reason.lasting for reason in explain.reasons(follows, host, hosts))

    demands = list(demands)
    return [host for host in hosts if all(suits(demand, host) for demand in demands)]
