"""OAR's hybrid mode: units run inside a container job up to a set number, and as best-effort jobs beyond."""

import math
import time

from workers.clusters.config import Hybrid, walltime_of
from workers.clusters.jobs.submitting import REFUSAL_SECONDS, Submitter
from workers.clusters.login_node import call
from workers.clusters.schedulers.adapter import Request
from workers.clusters.state import Job, JobPlan, Unit, new_name

# A best-effort job that has waited this long moves inside, if there is room there.
STUCK_SECONDS = 15


class HybridMode:
    def __init__(self, submitter: Submitter, hybrid: Hybrid) -> None:
        self._submitter, self._board, self._hybrid = submitter, submitter.board, hybrid
        self._walltime = walltime_of(hybrid.container)
        # OAR keeps a minute free around each job by default.
        self._margin = min(self._walltime / 8, 120)
        self._count = 0
        self._filled = False
        self._busy_at = time.monotonic()
        self._paused_until = 0.0

    def arrange(self, waiting: list[Unit]) -> list[Unit]:
        """Gives back the units that need an ordinary job."""
        self._judge(waiting)
        containers = [job for job in self._board.live("container") if job.unwanted_at is None]
        self._rescue(containers)
        for unit in waiting:
            unit.route = unit.route or self._route(unit)
        inside = [unit for unit in waiting if unit.route == "inner" and unit.is_waiting]
        self._renew(containers)
        for unit in inside:
            if any(job.cores and unit.lease.grant.cpus > job.cores for job in containers):
                unit.route = "plain"
        for container in reversed(containers):
            self._fill(container, [unit for unit in inside if unit.route == "inner" and not unit.job])
        outside = [unit for unit in waiting if unit.route == "besteffort"]
        self._submitter.give_jobs(outside, JobPlan(name="", kind="besteffort"), options=["-t", "besteffort"])
        self._delete_spare(containers)
        return [unit for unit in waiting if unit.route == "plain"]

    def _inner(self) -> list[Unit]:
        inner = [unit for unit in self._board.units.values() if _kind(unit) == "inner"]
        return [unit for unit in inner if not unit.exit and not unit.is_leaving]

    def _need(self, unit: Unit) -> float:
        """An inner job must state a walltime, and one that is longer than its container's never starts."""
        return max(math.ceil((unit.lease.grant.time or 0) / 60), 0) * 60 or max(self._walltime // 120, 1) * 60

    def _left(self, container: Job) -> float:
        return container.plan.time - (time.time() - container.began if container.began else 0)

    def _route(self, unit: Unit) -> str:
        lease, every = unit.lease, self._hybrid.besteffort_every
        unusual = lease.grant.nodes > 1 or lease.grant.gpus or lease.work.cluster_options
        if unusual or self._need(unit) > self._walltime / 2:
            return "plain"
        if not lease.work.restartable:
            return "inner"
        if len(self._inner()) >= self._hybrid.inner_jobs:
            self._filled = True
            return "besteffort"
        self._count += 1
        is_nth = every and self._count % every == 0 and not self._filled and not unit.order.attempt
        return "besteffort" if is_nth else "inner"

    def _renew(self, containers: list[Job]) -> None:
        """The next container is asked for while the last one can still start the longest unit."""
        submitter, inner = self._submitter, self._inner()
        if not inner or submitter.now < self._paused_until:
            return
        need = max(map(self._need, inner)) + 2 * self._margin
        undecided = any(
            job.plan.kind == "container" and job.is_over and not job.judged for job in self._board.all_jobs()
        )
        if undecided or any(self._left(job) > need for job in containers) or not submitter.room():
            return
        options = [*submitter.cluster.options, "-t", "container", "-l", self._hybrid.container]
        plan = JobPlan(name=new_name(), kind="container", time=self._walltime)
        submitter.submit(plan, Request("", "", options=options), call("hold", self._walltime))

    def _fill(self, container: Job, units: list[Unit]) -> None:
        if not container.began:
            return
        room = self._hybrid.inner_jobs - sum(bool(unit.job) for unit in self._inner())
        units = [unit for unit in units if self._need(unit) + self._margin <= self._left(container)]
        units = units[: max(room, 0)]
        for need in {self._need(unit) for unit in units}:
            plan = JobPlan(name="", kind="inner", container=container.plan.name, time=need)
            alike = [unit for unit in units if self._need(unit) == need]
            self._submitter.give_jobs(alike, plan, options=["-t", f"inner={container.id}"])

    def _rescue(self, containers: list[Job]) -> None:
        """Units whose jobs won't start go back to the server, which sends them again."""
        left = {job.plan.name: self._left(job) for job in containers}
        room, stuck = self._hybrid.inner_jobs - len(self._inner()), self._submitter.now - STUCK_SECONDS
        for unit in self._board.units.values():
            job = unit.job
            if not job or unit.claim not in ("", "withdrawn"):
                continue
            if job.plan.kind == "inner":
                unit.giving_back |= left.get(job.plan.container, 0) < job.plan.time
            elif job.plan.kind == "besteffort" and job.is_queued and room > 0 and job.created_at < stuck:
                unit.giving_back, self._filled, room = True, True, room - 1

    def _delete_spare(self, containers: list[Job]) -> None:
        now = self._submitter.now
        if any(_kind(unit) != "plain" for unit in self._board.units.values()):
            self._busy_at = now
        elif now - self._busy_at >= self._hybrid.idle:
            self._count, self._filled = 0, False
            for container in containers:
                container.drop(now)
        used = {job.plan.container for job in self._board.live("inner")}
        for container in containers[:-1]:
            if container.plan.name not in used and containers[-1].began:
                container.drop(now)

    def _judge(self, waiting: list[Unit]) -> None:
        for job in self._board.all_jobs():
            if job.plan.kind != "container" or not job.is_over or job.judged:
                continue
            if (failure := self._submitter.stillborn(job)) is None:
                continue
            job.judged = True
            if failure and self._board.live("container"):
                self._paused_until = self._submitter.now + REFUSAL_SECONDS
            elif failure:
                self._paused_until = 0
                for unit in waiting:
                    unit.failure = failure if unit.route == "inner" else unit.failure


def _kind(unit: Unit) -> str:
    return unit.job.plan.kind if unit.job else unit.route
