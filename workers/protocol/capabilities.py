"""What a host advertises. Sizes are bytes and times are seconds."""

from typing import Any

from workers.protocol.host_kinds import (
    BATCH_CLUSTER,
    KUBERNETES,
    MACHINE,
    OVERFLOW_CLUSTER,
    OVERFLOW_KUBERNETES,
    HostKind,
)
from workers.protocol.message import Message


class Gpu(Message):
    id: str  # as CUDA_VISIBLE_DEVICES takes it
    model: str = ""
    vram: int = 0  # 0 on a cluster, where it is unknown
    free_vram: int = 0  # less what other programs use; simweb's own units don't count


class TaskType(Message):
    """A plugin's task type. The server checks workflows against this and never imports the plugin."""

    version: str = ""
    description: str = ""
    settings_schema: dict[str, Any] = {}
    inputs: list[str] = []  # the names that the task's `inputs` must give
    outputs: list[str] = []  # the folders that it writes
    resources: dict[str, str] = {}  # defaults, written as in a workflow
    parallel: bool = False  # count, compute and merge, rather than one command


class Cluster(Message):
    """On a cluster, `cpus`, `memory` and `gpus` bound each job, and only `max_units` bounds their sum."""

    scheduler: str
    overflow: bool = False
    max_time: float | None = None


class Capabilities(Message):
    cpus: float = 1
    memory: int = 0  # 0 is unknown, and limits nothing
    scratch: int = 0  # likewise
    gpus: list[Gpu] = []
    max_units: int | None = None
    arch: str = ""
    os: str = ""
    os_release: str = ""
    cpu_model: str = ""
    tags: list[str] = []
    aliases: list[str] = []
    mounts: list[str] = ["/"]  # the roots under which it offers data
    paths: dict[str, bool] = {}  # whether each of `Reply.check_paths` exists
    task_types: dict[str, TaskType] = {}
    builds_python: bool = False  # `environment.python`
    builds_conda: bool = False  # `environment.conda`
    builds_images: bool = False  # `environment.build`
    restores_working_trees: bool = False  # `Lease.working_trees`
    takes_results: bool = False  # `results`
    masks_secrets: bool = False  # `secrets`
    watches_results: bool = False  # `Work.watched`
    shares_slots: bool = False  # `Lease.slot`
    container_runtime: str = ""  # `environment.image`
    memory_enforcement: str = ""  # "cgroup", "watch" or "scheduler"
    cluster: Cluster | None = None
    version: str = ""

    @property
    def kind(self) -> HostKind:
        if self.cluster is None:
            return MACHINE
        if self.cluster.scheduler == "kubernetes":
            return OVERFLOW_KUBERNETES if self.cluster.overflow else KUBERNETES
        if self.cluster.overflow:
            return OVERFLOW_CLUSTER
        return BATCH_CLUSTER

    @property
    def max_time(self) -> float | None:
        """The longest `time` that a unit may ask for."""
        return self.cluster.max_time if self.cluster else None
