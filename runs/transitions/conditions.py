"""Whether a task is passed over: skipped though nothing went wrong, so that its run can still succeed."""

from collections.abc import Mapping
from typing import Any, Protocol

from runs.core import decisions, expressions
from runs.core.states import ACTIVE, STOPPED, SUCCEEDED
from runs.core.wording import counted, listed
from runs.models import Task
from runs.results import inputs
from runs.transitions.change import Change

LACKS_UNITS = "its input lacks"


class Dependency(Protocol):
    @property
    def state(self) -> str: ...
    @property
    def passed_over(self) -> bool: ...
    @property
    def succeeded(self) -> int: ...
    @property
    def stopped(self) -> int: ...
    @property
    def skipped(self) -> int: ...


def has_no_results(task: Dependency) -> bool:
    """Though it has ended well."""
    return task.passed_over or (task.state == SUCCEEDED and task.stopped > 0 and not task.succeeded)


def lack_of_results(name: str, task: Dependency) -> str:
    if task.passed_over:
        return f"it needs {name}, which was skipped"
    return f"it needs {name}, which was stopped before it finished"


def why_passed_over(change: Change, task: Task, earlier: Mapping[str, Dependency]) -> str | None:
    """Empty if it is to run, and None while that can't be told. Raises ExpressionError."""
    needed = decisions.needs_results_of(task.spec)
    for name in task.depends_on:
        if name in needed and has_no_results(earlier[name]):
            return lack_of_results(name, earlier[name])
    if not task.spec.when:
        return ""
    read = decisions.read_by_when(task.spec)
    if any(earlier[name].state in ACTIVE for name in read):
        return None
    results: dict[str, Any] = {}
    for name in read:
        stored = inputs.task_named(task.run_id, name)
        assert stored
        results |= expressions.result_values(change.tasks.get(stored.id, stored).summary, name)
    return decisions.why_not_run(task.spec, change.run(task.run_id).params, results)


def stops_in_words(task: Task) -> str:
    first = task.units.filter(state=STOPPED, lease=None)[0]
    if not task.swept:
        return f"it was stopped before it finished: {first.stop_reason}"
    count = f"{task.stopped:,} of {task.total:,} units {'was' if task.stopped == 1 else 'were'} stopped"
    return f"{count} and left out; unit {first.index}: {first.stop_reason}"


def stops_of_run(tasks: Mapping[str, Dependency]) -> str:
    parts = [f"{counted(task.stopped, 'unit')} of {name}" for name, task in tasks.items() if task.stopped]
    return f"Stopped before finishing: {listed(parts)}."


def warn_of_missing_units(task: Task, earlier: Mapping[str, Dependency]) -> None:
    """Its result must not pass for one over a whole sweep."""
    if task.state != SUCCEEDED or task.warning.startswith(LACKS_UNITS):
        return
    for given in task.spec.inputs.values():
        if task.spec.gathers and given.task == task.spec.stems_from:  # it has been warned, whatever the cause
            continue
        source = earlier[given.task]
        if lacking := source.stopped + source.skipped:
            warning = f"{LACKS_UNITS} {counted(lacking, 'unit')} of {given.task}, as some were stopped"
            task.warning = "; ".join(filter(None, [warning, task.warning]))
            return
