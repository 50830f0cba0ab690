"""Why a unit doesn't fit a host. Placement and every explanation rest on these reasons alone."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from runs.core.placement.capacity import EPSILON, Ledger, Need, taken_by_others
from runs.core.placement.types import Demand, HostView, Reason
from runs.core.wording import counted, listed
from workers.protocol.capabilities import Capabilities
from workers.protocol.quantities import format_size, format_time

_SAME = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "macos": "darwin"}


def is_named(host: HostView, name: str) -> bool:
    return name == host.name or name in host.capabilities.aliases


def wishes(demand: Demand) -> Hashable:
    """Demands with equal wishes get the same answers from `Matcher.unsuited`."""
    requires, work, asked = demand.spec.requires, demand.spec.work, demand.resources
    return (
        (requires.host, requires.arch, requires.os, requires.gpu, *requires.tags),
        (*requires.paths, *work.data.values()),
        (work.type, bool(work.environment.python), bool(work.environment.image)),
        (asked.nodes, demand.bound_host, demand.reserve),
    )


class Matcher:
    def __init__(self, hosts: Sequence[HostView]) -> None:
        self.hosts = hosts

    def reasons(self, demand: Demand, host: HostView) -> list[Reason]:
        """No reasons means that it fits now."""
        standing = [*self.unsuited(demand, host), *too_small(demand, host)]
        if any(reason.lasting for reason in standing):
            return sorted(standing, key=lambda reason: not reason.lasting)
        standing += kept_for_another(demand, host, host.reserved_by)
        if standing:
            return standing
        if cramped(demand, host) and any(self._roomy(demand, other) for other in self.hosts):
            used, has = _sizes(demand.learned_memory or 0, host.capabilities.memory)
            return [Reason(f"has {has} of memory, and such units have needed {used}")]
        need = Need.of(demand)
        ledger = Ledger(host.capabilities, (lease.grant for lease in host.leases))
        return [
            *not_vacated(demand, host),
            *(Reason(_busy(what, need, ledger)) for what in ledger.lacks(need)),
        ]

    def unsuited(self, demand: Demand, host: HostView) -> Iterator[Reason]:
        """What stands in the way, whatever the unit's size and whatever else runs there."""
        for text in self._elsewhere(demand, host):
            yield Reason(text, lasting=True)
        for text in _missing(demand, host.capabilities):
            yield Reason(text, lasting=True)
        if not host.online:
            yield Reason("is offline")
        elif host.trouble:
            yield Reason(f"takes no work: {host.trouble.rstrip('.')}")
        if host.draining:
            yield Reason("is draining")
        for path in (*demand.spec.requires.paths, *demand.spec.work.data.values()):
            yield from _path_reasons(path, host.capabilities)

    def usable(self, demand: Demand, host: HostView) -> bool:
        """Whether the unit would fit if the host were idle."""
        obstacles = (self.unsuited(demand, host), too_small(demand, host))
        return not any(map(any, obstacles)) and not kept_for_another(demand, host, host.reserved_by)

    def _roomy(self, demand: Demand, host: HostView) -> bool:
        return not host.capabilities.cluster and not cramped(demand, host) and self.usable(demand, host)

    def _elsewhere(self, demand: Demand, host: HostView) -> Iterator[str]:
        requires, cluster = demand.spec.requires, host.capabilities.cluster
        named = is_named(host, requires.host)
        if requires.host and not named:
            yield f'is not "{requires.host}"'
        elif demand.bound_host not in (None, host.id):
            yield f"is not {self._name(demand.bound_host)}, where this task has to stay"
        elif demand.reserve not in (None, host.id) and not named and demand.bound_host is None:
            yield f"is not {self._name(demand.reserve)}, which this run reserves"
        elif cluster and not cluster.overflow:
            asked = named or host.id in (demand.bound_host, demand.reserve)
            if not asked and self._local_tags.issuperset(requires.tags):
                yield f"is a cluster, and takes only tasks that ask for it (requires: {{host: {host.name}}})"

    def _name(self, host: int | None) -> str:
        return self._names.get(host, "the host")

    @cached_property
    def _names(self) -> dict[int | None, str]:
        return {host.id: host.name for host in self.hosts}

    @cached_property
    def _local_tags(self) -> set[str]:
        return {tag for host in self.hosts if not host.capabilities.cluster for tag in host.capabilities.tags}


