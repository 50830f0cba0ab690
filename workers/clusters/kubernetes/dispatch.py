"""Keeps as many Jobs as the units need, and hands units to their pods. One thread uses all of this."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus

from workers.clusters.kubernetes.api import Api, Refused, Unreachable
from workers.clusters.kubernetes.config import KubernetesFile
from workers.clusters.kubernetes.jobs import KubeJob, KubeJobs
from workers.clusters.kubernetes.manifests import SHARING_SECONDS, Shape, new_job, shape_of
from workers.clusters.kubernetes.pod_node import Address, PodNode
from workers.clusters.kubernetes.runner import Departure, PodRunner
from workers.clusters.kubernetes.sharing import AHEAD_SECONDS, Pace, has_room
from workers.clusters.kubernetes.standing import Stage, cause_of_refusal, is_lasting_refusal
from workers.launcher import Services
from workers.link.spool import Recovered
from workers.protocol import reports
from workers.protocol.orders import Lease, Peek, Stop
from workers.protocol.quantities import format_time
from workers.units.endings import Ending, FinalReport, as_sentence
from workers.units.variables import CannotRun

log = logging.getLogger(__name__)

CALLS_A_STEP = 10
RETRY_SECONDS = 2
# A Job that has been of no use for this long gives way to one that is wanted.
UNUSED_SECONDS = 1
# A unit that waits this long for a pod is told why.
EXPLAIN_SECONDS = 1


@dataclass(eq=False)
class Held:
    """A lease that is open."""

    lease: Lease
    shape: Shape | None  # None only if it is in a pod already, and the cluster file has changed since
    arrived_at: float = field(default_factory=time.monotonic)
    job: KubeJob | None = None  # whose pod has it
    left: set[str] = field(default_factory=set)  # the Jobs whose pods gave it back, and can't run it again
    is_stopped: bool = False
    told: tuple[str, str] = ("", "")

    @property
    def task(self) -> tuple[int, str]:
        return self.lease.run, self.lease.task


class Dispatcher:
    def __init__(
        self,
        api: Api,
        cluster: KubernetesFile,
        services: Services,
        deliver: Callable[[Callable[[], None]], None],
    ) -> None:
        """`deliver` runs a pod's news on the thread that calls everything else here."""
        self._api = api
        self._cluster = cluster
        self._services = services
        self._spool = services.spool
        self._deliver = deliver

        self.jobs = KubeJobs()
        self.held: dict[str, Held] = {}
        self.trouble = ""
        self._paces: dict[tuple[int, str], Pace] = defaultdict(Pace)
        self._paused_until: dict[str, float] = {}  # by shape
        self._call_at = 0.0

    # Orders

    def admit(self, lease: Lease) -> None:
        try:
            self.held[lease.id] = Held(lease, shape_of(lease, self._cluster))
        except CannotRun as error:
            self._fail(Held(lease, None), as_sentence(error))

    def readmit(self, leases: Sequence[Recovered]) -> None:
        in_pods: dict[Address, list[Recovered]] = defaultdict(list)
        for recovered in leases:
            moves = [number for number, note in enumerate(recovered.notes) if "pod" in note]
            if moves and (address := recovered.notes[moves[-1]]["pod"]):
                in_pods[Address(**address)].append(replace(recovered, notes=recovered.notes[moves[-1] :]))
            else:
                self.admit(recovered.lease)
        for address, its_leases in in_pods.items():
            job = KubeJob(address.job, pod_name=address.pod)
            self.jobs.by_name[job.name] = job
            self._start_runner(job, address, its_leases[0].lease, its_leases)
            for recovered in its_leases:
                held = Held(recovered.lease, None, job=job)
                held.is_stopped = any("stop" in note for note in recovered.notes)
                self.held[recovered.lease.id] = held

    def stop(self, order: Stop) -> None:
        held = self.held.get(order.lease)
        if not held or (order.indexes is not None and held.lease.units[0].index not in order.indexes):
            return
        held.is_stopped = True
        if held.job and held.job.runner:
            held.job.runner.stop(order)
        else:
            self._release(held)

    def forget(self, lease: str) -> None:
        held = self.held.get(lease)
        if held and held.job and held.job.runner:
            held.is_stopped = True
            held.job.runner.forget(lease)
        elif held:
            self._close(held)

    def peek(self, order: Peek) -> None:
        held = self.held.get(order.lease)
        if held and held.job and held.job.runner:
            held.job.runner.peek(order)
        else:
            self._spool.add(reports.Peeked(id=order.id, error="The unit is not running."))

    # Each step

    def step(self, now: float, is_watching: bool) -> bool:
        """Whether there is more to do at once. While a watch is broken, no news is not good news."""
        if not self.jobs.are_known:
            return False
        if is_watching:
            self._reconsider_jobs(now)
        by_shape: dict[str, list[Held]] = defaultdict(list)
        handed: dict[KubeJob, list[Held]] = defaultdict(list)
        for held in self.held.values():
            if held.job:
                handed[held.job].append(held)
            if key := _shape_key(held):
                by_shape[key].append(held)
        jobs_by_shape: dict[str, list[KubeJob]] = defaultdict(list)
        for job in self._kept_jobs():
            jobs_by_shape[job.shape].append(job)

        for key, units in by_shape.items():
            self._fail_if_no_pod_can_start(units, jobs_by_shape[key])
            self._hand_out(units, jobs_by_shape[key], handed, now)
        self._discard_spent(handed, now)
        for key, units in by_shape.items():
            self._provide_pods(key, units, jobs_by_shape[key], now)
            self._explain(units, jobs_by_shape[key], now)
        self._discard_idle(handed, now)
        self._forget_the_past(now)
        return self._call_api(now)

    def _kept_jobs(self) -> list[KubeJob]:
        return [job for job in self.jobs.by_name.values() if not job.is_discarded]

    def _reconsider_jobs(self, now: float) -> None:
        for job in self._kept_jobs():
            if job.reconsider(now) and job.runner:
                job.runner.follow(job.standing)

    def _failure_of(self, job: KubeJob) -> str:
        patience = self._cluster.kubernetes.pull_time
        if job.standing.cannot_pull and time.monotonic() - (job.pull_failed_at or math.inf) >= patience:
            return f"Its image could not be pulled in {format_time(patience)} ({job.standing.reason})."
        return job.standing.failure

    def _fail_if_no_pod_can_start(self, units: list[Held], jobs: list[KubeJob]) -> None:
        """If other pods of their shape do run, the fault is one node's, and the units make do with those."""
        failure = next(filter(None, map(self._failure_of, jobs)), "")
        if not failure or any(job.standing.stage is Stage.READY for job in jobs):
            return
        for held in [held for held in units if not held.job]:
            units.remove(held)
            self._fail(held, failure)

    # Handing units to pods

    def _takes_units(self, job: KubeJob, now: float) -> bool:
        if job.standing.stage is not Stage.READY or job.is_discarded:
            return False
        return not job.runner or not (job.runner.is_spent or now - job.first_used_at > SHARING_SECONDS)

    def _hand_out(
        self, units: list[Held], jobs: list[KubeJob], handed: dict[KubeJob, list[Held]], now: float
    ) -> None:
        """In the order of their arrival, each to the pod that has least to do."""
        expected = {task: self._paces[task].expected for task in {held.task for held in units}}
        loads = {}
        for job in jobs:
            is_busy = job.runner and (
                job.runner.trouble or now - (job.runner.running_since or now) > AHEAD_SECONDS
            )
            if self._takes_units(job, now) and not (is_busy and handed[job]):
                loads[job] = sum(_seconds(held, expected) for held in handed[job])
        for held in units:
            if held.job:
                continue
            seconds = _seconds(held, expected)
            roomy = [job for job, load in loads.items() if has_room(len(handed[job]), load, seconds)]
            if not roomy:
                return
            if new_to_it := [job for job in roomy if job.name not in held.left]:
                job = min(new_to_it, key=loads.__getitem__)
                self._hand(held, job)
                handed[job].append(held)
                loads[job] += seconds

    def _hand(self, held: Held, job: KubeJob) -> None:
        assert job.pod
        address = Address.of(job.name, job.pod)
        # First, or the next worker could give it to a second pod.
        self._spool.note(held.lease.id, {"pod": address._asdict()}, sync=not held.lease.work.restartable)
        runner = job.runner or self._start_runner(job, address, held.lease)
        held.job = job
        self._tell(held, job.name, f"in pod {address.pod}", f"on node {address.node}")
        runner.start(held.lease)

    def _start_runner(
        self, job: KubeJob, address: Address, lease: Lease, recovered: Sequence[Recovered] = ()
    ) -> PodRunner:
        pod = PodNode(self._api, self._cluster, address, lease.grant.cpus)
        job.runner = PodRunner(pod, self._services, lambda news: self._deliver(partial(self._departed, news)))
        job.runner.recover(recovered)
        job.first_used_at = time.monotonic()
        return job.runner

    def _departed(self, departure: Departure) -> None:
        held = self.held[departure.lease]
        assert held.job
        held.job.needed_at = time.monotonic()
        if not departure.is_returned:
            del self.held[departure.lease]
            if departure.seconds is not None:
                self._paces[held.task].add(departure.seconds)
            return
        held.left.add(held.job.name)
        held.job = None
        if held.is_stopped:
            self._release(held)
            return
        try:
            held.shape = held.shape or shape_of(held.lease, self._cluster)
        except CannotRun as error:
            self._fail(held, as_sentence(error))
            return
        self._spool.note(held.lease.id, {"pod": None})

    # Making and deleting Jobs

    def _provide_pods(self, key: str, units: list[Held], jobs: list[KubeJob], now: float) -> None:
        waiting = [held for held in units if not held.job]
        if not waiting:
            return
        useful = [job for job in jobs if self._is_useful(job, waiting, now)]
        coming = [job for job in useful if job.standing.stage is Stage.WAITING and not job.runner]
        # More pods than there are waiting units could never be used.
        wanted = min(self._pods_for(units, now) - len(useful) + len(coming), len(waiting))
        for job in coming[: max(wanted, 0)]:
            job.needed_at = now
        if now < self._paused_until.get(key, 0):
            return
        assert waiting[0].shape
        for _ in range(wanted - len(coming)):
            if not self._make_room(now):
                return
            manifest = new_job(waiting[0].shape, self._cluster.kubernetes, self._services.instance)
            job = KubeJob(manifest["metadata"]["name"], key, unsent=manifest)
            self.jobs.by_name[job.name] = job
            jobs.append(job)

    def _is_useful(self, job: KubeJob, waiting: list[Held], now: float) -> bool:
        """Whether a waiting unit can count on it."""
        if job.standing.stage is Stage.WAITING:
            return not job.is_discarded and not job.runner
        return self._takes_units(job, now) and any(job.name not in held.left for held in waiting)

    def _pods_for(self, units: list[Held], now: float) -> int:
        counts: dict[tuple[int, str], int] = defaultdict(int)
        running_for: dict[tuple[int, str], dict[KubeJob, float]] = defaultdict(dict)
        for held in units:
            counts[held.task] += 1
            if held.job and held.job.runner and (since := held.job.runner.running_since):
                running_for[held.task][held.job] = now - since
        return sum(
            self._paces[task].pods_for(count, list(running_for[task].values()))
            for task, count in counts.items()
        )

    def _make_room(self, now: float) -> bool:
        """Whether `limits.jobs` allows one more. If not, the Job that has been of no use for longest goes."""
        kept = self._kept_jobs()
        if len(kept) < self._cluster.limits.jobs:
            return True
        in_use = {held.job for held in self.held.values()}
        unused = [job for job in kept if job not in in_use and now - job.needed_at > UNUSED_SECONDS]
        if unused:
            self._discard(min(unused, key=lambda job: job.needed_at))
        return bool(unused)

    def _discard_spent(self, handed: dict[KubeJob, list[Held]], now: float) -> None:
        for job in self._kept_jobs():
            if handed[job] or self._takes_units(job, now):
                continue
            if job.standing.stage is not Stage.WAITING or job.runner or self._failure_of(job):
                if not job.runner:
                    # It ended before it was of use, and so might the next.
                    self._paused_until[job.shape] = now + RETRY_SECONDS
                self._discard(job)

    def _discard_idle(self, handed: dict[KubeJob, list[Held]], now: float) -> None:
        for job in self._kept_jobs():
            if not handed[job] and now - job.needed_at > max(self._cluster.kubernetes.idle, UNUSED_SECONDS):
                self._discard(job)

    def _discard(self, job: KubeJob) -> None:
        job.is_discarded = True
        if job.runner:
            job.runner.close()
            job.runner = None

    def _forget_the_past(self, now: float) -> None:
        for job in list(self.jobs.by_name.values()):
            if job.is_deleted and not job.job:
                del self.jobs.by_name[job.name]
        runs = {held.lease.run for held in self.held.values()}
        if not self._kept_jobs():
            for task in [task for task in self._paces if task[0] not in runs]:
                del self._paces[task]
        self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}

    def _call_api(self, now: float) -> bool:
        """Whether calls are left to make. Deleting comes first, as it frees quota."""
        if now < self._call_at:
            return False
        jobs = self.jobs.by_name.values()
        calls = [partial(self._delete, job) for job in jobs if job.is_discarded and not job.is_deleted]
        calls += [partial(self._create, job) for job in jobs if job.unsent and not job.is_discarded]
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

    def _delete(self, job: KubeJob) -> None:
        self._api.delete_job(job.name)
        job.is_deleted = True

    def _create(self, job: KubeJob) -> None:
        assert job.unsent
        try:
            self._api.create_job(job.unsent)
        except Refused as error:
            if error.is_for_lack_of_rights or error.status == HTTPStatus.NOT_FOUND:
                raise
            self._job_is_refused(job, error)
            return
        job.unsent = None
        job.refusal = ""
        job.created_at = time.monotonic()

    def _job_is_refused(self, job: KubeJob, error: Refused) -> None:
        job.refusal = cause_of_refusal(str(error))
        if not is_lasting_refusal(str(error)):
            self._call_at = time.monotonic() + RETRY_SECONDS
            return
        self._discard(job)
        for held in list(self.held.values()):
            if not held.job and _shape_key(held) == job.shape:
                self._fail(held, f"Kubernetes refused its Job: {job.refusal}.")

    # Telling the server

    def _explain(self, units: list[Held], jobs: list[KubeJob], now: float) -> None:
        coming = [job for job in jobs if job.standing.stage is Stage.WAITING and not job.is_discarded]
        job = max(coming, key=lambda job: bool(job.standing.reason), default=None)
        for held in units:
            if held.job:
                self._explain_in_pod(held, held.job)
            elif now - held.arrived_at < EXPLAIN_SECONDS:
                continue
            elif job:
                self._tell(held, job.name, job.standing.state, job.standing.reason)
            else:
                self._tell(held, "", "waiting for a pod", "those that it can share are busy")

    def _explain_in_pod(self, held: Held, job: KubeJob) -> None:
        if job.runner and job.pod:
            reason = job.runner.trouble or f"on node {job.pod['spec'].get('nodeName')}"
            self._tell(held, job.name, f"in pod {job.pod_name}", reason)

    def _tell(self, held: Held, job: str, state: str, reason: str) -> None:
        if held.told != (state, reason):
            held.told = (state, reason)
            self._spool.add(reports.Job(lease=held.lease.id, id=job, state=state, reason=reason))

    def _fail(self, held: Held, message: str) -> None:
        now = time.time()
        report = FinalReport(Ending("failed", message), now, now)
        self._spool.add(report.event(held.lease.id, held.lease.units[0].index, log_size=0))
        self._close(held)

    def _release(self, held: Held) -> None:
        self._spool.add(reports.Released(lease=held.lease.id, indexes=[held.lease.units[0].index]))
        self._close(held)

    def _close(self, held: Held) -> None:
        self.held.pop(held.lease.id, None)
        self._spool.add(reports.Closed(lease=held.lease.id))


def _shape_key(held: Held) -> str:
    if held.shape:
        return held.shape.key
    return held.job.shape if held.job else ""


def _seconds(held: Held, expected: dict[tuple[int, str], float]) -> float:
    """A unit that can't be run again never waits in a pod, where it would be lost with that pod."""
    if not held.lease.work.restartable:
        return math.inf
    return expected.get(held.task, math.inf)
