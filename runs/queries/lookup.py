"""From the parts of a URL to rows, or to a 404 that says what there is instead."""

from runs.core.wording import suggestion
from runs.errors import NotFound
from runs.models import Attempt, Identity, Run, Task, Unit, prepared
from runs.results import inputs
from runs.run_names import run_number as run_number

_unit = prepared.Fetch(
    Unit, lambda units, task, index: units.filter(task=task, index=index).order_by(), int, int
)
_attempts = prepared.Fetch(
    Attempt, lambda attempts, unit: attempts.begun().filter(unit=unit), int, deferred=["outputs"]
)


def run(run_id: int) -> Run:
    if not (found := prepared.get(Run, run_id)):
        raise NotFound(f"There is no run {run_id}.")
    if owner := prepared.get(Identity, found.owner_id):
        found.owner = owner
    return found


def task(parent: Run, name: str) -> Task:
    if not (found := name.isprintable() and inputs.task_named(parent.id, name)):
        names = list(parent.tasks.values_list("name", flat=True))
        raise NotFound(f'Run {parent.id} has no task "{name}"{suggestion(name, names)}')
    return found


def unit(parent: Task, index: int) -> Unit:
    if not (found := _unit(parent.id, min(index, 2**31 - 1))):
        has = f"its units are 0 to {parent.total - 1}" if parent.total else "its units aren't known yet"
        raise NotFound(f"Task {parent.name} has no unit {index}; {has}.")
    return found[0]


def attempt(parent: Unit, number: int | None = None) -> Attempt | None:
    """That attempt, or by default the one that counts. None if it is yet to start."""
    begun = {found.number: found for found in _attempts(parent.id)}
    if number is None:
        return begun.get(-1 if parent.attempt is None else parent.attempt) or next(
            reversed(begun.values()), None
        )
    if number not in begun and not (parent.is_active and number >= max(begun, default=0)):
        raise NotFound(f"Unit {parent.index} has no attempt {number}.")
    return begun.get(number)
