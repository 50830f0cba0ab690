"""This host's NVIDIA GPUs, through NVML."""

import ctypes
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from workers.local.keeper.processes import number_after, read, stat_fields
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
    """What descendants of `keepers` use counts as free. The log says why any GPU is left out."""
    ids = visible_ids(environ)
    if ids is None:
        try:
            ids = _all_ids(nvml)
        except nvml.NVMLError as error:
            _warn_once(f"Offering no GPU, since NVML can't list them: {error}")
            return []
    gpus: dict[str, Gpu] = {}
    for id in ids:
        try:
            for name, handle in _devices(nvml, id).items():
                gpus[name] = _describe(nvml, name, handle, keepers)
        except (nvml.NVMLError, LookupError) as error:
            _warn_once(f"Not offering GPU {id}: {error}")
    return list(gpus.values())


@cache
def _warn_once(message: str) -> None:
    """GPUs are probed every few seconds."""
    log.warning("%s", message)


def _all_ids(nvml: Any) -> list[str]:
    """Numbers; or UUIDs where CUDA would count otherwise, as it skips GPUs that it can't use whole."""
    handles = {}
    counts_otherwise = False
    for number in range(nvml.nvmlDeviceGetCount()):
        try:
            handles[str(number)] = handle = nvml.nvmlDeviceGetHandleByIndex(number)
            counts_otherwise |= _is_partitioned(nvml, handle)
        except nvml.NVMLError as error:
            _warn_once(f"Not offering GPU {number}: {error}")
            counts_otherwise |= error.value == nvml.NVML_ERROR_NO_PERMISSION
    if counts_otherwise:
        return [nvml.nvmlDeviceGetUUID(handle) for handle in handles.values()]
    return list(handles)


def _devices(nvml: Any, id: str) -> dict[str, Any]:
    """Handles by id: the GPU's own, or under MIG those of its slices, since only they can compute."""
    if id.startswith("MIG-"):
        return {id: nvml.nvmlDeviceGetHandleByUUID(id)}
    handle = _handle_of(nvml, id)
    if not _is_partitioned(nvml, handle):
        return {id: handle}
    slices = {}
    for number in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(nvml.NVMLError):  # an empty place, or a slice that is someone else's
            one = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, number)
            slices[nvml.nvmlDeviceGetUUID(one)] = one
    if not slices:
        raise LookupError("it is in MIG mode, and has no slice that this user may use")
    return slices


def _handle_of(nvml: Any, id: str) -> Any:
    if id.isdigit():
        return nvml.nvmlDeviceGetHandleByIndex(int(id))
    for number in range(nvml.nvmlDeviceGetCount()):
        with suppress(nvml.NVMLError):
            handle = nvml.nvmlDeviceGetHandleByIndex(number)
            if nvml.nvmlDeviceGetUUID(handle).startswith(id):  # CUDA takes the start of a UUID too
                return handle
    raise LookupError("no GPU that answers has this UUID")


def _is_partitioned(nvml: Any, handle: Any) -> bool:
    try:
        current, _ = nvml.nvmlDeviceGetMigMode(handle)
    except nvml.NVMLError:  # most GPUs, and old drivers, know no MIG
        return False
    return bool(current == nvml.NVML_DEVICE_MIG_ENABLE)


def _describe(nvml: Any, id: str, handle: Any, keepers: set[int]) -> Gpu:
    model = nvml.nvmlDeviceGetName(handle)
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_NOT_SUPPORTED:
            _warn_once(f"GPU {id} reports no memory of its own, so the machine's counts as its VRAM.")
            total = number_after(b"MemTotal:", read("/proc/meminfo")) * 1024
            return Gpu(id=id, model=model, vram=total, free_vram=total)
        if error.value == nvml.NVML_ERROR_NO_PERMISSION:
            _warn_once(f"GPU {id} won't tell its memory, so tasks with `vram` won't get it. See --gpu.")
            return Gpu(id=id, model=model)
        raise
    others = memory.used
    with suppress(nvml.NVMLError):
        users = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        others -= sum(user.usedGpuMemory or 0 for user in users if _descends_from(user.pid, keepers))
    free = memory.total - max(others, 0) // VRAM_STEP * VRAM_STEP
    return Gpu(id=id, model=model, vram=memory.total, free_vram=free)


def _descends_from(pid: int, ancestors: set[int]) -> bool:
    while pid > 1 and pid not in ancestors and pid != os.getpid():
        fields = stat_fields(pid)
        pid = int(fields[1]) if fields else 0
    return pid > 1
