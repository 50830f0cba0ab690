"""Why a unit doesn't fit a host. Placement and every explanation rest on these reasons alone."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from runs.core.placement.capacity import EPSILON, FreeCapacity, Need, Shortage, taken_by_others
from runs.core.placement.types import Demand, HostView, Reason
from runs.core.wording import counted, listed
from workers.protocol.capabilities import Capabilities
from workers.protocol.quantities import format_size, format_time

_PLATFORM_SYNONYMS = {
    "amd64": "x86_64",
    "x86-64": "x86_64",
    "x64": "x86_64",
    "arm64": "aarch64",
    "macos": "darwin",
}


def is_named(host: HostView, name: str) -> bool:
    return name == host.name or name in host.capabilities.aliases


def requirements(demand: Demand) -> Hashable:
    """Demands with equal requirements get the same answers from `Matcher.unsuited`."""
    requires = demand.spec.requires
    work = demand.spec.work
    return (
        (requires.host, requires.arch, requires.os, requires.gpu, *requires.tags),
        (*requires.paths, *work.data.values()),
        (work.type, bool(work.environment.python), bool(work.environment.image), bool(work.results)),
        bool(work.secrets),
        (bool(work.environment.conda), bool(work.environment.build)),
        (demand.resources.nodes, demand.bound_host, demand.reserve),
        work.watched,
    )


class Matcher:
    """Holds the fleet, since whether a tag asks for a cluster depends on the other hosts' tags."""

    def __init__(self, hosts: Sequence[HostView]) -> None:
        self.hosts = hosts

    def reasons(self, demand: Demand, host: HostView) -> list[Reason]:
        """No reasons means that it fits now. Only the most basic kind of obstacle is told."""
        obstacles = [*self.unsuited(demand, host), *too_small(demand, host)]
        if any(reason.lasting for reason in obstacles):
            return sorted(obstacles, key=lambda reason: not reason.lasting)
        obstacles += reserved_for_another(demand, host.reserved_by)
        if obstacles:
            return obstacles
        if below_learned_memory(demand, host) and self._some_host_has_learned_memory(demand):
            needed, total = _sizes(demand.learned_memory or 0, host.capabilities.memory)
            return [Reason(f"has {total} of memory, and such units have needed {needed}")]
        need = Need.of(demand)
        free = FreeCapacity(host.capabilities, (lease.grant for lease in host.leases))
        busy = [Reason(_describe_shortage(shortage, need, free)) for shortage in free.lacks(need)]
        return not_vacated(demand, host) + busy

    def unsuited(self, demand: Demand, host: HostView) -> Iterator[Reason]:
        """What stands in the way, whatever the unit's size and whatever else runs there."""
        if text := self._belongs_elsewhere(demand, host):
            yield Reason(text, lasting=True)
        for text in _missing_features(demand, host.capabilities):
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
        if any(self.unsuited(demand, host)) or any(too_small(demand, host)):
            return False
        return not reserved_for_another(demand, host.reserved_by)

    def _some_host_has_learned_memory(self, demand: Demand) -> bool:
        for host in self.hosts:
            if host.kind.elastic or below_learned_memory(demand, host):
                continue
            if self.usable(demand, host):
                return True
        return False

    def _belongs_elsewhere(self, demand: Demand, host: HostView) -> str | None:
        requires = demand.spec.requires
        named = is_named(host, requires.host)
        if requires.host and not named:
            return f'is not "{requires.host}"'
        if demand.bound_host not in (None, host.id):
            return f"is not {self._name(demand.bound_host)}, where this task has to stay"
        if demand.reserve not in (None, host.id) and not named and demand.bound_host is None:
            return f"is not {self._name(demand.reserve)}, which this run reserves"
        if host.kind.opt_in and not named and not self._asks_for(demand, host):
            return f"is a cluster, and takes only tasks that ask for it (requires: {{host: {host.name}}})"
        return None

    def _asks_for(self, demand: Demand, host: HostView) -> bool:
        if host.id in (demand.bound_host, demand.reserve):
            return True
        return not self._tags_of_own_machines.issuperset(demand.spec.requires.tags)

    def _name(self, host: int | None) -> str:
        return self._names.get(host, "the host")

    @cached_property
    def _names(self) -> dict[int | None, str]:
        return {host.id: host.name for host in self.hosts}

    @cached_property
    def _tags_of_own_machines(self) -> set[str]:
        tags: set[str] = set()
        for host in self.hosts:
            if not host.kind.elastic:
                tags.update(host.capabilities.tags)
        return tags


