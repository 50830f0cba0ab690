"""Packing: many units share a few allocations, whose lanes claim them from a ledger on the cluster.

Units that ask for the same are one pool, and an allocation serves one pool.
"""

import dataclasses
import hashlib
import math
from collections import defaultdict

from workers.clusters.config import Pack
from workers.clusters.jobs.submitting import REFUSAL_SECONDS, Submitter
from workers.clusters.login_node import call
from workers.clusters.state import OWN, Job, JobPlan, Unit, new_name
from workers.protocol.orders import Lease


def pool_of(lease: Lease, pack: Pack | None) -> str:
    grant = lease.grant
    if not pack or grant.nodes > 1 or grant.gpus or grant.cpus > pack.cpus or not lease.work.restartable:
        return OWN
    # With no time limit, a unit that is longer than an allocation would be cut off again and again.
    if grant.time > 0.8 * pack.time if grant.time else lease.units[0].attempt:
        return OWN
    shape = repr((float(grant.cpus), grant.memory, lease.work.cluster_options))
    return hashlib.sha256(shape.encode()).hexdigest()[:12]


class Packer:
    def __init__(self, submitter: Submitter, pack: Pack) -> None:
        self._submitter, self._board, self._pack = submitter, submitter.board, pack
        self._paused: dict[str, float] = {}

    def arrange(self) -> None:
        pools: defaultdict[str, list[Unit]] = defaultdict(list)
        for unit in self._board.units.values():
            if unit.pool != OWN and not unit.exit and not unit.is_leaving:
                pools[unit.pool].append(unit)
        self._judge(pools)
        for job in self._board.live("pack"):
            if not pools.get(job.plan.pool) and not job.began and job.is_queued:
                job.retiring = True
                job.drop(self._submitter.now + self._pack.idle)
            elif not job.cancelled and job.unwanted_at:
                job.retiring, job.unwanted_at = False, None
        # One at a time, and first to the pool that has fewest.
        while wanting := [pool for pool, units in pools.items() if self._wants_more(pool, units)]:
            pool = min(wanting, key=lambda pool: len(self._serving(pool)))
            if len(self._board.live("pack")) >= self._pack.allocations or not self._submitter.room():
                self._make_room_for(pool, pools)
                return
            self._allocate(pool, pools[pool][0].lease)

    def _serving(self, pool: str) -> list[Job]:
        jobs = [job for job in self._board.all_jobs() if job.plan.pool == pool and not job.judged]
        return [job for job in jobs if not (job.retired or job.retiring or job.cancelled)]

    def _wants_more(self, pool: str, units: list[Unit]) -> bool:
        if self._paused.get(pool, 0) > self._submitter.now or not any(unit.is_waiting for unit in units):
            return False
        serving = self._serving(pool)
        load = sum(not unit.job or unit.job in serving for unit in units)
        return load > sum(job.plan.lanes for job in serving)

    def _make_room_for(self, pool: str, pools: dict[str, list[Unit]]) -> None:
        """An allocation that is idle, or one of several of another pool, ends after its running units."""
        live = self._board.live("pack")
        if self._serving(pool) or any(job.retired or job.retiring for job in live):
            return
        for job in reversed(live):
            if not pools.get(job.plan.pool) or len(self._serving(job.plan.pool)) > 1:
                job.retiring = True
                if job.is_queued:
                    job.drop(self._submitter.now)
                return

    def _allocate(self, pool: str, lease: Lease) -> None:
        submitter, grant = self._submitter, lease.grant
        lanes = int(self._pack.cpus / grant.cpus + 1e-6)
        if grant.memory and (most := submitter.cluster.limits.memory):
            lanes = max(min(lanes, most // grant.memory), 1)
        seconds = math.ceil(self._pack.time / 60) * 60
        cpus, memory = math.ceil(lanes * grant.cpus - 1e-6), lanes * grant.memory
        request = dataclasses.replace(submitter.request(lease), cpus=cpus, memory=memory, time=seconds)
        plan = JobPlan(name=new_name(), kind="pack", pool=pool, lanes=lanes, time=seconds)
        submitter.submit(plan, request, call("pack", pool, lanes, seconds, round(self._pack.idle)))

    def _judge(self, pools: dict[str, list[Unit]]) -> None:
        """Units fail if their pool can get no allocation at all; otherwise they make do with those it has."""
        for job in self._board.all_jobs():
            if job.plan.kind != "pack" or not job.is_over or job.judged:
                continue
            if (failure := self._submitter.stillborn(job)) is None:
                continue
            job.judged, pool = True, job.plan.pool
            if failure and self._serving(pool):
                self._paused[pool] = self._submitter.now + REFUSAL_SECONDS
            elif failure:
                self._paused.pop(pool, None)
                for unit in pools.get(pool, []):
                    unit.failure = failure if unit.is_waiting else unit.failure