def too_small(demand: Demand, host: HostView) -> Iterator[Reason]:
    asked, has = demand.resources, host.capabilities
    if asked.cpus > has.cpus + EPSILON:
        yield Reason(f"has {counted(has.cpus, 'CPU')}, not {asked.cpus:g}", lasting=True)
    for what, wanted, total in (
        ("memory", asked.memory, has.memory),
        ("scratch", asked.scratch, has.scratch),
    ):
        if wanted and 0 < total < wanted:
            wanted_text, total_text = _sizes(wanted, total)
            yield Reason(f"has {total_text} of {what}, not {wanted_text}", lasting=True)
    if asked.gpus > len(has.gpus):
        text = f"has {counted(len(has.gpus), 'GPU')}, not {asked.gpus}" if has.gpus else "has no GPU"
        yield Reason(text, lasting=True)
    elif asked.vram and not has.cluster:
        vram = sorted((gpu.vram for gpu in has.gpus), reverse=True)[asked.gpus - 1]
        if vram < asked.vram:
            wanted_text, total_text = _sizes(asked.vram, vram)
            each = f" on each of {asked.gpus} GPUs" if asked.gpus > 1 else ""
            yield Reason(f"has {total_text} of VRAM{each}, not {wanted_text}", lasting=True)
    if has.cluster and has.cluster.max_time and (asked.time or 0) > has.cluster.max_time:
        most, wanted_text = format_time(has.cluster.max_time), format_time(asked.time or 0)
        yield Reason(f"allows jobs of {most}, not {wanted_text}", lasting=True)


def cramped(demand: Demand, host: HostView) -> bool:
    """Whether such units have used more than the host has. It is then a last resort."""
    has = host.capabilities
    return not demand.resources.memory and not has.cluster and 0 < has.memory < (demand.learned_memory or 0)


def kept_for_another(demand: Demand, host: HostView, reserved_by: int | None) -> list[Reason]:
    return (
        [] if reserved_by in (None, demand.claimant.run) else [Reason(f"is reserved for run {reserved_by}")]
    )


def not_vacated(demand: Demand, host: HostView) -> list[Reason]:
    if demand.reserve != host.id:
        return []
    others = sum(lease.claimant.run != demand.claimant.run for lease in host.leases)
    return [Reason(f"must first finish {counted(others, 'unit')} of other runs")] if others else []


def _missing(demand: Demand, has: Capabilities) -> Iterator[str]:
    requires, work = demand.spec.requires, demand.spec.work
    if tags := [f'"{tag}"' for tag in requires.tags if tag not in has.tags]:
        yield f"lacks the tag{'s' * (len(tags) > 1)} {listed(tags)}"
    for wanted, actual in ((requires.arch, has.arch), (requires.os, has.os)):
        if wanted and _usual(wanted) != _usual(actual):
            yield f"is {actual}, not {wanted}" if actual else f"is not known to be {wanted}"
    if requires.gpu is False and has.gpus and not has.cluster:
        yield "has a GPU, and the task asks for a host without one"
    if work.type and work.type not in has.task_types:
        yield f'lacks the task type "{work.type}"'
    if work.environment.python and not has.builds_python:
        yield "can't build Python environments"
    if work.environment.image and not has.container_runtime:
        yield "has no container runtime (Apptainer, Podman or Docker)"
    if demand.resources.nodes > 1 and not has.cluster:
        yield f"is one machine, not a cluster that could give {demand.resources.nodes} nodes"


def _usual(name: str) -> str:
    return _SAME.get(name.lower(), name.lower())


def _path_reasons(path: str, has: Capabilities) -> Iterator[Reason]:
    if not any(f"{path}/".startswith(f"{root.rstrip('/')}/") for root in has.mounts):
        roots = f"only under {listed(has.mounts)}" if has.mounts else "nowhere"
        yield Reason(f"offers data {roots}, so not {path}", lasting=True)
    elif path not in has.paths:
        yield Reason(f"has not yet said whether it has {path}")
    elif not has.paths[path]:
        yield Reason(f"lacks {path}")


def _busy(what: str, need: Need, ledger: Ledger) -> str:
    has = ledger.has
    if what == "units":
        return (
            f"is at its limit of {counted(ledger.most_units or 0, 'job' if has.cluster else 'unit')} at once"
        )
    if what == "cpus":
        return f"has {max(0, round(ledger.cpus, 3)):g} of {counted(has.cpus, 'CPU')} free, not {need.cpus:g}"
    if what == "memory":
        wanted, free = _sizes(ledger.booked_memory(need), max(0, ledger.memory))
        return f"has {free} of memory free, not {wanted}{' (learned)' * need.learned}"
    if what == "scratch":
        wanted, free = _sizes(need.scratch, max(0, ledger.scratch))
        return f"has {free} of scratch free, not {wanted}"
    if need.vram:
        wanted, free = _sizes(need.vram, sorted(map(ledger.vram_left, has.gpus))[-need.gpus])
        return f"has {free} of VRAM free, not {wanted}"
    others = sum(map(taken_by_others, has.gpus))
    text = f"has {len(ledger.free_gpus(need))} of {counted(len(has.gpus), 'GPU')} free, not {need.gpus}"
    return f"{text} (other programs use {others})" if others else text


def _sizes(first: int, second: int) -> tuple[str, str]:
    """Two sizes, in enough detail to tell them apart."""
    texts = format_size(first), format_size(second)
    return texts if texts[0] != texts[1] else (f"{first:,} B", f"{second:,} B")