def too_small(demand: Demand, host: HostView) -> Iterator[Reason]:
    for text in _too_small(demand, host.capabilities):
        yield Reason(text, lasting=True)


def _too_small(demand: Demand, has: Capabilities) -> Iterator[str]:
    asked = demand.resources
    if asked.cpus > has.cpus + EPSILON:
        yield f"has {counted(has.cpus, 'CPU')}, not {asked.cpus:g}"
    if asked.memory and 0 < has.memory < asked.memory:
        wanted, total = _sizes(asked.memory, has.memory)
        yield f"has {total} of memory, not {wanted}"
    if asked.scratch and 0 < has.scratch < asked.scratch:
        wanted, total = _sizes(asked.scratch, has.scratch)
        yield f"has {total} of scratch, not {wanted}"
    if asked.gpus and not has.gpus:
        yield "has no GPU"
    elif asked.gpus > len(has.gpus):
        yield f"has {counted(len(has.gpus), 'GPU')}, not {asked.gpus}"
    elif asked.vram and not has.kind.elastic:
        largest_first = sorted((gpu.vram for gpu in has.gpus), reverse=True)
        vram = largest_first[asked.gpus - 1]
        if vram < asked.vram:
            wanted, total = _sizes(asked.vram, vram)
            each = f" on each of {asked.gpus} GPUs" if asked.gpus > 1 else ""
            yield f"has {total} of VRAM{each}, not {wanted}"
    if asked.time and has.max_time and asked.time > has.max_time:
        yield f"allows jobs of {format_time(has.max_time)}, not {format_time(asked.time)}"


def below_learned_memory(demand: Demand, host: HostView) -> bool:
    """Whether such units have used more than the host has. It is then a last resort."""
    if demand.resources.memory or not demand.learned_memory or host.kind.elastic:
        return False
    return 0 < host.capabilities.memory < demand.learned_memory


def reserved_for_another(demand: Demand, reserved_by: int | None) -> list[Reason]:
    if reserved_by in (None, demand.claimant.run):
        return []
    return [Reason(f"is reserved for run {reserved_by}")]


def not_vacated(demand: Demand, host: HostView) -> list[Reason]:
    if demand.reserve != host.id:
        return []
    others = sum(lease.claimant.run != demand.claimant.run for lease in host.leases)
    if not others:
        return []
    return [Reason(f"must first finish {counted(others, 'unit')} of other runs")]


