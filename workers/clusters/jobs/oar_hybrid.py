"""OAR's hybrid mode: units run inside a container job up to a set number, and as best-effort jobs beyond."""

import math
import time

from workers.clusters.config import Hybrid, walltime_of
from workers.clusters.jobs.submitting import REFUSAL_SECONDS, Submitter
from workers.clusters.login_node import call
from workers.clusters.schedulers.adapter import Request
from workers.clusters.state import Job, JobKind, JobPlan, Unit, new_name

# A best-effort job that has waited this long moves inside, if there is room there.
STUCK_SECONDS = 15


class HybridMode:
    def __init__(self, submitter: Submitter, hybrid: Hybrid) -> None:
        self._submitter = submitter
        self._board = submitter.board
        self._hybrid = hybrid
        self._walltime = walltime_of(hybrid.container)
        # OAR keeps a minute free around each job by default.
        self._margin = min(self._walltime / 8, 120)
        self._routed = 0  # units since the container was last idle, for `besteffort_every`
        self._has_filled = False  # whether it has been full in that time
        self._busy_at = time.monotonic()
        self._paused_until = 0.0

    def arrange(self, waiting: list[Unit]) -> list[Unit]:
        """Submit inner and best-effort jobs. Gives back the units that need an ordinary job."""
        self._handle_ended_containers(waiting)
        containers = [job for job in self._board.live("container") if job.cancel_at is None]
        self._give_back_stuck_units(containers)
        for unit in waiting:
            unit.route = unit.route or self._route(unit)
        inside = [unit for unit in waiting if unit.route == "inner" and unit.is_waiting]
        self._renew_container(containers)
        for unit in inside:
            # A container's size is known only once it has started.
            if any(job.cores and unit.lease.grant.cpus > job.cores for job in containers):
                unit.route = "plain"
        for container in reversed(containers):
            self._fill(container, [unit for unit in inside if unit.route == "inner" and not unit.job])
        outside = [unit for unit in waiting if unit.route == "besteffort"]
        self._submitter.give_jobs(outside, JobPlan(name="", kind="besteffort"), options=["-t", "besteffort"])
        self._cancel_spare_containers(containers)
        return [unit for unit in waiting if unit.route == "plain"]

    def _inner_units(self) -> list[Unit]:
        inner = [unit for unit in self._board.units.values() if _kind(unit) == "inner"]
        return [unit for unit in inner if not unit.exit and not unit.is_leaving]

    def _walltime_for(self, unit: Unit) -> float:
        """An inner job must state a walltime, and one that is longer than its container's never starts."""
        if unit.lease.grant.time:
            return math.ceil(unit.lease.grant.time / 60) * 60
        half_in_minutes = self._walltime / 2 // 60
        return max(half_in_minutes, 1) * 60

    def _time_left(self, container: Job) -> float:
        if not container.began:
            return container.plan.time
        return container.plan.time - (time.time() - container.began)

    def _route(self, unit: Unit) -> JobKind:
        lease = unit.lease
        is_unusual = lease.grant.nodes > 1 or lease.grant.gpus or lease.work.cluster_options
        if is_unusual or self._walltime_for(unit) > self._walltime / 2:
            return "plain"
        if not lease.work.restartable:
            return "inner"
        if len(self._inner_units()) >= self._hybrid.inner_jobs:
            self._has_filled = True
            return "besteffort"
        self._routed += 1
        every = self._hybrid.besteffort_every
        is_nth = every and self._routed % every == 0
        if is_nth and not self._has_filled and unit.order.attempt == 0:
            return "besteffort"
        return "inner"

    def _renew_container(self, containers: list[Job]) -> None:
        """The next container is asked for while the last one can still start the longest unit."""
        submitter = self._submitter
        inner = self._inner_units()
        if not inner or submitter.now < self._paused_until or not submitter.room():
            return
        if self._board.unhandled_ends("container"):
            return  # the next one might fail for the same reason
        needed = max(map(self._walltime_for, inner)) + 2 * self._margin
        if any(self._time_left(job) > needed for job in containers):
            return
        options = [*submitter.cluster.options, "-t", "container", "-l", self._hybrid.container]
        plan = JobPlan(name=new_name(), kind="container", time=self._walltime)
        submitter.submit(plan, Request(name="", folder="", options=options), call("hold", self._walltime))

    def _fill(self, container: Job, units: list[Unit]) -> None:
        if not container.began:
            return
        room = self._hybrid.inner_jobs - sum(bool(unit.job) for unit in self._inner_units())
        longest = self._time_left(container) - self._margin
        fitting = [unit for unit in units if self._walltime_for(unit) <= longest]
        chosen = fitting[: max(room, 0)]
        for walltime in {self._walltime_for(unit) for unit in chosen}:
            plan = JobPlan(name="", kind="inner", container=container.plan.name, time=walltime)
            alike = [unit for unit in chosen if self._walltime_for(unit) == walltime]
            self._submitter.give_jobs(alike, plan, options=["-t", f"inner={container.id}"])

    def _give_back_stuck_units(self, containers: list[Job]) -> None:
        """Units whose jobs won't start go back to the server, which sends them again."""
        time_left = {job.plan.name: self._time_left(job) for job in containers}
        room = self._hybrid.inner_jobs - len(self._inner_units())
        for unit in self._board.units.values():
            job = unit.job
            if not job or unit.may_have_started:
                continue
            if job.plan.kind == "inner" and time_left.get(job.plan.container, 0) < job.plan.time:
                unit.giving_back = True
            is_stuck = job.is_queued and self._submitter.now - job.created_at > STUCK_SECONDS
            if job.plan.kind == "besteffort" and is_stuck and room > 0:
                unit.giving_back = True
                self._has_filled = True  # so that it is routed inside when it comes again
                room -= 1

    def _cancel_spare_containers(self, containers: list[Job]) -> None:
        now = self._submitter.now
        if any(_kind(unit) != "plain" for unit in self._board.units.values()):
            self._busy_at = now
        elif now - self._busy_at >= self._hybrid.idle:
            self._routed = 0
            self._has_filled = False
            for container in containers:
                container.cancel_by(now)
        # Once the newest has started, an older one lives only as long as its inner jobs.
        used = {job.plan.container for job in self._board.live("inner")}
        for container in containers[:-1]:
            if container.plan.name not in used and containers[-1].began:
                container.cancel_by(now)

    def _handle_ended_containers(self, waiting: list[Unit]) -> None:
        """Inner units fail if there is no container to be had; otherwise they make do with the last one."""
        for job in self._board.unhandled_ends("container"):
            failure = self._submitter.start_failure(job)
            if failure is None:
                continue
            job.end_handled = True
            if not failure:
                continue
            if self._board.live("container"):
                self._paused_until = self._submitter.now + REFUSAL_SECONDS
                continue
            self._paused_until = 0
            for unit in waiting:
                if unit.route == "inner":
                    unit.failure = failure


def _kind(unit: Unit) -> JobKind | None:
    """The kind of job that it has, or is meant to get."""
    if unit.job:
        return unit.job.plan.kind
    return unit.route
