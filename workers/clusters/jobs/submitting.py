"""Writes jobs' scripts and submit commands, and gives a job each to the units that don't share one."""

import dataclasses
import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from workers.clusters.endings import why_stillborn
from workers.clusters.login_node import LoginNode, call
from workers.clusters.schedulers import SCHEDULERS
from workers.clusters.schedulers.adapter import Request
from workers.clusters.state import Board, Job, JobPlan, Unit, new_name
from workers.protocol.orders import Lease
from workers.units.variables import after_setup

DEFAULT_JOBS = 1000
# Submit commands share a poll's round trip, and logs wait for them.
SUBMITS_A_POLL = 8
REFUSAL_SECONDS = 60


class Submitter:
    def __init__(self, login_node: LoginNode, board: Board) -> None:
        self.login_node, self.board, self.cluster = login_node, board, login_node.cluster
        self.scheduler = SCHEDULERS[self.cluster.scheduler]
        self.array_size = self.cluster.limits.array if self.scheduler.element else 1
        self.offers: dict[str, str] = {}  # what writes each plan down, until the cluster has it
        self.now = 0.0
        self._room = self._submits = 0

    def begin(self, now: float) -> None:
        live = self.board.live()
        self.now = now
        self._room = (self.cluster.limits.jobs or DEFAULT_JOBS) - len(live)
        # While the scheduler may or may not have taken one job, it is offered no more.
        self._submits = 0 if any(not job.id for job in live) else SUBMITS_A_POLL

    def room(self) -> int:
        return max(self._room, 0) if self._submits else 0

    def request(self, lease: Lease) -> Request:
        grant, options = lease.grant, [*self.cluster.options, *lease.work.cluster_options]
        cpus, gpus = math.ceil(grant.cpus), len(grant.gpus)
        return Request("", "", cpus, grant.memory, gpus, grant.time, grant.nodes, options=options)

    def give_jobs(
        self, units: Iterable[Unit], template: JobPlan | None = None, options: Sequence[str] = ()
    ) -> None:
        """A job each, as arrays of those that ask for the same. The template's time beats their own."""
        groups, template = defaultdict(list), template or JobPlan(name="", kind="plain")
        for unit in units:
            groups[unit.lease.run, unit.lease.task, unit.lease.grant.model_dump_json()].append(unit)
        for group in groups.values():
            own = self.request(group[0].lease)
            time, grace = template.time or own.time, group[0].lease.work.grace
            request = dataclasses.replace(own, time=time, options=[*own.options, *options], grace=grace)
            while group and (count := min(self.room(), self.array_size)):
                batch, group = group[:count], group[count:]
                fields = {"name": new_name(), "leases": [unit.lease.id for unit in batch]}
                self._submit_units(template.model_copy(update=fields), request, batch)

    def give_processes(self, units: Iterable[Unit]) -> None:
        """With no scheduler to queue them, units start in order as the machine has room."""
        limits, info = self.cluster.limits, self.login_node.info
        for unit in units:
            grant, plans = unit.lease.grant, [job.plan for job in self.board.live()]
            taken = {gpu for plan in plans for gpu in plan.gpus}
            free = [gpu for gpu in map(str, range(limits.gpus)) if gpu not in taken]
            if grant.nodes > 1:
                unit.failure = f"This host is one machine, and can't give {grant.nodes} nodes."
                continue
            if plans and (
                sum(plan.cpus for plan in plans) + grant.cpus > (limits.cpus or info.cpus) + 1e-6
                or sum(plan.memory for plan in plans) + grant.memory > (limits.memory or info.memory)
                or len(grant.gpus) > len(free)
            ):
                return
            if not self.room():
                return
            gpus = free[: len(grant.gpus)]
            self.give_jobs(
                [unit], JobPlan(name="", kind="plain", cpus=grant.cpus, memory=grant.memory, gpus=gpus)
            )

    def submit(self, plan: JobPlan, request: Request, arguments: str, preamble: str = "") -> None:
        """`arguments` are those of job.sh from its mode on, as bash text."""
        info, count = self.login_node.info, len(plan.leases) or 1
        request = dataclasses.replace(
            request, name=plan.name, folder=f"{info.root}/jobs/{plan.name}", count=count
        )
        command = after_setup(self.cluster.setup, ["bash", f"{info.scripts}/job.sh", info.root, plan.name])
        output = f"{shlex.quote(request.folder)}/output.$(({self._element(count)}))"
        # Only some schedulers pass the submitter's variables on. Their own file for a job's output may
        # come late, be overwritten by the rest of the array, or end in a long report.
        script = (
            f"#!/bin/bash\nexec >>{output} 2>&1\n"
            f"export SIMWEB_JOB_BEGAN=$(date +%s) PATH={shlex.quote(info.path)}:$PATH\n"
            f"{preamble}exec {shlex.join(command)} {arguments}"
        )
        submit = self.scheduler.submit(request)
        self.offers[plan.name] = call("offer", plan.name, plan.model_dump_json(), script, submit)
        self.board.enter(plan, self.now)
        self._room -= count
        self._submits -= 1

    def stillborn(self, job: Job) -> str | None:
        """For a shared job that is over: why its units can't run, "" if they can, None if it's too early."""
        if job.began or job.cancelled or not (job.id or job.refused) or (job.seen and job.seen.outcome):
            return ""
        if job.refused or job.said:
            return why_stillborn(job)
        if job.said is None or self.now - (job.over_at or 0) < self.cluster.file_delay:
            return None
        return "" if job.is_gone else why_stillborn(job)

    def _submit_units(self, plan: JobPlan, request: Request, units: Sequence[Unit]) -> None:
        preamble = f"leases=({shlex.join(unit.lease.id for unit in units)})\n"
        if self.cluster.scheduler == "none":
            preamble += f"export CUDA_VISIBLE_DEVICES={','.join(plan.gpus)}\n"
        self.submit(plan, request, f'unit "${{leases[{self._element(len(units))}]}}"', preamble)

    def _element(self, count: int) -> str:
        return self.scheduler.element if count > 1 else "0"
