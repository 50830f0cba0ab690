"""What is free on a host."""

from collections.abc import Iterable
from copy import copy
from typing import Literal, NamedTuple

from runs.core.placement.types import Demand
from workers.protocol.capabilities import Capabilities, Gpu
from workers.protocol.orders import Grant

# Fractions of a CPU don't add up exactly.
EPSILON = 1e-6
# The most jobs on a cluster whose file sets no limit. A sweep must not flood its queue.
CLUSTER_JOBS = 1000

Shortage = Literal["units", "cpus", "memory", "scratch", "gpus"]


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
        return cls(
            cpus=asked.cpus,
            memory=asked.memory or demand.learned_memory or 0,
            learned=not asked.memory,
            gpus=asked.gpus,
            vram=asked.vram or 0,
            scratch=asked.scratch or 0,
        )


class Share(NamedTuple):
    """The part of a grant that is booked."""

    cpus: float
    memory: int
    gpus: list[str]
    vram: int
    scratch: int


class FreeCapacity:
    """A host's CPUs, memory, scratch and GPUs, less what is booked. An elastic host counts only units."""

    def __init__(self, capabilities: Capabilities, grants: Iterable[Grant] = ()) -> None:
        self.total = capabilities
        self.elastic = capabilities.kind.elastic
        self.cpus = capabilities.cpus
        self.memory = capabilities.memory
        self.scratch = capabilities.scratch
        self.max_units = capabilities.max_units
        if self.elastic and self.max_units is None:
            self.max_units = CLUSTER_JOBS
        self.booked_units = 0
        self._whole_gpus: dict[str, int] = {}  # GPU to the number of leases that hold all of it
        self._booked_vram: dict[str, int] = {}  # GPU to the bytes booked by leases that share it
        for grant in grants:
            self.book(grant)

    def copy(self) -> "FreeCapacity":
        other = copy(self)
        other._whole_gpus = dict(self._whole_gpus)
        other._booked_vram = dict(self._booked_vram)
        return other

    def book(self, share: Share | Grant) -> None:
        self._add(share, 1)

    def release(self, share: Share | Grant) -> None:
        self._add(share, -1)

    def _add(self, share: Share | Grant, sign: int) -> None:
        self.booked_units += sign
        if self.elastic:
            return
        self.cpus -= sign * share.cpus
        self.memory -= sign * share.memory
        self.scratch -= sign * share.scratch
        for gpu in share.gpus:
            if share.vram:
                self._booked_vram[gpu] = self._booked_vram.get(gpu, 0) + sign * share.vram
            else:
                self._whole_gpus[gpu] = self._whole_gpus.get(gpu, 0) + sign

    def lacks(self, need: Need) -> list[Shortage]:
        """What there is too little of, just now. A total of 0 is unknown, and limits nothing."""
        shortages: list[Shortage] = []
        if self.max_units is not None and self.booked_units >= self.max_units:
            shortages.append("units")
        if self.elastic:
            return shortages
        if need.cpus > self.cpus + EPSILON:
            shortages.append("cpus")
        if need.memory and self.total.memory and self.memory_to_book(need) > self.memory:
            shortages.append("memory")
        if need.scratch and self.total.scratch and need.scratch > self.scratch:
            shortages.append("scratch")
        if need.gpus and len(self.free_gpus(need)) < need.gpus:
            shortages.append("gpus")
        return shortages

    def share_for(self, need: Need) -> Share:
        if not need.gpus:
            gpus = []
        elif self.elastic:
            # The cluster's scheduler picks the devices, so only their number matters.
            gpus = [str(number) for number in range(need.gpus)]
        else:
            gpus = [gpu.id for gpu in self.free_gpus(need)[: need.gpus]]
        memory = self.memory_to_book(need)
        return Share(cpus=need.cpus, memory=memory, gpus=gpus, vram=need.vram, scratch=need.scratch)

    def memory_to_book(self, need: Need) -> int:
        if not need.learned:
            return need.memory
        if self.elastic:
            # A batch scheduler would enforce the figure, and a guess must not fail a unit.
            return 0
        return min(need.memory, self.total.memory or need.memory)

    def free_gpus(self, need: Need) -> list[Gpu]:
        """Best first: shares are packed together, to keep whole GPUs free."""
        if need.vram:
            large_enough = [gpu for gpu in self.total.gpus if self.vram_left(gpu) >= need.vram]
            return sorted(large_enough, key=self.vram_left)
        idle = [gpu for gpu in self.total.gpus if self._is_idle(gpu)]
        return sorted(idle, key=lambda gpu: -gpu.free_vram)

    def _is_idle(self, gpu: Gpu) -> bool:
        if self._whole_gpus.get(gpu.id) or self._booked_vram.get(gpu.id):
            return False
        return not taken_by_others(gpu)

    def vram_left(self, gpu: Gpu) -> int:
        if self._whole_gpus.get(gpu.id):
            return 0
        return max(0, gpu.free_vram - self._booked_vram.get(gpu.id, 0))

    def slots(self, need: Need) -> int:
        """How many such units the host runs at once, when it has nothing else."""
        bounds = []
        if self.max_units is not None:
            bounds.append(self.max_units)
        if self.elastic:
            return min(bounds)
        bounds.append(int(self.total.cpus / need.cpus + EPSILON))
        memory = self.memory_to_book(need)
        if memory and self.total.memory:
            bounds.append(self.total.memory // memory)
        if need.scratch and self.total.scratch:
            bounds.append(self.total.scratch // need.scratch)
        if need.gpus:
            bounds.append(self._gpu_slots(need) // need.gpus)
        return min(bounds)

    def _gpu_slots(self, need: Need) -> int:
        if not need.vram:
            return len(self.total.gpus)
        return sum(gpu.vram // need.vram for gpu in self.total.gpus)


def taken_by_others(gpu: Gpu) -> bool:
    """A desktop always uses a little of a GPU. One that is half full is someone's job."""
    return gpu.free_vram < gpu.vram / 2
