"""Which GPUs a host offers. The driver is a stand-in, with the errors and constants of NVIDIA's bindings."""

import os
from dataclasses import dataclass
from types import SimpleNamespace

import pynvml
import pytest

from workers.local.machine import gpus
from workers.local.machine.probe import gpu_tags

GIB = 1024**3
LOST = pynvml.NVML_ERROR_GPU_IS_LOST
FORBIDDEN = pynvml.NVML_ERROR_NO_PERMISSION
UNSUPPORTED = pynvml.NVML_ERROR_NOT_SUPPORTED
EMPTY = pynvml.NVML_ERROR_NOT_FOUND


@dataclass
class Device:
    uuid: str
    memory: object = 24.0  # in GiB, or an error's code
    slices: list | None = None


def answer(value):
    if isinstance(value, int):
        raise pynvml.NVMLError(value)
    return value


class Nvml:
    def __init__(self, *devices):
        self.devices = devices

    def __getattr__(self, name):
        assert not name.startswith("nvml"), name
        return getattr(pynvml, name)

    def nvmlDeviceGetCount(self):
        return len(self.devices)

    def nvmlDeviceGetHandleByIndex(self, index):
        return answer(dict(enumerate(self.devices)).get(index, pynvml.NVML_ERROR_INVALID_ARGUMENT))

    def nvmlDeviceGetHandleByUUID(self, uuid):
        slices = [one for device in self.devices for one in device.slices or () if isinstance(one, Device)]
        return answer(next((one for one in slices if one.uuid == uuid), EMPTY))

    def nvmlDeviceGetUUID(self, device):
        return device.uuid

    def nvmlDeviceGetName(self, device):
        return "Model"

    def nvmlDeviceGetMigMode(self, device):
        return answer(UNSUPPORTED if device.slices is None else [1, 1])

    def nvmlDeviceGetMaxMigDeviceCount(self, device):
        return len(device.slices)

    def nvmlDeviceGetMigDeviceHandleByIndex(self, device, index):
        return answer(device.slices[index])

    def nvmlDeviceGetMemoryInfo(self, device):
        return SimpleNamespace(total=int(answer(device.memory) * GIB), used=10 * GIB)

    def nvmlDeviceGetComputeRunningProcesses(self, device):
        return [
            SimpleNamespace(pid=os.getpid(), usedGpuMemory=6 * GIB),
            SimpleNamespace(pid=1, usedGpuMemory=4 * GIB),
        ]


@pytest.fixture(autouse=True)
def nothing_said_yet():
    gpus._warn_once.cache_clear()


def probe(*devices, visible=None):
    environ = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    return gpus.probe_gpus(Nvml(*devices), environ, {os.getpid()})


@pytest.mark.parametrize(
    ("visible", "ids"),
    [(None, ["0", "2", "3"]), ("3,2", ["3", "2"]), ("", []), ("2,-1,3", ["2"]), ("GPU-c", ["GPU-c"])],
)
def test_only_visible_working_gpus_are_offered_less_what_other_programs_use(visible, ids):
    found = probe(Device("GPU-aa"), LOST, Device("GPU-cc"), Device("GPU-dd"), visible=visible)
    assert [(gpu.id, gpu.free_vram) for gpu in found] == [(id, 20 * GIB) for id in ids]
    assert ("cuda-24gb" in gpu_tags(found), "cuda-32gb" in gpu_tags(found)) == (bool(ids), False)


@pytest.mark.parametrize(
    ("device", "visible", "said"),
    [
        (LOST, None, "GPU 0: GPU is lost"),
        (Device("GPU-a", memory=LOST), None, "GPU 0: GPU is lost"),
        (Device("GPU-a"), "GPU-b", "GPU GPU-b: no GPU that answers has this UUID"),
        (Device("GPU-a", slices=[EMPTY]), "0", "GPU 0: it is in MIG mode"),
    ],
)
def test_the_log_says_once_why_a_gpu_is_left_out(caplog, device, visible, said):
    assert probe(device, visible=visible) == probe(device, visible=visible) == []
    (message,) = caplog.messages
    assert message.startswith(f"Not offering {said}")


def test_a_gpu_with_unified_memory_has_the_machines(caplog):
    (gpu,) = probe(Device("GPU-a", memory=UNSUPPORTED))
    assert gpu.vram == gpu.free_vram == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert "no memory of its own" in caplog.text


def test_a_gpu_that_hides_its_memory_is_offered_with_no_size(caplog):
    found = probe(Device("GPU-a", memory=FORBIDDEN))
    assert [(gpu.id, gpu.vram) for gpu in found] == [("0", 0)]
    assert gpu_tags(found) == ["cuda"] and "won't tell its memory" in caplog.text


@pytest.mark.parametrize(
    ("visible", "sizes"),
    [
        (None, {"MIG-x": 20, "MIG-y": 40, "GPU-b": 24}),
        ("0,MIG-y", {"MIG-x": 20, "MIG-y": 40}),
        ("MIG-y", {"MIG-y": 40}),
    ],
)
def test_a_partitioned_gpu_is_offered_as_its_slices(visible, sizes):
    slices = [Device("MIG-x", 20.0), EMPTY, FORBIDDEN, Device("MIG-y", 40.0)]
    found = probe(Device("GPU-a", FORBIDDEN, slices), Device("GPU-b"), visible=visible)
    assert [(gpu.id, gpu.vram / GIB) for gpu in found] == list(sizes.items())


def test_beside_a_forbidden_gpu_the_others_go_by_uuid_since_cuda_does_not_count_it():
    assert [gpu.id for gpu in probe(FORBIDDEN, Device("GPU-b"))] == ["GPU-b"]
