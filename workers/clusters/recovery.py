"""Takes up what the last worker left: first from the spool, then from the cluster's folder."""

import time
from dataclasses import dataclass, field
from typing import cast

from workers.clusters.endings import Ending
from workers.clusters.login_node import Channel
from workers.clusters.phases import Phase
from workers.clusters.state import JobPlan, UnitNotes
from workers.clusters.unit_lifecycle import UnitLifecycle
from workers.link.spool import Recovered


@dataclass
class FolderContents:
    """What is in the worker's folder on the cluster."""

    units: set[str] = field(default_factory=set)  # the leases that have a folder
    tickets: dict[str, str] = field(default_factory=dict)  # by lease
    plans: list[JobPlan] = field(default_factory=list)


def readmit(lifecycle: UnitLifecycle, recovered: Recovered) -> None:
    """Put a lease from the spool back on the board. The first poll finds how far its unit got."""
    notes = UnitNotes()
    for note in recovered.notes:
        notes.update(cast(UnitNotes, note))
    unit = lifecycle.admit(recovered.lease)
    unit.may_be_there = True
    unit.facts = notes.get("facts")
    unit.stop = notes.get("stop")
    unit.log_skipped = notes.get("log_skipped", 0)
    was_uploaded = "facts" in notes
    if was_uploaded:
        unit.move_to(Phase.QUEUED)
    for event in recovered.events:
        if event.kind == "checkpointed":
            unit.saved = event.files
    lifecycle.streams.resume(unit)


def reconcile(channel: Channel, lifecycle: UnitLifecycle) -> None:
    """Match the readmitted units with the cluster's folder, and adopt the jobs that it records."""
    board = lifecycle.board
    contents = _list_contents(channel)
    lifecycle.leftovers |= (contents.units | contents.tickets.keys()) - board.units.keys()
    for lease, unit in list(board.units.items()):
        if lease not in contents.units:
            if unit.phase is Phase.QUEUED:
                lifecycle.end(unit, Ending(unit.stop or "lost", "Its folder was removed from the cluster."))
        elif ticket := contents.tickets.get(lease):
            # If the cluster file now puts it in another pool, no job would ever come for this ticket.
            unit.giving_back = not ticket.startswith(f"{unit.pool}/")
            unit.ticket = ticket
        else:
            # An allocation has taken its ticket, and only the pool still matters.
            unit.ticket = f"{unit.pool}/0.0.{lease}"
    for plan in contents.plans:
        board.enter(plan, time.monotonic())


def _list_contents(channel: Channel) -> FolderContents:
    contents = FolderContents()
    for line in channel.ask("list_contents"):
        match line:
            case ["unit", lease, *_]:
                contents.units.add(lease)
            case ["ticket", lease, ticket, *_]:
                contents.tickets[lease] = ticket
            case ["plan", _, *words]:
                contents.plans.append(JobPlan.model_validate_json(" ".join(words)))
    return contents
