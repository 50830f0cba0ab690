"""This host's NVIDIA GPUs, through NVML."""

import ctypes
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from workers.local.keeper.processes import stat_fields
from workers.protocol.capabilities import Gpu
from workers.settings import CannotStart

log = logging.getLogger(__name__)

# Free VRAM is told in steps, or its every flicker would change the host's capabilities.
VRAM_STEP = 64 * 1024**2


def load_nvml() -> Any:
    """The NVML bindings, started; or None on a host without NVIDIA's driver, which is spared their memory."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        log.warning("Offering no GPU, since NVML won't start: %s", error)
        return None
    return pynvml


def visible_ids(environ: Mapping[str, str]) -> list[str] | None:
    """What CUDA_VISIBLE_DEVICES names, up to its first invalid entry as CUDA reads it; None if unset."""
    if "CUDA_VISIBLE_DEVICES" not in environ:
        return None
    ids: list[str] = []
    for word in environ["CUDA_VISIBLE_DEVICES"].replace(" ", "").split(","):
        if word in ids or not (word.isdigit() or word.startswith(("GPU-", "MIG-"))):
            break
        ids.append(word)
    return ids


def stated_gpus(sizes: tuple[int, ...], environ: Mapping[str, str]) -> list[Gpu]:
    ids = visible_ids(environ)
    if ids is None:
        ids = [str(number) for number in range(len(sizes))]
    if len(ids) < len(sizes):
        raise CannotStart(f"--gpu is given {len(sizes)} time(s), but CUDA_VISIBLE_DEVICES allows {len(ids)}")
    return [Gpu(id=id, vram=size, free_vram=size) for id, size in zip(ids, sizes, strict=False)]


def probe_gpus(nvml: Any, environ: Mapping[str, str], keepers: set[int]) -> list[Gpu]:
    """A GPU that has stopped answering is left out. What descendants of `keepers` use counts as free."""
    ids = visible_ids(environ)
    gpus = []
    with suppress(nvml.NVMLError):
        for id in map(str, range(nvml.nvmlDeviceGetCount())) if ids is None else ids:
            with suppress(nvml.NVMLError, StopIteration):
                gpus.append(_describe(nvml, id, keepers))
    return gpus


def _describe(nvml: Any, id: str, keepers: set[int]) -> Gpu:
    if id.isdigit():
        handle = nvml.nvmlDeviceGetHandleByIndex(int(id))
    elif id.startswith("MIG-"):
        handle = nvml.nvmlDeviceGetHandleByUUID(id)
    else:
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        handle = next(one for one in handles if nvml.nvmlDeviceGetUUID(one).startswith(id))
    memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    others = memory.used
    with suppress(nvml.NVMLError):
        users = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        others -= sum(user.usedGpuMemory or 0 for user in users if _descends_from(user.pid, keepers))
    free = memory.total - max(others, 0) // VRAM_STEP * VRAM_STEP
    return Gpu(id=id, model=nvml.nvmlDeviceGetName(handle), vram=memory.total, free_vram=free)


def _descends_from(pid: int, ancestors: set[int]) -> bool:
    while pid > 1 and pid not in ancestors and pid != os.getpid():
        fields = stat_fields(pid)
        pid = int(fields[1]) if fields else 0
    return pid > 1
