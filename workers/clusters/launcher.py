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
from workers.clusters.state import OWN, Job
from workers.clusters.transports.session import OutOfReach, ScriptFailed
from workers.clusters.unit_lifecycle import UnitLifecycle
from workers.launcher import Services, Status
from workers.link.spool import Recovered
from workers.protocol.backoff import Backoff
from workers.protocol.orders import Lease, Peek, Recall, Stop
from workers.protocol.reports import Closed, Peeked, Released

log = logging.getLogger(__name__)

# Seconds between polls: just after news, after a long quiet, and with no work at all.
BUSY_PAUSE = 0.1
QUIET_PAUSE = 2.0
IDLE_PAUSE = 10.0
PAUSE_A_UNIT = 0.002
# How long `status` waits for a poll's answer.
FIRST_CONTACT_SECONDS = 10
PATHS_SECONDS = 2
# Failed listings in a row, before the host's page says that the scheduler doesn't answer.
MAX_SILENCES = 3


def launcher_for(path: Path, services: Services) -> "ClusterLauncher":
    refuse_local_settings(services.settings)
    folder = f"worker-{services.instance[:12]}"
    return ClusterLauncher(LoginNode(read_cluster_file(path), services.environ, folder), services)


class ClusterLauncher:
    """The public methods are called from the worker's threads, and the rest runs on its own."""

    def __init__(self, login_node: LoginNode, services: Services) -> None:
        cluster = login_node.cluster
        self.name = cluster.name
        self._cluster = cluster
        self._services = services
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

        self._login_node = login_node
        self._channel = Channel(self._login_node)
        self._reachability = Reachability()
        self._lifecycle = self._new_lifecycle()
        self._board = self._lifecycle.board
        self._submitter = Submitter(self._login_node, self._board)
        self._poller = Poller(self._channel, self._submitter, self._lifecycle.streams)
        self._packer = Packer(self._submitter, cluster.pack) if cluster.pack else None
        self._hybrid = HybridMode(self._submitter, cluster.hybrid) if cluster.hybrid else None

        self._check_paths: Sequence[str] = ()
        self._polled = threading.Condition()  # notified after each poll, even one that failed
        self._has_tried = False
        self._is_connected = False
        self._has_reconciled = False
        self._is_closing = False

        self._poll_backoff = Backoff(BUSY_PAUSE, QUIET_PAUSE, factor=1.25)
        self._poll_at = 0.0
        self._earliest_poll_at = 0.0

    def recover(self, leases: Sequence[Recovered]) -> None:
        for recovered in leases:
            if recovered.unsettled():
                recovery.readmit(self._lifecycle, recovered)
            else:
                self._services.spool.add(Closed(lease=recovered.lease.id))
        threading.Thread(target=self._run, name="cluster", daemon=True).start()

    def status(self, check_paths: Sequence[str]) -> Status:
        self._services.taker.tidy()
        mounts = tuple(os.path.join(mount, "") for mount in self._services.settings.mounts)
        allowed = [path for path in check_paths if f"{path}/".startswith(mounts) and "\0" not in path]
        if allowed != self._check_paths:
            self._check_paths = allowed
            self._inbox.put(self._request_poll)
        patience = PATHS_SECONDS if self._has_tried else FIRST_CONTACT_SECONDS
        with self._polled:
            self._polled.wait_for(lambda: self._has_answer_for(allowed), patience)
        found = dict.fromkeys(set(check_paths) - set(allowed), False) | self._poller.paths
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
        self._is_closing = True
        if end_units and self._board.units:
            log.info("Leaving the cluster's jobs as they are; start the worker again to take them up.")

    def _new_lifecycle(self) -> UnitLifecycle:
        return UnitLifecycle(self._login_node, self._services, self._inbox.put)

    def _has_answer_for(self, paths: Sequence[str]) -> bool:
        if not self._has_tried:
            return False
        return bool(self._reachability.trouble) or self._poller.paths.keys() >= set(paths)

    def _trouble(self) -> str:
        if not self._has_tried:
            return "the cluster hasn't answered yet"
        if trouble := self._reachability.trouble:
            return trouble
        if self._poller.silences >= MAX_SILENCES and self._board.jobs:
            return f"{self._submitter.scheduler.title} doesn't answer: {self._poller.silence}"
        return self._lifecycle.trouble

    def _request_poll(self) -> None:
        self._lifecycle.wants_poll = True

    def _run(self) -> None:
        wake_at = 0.0
        while not self._is_closing:
            try:
                self._empty_inbox(wake_at)
                wake_at = self._step(time.monotonic())
            except Exception as error:
                self._fail(error)
                wake_at = self._reachability.retry_at

    def _empty_inbox(self, wake_at: float) -> None:
        """Wait until `wake_at` for an order or the end of a transfer, and act on all that have come."""
        timeout = max(wake_at - time.monotonic(), 0)
        while True:
            try:
                action = self._inbox.get(timeout=timeout)
            except queue.Empty:
                return
            action()
            timeout = 0

    def _step(self, now: float) -> float:
        """Gives the time of the next step."""
        if now < self._reachability.retry_at:
            return self._reachability.retry_at
        if not self._is_connected:
            self._connect()
        upload_at = self._lifecycle.upload(now)
        if self._lifecycle.wants_poll:
            self._lifecycle.wants_poll = False
            self._poll_backoff.reset()
            self._poll_at = self._earliest_poll_at
        if now >= self._poll_at:
            self._poll(now)
        next_step_at = min(self._poll_at, upload_at)
        if self._lifecycle.wants_poll:
            return min(next_step_at, now + BUSY_PAUSE)
        return next_step_at

    def _connect(self) -> None:
        self._channel.open()
        if not self._has_reconciled:
            recovery.reconcile(self._channel, self._lifecycle)
            self._has_reconciled = True
        self._is_connected = True
        self._lifecycle.reconnected()

    def _poll(self, now: float) -> None:
        self._arrange_jobs(now)
        # A unit's folder goes only when the server has its result.
        spent_units = self._lifecycle.leftovers - set(self._services.spool.held())
        has_changed = self._poller.poll(self._check_paths, spent_units)
        self._lifecycle.leftovers -= spent_units
        self._reachability.succeeded()
        self._announce_poll()
        # Before the review, since what a job's end means can depend on its container's.
        self._arrange_jobs(time.monotonic())
        self._lifecycle.review(time.monotonic())
        if has_changed or self._submitter.unwritten_plans:
            self._poll_backoff.reset()
        self._schedule_next_poll(started_at=now)

    def _schedule_next_poll(self, started_at: float) -> None:
        now = time.monotonic()
        pause = self._poll_backoff.next_pause()
        if any(map(self._lifecycle.streams.is_behind, self._board.units.values())):
            # There is more of a log than one poll could carry.
            self._earliest_poll_at = now
            self._poll_at = now
            return
        # The login node is shared, so polling takes at most half of the time, and less with many units.
        rest = now - started_at
        if not self._submitter.unwritten_plans:
            rest = max(rest, len(self._board.polled_units()) * PAUSE_A_UNIT)
        self._earliest_poll_at = now + min(rest, QUIET_PAUSE)
        if not (self._board.units or self._board.jobs or self._lifecycle.leftovers):
            pause = IDLE_PAUSE
        self._poll_at = max(now + pause, self._earliest_poll_at)

    def _arrange_jobs(self, now: float) -> None:
        """Decide which jobs the next poll submits and cancels."""
        self._submitter.begin(now)
        waiting = [unit for unit in self._board.units.values() if unit.is_waiting and not unit.job]
        unpacked = [unit for unit in waiting if unit.pool == OWN]
        if self._packer:
            self._packer.arrange()
        if self._hybrid:
            unpacked = self._hybrid.arrange(unpacked)
        if self._cluster.scheduler == "none":
            self._submitter.give_processes(unpacked)
        else:
            self._submitter.give_jobs(unpacked)
        for job in self._board.all_jobs():
            if self._is_of_dropped_mode(job):
                self._wind_down(job, now)

    def _is_of_dropped_mode(self, job: Job) -> bool:
        """Whether an earlier worker made it for a mode that the cluster file no longer has."""
        if job.plan.kind == "pack":
            return not self._packer
        return job.plan.kind == "container" and not self._hybrid

    def _wind_down(self, job: Job, now: float) -> None:
        job.retiring = True
        job.end_handled = job.is_over
        if job.plan.kind == "container" and not self._board.live("inner"):
            job.cancel_by(now)

    def _fail(self, error: Exception) -> None:
        self._is_connected = False
        if isinstance(error, OutOfReach):
            self._reachability.failed("the cluster is unreachable", str(error))
        elif isinstance(error, ScriptFailed):
            self._reachability.failed("the cluster's work folder can't be used", str(error))
        else:
            log.exception("Polling the cluster failed")
            self._reachability.failed("the worker can't follow the cluster", repr(error))
        self._announce_poll()

    def _announce_poll(self) -> None:
        with self._polled:
            self._has_tried = True
            self._polled.notify_all()
