"""The launcher for a cluster. Orders are passed to one thread, which polls the cluster and owns all state."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from workers.clusters import recovery
from workers.clusters.capabilities import capabilities_of, refuse_local_settings
from workers.clusters.config import read_cluster_file
from workers.clusters.jobs.oar_hybrid import HybridMode
from workers.clusters.jobs.packing import Packer
from workers.clusters.jobs.polling import Poller
from workers.clusters.jobs.submitting import Submitter
from workers.clusters.login_node import Channel, LoginNode
from workers.clusters.reachability import Reachability
from workers.clusters.state import OWN
from workers.clusters.transports.session import OutOfReach, ScriptFailed
from workers.clusters.unit_lifecycle import UnitLifecycle
from workers.launcher import Services, Status
from workers.link.spool import Recovered
from workers.protocol.orders import Lease, Peek, Recall, Stop
from workers.protocol.reports import Closed, Peeked, Released

log = logging.getLogger(__name__)

# Between looks at the files: just after news, after a long quiet, and with no work at all.
BUSY_PAUSE, QUIET_PAUSE, IDLE_PAUSE = 0.1, 2.0, 10.0
PAUSE_A_UNIT = 0.002
FIRST_CONTACT_SECONDS = 10
PATHS_SECONDS = 2
SILENCES = 3


class ClusterLauncher:
    def __init__(self, path: Path, services: Services) -> None:
        refuse_local_settings(services.settings)
        self._cluster = cluster = read_cluster_file(path)
        self.name, self._services = cluster.name, services
        self._login_node = LoginNode(cluster, services.environ, f"worker-{services.instance[:12]}")
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._channel, self._reachability = Channel(self._login_node), Reachability()
        self._lifecycle = UnitLifecycle(self._login_node, services, self._inbox.put)
        self._board = self._lifecycle.board
        self._submitter = Submitter(self._login_node, self._board)
        self._poller = Poller(self._channel, self._submitter, self._lifecycle.streams)
        self._packer = Packer(self._submitter, cluster.pack) if cluster.pack else None
        self._hybrid = HybridMode(self._submitter, cluster.hybrid) if cluster.hybrid else None
        self._check_paths: Sequence[str] = ()
        self._polled = threading.Condition()
        self._is_open = self._has_reconciled = self._tried = self._closing = False
        self._pause, self._poll_at, self._earliest = BUSY_PAUSE, 0.0, 0.0

    def recover(self, leases: Sequence[Recovered]) -> None:
        for recovered in leases:
            if recovered.unsettled():
                recovery.readmit(self._lifecycle, recovered)
            else:
                self._services.spool.add(Closed(lease=recovered.lease.id))
        threading.Thread(target=self._run, name="cluster", daemon=True).start()

    def status(self, check_paths: Sequence[str]) -> Status:
        def answered() -> bool:
            return self._tried and (
                bool(self._reachability.trouble) or self._poller.paths.keys() >= set(paths)
            )

        mounts = [os.path.join(mount, "") for mount in self._services.settings.mounts]
        paths = [path for path in check_paths if f"{path}/".startswith(tuple(mounts)) and "\0" not in path]
        if paths != self._check_paths:
            self._check_paths = paths
            self._inbox.put(self._request_poll)
        with self._polled:
            self._polled.wait_for(answered, PATHS_SECONDS if self._tried else FIRST_CONTACT_SECONDS)
        found = dict.fromkeys(set(check_paths) - set(paths), False) | self._poller.paths
        return Status(capabilities_of(self._login_node, self._services.settings, found), self._trouble())

    def start(self, lease: Lease) -> None:
        self._inbox.put(partial(self._lifecycle.admit, lease))

    def stop(self, order: Stop) -> None:
        def stop() -> None:
            unit = self._board.units.get(order.lease)
            if unit and (order.indexes is None or unit.order.index in order.indexes):
                self._lifecycle.stop(order.lease, order.outcome)

        self._inbox.put(stop)

    def recall(self, order: Recall) -> None:
        """A job's place in the queue is worth more than a free slot elsewhere."""
        self._services.spool.add(Released(lease=order.lease, indexes=[]))

    def peek(self, order: Peek) -> None:
        if self._reachability.trouble:
            self._services.spool.add(Peeked(id=order.id, error=f"For now, {self._reachability.trouble}."))
        else:
            self._inbox.put(partial(self._lifecycle.peek, order))

    def forget(self, lease: str) -> None:
        self._inbox.put(partial(self._lifecycle.forget, lease))

    def shut_down(self, end_units: bool) -> None:
        """Even Ctrl-C leaves the jobs, which may have queued for days."""
        self._closing = True
        if end_units and self._board.units:
            log.info("Leaving the cluster's jobs as they are; start the worker again to take them up.")

    def _trouble(self) -> str:
        if not self._tried:
            return "the cluster hasn't answered yet"
        title, silent = self._submitter.scheduler.title, self._poller.silences >= SILENCES
        silence = f"{title} doesn't answer: {self._poller.silence}" if silent and self._board.jobs else ""
        return self._reachability.trouble or silence or self._lifecycle.trouble

    def _request_poll(self) -> None:
        self._lifecycle.wants_poll = True

    def _run(self) -> None:
        wake_at = 0.0
        while not self._closing:
            try:
                self._obey(wake_at)
                wake_at = self._step(time.monotonic())
            except Exception as error:
                self._fail(error)
                wake_at = self._reachability.retry_at

    def _obey(self, wake_at: float) -> None:
        try:
            self._inbox.get(timeout=max(wake_at - time.monotonic(), 0))()
            while True:
                self._inbox.get_nowait()()
        except queue.Empty:
            return

    def _step(self, now: float) -> float:
        """Gives the time of the next step."""
        if now < self._reachability.retry_at:
            return self._reachability.retry_at
        if not self._is_open:
            self._channel.open()
            if not self._has_reconciled:
                recovery.reconcile(self._channel, self._lifecycle)
            self._is_open = self._has_reconciled = True
            self._lifecycle.reconnected()
        upload_at = self._lifecycle.upload(now)
        if self._lifecycle.wants_poll:
            self._lifecycle.wants_poll, self._pause, self._poll_at = False, BUSY_PAUSE, self._earliest
        if now >= self._poll_at:
            self._poll(now)
        return min(
            self._poll_at, upload_at, now + BUSY_PAUSE if self._lifecycle.wants_poll else self._poll_at
        )

    def _poll(self, now: float) -> None:
        board, lifecycle = self._board, self._lifecycle
        self._arrange(now)
        units, jobs = lifecycle.leftovers - set(self._services.spool.held()), recovery.spent_jobs(board)
        changed = self._poller.poll(self._check_paths, recovery.discards(units, jobs))
        lifecycle.leftovers -= units
        for name in jobs:
            del board.jobs[name]
        self._reachability.succeeded()
        self._announce()
        # Before the review, since what a job's end means can depend on its container's.
        self._arrange(time.monotonic())
        lifecycle.review(time.monotonic())
        changed |= bool(self._submitter.offers)
        self._pause = BUSY_PAUSE if changed else min(self._pause * 1.25, QUIET_PAUSE)
        # The login node is shared, so polling takes at most half of the time, and less with many units.
        ended = time.monotonic()
        behind = any(map(lifecycle.streams.is_behind, board.units.values()))
        staged = sum(unit.phase == "staged" for unit in board.units.values())
        rest = max(ended - now, 0 if self._submitter.offers else staged * PAUSE_A_UNIT)
        self._earliest = ended + (0 if behind else min(rest, QUIET_PAUSE))
        pause = self._pause if board.units or board.jobs or lifecycle.leftovers else IDLE_PAUSE
        self._poll_at = ended if behind else max(ended + pause, self._earliest)

    def _arrange(self, now: float) -> None:
        self._submitter.begin(now)
        waiting = [u for u in self._board.units.values() if u.is_waiting and not u.job and u.pool == OWN]
        if self._packer:
            self._packer.arrange()
        if self._hybrid:
            waiting = self._hybrid.arrange(waiting)
        if self._cluster.scheduler == "none":
            self._submitter.give_processes(waiting)
        else:
            self._submitter.give_jobs(waiting)
        for job in self._board.all_jobs():
            # The cluster file no longer has the mode that these were made for.
            if job.is_shared and not (self._packer if job.plan.kind == "pack" else self._hybrid):
                job.retiring, job.judged = True, job.is_over
                if job.plan.kind == "container" and not self._board.live("inner"):
                    job.drop(now)

    def _fail(self, error: Exception) -> None:
        self._is_open = False
        if isinstance(error, OutOfReach):
            self._reachability.failed("the cluster is unreachable", str(error))
        elif isinstance(error, ScriptFailed):
            self._reachability.failed("the cluster's work folder can't be used", str(error))
        else:
            log.exception("Polling the cluster failed")
            self._reachability.failed("the worker can't follow the cluster", repr(error))
        self._announce()

    def _announce(self) -> None:
        with self._polled:
            self._tried = True
            self._polled.notify_all()
