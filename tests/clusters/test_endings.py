"""Outcomes from an exit file and a scheduler's state, with the cases that the test beds can't produce."""

import pytest

from workers.clusters.config import ClusterFile, Pack
from workers.clusters.endings import ending_of
from workers.clusters.jobs.packing import pool_of
from workers.clusters.phases import Phase
from workers.clusters.schedulers import SCHEDULERS
from workers.clusters.schedulers.adapter import Reply
from workers.clusters.state import OWN, Exit, Job, JobPlan, Unit
from workers.protocol.orders import Grant, Lease, UnitOrder, Work

CLUSTER = ClusterFile(scheduler="slurm")


def lease_of(attempt=0, restartable=True, **grant):
    work, units = Work(run=["true"], restartable=restartable), [UnitOrder(index=0, attempt=attempt)]
    return Lease(id="l", run=1, task="t", work=work, grant=Grant(**grant), units=units)


def outcome(state, exit=None, packed=False, waited=0):
    """Of a unit that has started. A `state` of None is a job that was forgotten long ago."""
    job = Job(
        JobPlan(name="j", kind="pack") if packed else JobPlan(name="j", kind="plain", leases=["l"]), 0, 0, "1"
    )
    if state:
        (job.seen,) = SCHEDULERS["slurm"].parse(Reply(0, f"1|{state}|j|None"))
        job.seen_at, job.ran = 1000, True
    job.over_at = 1000 if not state or job.seen.phase == "over" else None
    unit = Unit(lease_of(), "own/0.0.l", 0, Phase.RUNNING, job=job, claim="j", claimed_at=1, started=1)
    unit.exit = exit and Exit(*exit, ended=2, cpu_seconds=0, log_size=0, listed=False, read_at=1000)
    ending = ending_of(unit, CLUSTER, 1000 + waited)
    return ending and ending.outcome


@pytest.mark.parametrize(
    ("state", "exit", "at_once", "in_the_end"),
    [
        ("RUNNING", (0, ""), "succeeded", "succeeded"),
        ("NODE_FAIL", (0, ""), "succeeded", "succeeded"),
        ("TIMEOUT", (0, "signal"), "timed_out", "timed_out"),
        ("OUT_OF_MEMORY", (137, ""), "out_of_memory", "out_of_memory"),
        ("FAILED", (137, ""), "failed", "failed"),
        ("COMPLETING", (1, ""), None, "failed"),
        ("PREEMPTED", (143, "signal"), "preempted", "preempted"),
        ("NODE_FAIL", None, "lost", "lost"),
        ("COMPLETED", None, None, "lost"),
        (None, None, None, "lost"),
        (None, (143, "signal"), "lost", "lost"),
        ("SUSPENDED", None, None, None),
        ("HIBERNATING", None, None, None),
    ],
)
def test_the_exit_file_and_the_state_decide_together(state, exit, at_once, in_the_end):
    assert (outcome(state, exit), outcome(state, exit, waited=3600)) == (at_once, in_the_end)


@pytest.mark.parametrize(
    ("state", "exit", "expected"),
    [
        ("RUNNING", (1, ""), "failed"),
        ("TIMEOUT", (1, ""), "failed"),
        ("TIMEOUT", None, "preempted"),
        ("CANCELLED", (143, "signal"), "preempted"),
        ("RUNNING", (143, "allocation"), "preempted"),
        ("NODE_FAIL", None, "lost"),
    ],
)
def test_a_packed_unit_is_not_blamed_for_the_end_of_its_allocation(state, exit, expected):
    assert outcome(state, exit, packed=True) == expected


def test_only_units_that_an_allocation_can_finish_are_packed():
    pack = Pack(cpus=4, time="1h")
    unfit = [
        {"cpus": 5},
        {"nodes": 2},
        {"gpus": ["0"]},
        {"time": 3000},
        {"attempt": 1},
        {"restartable": False},
    ]
    assert {pool_of(lease_of(**fields), pack) for fields in unfit} == {OWN}
    fit = [pool_of(lease_of(**fields), pack) for fields in ({}, {"time": 60, "attempt": 1}, {"cpus": 2})]
    assert OWN != fit[0] == fit[1] != fit[2] != OWN
