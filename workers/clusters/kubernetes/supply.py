"""Makes the Jobs that waiting units need, and deletes those that are of no more use."""

import logging
import math
import threading
import time
from collections.abc import Collection, Sequence
from functools import partial
from http import HTTPStatus

from workers.clusters.kubernetes.api import Api, Refused, Unreachable
from workers.clusters.kubernetes.config import KubernetesFile
from workers.clusters.kubernetes.held import Held
from workers.clusters.kubernetes.jobs import KubeJob, KubeJobs
from workers.clusters.kubernetes.manifests import new_job
from workers.clusters.kubernetes.pod_node import release
from workers.clusters.kubernetes.standing import Stage, cause_of_refusal, is_lasting_refusal
from workers.protocol.quantities import format_time

log = logging.getLogger(__name__)

CALLS_A_STEP = 10
RETRY_SECONDS = 2
# A Job that has been of no use for this long gives way to one that is wanted.
UNUSED_SECONDS = 1


class Supply:
    def __init__(self, api: Api, cluster: KubernetesFile, jobs: KubeJobs, worker: str) -> None:
        self._api = api
        self._cluster = cluster
        self._jobs = jobs
        self._worker = worker
        self.trouble = ""
        self._paused_until: dict[str, float] = {}  # by shape
        self._call_at = 0.0

    def failure_of(self, job: KubeJob, now: float) -> str:
        """Why no pod like its own will ever start, if that is so."""
        patience = self._cluster.kubernetes.pull_time
        if job.standing.cannot_pull and now - (job.pull_failed_at or now) >= patience:
            return f"Its image could not be pulled in {format_time(patience)} ({job.standing.reason})."
        return job.standing.failure

    def provide(
        self, pods: int, waiting: Sequence[Held], jobs: list[KubeJob], in_use: Collection[KubeJob], now: float
    ) -> None:
        """See that units of one shape get so many pods. `jobs` has that shape's, and gains the new ones."""
        shape = waiting[0].shape
        assert shape
        coming = [job for job in jobs if job.is_coming]
        ready = [job for job in jobs if job.takes_units(now)]
        serving = [job for job in ready if any(job.name not in held.left for held in waiting)]
        # More pods than there are waiting units could never be used.
        wanted = max(min(pods - len(serving), len(waiting)), 0)
        for job in coming[:wanted]:
            job.needed_at = now
        if now < self._paused_until.get(shape.key, 0):
            return
        for _ in range(wanted - len(coming)):
            if not self._make_room(in_use, now):
                return
            manifest = new_job(shape, self._cluster.kubernetes, self._worker)
            job = KubeJob(manifest["metadata"]["name"], shape.key, unsent=manifest)
            self._jobs.by_name[job.name] = job
            jobs.append(job)

    def discard_spent(self, in_use: Collection[KubeJob], now: float) -> None:
        self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}
        for job in self._jobs.kept():
            can_be_of_use = job.takes_units(now) or (job.is_coming and not self.failure_of(job, now))
            if job in in_use or can_be_of_use:
                continue
            if not job.runner:
                # It ended before it was of use, and so might the next.
                self._paused_until[job.shape] = now + RETRY_SECONDS
            job.discard()

    def discard_idle(self, in_use: Collection[KubeJob], now: float) -> None:
        patience = max(self._cluster.kubernetes.idle, UNUSED_SECONDS)
        for job in self._jobs.kept():
            if job not in in_use and now - job.needed_at > patience:
                job.discard()

    def call_api(self, now: float) -> bool:
        """Whether calls are left to make. Deleting comes first, as it frees quota."""
        self._jobs.forget_deleted()
        jobs = self._jobs.by_name.values()
        calls = [partial(self._delete, job) for job in jobs if job.is_discarded and not job.is_deleted]
        calls += [
            partial(self._create, job) for job in self._jobs.kept() if job.unsent and now >= job.send_at
        ]
        if now < self._call_at:
            return False
        try:
            for call in calls[:CALLS_A_STEP]:
                call()
        except Unreachable as error:
            log.info("Kubernetes will be asked again (%s).", error)
            self._call_at = now + RETRY_SECONDS
            return False
        except Refused as error:
            self.trouble = f"Kubernetes refuses the worker: {error}"
            self._call_at = now + RETRY_SECONDS
            return False
        self.trouble = ""
        return len(calls) > CALLS_A_STEP

    def _make_room(self, in_use: Collection[KubeJob], now: float) -> bool:
        """Whether `limits.jobs` allows one more. If not, the Job that has been of no use for longest goes."""
        kept = self._jobs.kept()
        if len(kept) < self._cluster.limits.jobs:
            return True
        unused = [job for job in kept if job not in in_use and now - job.needed_at > UNUSED_SECONDS]
        if unused:
            min(unused, key=lambda job: job.needed_at).discard()
        return bool(unused)

    def _delete(self, job: KubeJob) -> None:
        self._api.delete_job(job.name)
        job.is_deleted = True
        has_had_runner = job.first_used_at < math.inf
        if not has_had_runner and job.standing.stage in (Stage.READY, Stage.ENDING):
            # It may hold folders that an earlier worker was done with, and wait for those to be fetched.
            threading.Thread(target=release, args=(self._api, job.pod_name), daemon=True).start()

    def _create(self, job: KubeJob) -> None:
        assert job.unsent
        try:
            self._api.create_job(job.unsent)
        except Refused as error:
            if error.is_for_lack_of_rights or error.status == HTTPStatus.NOT_FOUND:
                raise
            job.refusal = cause_of_refusal(str(error))
            job.send_at = time.monotonic() + RETRY_SECONDS
            if is_lasting_refusal(str(error)):
                job.failure = f"Kubernetes refused its Job: {job.refusal}."
            return
        job.unsent = None
        job.refusal = ""
        job.created_at = time.monotonic()
