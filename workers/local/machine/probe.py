"""Finds what this machine can offer: only the worker's share of it, where it has been given one."""

import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from workers.local.keeper.processes import number_after, read
from workers.local.machine import cgroups
from workers.local.machine.gpus import load_nvml, probe_gpus, stated_gpus
from workers.protocol import RELEASE
from workers.protocol.capabilities import Capabilities, Gpu
from workers.settings import CONTAINER_RUNTIMES, CannotStart, Settings
from workers.units.containers.builders import has_docker_engine

# A tag, and the program on the PATH that earns it.
PROGRAM_TAGS = {name: name for name in ("python3", "R", "julia", "octave", "matlab", "gcc", "gfortran")}
PROGRAM_TAGS |= {"mpi": "mpirun", "ngspice": "ngspice", "nvcc": "nvcc"}
VRAM_TAGS = (8, 12, 16, 24, 32, 40, 48, 80)
_JOB_CPUS = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
    "NSLOTS",
)


def cpu_share(environ: Mapping[str, str]) -> float:
    granted = next((int(environ[name]) for name in _JOB_CPUS if environ.get(name, "").isdigit()), None)
    return min(share for share in (len(os.sched_getaffinity(0)), cgroups.cpu_limit(), granted) if share)


def memory_share(environ: Mapping[str, str]) -> int:
    total = number_after(b"MemTotal:", read("/proc/meminfo")) * 1024
    return min(share for share in (total, cgroups.memory_limit(), _slurm_memory(environ)) if share)


def _slurm_memory(environ: Mapping[str, str]) -> int | None:
    """What the job was granted, for a worker that runs inside one. Slurm counts in MiB."""
    per_node = environ.get("SLURM_MEM_PER_NODE", "")
    if per_node.isdigit():
        return int(per_node) * 1024**2
    per_cpu = environ.get("SLURM_MEM_PER_CPU", "")
    if per_cpu.isdigit():
        return int(int(per_cpu) * cpu_share(environ) * 1024**2)
    return None


def cpu_model() -> str:
    for line in read("/proc/cpuinfo").decode(errors="replace").splitlines():
        label, _, value = line.partition(":")
        if label.strip() in ("model name", "cpu", "Hardware"):
            return value.strip()
    return platform.machine()


def os_release() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return platform.system()


def gpu_tags(gpus: list[Gpu]) -> list[str]:
    """`cuda-24gb` means a GPU of at least that size as it is sold, which is a little more than it reports."""
    if not gpus:
        return []
    largest = max(gpu.vram for gpu in gpus)
    return ["cuda", *(f"cuda-{size}gb" for size in VRAM_TAGS if largest >= size * 0.97e9)]


def container_runtime(settings: Settings, environ: Mapping[str, str]) -> str:
    if settings.container_runtime == "none":
        return ""
    usable = [name for name in CONTAINER_RUNTIMES if name != "docker" or has_docker_engine(environ)]
    names = [settings.container_runtime] if settings.container_runtime else usable
    found = next((name for name in names if shutil.which(name, path=environ.get("PATH"))), "")
    if settings.container_runtime and not found:
        raise CannotStart(f"--container-runtime: {settings.container_runtime} is not on the PATH")
    return found


def is_offered(path: str, mounts: Sequence[str]) -> bool:
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(mount)) for mount in mounts) and os.path.exists(path)


class _Ticks(NamedTuple):
    total: int
    idle: int


class Probe:
    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self._settings = settings
        self._environ = environ
        self._nvml = load_nvml() if settings.gpus is None else None
        self._ticks = _Ticks(total=0, idle=0)
        programs = [tag for tag, name in PROGRAM_TAGS.items() if shutil.which(name, path=environ.get("PATH"))]
        self.fixed = Capabilities(
            cpus=settings.cpus or cpu_share(environ),
            memory=settings.memory or memory_share(environ),
            gpus=stated_gpus(settings.gpus or (), environ),
            max_units=settings.max_units,
            arch=platform.machine(),
            os=platform.system().lower(),
            os_release=os_release(),
            cpu_model=cpu_model(),
            tags=[*settings.tags, *programs],
            aliases=list(settings.aliases),
            mounts=list(settings.mounts),
            container_runtime=container_runtime(settings, environ),
            version=RELEASE,
        )

    def capabilities(self, check_paths: Sequence[str], keepers: set[int]) -> Capabilities:
        gpus = probe_gpus(self._nvml, self._environ, keepers) if self._nvml else self.fixed.gpus
        return self.fixed.model_copy(
            update={
                "gpus": gpus,
                "tags": sorted({*self.fixed.tags, *gpu_tags(gpus)}),
                "paths": {path: is_offered(path, self._settings.mounts) for path in check_paths},
            }
        )

    def load(self) -> float | None:
        """How many of the machine's CPUs were busy since the last call."""
        ticks = [int(word) for word in read("/proc/stat").partition(b"\n")[0].split()[1:9]]
        before = self._ticks
        now = self._ticks = _Ticks(total=sum(ticks), idle=sum(ticks[3:5]))  # idle, and waiting for a disk
        if not before.total or now.total <= before.total:
            return None
        idle_share = (now.idle - before.idle) / (now.total - before.total)
        return round((1 - idle_share) * (os.cpu_count() or 1), 2)

    def memory_used(self) -> int:
        text = read("/proc/meminfo")
        return (number_after(b"MemTotal:", text) - number_after(b"MemAvailable:", text)) * 1024
