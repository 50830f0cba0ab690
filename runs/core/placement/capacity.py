"""What is free on a host."""

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

from runs.core.placement.types import Demand
from workers.protocol.capabilities import Capabilities, Gpu
from workers.protocol.orders import Grant

# Fractions of a CPU don't add up exactly.
EPSILON = 1e-6
# The most jobs on a cluster whose file sets no limit. A sweep must not flood its queue.
CLUSTER_JOBS = 1000


class Need(NamedTuple):
    """The size of a unit."""

    cpus: float
    memory: int
    learned: bool  # the memory is a learned figure, which is booked only as far as a host has it
    gpus: int
    vram: int
    scratch: int

    @classmethod
    def of(cls, demand: Demand) -> "Need":
        asked = demand.resources
        memory = asked.memory or demand.learned_memory or 0
        return cls(asked.cpus, memory, not asked.memory, asked.gpus, asked.vram or 0, asked.scratch or 0)


class Share(NamedTuple):
    """The part of a grant that is booked."""

    cpus: float
    memory: int
    gpus: list[str]
    vram: int
    scratch: int


class Ledger:
    def __init__(self, capabilities: Capabilities, grants: Iterable[Grant] = ()) -> None:
        self.has = capabilities
        self.cpus = capabilities.cpus
        self.memory = capabilities.memory
        self.scratch = capabilities.scratch
        self.most_units = capabilities.max_units
        if capabilities.cluster and self.most_units is None:
            self.most_units = CLUSTER_JOBS
        self.units = 0
        self._whole: dict[str, int] = {}  # GPU to the leases that hold all of it
        self._shared: dict[str, int] = {}  # GPU to the bytes booked on it
        for grant in grants:
            self.book(grant)

    def copy(self) -> "Ledger":
        other = copy(self)
        other._whole, other._shared = dict(self._whole), dict(self._shared)
        return other

    def book(self, share: Share | Grant, times: int = 1) -> None:
        self.units += times
        if self.has.cluster:
            return
        self.cpus -= times * share.cpus
        self.memory -= times * share.memory
        self.scratch -= times * share.scratch
        booked = self._shared if share.vram else self._whole
        for gpu in share.gpus:
            booked[gpu] = booked.get(gpu, 0) + times * (share.vram or 1)

    def release(self, share: Share | Grant) -> None:
        self.book(share, -1)

    def lacks(self, need: Need) -> list[str]:
        """What there is too little of, just now."""
        lacking = ["units"] if self.most_units is not None and self.units >= self.most_units else []
        if self.has.cluster:
            return lacking
        if need.cpus > self.cpus + EPSILON:
            lacking.append("cpus")
        if need.memory and self.has.memory and self.booked_memory(need) > self.memory:
            lacking.append("memory")
        if need.scratch and self.has.scratch and need.scratch > self.scratch:
            lacking.append("scratch")
        if need.gpus and len(self.free_gpus(need)) < need.gpus:
            lacking.append("gpus")
        return lacking

    def share(self, need: Need) -> Share:
        if self.has.cluster:
            gpus = [str(number) for number in range(need.gpus)]
        else:
            gpus = [gpu.id for gpu in self.free_gpus(need)[: need.gpus]] if need.gpus else []
        return Share(need.cpus, self.booked_memory(need), gpus, need.vram, need.scratch)

    def booked_memory(self, need: Need) -> int:
        if not need.learned:
            return need.memory
        # A batch scheduler would enforce the figure, and a guess must not fail a unit.
        return 0 if self.has.cluster else min(need.memory, self.has.memory or need.memory)

    def free_gpus(self, need: Need) -> list[Gpu]:
        """Best first: shares are packed together, to keep whole GPUs free."""
        if need.vram:
            return sorted(
                (gpu for gpu in self.has.gpus if self.vram_left(gpu) >= need.vram), key=self.vram_left
            )
        unused = [
            gpu for gpu in self.has.gpus if not self._whole.get(gpu.id) and not self._shared.get(gpu.id)
        ]
        return sorted((gpu for gpu in unused if not taken_by_others(gpu)), key=lambda gpu: -gpu.free_vram)

    def vram_left(self, gpu: Gpu) -> int:
        return 0 if self._whole.get(gpu.id) else max(0, gpu.free_vram - self._shared.get(gpu.id, 0))

    def slots(self, need: Need) -> int:
        """How many such units the host runs at once, when it has nothing else."""
        has = self.has
        bounds = [] if self.most_units is None else [self.most_units]
        if not has.cluster:
            bounds.append(int(has.cpus / need.cpus + EPSILON))
            sizes = ((has.memory, self.booked_memory(need)), (has.scratch, need.scratch))
            bounds += [total // each for total, each in sizes if total and each]
            if need.gpus:
                bounds.append(sum(gpu.vram // need.vram if need.vram else 1 for gpu in has.gpus) // need.gpus)
        return min(bounds)


def taken_by_others(gpu: Gpu) -> bool:
    """A desktop always uses a little of a GPU. One that is half full is someone's job."""
    return gpu.free_vram < gpu.vram / 2