def _missing_features(demand: Demand, has: Capabilities) -> Iterator[str]:
    requires = demand.spec.requires
    work = demand.spec.work
    tags = [f'"{tag}"' for tag in requires.tags if tag not in has.tags]
    if len(tags) == 1:
        yield f"lacks the tag {tags[0]}"
    elif tags:
        yield f"lacks the tags {listed(tags)}"
    yield from _other_platform(requires.arch, has.arch)
    yield from _other_platform(requires.os, has.os)
    # A cluster's GPUs are on some of its nodes only.
    if requires.gpu is False and has.gpus and not has.kind.elastic:
        yield "has a GPU, and the task asks for a host without one"
    if work.type and work.type not in has.task_types:
        yield f'lacks the task type "{work.type}"'
    if work.environment.python and not has.builds_python:
        yield "can't build Python environments"
    if work.environment.conda and not has.builds_conda:
        if has.cluster:
            yield "can't build conda environments (on a cluster, activate one in `environment.setup`)"
        else:
            yield "can't build conda environments (its worker needs micromamba or conda, and a recent simweb)"
    if work.results and not has.takes_results:
        yield "has a worker that is too old to take `results`; upgrade it"
    elif work.watched and not has.watches_results:
        yield "has a worker that is too old to give `stop_when` live `results`; upgrade it"
    if work.secrets and has.cluster:
        yield "is a cluster, and so is never given `secrets`: its jobs' files lie on a shared disk"
    elif work.secrets and not has.masks_secrets:
        yield "has a worker that is too old to be given `secrets`; upgrade it"
    if work.environment.has_image and not has.container_runtime:
        yield "has no container runtime (Apptainer, Podman or Docker)"
    elif work.environment.build and not has.builds_images:
        needs = "buildah, Podman or Docker, and a recent simweb"
        if has.container_runtime == "kubernetes":
            needs = f'"registry" in its cluster file, {needs}'
        yield f"can't build images (its worker needs {needs})"
    if demand.resources.nodes > 1 and not has.kind.several_nodes:
        what = "gives a unit one node, so it is" if has.kind.elastic else "is one machine,"
        yield f"{what} not a cluster that could give {demand.resources.nodes} nodes"


def _other_platform(wanted: str, actual: str) -> Iterator[str]:
    if not wanted or _usual_name(wanted) == _usual_name(actual):
        return
    if actual:
        yield f"is {actual}, not {wanted}"
    else:
        yield f"is not known to be {wanted}"


def _usual_name(platform: str) -> str:
    return _PLATFORM_SYNONYMS.get(platform.lower(), platform.lower())


def _path_reasons(path: str, has: Capabilities) -> Iterator[Reason]:
    if not has.mounts:
        yield Reason(f"offers data nowhere, so not {path}", lasting=True)
    elif not any(f"{path}/".startswith(f"{root.rstrip('/')}/") for root in has.mounts):
        yield Reason(f"offers data only under {listed(has.mounts)}, so not {path}", lasting=True)
    elif path not in has.paths:
        yield Reason(f"has not yet said whether it has {path}")
    elif not has.paths[path]:
        yield Reason(f"lacks {path}")


def _describe_shortage(shortage: Shortage, need: Need, free: FreeCapacity) -> str:
    total = free.total
    if shortage == "units":
        return f"is at its limit of {counted(free.max_units or 0, total.kind.slot_noun)} at once"
    if shortage == "cpus":
        cpus = max(0, round(free.cpus, 3))
        return f"has {cpus:g} of {counted(total.cpus, 'CPU')} free, not {need.cpus:g}"
    if shortage == "memory":
        wanted, left = _sizes(free.memory_to_book(need), max(0, free.memory))
        if need.learned:
            wanted += " (learned)"
        return f"has {left} of memory free, not {wanted}"
    if shortage == "scratch":
        wanted, left = _sizes(need.scratch, max(0, free.scratch))
        return f"has {left} of scratch free, not {wanted}"
    if need.vram:
        most_first = sorted(map(free.vram_left, total.gpus), reverse=True)
        wanted, left = _sizes(need.vram, most_first[need.gpus - 1])
        return f"has {left} of VRAM free, not {wanted}"
    text = f"has {len(free.free_gpus(need))} of {counted(len(total.gpus), 'GPU')} free, not {need.gpus}"
    if others := sum(map(taken_by_others, total.gpus)):
        text += f" (other programs use {others})"
    return text


def _sizes(first: int, second: int) -> tuple[str, str]:
    """Two sizes, in enough detail to tell them apart."""
    if format_size(first) == format_size(second):
        return f"{first:,} B", f"{second:,} B"
    return format_size(first), format_size(second)
