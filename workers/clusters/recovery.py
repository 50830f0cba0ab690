"""Finds, in the cluster's folder, what the last worker left, and removes from it what is done with."""

import time
from collections.abc import Collection, Sequence

from workers.clusters.endings import Ending
from workers.clusters.login_node import Channel, call
from workers.clusters.state import Board, JobPlan
from workers.clusters.unit_lifecycle import UnitLifecycle
from workers.link.spool import Recovered


def readmit(lifecycle: UnitLifecycle, recovered: Recovered) -> None:
    """Until `take_stock`, nothing is known of how far it got."""
    unit = lifecycle.admit(recovered.lease)
    notes = {key: value for note in recovered.notes for key, value in note.items()}
    unit.may_be_there, unit.phase = True, "staged" if "facts" in notes else "new"
    unit.facts, unit.stop, unit.log_skipped = (
        notes.get("facts"),
        notes.get("stop"),
        notes.get("log_skipped", 0),
    )
    for event in recovered.events:
        if event.kind == "checkpointed":
            unit.saved = event.files
    lifecycle.streams.resume(unit)


def reconcile(channel: Channel, lifecycle: UnitLifecycle) -> None:
    answer, board = channel.ask("take_stock"), lifecycle.board
    tickets = {line[1]: line[2] for line in answer if line[0] == "ticket"}
    present = {line[1] for line in answer if line[0] == "unit"}
    lifecycle.leftovers |= (present | tickets.keys()) - board.units.keys()
    for lease, unit in list(board.units.items()):
        if lease in present and lease in tickets:
            # The cluster file may have changed how such units run.
            unit.giving_back = not tickets[lease].startswith(f"{unit.pool}/")
            unit.ticket = tickets[lease]
        elif lease in present:
            unit.ticket = f"{unit.pool}/0.0.{lease}"
        elif unit.phase == "staged":
            lifecycle.end(unit, Ending(unit.stop or "lost", "Its folder was removed from the cluster."))
    for line in answer:
        if line[0] == "plan":
            board.enter(JobPlan.model_validate_json(" ".join(line[2:])), time.monotonic())


def spent_jobs(board: Board) -> list[str]:
    """The names of the plans whose jobs are all over, and explain nothing any more."""
    needed = {unit.job.plan.name for unit in board.units.values() if unit.job}
    return [
        name
        for name, jobs in board.jobs.items()
        if name not in needed and all(job.is_over and (job.judged or not job.is_shared) for job in jobs)
    ]


def discards(units: Collection[str], jobs: Sequence[str]) -> list[str]:
    return [call("discard_units", *units)] * bool(units) + [call("discard_jobs", *jobs)] * bool(jobs)
