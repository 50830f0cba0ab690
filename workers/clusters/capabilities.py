"""What a cluster advertises to the server."""

from workers.clusters.jobs.submitting import DEFAULT_JOBS
from workers.clusters.login_node import LoginNode
from workers.protocol import RELEASE
from workers.protocol.capabilities import Capabilities, Cluster, Gpu
from workers.settings import CannotStart, Settings
from workers.units.containers.builders import find_builder

# With no limit in the file, the scheduler is left to refuse what is too large.
UNKNOWN_CPUS = 1024


def refuse_local_settings(settings: Settings) -> None:
    for name in ("cpus", "memory", "gpus", "scratch", "run_as", "cgroup", "apptainer_userns"):
        if getattr(settings, name):
            flag = "--" + {"gpus": "gpu"}.get(name, name).replace("_", "-")
            raise CannotStart(f"{flag} is for this machine; a cluster's limits and folder go in its file")


def capabilities_of(login_node: LoginNode, settings: Settings, paths: dict[str, bool]) -> Capabilities:
    cluster = login_node.cluster
    limits = cluster.limits
    info = login_node.found  # None until the first login
    plain = cluster.scheduler == "none"
    cpus = limits.cpus or UNKNOWN_CPUS
    memory = limits.memory
    units = limits.jobs or DEFAULT_JOBS
    if plain and info:
        cpus = limits.cpus or info.cpus
        memory = limits.memory or info.memory
        # Few wait here, so that under `overflow` the rest can still go to other hosts.
        units = limits.jobs or 2 * cpus
    if pack := cluster.pack:
        # Packed units are not jobs, and the ledger must not run dry between two polls.
        units = max(units, DEFAULT_JOBS, 2 * pack.cpus * pack.allocations)
    # Work that didn't ask for the cluster must not overflow to one that turns out to lack what it needs.
    runtime = cluster.container_runtime or ("" if cluster.overflow else "apptainer")
    builds_python = not cluster.overflow if cluster.builds_python is None else cluster.builds_python
    return Capabilities(
        cpus=cpus,
        memory=memory,
        gpus=[Gpu(id=str(number)) for number in range(limits.gpus)],
        max_units=settings.max_units or units,
        arch=info.arch if info else "",
        os=info.os if info else "",
        os_release=info.os_release if info else "",
        tags=sorted({*cluster.tags, *settings.tags}),
        aliases=list(settings.aliases),
        mounts=list(settings.mounts),
        paths=paths,
        container_runtime=runtime,
        builds_python=builds_python,
        builds_images=cluster.builds_images and bool(find_builder(login_node.environ)),
        restores_working_trees=True,
        takes_results=True,
        watches_results=True,
        memory_enforcement="" if plain else "scheduler",
        cluster=Cluster(scheduler=cluster.scheduler, overflow=cluster.overflow, max_time=limits.time),
        version=RELEASE,
    )
