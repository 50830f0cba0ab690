"""Holds running units to their task's `stop_when`.

It is the server's job, so that it is the same on every kind of host. All that it keeps in memory is read
again from the units' progress after a restart.
"""

import time
from collections.abc import Mapping
from typing import Any

from runs.core import decisions, expressions
from runs.core.decisions import Stop
from runs.core.states import RUNNING
from runs.models import Task, Unit
from runs.models.task import read_spec
from runs.results import live_values
from runs.store.logs import Log
from runs.transitions import changing, stopping

# Of one turn, so that units with much progress can't hold up the scheduler. Each has its share.
MOST_SECONDS = 0.25


class _Watch:
    """One attempt."""

    def __init__(self, task: Task, unit: Unit, lease: str) -> None:
        self._spec = task.spec
        self._values: dict[str, Any] = decisions.stopping_params(task.spec, task.run.params, unit.point)
        self._names = expressions.parse(task.spec.stop_when).names
        self._progress = live_values.Progress(Log(task.run_id, lease, unit.index, "progress"))
        self._stop: Stop | None = None  # kept, in case it can't be recorded at the first try

    def look(self, results: Mapping[str, Any], seconds: float) -> Stop | None:
        deadline = time.monotonic() + seconds
        self._take_in({name: results[name] for name in self._names if name in results})
        from_progress = [name for name in self._names if name not in self._spec.work.results]
        if from_progress:
            for values in self._progress.new_values(from_progress):
                self._take_in(values)
                if self._stop or time.monotonic() > deadline:
                    break
        return self._stop

    def _take_in(self, values: dict[str, Any]) -> None:
        if values and not self._stop:
            self._values |= values
            self._stop = decisions.stop_for(self._spec, self._values)


class Watcher:
    def __init__(self) -> None:
        self._watches: dict[tuple[str, int], _Watch] = {}  # by lease and index

    def __call__(self) -> None:
        busy = Task.objects.filter(state=RUNNING, running__gt=0).values_list("id", "spec_json")
        watched = [task for task, spec in busy if read_spec(spec).stop_when]
        if not watched:
            self._watches = {}
            return
        tasks = Task.objects.select_related("run").in_bulk(watched)
        running = Unit.objects.filter(task__in=watched, state=RUNNING, stop="").only(
            "task", "index", "point", "lease"
        )
        units = {(str(unit.lease_id), unit.index): unit for unit in running if unit.task_id in tasks}
        self._watches = {
            key: self._watches.get(key) or _Watch(tasks[unit.task_id], unit, key[0])
            for key, unit in units.items()
        }
        results = live_values.results_so_far(watched)
        for key, watch in self._watches.items():
            if stop := watch.look(results.get(key, {}), MOST_SECONDS / len(units)):
                _stop(units[key], stop)


def _stop(seen: Unit, stop: Stop) -> None:
    with changing() as change:
        # Since it was read, the attempt may have ended, and another have begun.
        if unit := Unit.objects.filter(id=seen.id, lease=seen.lease_id).first():
            stopping.stop_unit(change, change.task(unit.task_id), unit, stop)
