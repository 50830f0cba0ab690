"""Does the errands of `runs.transitions.errands`: the long part outside any change, and then the record."""

from contextlib import suppress

from runs.core.problems import Invalid
from runs.errors import Damaged, NotFound
from runs.models import Task, prepared
from runs.results import inputs, statistics
from runs.scheduling.pace import Pace
from runs.transitions import changing, consequences, deleting, errands, expansion


def run(task_id: int) -> None:
    """Until the task asks for no more."""
    with suppress(NotFound):  # it was deleted meanwhile
        while (asking := prepared.get(Task, task_id)) and asking.errand:
            try:
                _ERRANDS[asking.errand](asking)
            except (Invalid, Damaged) as error:
                with changing() as change:
                    if task := errands.answer(change, asking):
                        consequences.fail_unstarted(change, task, str(error))


def _write_units(asking: Task) -> None:
    groundwork = expansion.lay_groundwork(asking.run, asking)
    pace = Pace()
    while True:
        with pace.step(), changing() as change:
            if not (task := errands.answer(change, asking)):
                return
            change.groundwork[task.id] = groundwork
            change.review.add(task.run_id)


def _list_inputs(asking: Task) -> None:
    trees = inputs.resolve(asking.run, asking)
    with changing() as change:
        if task := errands.answer(change, asking):
            task.input_trees = trees


def _gather_statistics(asking: Task) -> None:
    figures = statistics.gather(asking).result()
    with changing() as change:
        if task := errands.answer(change, asking):
            task.stats = figures
            consequences.catch_up(change, task)


def _delete_run(asking: Task) -> None:
    pace = Pace()
    has_rows = True
    while has_rows:
        with pace.step(), changing():
            has_rows = deleting.remove_some(asking.run_id)
    deleting.remove_logs(asking.run_id)
    with changing():  # last, since the task's row is what asks for all this
        deleting.remove_run(asking.run_id)


_ERRANDS = {
    errands.UNITS: _write_units,
    errands.INPUTS: _list_inputs,
    errands.STATISTICS: _gather_statistics,
    errands.DELETION: _delete_run,
}
