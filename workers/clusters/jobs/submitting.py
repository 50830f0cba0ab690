"""Writes jobs' scripts and submit commands, and gives a job each to the units that don't share one.

Nothing here touches the cluster: the next poll carries what has been prepared.
"""

import dataclasses
import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from workers.clusters.endings import why_unstarted
from workers.clusters.login_node import LoginNode, call
from workers.clusters.schedulers import SCHEDULERS
from workers.clusters.schedulers.adapter import Request
from workers.clusters.state import Board, Job, JobPlan, Unit, new_name
from workers.protocol.orders import Grant, Lease
from workers.units.variables import after_setup

DEFAULT_JOBS = 1000
# Submit commands share a poll's round trip, and logs wait for them.
SUBMITS_A_POLL = 8
# How long to make do with the shared jobs that there are, once one more has failed to start.
REFUSAL_SECONDS = 60
# Allows for rounding in sums of fractions of a CPU.
CPU_TOLERANCE = 1e-6


class Submitter:
    def __init__(self, login_node: LoginNode, board: Board) -> None:
        self.login_node = login_node
        self.board = board
        self.cluster = login_node.cluster
        self.scheduler = SCHEDULERS[self.cluster.scheduler]
        # By each plan's name, the command that writes it down on the cluster, until a poll has run that.
        self.unwritten_plans: dict[str, str] = {}
        self.now = 0.0
        self._array_size = self.cluster.limits.array if self.scheduler.element else 1
        self._jobs_left = 0
        self._submits_left = 0

    def begin(self, now: float) -> None:
        """Start a round of submitting."""
        live = self.board.live()
        self.now = now
        self._jobs_left = (self.cluster.limits.jobs or DEFAULT_JOBS) - len(live)
        self._submits_left = SUBMITS_A_POLL
        # While the scheduler may or may not have taken one job, it is given no more.
        if any(not job.id for job in live):
            self._submits_left = 0

    def room(self) -> int:
        """How many more jobs may be submitted in this round."""
        if not self._submits_left:
            return 0
        return max(self._jobs_left, 0)

    def array_did_not_fit(self, size: int) -> None:
        """A queue's limit on jobs is found by halving arrays until one is taken."""
        self._array_size = max(size // 2, 1)

    def array_accepted(self, size: int) -> None:
        if size == self._array_size and self.scheduler.element:
            self._array_size = min(2 * size, self.cluster.limits.array)

    def request(self, lease: Lease) -> Request:
        """What one unit asks of the scheduler. `submit` fills in the name and the folder."""
        grant = lease.grant
        return Request(
            name="",
            folder="",
            cpus=math.ceil(grant.cpus),
            memory=grant.memory,
            gpus=len(grant.gpus),
            time=grant.time,
            nodes=grant.nodes,
            options=[*self.cluster.options, *lease.work.cluster_options],
        )

    def give_jobs(
        self, units: Iterable[Unit], template: JobPlan | None = None, options: Sequence[str] = ()
    ) -> None:
        """A job each, as arrays of those that ask for the same. The template's time beats their own."""
        template = template or JobPlan(name="", kind="plain")
        groups = defaultdict(list)
        for unit in units:
            groups[unit.lease.run, unit.lease.task, unit.lease.grant.model_dump_json()].append(unit)
        for group in groups.values():
            lease = group[0].lease
            own = self.request(lease)
            request = dataclasses.replace(
                own, time=template.time or own.time, options=[*own.options, *options], grace=lease.work.grace
            )
            while group and self.room():
                count = min(self.room(), self._array_size)
                leases = [unit.lease.id for unit in group[:count]]
                del group[:count]
                plan = template.model_copy(update={"name": new_name(), "leases": leases})
                self._submit_units(plan, request)

    def give_processes(self, units: Iterable[Unit]) -> None:
        """With no scheduler to queue them, units start in order as the machine has room."""
        for unit in units:
            grant = unit.lease.grant
            if grant.nodes > 1:
                unit.failure = f"This host is one machine, and can't give {grant.nodes} nodes."
                continue
            running = [job.plan for job in self.board.live()]
            if not self.room() or not self._fits_beside(running, grant):
                return
            gpus = self._free_gpus(running)[: len(grant.gpus)]
            template = JobPlan(name="", kind="plain", cpus=grant.cpus, memory=grant.memory, gpus=gpus)
            self.give_jobs([unit], template)

    def submit(self, plan: JobPlan, request: Request, arguments: str, preamble: str = "") -> None:
        """`arguments` are those of job.sh from its mode on, as bash text."""
        info = self.login_node.info
        count = len(plan.leases) or 1
        folder = f"{info.root}/jobs/{plan.name}"
        request = dataclasses.replace(request, name=plan.name, folder=folder, count=count)
        command = after_setup(self.cluster.setup, ["bash", f"{info.scripts}/job.sh", info.root, plan.name])
        output = f"{shlex.quote(folder)}/output.$(({self._element(count)}))"
        # Only some schedulers pass the submitter's variables on. Their own file for a job's output may
        # come late, be overwritten by the rest of the array, or end in a long report.
        script = (
            f"#!/bin/bash\nexec >>{output} 2>&1\n"
            f"export SIMWEB_JOB_BEGAN=$(date +%s) PATH={shlex.quote(info.path)}:$PATH\n"
            f"{preamble}exec {shlex.join(command)} {arguments}"
        )
        submit_command = self.scheduler.submit(request)
        write_plan = call("write_plan", plan.name, plan.model_dump_json(), script, submit_command)
        self.unwritten_plans[plan.name] = write_plan
        self.board.enter(plan, self.now)
        self._jobs_left -= count
        self._submits_left -= 1

    def start_failure(self, job: Job) -> str | None:
        """For a shared job that is over: why it couldn't start.

        Gives "" if nothing suggests that another would fail too, and None if it is too early to tell.
        """
        never_reached_scheduler = not job.id and not job.refused
        ended_by_scheduler = job.seen and job.seen.outcome
        if job.began or job.cancelled or never_reached_scheduler or ended_by_scheduler:
            return ""
        if job.refused or job.said:
            return why_unstarted(job)
        files_may_lag = self.now - (job.over_at or 0) < self.cluster.file_delay
        if job.said is None or files_may_lag:
            return None
        if job.is_gone:
            return ""
        return why_unstarted(job)

    def _fits_beside(self, running: list[JobPlan], grant: Grant) -> bool:
        if not running:
            return True  # or a unit that is larger than the machine would hold up the rest for ever
        limits = self.cluster.limits
        info = self.login_node.info
        cpus = sum(plan.cpus for plan in running) + grant.cpus
        memory = sum(plan.memory for plan in running) + grant.memory
        return (
            cpus <= (limits.cpus or info.cpus) + CPU_TOLERANCE
            and memory <= (limits.memory or info.memory)
            and len(grant.gpus) <= len(self._free_gpus(running))
        )

    def _free_gpus(self, running: list[JobPlan]) -> list[str]:
        taken = {gpu for plan in running for gpu in plan.gpus}
        return [gpu for gpu in map(str, range(self.cluster.limits.gpus)) if gpu not in taken]

    def _submit_units(self, plan: JobPlan, request: Request) -> None:
        preamble = f"leases=({shlex.join(plan.leases)})\n"
        if self.cluster.scheduler == "none":
            preamble += f"export CUDA_VISIBLE_DEVICES={','.join(plan.gpus)}\n"
        self.submit(plan, request, f'unit "${{leases[{self._element(len(plan.leases))}]}}"', preamble)

    def _element(self, count: int) -> str:
        """Bash arithmetic for a job's place in its array."""
        return self.scheduler.element if count > 1 else "0"
