"""Packing: many units share a few allocations, whose lanes claim them from a queue folder on the cluster.

Units that ask for the same are one pool, and an allocation serves one pool.
"""

import dataclasses
import hashlib
import math
from collections import defaultdict

from workers.clusters.config import Pack
from workers.clusters.jobs.submitting import CPU_TOLERANCE, REFUSAL_SECONDS, Submitter
from workers.clusters.login_node import call
from workers.clusters.state import OWN, Job, JobPlan, Unit, new_name
from workers.protocol.orders import Lease

# A unit that needs more of an allocation's time than this would seldom find one with enough left.
MAX_SHARE_OF_TIME = 0.8

Pools = dict[str, list[Unit]]


def pool_of(lease: Lease, pack: Pack | None) -> str:
    if not pack or not _can_be_packed(lease, pack):
        return OWN
    shape = repr((float(lease.grant.cpus), lease.grant.memory, lease.work.cluster_options))
    return hashlib.sha256(shape.encode()).hexdigest()[:12]


def _can_be_packed(lease: Lease, pack: Pack) -> bool:
    grant = lease.grant
    if grant.nodes > 1 or grant.gpus or grant.cpus > pack.cpus or not lease.work.restartable:
        return False
    if grant.time:
        return grant.time <= MAX_SHARE_OF_TIME * pack.time
    # With no time limit, a unit that is longer than an allocation would be cut off again and again.
    return lease.units[0].attempt == 0


class Packer:
    def __init__(self, submitter: Submitter, pack: Pack) -> None:
        self._submitter = submitter
        self._board = submitter.board
        self._pack = pack
        self._paused_until: dict[str, float] = {}  # by pool

    def arrange(self) -> None:
        """Keep as many allocations as the units need."""
        pools: Pools = defaultdict(list)
        for unit in self._board.units.values():
            if unit.pool != OWN and not unit.exit and not unit.is_leaving:
                pools[unit.pool].append(unit)
        self._handle_ended_allocations(pools)
        self._cancel_unneeded(pools)
        self._add_allocations(pools)

    def _handle_ended_allocations(self, pools: Pools) -> None:
        """Units fail if their pool can get no allocation at all; otherwise they make do with those it has."""
        for job in self._board.unhandled_ends("pack"):
            failure = self._submitter.start_failure(job)
            if failure is None:
                continue
            job.end_handled = True
            if not failure:
                continue
            pool = job.plan.pool
            if self._serving(pool):
                self._paused_until[pool] = self._submitter.now + REFUSAL_SECONDS
                continue
            self._paused_until.pop(pool, None)
            for unit in pools.get(pool, []):
                if unit.is_waiting:
                    unit.failure = failure

    def _cancel_unneeded(self, pools: Pools) -> None:
        """For allocations that are still queued. One that runs ends by itself when it is idle."""
        for job in self._board.live("pack"):
            if not pools.get(job.plan.pool) and not job.began and job.is_queued:
                job.retiring = True
                job.cancel_by(self._submitter.now + self._pack.idle)
            elif job.cancel_at and not job.cancelled:
                # Units have come after all, or it has started.
                job.retiring = False
                job.cancel_at = None

    def _add_allocations(self, pools: Pools) -> None:
        """One at a time, and first to the pool that has fewest."""
        while wanting := [pool for pool, units in pools.items() if self._wants_more(pool, units)]:
            pool = min(wanting, key=lambda pool: len(self._serving(pool)))
            if len(self._board.live("pack")) >= self._pack.allocations or not self._submitter.room():
                self._make_room_for(pool, pools)
                return
            self._allocate(pool, pools[pool][0].lease)

    def _serving(self, pool: str) -> list[Job]:
        """The allocations that a pool can count on."""
        jobs = [job for job in self._board.all_jobs() if job.plan.pool == pool and not job.end_handled]
        return [job for job in jobs if not (job.retired or job.retiring or job.cancelled)]

    def _wants_more(self, pool: str, units: list[Unit]) -> bool:
        if self._submitter.now < self._paused_until.get(pool, 0):
            return False
        if not any(unit.is_waiting for unit in units):
            return False
        serving = self._serving(pool)
        lanes_needed = sum(not unit.job or unit.job in serving for unit in units)
        return lanes_needed > sum(job.plan.lanes for job in serving)

    def _make_room_for(self, pool: str, pools: Pools) -> None:
        """An allocation that is idle, or one of several of another pool, ends after its running units."""
        live = self._board.live("pack")
        if self._serving(pool) or any(job.retired or job.retiring for job in live):
            return
        for job in reversed(live):
            is_idle = not pools.get(job.plan.pool)
            if is_idle or len(self._serving(job.plan.pool)) > 1:
                job.retiring = True
                if job.is_queued:
                    job.cancel_by(self._submitter.now)
                return

    def _allocate(self, pool: str, lease: Lease) -> None:
        """`lease` is any of the pool's, since all ask for the same."""
        grant = lease.grant
        lanes = int(self._pack.cpus / grant.cpus + CPU_TOLERANCE)
        memory_limit = self._submitter.cluster.limits.memory
        if grant.memory and memory_limit:
            lanes = max(min(lanes, memory_limit // grant.memory), 1)
        seconds = math.ceil(self._pack.time / 60) * 60
        request = dataclasses.replace(
            self._submitter.request(lease),
            cpus=math.ceil(lanes * grant.cpus - CPU_TOLERANCE),
            memory=lanes * grant.memory,
            time=seconds,
        )
        plan = JobPlan(name=new_name(), kind="pack", pool=pool, lanes=lanes, time=seconds)
        self._submitter.submit(plan, request, call("pack", pool, lanes, seconds, round(self._pack.idle)))
