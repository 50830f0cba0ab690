"""The launcher for Kubernetes. Orders and the watches' news go to one thread, which owns all state."""

import logging
import queue
import resource
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from workers.clusters.capabilities import UNKNOWN_CPUS, refuse_local_settings
from workers.clusters.kubernetes.api import Api
from workers.clusters.kubernetes.config import read_kubernetes_file
from workers.clusters.kubernetes.dispatch import Dispatcher
from workers.clusters.kubernetes.jobs import selectors
from workers.clusters.kubernetes.watching import Watch
from workers.launcher import Services, Status
from workers.link.spool import Recovered
from workers.protocol import RELEASE
from workers.protocol.capabilities import Capabilities, Cluster, Gpu
from workers.protocol.orders import Lease, Peek, Recall, Stop
from workers.protocol.reports import Closed, Released
from workers.units.containers.builders import find_builder

log = logging.getLogger(__name__)

STEP_SECONDS = 0.5
# News that comes this close together is acted on in one step, as a step looks at every unit.
GATHER_SECONDS = 0.02
FIRST_CONTACT_SECONDS = 10


class KubernetesLauncher:
    """The public methods are called from the worker's threads, and the rest runs on its own."""

    def __init__(self, path: Path, services: Services) -> None:
        refuse_local_settings(services.settings)
        self._cluster = read_kubernetes_file(path)
        self.name = self._cluster.name
        self._services = services
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

        api = Api(
            self._cluster.kubernetes, services.environ, _fresh_folder(services.settings.data / "kubernetes")
        )
        self._dispatcher = Dispatcher(api, self._cluster, services, self._inbox.put)
        self._watches = [
            Watch(api, kind, selector, self._dispatcher.jobs, self._inbox.put)
            for kind, selector in selectors(services.instance).items()
        ]
        self._has_tried = threading.Event()
        self._fault = ""
        self._is_closing = False
        _allow_many_connections()

    def recover(self, leases: Sequence[Recovered]) -> None:
        for recovered in leases:
            if not recovered.unsettled():
                self._services.spool.add(Closed(lease=recovered.lease.id))
        self._dispatcher.readmit([recovered for recovered in leases if recovered.unsettled()])
        for work in (self._run, *(watch.run for watch in self._watches)):
            threading.Thread(target=work, name="kubernetes", daemon=True).start()

    def status(self, check_paths: Sequence[str]) -> Status:
        self._services.taker.tidy()
        self._has_tried.wait(FIRST_CONTACT_SECONDS)
        self._has_tried.set()
        return Status(self._capabilities(check_paths), self._trouble())

    def start(self, lease: Lease) -> None:
        self._inbox.put(partial(self._dispatcher.admit, lease))

    def stop(self, order: Stop) -> None:
        self._inbox.put(partial(self._dispatcher.stop, order))

    def recall(self, order: Recall) -> None:
        self._services.spool.add(Released(lease=order.lease, indexes=[]))

    def peek(self, order: Peek) -> None:
        self._inbox.put(partial(self._dispatcher.peek, order))

    def forget(self, lease: str) -> None:
        self._inbox.put(partial(self._dispatcher.forget, lease))

    def shut_down(self, end_units: bool) -> None:
        """As on any cluster, even Ctrl-C leaves the units running."""
        self._is_closing = True
        if end_units and self._dispatcher.held.by_id:
            log.info("Leaving the pods as they are; start the worker again to take them up.")

    def _capabilities(self, check_paths: Sequence[str]) -> Capabilities:
        cluster = self._cluster
        settings = self._services.settings
        limits = cluster.limits
        volumes = list(cluster.kubernetes.volumes)
        mounts = [path for path in volumes if _is_under(path, settings.mounts)]
        mounts += [path for path in settings.mounts if _is_under(path, volumes) and path not in mounts]
        return Capabilities(
            cpus=limits.cpus or UNKNOWN_CPUS,
            memory=limits.memory,
            gpus=[Gpu(id=str(number)) for number in range(limits.gpus)],
            max_units=settings.max_units or limits.jobs,
            arch=cluster.kubernetes.node_selector.get("kubernetes.io/arch", ""),
            os="linux",
            tags=sorted({*cluster.tags, *cluster.kubernetes.tags, *settings.tags}),
            aliases=list(settings.aliases),
            mounts=mounts,
            # Only a pod can look into a volume. A unit whose data isn't there fails by its name.
            paths={path: _is_under(path, mounts) for path in check_paths},
            restores_working_trees=True,
            takes_results=True,
            watches_results=True,
            container_runtime="kubernetes",
            builds_images=bool(cluster.kubernetes.registry and find_builder(self._services.environ)),
            memory_enforcement="scheduler",
            cluster=Cluster(scheduler="kubernetes", overflow=cluster.overflow, max_time=limits.time),
            version=RELEASE,
        )

    def _watch_trouble(self) -> str:
        return next((watch.trouble for watch in self._watches if watch.trouble), "")

    def _trouble(self) -> str:
        if trouble := self._watch_trouble() or self._dispatcher.supply.trouble or self._fault:
            return trouble
        return "" if self._dispatcher.jobs.are_known else "Kubernetes hasn't answered yet"

    def _run(self) -> None:
        pause = 0.0
        while not self._is_closing:
            try:
                self._empty_inbox(pause)
                has_more = self._dispatcher.step(time.monotonic(), is_watching=not self._watch_trouble())
                pause = 0 if has_more else STEP_SECONDS
                self._fault = ""
            except Exception as error:
                pause = STEP_SECONDS
                if not self._fault:
                    log.exception("Following Kubernetes failed")
                self._fault = f"the worker can't follow Kubernetes: {error!r}"
            if self._dispatcher.jobs.are_known or self._watch_trouble():
                self._has_tried.set()

    def _empty_inbox(self, timeout: float) -> None:
        with suppress(queue.Empty):
            self._inbox.get(timeout=timeout)()
            time.sleep(GATHER_SECONDS)
            for _ in range(self._inbox.qsize()):
                self._inbox.get_nowait()()


def _fresh_folder(path: Path) -> str:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(mode=0o700)
    return str(path)


def _is_under(path: str, folders: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def _allow_many_connections() -> None:
    """Each pod takes up to 18 file descriptors, and a process starts with a limit of 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
