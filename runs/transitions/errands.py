"""Work that grows with a task and can't be cut into steps, which neither the lock nor a pass may wait for.

A change only notes the errand on the task's row. `runs.scheduling.errands` does it outside any transaction,
and records the result if the row still asks for it. So one that a crash cuts short is done again.
"""

from runs.models import Task
from runs.results import inputs
from runs.transitions.change import Change

UNITS = "units"  # work out its points, and write its units
INPUTS = "inputs"  # list the files that it reads
STATISTICS = "statistics"
DELETION = "deletion"  # of its whole run

# A pass lists inputs up to this many cells of `units.csv`. A row costs as much as ten cells.
MOST_CELLS = 50_000
_CELLS_A_ROW = 10


def ask(change: Change, task: Task, errand: str) -> None:
    if task.errand != errand:
        task.errand = errand
        task.errand_since = change.now


def answer(change: Change, asking: Task) -> Task | None:
    """The task, freed of its errand. None if it no longer has the one for which `asking` was read."""
    task = change.task(asking.id)
    if (task.errand, task.errand_since) != (asking.errand, asking.errand_since):
        return None
    task.errand = ""
    change.wake = True
    return task


def has_large_inputs(change: Change, task: Task) -> bool:
    named = [(task.run_id, given.task) for given in task.spec.inputs.values()]
    named = [(run_id, name) for run_id, name in named if name != task.spec.stems_from]
    if task.spec.previous and (before := change.run(task.run_id).previous_round):
        named += [(before, given.task) for given in task.spec.previous.values()]
    cells = 0
    for run_id, name in named:
        if stored := inputs.task_named(run_id, name):
            source = change.tasks.get(stored.id, stored)
            cells += source.succeeded * (_CELLS_A_ROW + len(source.stats or ()))
    return cells > MOST_CELLS
