"""Takes each unit from its lease to a pod. One thread uses all of this."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from workers.clusters.kubernetes.api import Api
from workers.clusters.kubernetes.config import KubernetesFile
from workers.clusters.kubernetes.held import Held, HeldLeases, TaskKey
from workers.clusters.kubernetes.images import ImagePusher, Pushed
from workers.clusters.kubernetes.jobs import KubeJob, KubeJobs
from workers.clusters.kubernetes.manifests import shape_of
from workers.clusters.kubernetes.pod_node import Address, PodNode
from workers.clusters.kubernetes.runner import Departure, PodRunner
from workers.clusters.kubernetes.sharing import Pace, has_room
from workers.clusters.kubernetes.standing import Stage
from workers.clusters.kubernetes.supply import Supply
from workers.launcher import Services
from workers.link.spool import Recovered
from workers.protocol.orders import Lease, Peek, Stop
from workers.protocol.reports import Peeked
from workers.units.endings import as_sentence
from workers.units.variables import CannotRun

# A unit that waits this long for a pod is told why.
EXPLAIN_SECONDS = 1

Handed = dict[KubeJob, list[Held]]  # the Jobs that are in use, each with its pod's units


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
        self.held = HeldLeases(self._spool)
        self.supply = Supply(api, cluster, self.jobs, services.instance)
        self._images = ImagePusher(cluster.kubernetes.registry, services, deliver)
        self._paces: dict[TaskKey, Pace] = defaultdict(Pace)

    # Orders

    def admit(self, lease: Lease) -> None:
        self._shape(Held(lease, None))

    def _shape(self, held: Held) -> None:
        lease = held.lease
        environment = lease.work.environment
        try:
            if environment.build and not environment.image:
                self._images.provide(lease, partial(self._pushed, lease.id))
                self.held.by_id.pop(lease.id, None)
                self.held.building[lease.id] = held
                self.held.tell(held, "", "waiting for its image", f"from {environment.build}")
            else:
                held.shape = shape_of(lease, self._cluster)
                self.held.by_id[lease.id] = held
        except CannotRun as error:
            self.held.fail(lease, as_sentence(error))

    def _pushed(self, lease: str, pushed: Pushed) -> None:
        held = self.held.building.pop(lease, None)
        if not held:
            return  # it was stopped meanwhile
        if pushed.failure:
            self.held.fail(held.lease, pushed.failure, pushed.log)
            return
        environment = held.lease.work.environment.model_copy(update={"image": pushed.image})
        work = held.lease.work.model_copy(update={"environment": environment})
        held.lease = held.lease.model_copy(update={"work": work})
        held.build_log = pushed.log
        self._shape(held)

    def readmit(self, leases: Sequence[Recovered]) -> None:
        in_pods: dict[Address, list[Recovered]] = defaultdict(list)
        for recovered in leases:
            moves = [number for number, note in enumerate(recovered.notes) if "pod" in note]
            if moves and (address := recovered.notes[moves[-1]]["pod"]):
                # What was noted before its last move is about another pod.
                in_pods[Address(**address)].append(replace(recovered, notes=recovered.notes[moves[-1] :]))
            else:
                self.admit(recovered.lease)
        for address, its_leases in in_pods.items():
            job = KubeJob(address.job, pod_name=address.pod)
            self.jobs.by_name[job.name] = job
            for recovered in its_leases:
                self.held.by_id[recovered.lease.id] = Held(recovered.lease, None, job=job)
            self._start_runner(job, address, its_leases[0].lease, its_leases)

    def stop(self, order: Stop) -> None:
        held = self.held.find(order.lease)
        if not held or (order.indexes is not None and held.lease.units[0].index not in order.indexes):
            return
        held.is_stopped = True
        if held.job and held.job.runner:
            held.job.runner.stop(order)
        else:
            self.held.release(held.lease)

    def forget(self, lease: str) -> None:
        held = self.held.find(lease)
        if held and held.job and held.job.runner:
            held.is_stopped = True
            held.job.runner.forget(lease)
        elif held:
            self.held.close(held.lease)

    def peek(self, order: Peek) -> None:
        held = self.held.by_id.get(order.lease)
        if held and held.job and held.job.runner:
            held.job.runner.peek(order)
        else:
            self._spool.add(Peeked(id=order.id, error="The unit is not running."))

    # Each step

    def step(self, now: float, is_watching: bool) -> bool:
        """Whether there is more to do at once. While a watch is broken, what is known may be out of date."""
        if not self.jobs.are_known:
            return False
        jobs: dict[str, list[KubeJob]] = defaultdict(list)  # by shape, as are the units
        for job in self.jobs.kept():
            jobs[job.shape].append(job)
            if is_watching and job.reconsider(now) and job.runner:
                job.runner.follow(job.standing)
        units: dict[str, list[Held]] = defaultdict(list)
        handed: Handed = {}
        for held in self.held.by_id.values():
            units[held.shape_key].append(held)
            if held.job:
                handed.setdefault(held.job, []).append(held)

        for shape in units:
            self._fail_if_no_pod_can_start(units[shape], jobs[shape], now)
            self._hand_out(units[shape], jobs[shape], handed, now)
        self.supply.discard_spent(handed, now)
        for shape in units:
            if waiting := [held for held in units[shape] if not held.job]:
                self.supply.provide(self._pods_for(units[shape], now), waiting, jobs[shape], handed, now)
            self._explain(units[shape], jobs[shape], now)
        self.supply.discard_idle(handed, now)
        self._forget_paces()
        return self.supply.call_api(now)

    def _fail_if_no_pod_can_start(self, units: list[Held], jobs: list[KubeJob], now: float) -> None:
        """If other pods of their shape do run, the fault is one node's, and the units make do with those."""
        failures = [failure for job in jobs if (failure := self.supply.failure_of(job, now))]
        if not failures or any(job.standing.stage is Stage.READY for job in jobs):
            return
        for held in units:
            if not held.job:
                if held.lease.work.environment.build:
                    self._images.forget(held.lease.work.environment.image)
                self.held.fail(held.lease, failures[0], held.build_log)
        units[:] = [held for held in units if held.job]

    def _pods_for(self, units: list[Held], now: float) -> int:
        running_for: dict[TaskKey, dict[KubeJob, float]] = defaultdict(dict)
        for held in units:
            if held.job and held.job.runner and (since := held.job.runner.running_since):
                running_for[held.task][held.job] = now - since
        pods = 0
        for task, count in Counter(held.task for held in units).items():
            pods += self._paces[task].pods_for(count, list(running_for[task].values()))
        return pods

    def _forget_paces(self) -> None:
        """A task may have no unit here for a moment. Its pace is kept for as long as its run has a pod."""
        runs = {held.lease.run for held in self.held.by_id.values()} | self.jobs.runs()
        for task in [task for task in self._paces if task[0] not in runs]:
            del self._paces[task]

    def _explain(self, units: list[Held], jobs: list[KubeJob], now: float) -> None:
        coming = max((job for job in jobs if job.is_coming), key=_has_reason, default=None)
        for held in units:
            if held.job:
                self._tell_of_pod(held, held.job)
            elif now - held.arrived_at < EXPLAIN_SECONDS:
                continue
            elif coming:
                self.held.tell(held, coming.name, coming.standing.state, coming.standing.reason)
            else:
                self.held.tell(held, "", "waiting for a pod", "")

    def _tell_of_pod(self, held: Held, job: KubeJob) -> None:
        if job.runner and job.pod:
            reason = job.runner.trouble or f"on node {job.pod['spec']['nodeName']}"
            self.held.tell(held, job.name, f"in pod {job.pod_name}", reason)

    # Handing units to pods

    def _hand_out(self, units: list[Held], jobs: list[KubeJob], handed: Handed, now: float) -> None:
        """In the order of their arrival, each to the pod that has least to do."""
        paces = {task: self._paces[task].expected for task in {held.task for held in units}}
        loads = {}
        for job in jobs:
            is_held_up = job in handed and job.runner and job.runner.is_held_up(now)
            if job.takes_units(now) and not is_held_up:
                loads[job] = sum(_seconds(held, paces) for held in handed.get(job, []))
        for held in units:
            if held.job:
                continue
            seconds = _seconds(held, paces)
            roomy = [job for job, load in loads.items() if has_room(len(handed.get(job, [])), load, seconds)]
            if not roomy:
                return
            if new_to_it := [job for job in roomy if job.name not in held.left]:
                job = min(new_to_it, key=loads.__getitem__)
                self._hand(held, job)
                handed.setdefault(job, []).append(held)
                loads[job] += seconds

    def _hand(self, held: Held, job: KubeJob) -> None:
        assert job.pod
        address = Address.of(job.name, job.pod)
        # Before all else, or the next worker could give it to a second pod.
        self._spool.note(held.lease.id, {"pod": address._asdict()}, sync=not held.lease.work.restartable)
        runner = job.runner or self._start_runner(job, address, held.lease)
        held.job = job
        self._tell_of_pod(held, job)
        if held.build_log:
            runner.open_log(held.lease.id, held.build_log)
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
        held = self.held.by_id[departure.lease]
        assert held.job
        held.job.needed_at = time.monotonic()
        if departure.is_returned:
            self._take_back(held, held.job)
            return
        del self.held.by_id[departure.lease]
        if departure.seconds is not None:
            self._paces[held.task].add(departure.seconds)

    def _take_back(self, held: Held, job: KubeJob) -> None:
        held.left.add(job.name)
        held.job = None
        if held.is_stopped:
            self.held.release(held.lease)
            return
        self._spool.note(held.lease.id, {"pod": None})
        if not held.shape:
            self._shape(held)


def _seconds(held: Held, paces: dict[TaskKey, float]) -> float:
    """A unit that can't be run again never waits in a pod, where it would be lost with that pod."""
    if not held.lease.work.restartable:
        return math.inf
    return paces.get(held.task, math.inf)


def _has_reason(job: KubeJob) -> bool:
    return bool(job.standing.reason)
