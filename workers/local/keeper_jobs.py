"""The jobs that an attempt gives its keeper: the steps that prepare for the unit, and the unit itself."""

from collections.abc import Mapping

from workers.local.environments.commands import Invocation
from workers.local.keeper.messages import Job
from workers.local.resources import HostResources
from workers.local.slots import Slot
from workers.protocol.orders import Lease, UnitOrder

STEP_LOG_BYTES = 8 * 1024**2


def unit_token(lease: Lease, index: int) -> str:
    return f"{lease.id}.{index}"


def step_token(lease: Lease, index: int) -> str:
    return f"{unit_token(lease, index)}.step"


def unit_job(host: HostResources, slot: Slot, lease: Lease, unit: UnitOrder, invocation: Invocation) -> Job:
    grant = lease.grant
    job = Job(
        token=unit_token(lease, unit.index),
        argv=invocation.argv,
        env=invocation.env,
        cwd=slot.workspace.start_folder(lease),
        user=_user(host),
        log=host.services.spool.stream_path(lease.id, unit.index),
        log_limit=lease.limits.log,
        progress=f"{slot.workspace.root}/progress.jsonl",
        grace=lease.work.grace,
        time=grant.time,
        idle_time=grant.idle_time,
        cleanup=invocation.cleanup,
    )
    if grant.enforce_memory and grant.memory:
        job.memory = grant.memory
        if host.cgroup:
            job.cgroup = host.cgroup.limit(slot.name, grant.memory)
    if invocation.warm:
        # A harness stays in the cgroup that it was started in.
        job.warm = f"{invocation.warm} {job.cgroup}"
        job.request = invocation.request
    return job


def step_job(
    host: HostResources,
    slot: Slot,
    lease: Lease,
    unit: UnitOrder,
    argv: list[str],
    env: Mapping[str, str],
    seconds: float | None,
) -> Job:
    return Job(
        token=step_token(lease, unit.index),
        argv=argv,
        env=dict(env),
        cwd=slot.workspace.start_folder(lease),
        user=_user(host),
        log=str(slot.control / "step.log"),
        log_limit=STEP_LOG_BYTES,
        progress=f"{slot.workspace.root}/progress.jsonl",
        grace=0,
        time=seconds,
    )


def _user(host: HostResources) -> tuple[int, int, list[int]] | None:
    if not host.account:
        return None
    return host.account.uid, host.account.gid, host.account.groups
