"""Moves of all of a task's units in some state. A large task's take several changes.

What is left to do stands in `Task.moves`, in order, and the scheduler goes on with it. The task's counts
are those of its rows at every moment, so it stays active until the last unit has moved.
"""

from typing import Any, NamedTuple

from django.db.models import Q

from runs.models import Task
from runs.transitions.change import Change

# What a retry sets on a unit: it gets all its allowances again, and has no result.
_AFRESH = {
    "failures": 0,
    "timeouts": 0,
    "memory_kills": 0,
    "stop": "",
    "stop_reason": "",
    "summary": None,
    "seconds": None,
    "peak_memory": None,
}


class Move(NamedTuple):
    """It is stored as a list, so add fields only at the end, with a default."""

    old: str
    new: str
    afresh: bool = False
    drops_checkpoint: bool = False

    @property
    def fields(self) -> dict[str, Any]:
        """What else it sets on each unit."""
        fields: dict[str, Any] = dict(_AFRESH) if self.afresh else {}
        if self.drops_checkpoint:
            fields["checkpoint"] = None
        return fields


def move_all(change: Change, task: Task, move: Move) -> None:
    """Those that no lease holds, once the task's earlier moves are done."""
    task.moves = [*(task.moves or ()), list(move)]
    go_on(change, task)


def go_on(change: Change, task: Task) -> None:
    """As far as the change's budget allows."""
    while task.moves and _finish(change, task, Move(*task.moves[0])):
        task.moves = task.moves[1:] or None


def _finish(change: Change, task: Task, move: Move) -> bool:
    """Whether no unit is left for this move."""
    count = getattr(task, move.old)
    if not count:
        return True
    if change.move_budget <= 0:
        return False
    first_left = None
    if count > change.move_budget:
        indexes = task.units.filter(state=move.old, lease=None).values_list("index", flat=True)
        first_left = indexes[change.move_budget :].first()
    which = None if first_left is None else Q(index__lt=first_left)
    change.move_budget -= change.move_units(task, move.old, move.new, which, **move.fields)
    return first_left is None
