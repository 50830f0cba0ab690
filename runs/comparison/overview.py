"""One comparison of several runs: its table, its sweeps and its verdict."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db.models import Q

from runs.comparison import outputs, records
from runs.comparison.code import CodeDiff
from runs.core.comparison import points
from runs.core.comparison.points import Pair, Result, Sweep
from runs.core.comparison.run_table import Options, Record, Table
from runs.core.comparison.verdict import Outputs, Verdict
from runs.core.states import SUCCEEDED
from runs.core.wording import quoted, suggestion
from runs.errors import NotFound
from runs.models import Run, Unit

# Beyond this many swept units in all, points are aligned only on request.
ALIGNED_UNITS = 50_000


class Study:
    def __init__(self, runs: Sequence[Run], options: Options, *, thorough: bool = False) -> None:
        self.runs, self.options, self.thorough = {run.id: run for run in runs}, options, thorough
        self.tasks = records.tasks_of(runs)
        self.table = Table(records.load(runs, self.tasks), options)
        self.baseline = self.runs[self.table.baseline.id]
        self._code: dict[int, CodeDiff] = {}

    def task_names(self, other: Run, wanted: str = "") -> list[str]:
        names = dict.fromkeys(task.name for run in (self.baseline, other) for task in self.tasks[run.id])
        if wanted and wanted not in names:
            raise NotFound(f"Neither run has the task {quoted(wanted)}{suggestion(wanted, names)}")
        return [wanted] if wanted else [name for name in names if not self.options.ignores(name)]

    def pairs(self, other: Run, names: Sequence[str]) -> Iterator[Pair]:
        before, after = (dict(_results(Q(task__run=run.id), names)) for run in (self.baseline, other))
        for name in names:
            old, new = before.get((self.baseline.id, name), []), after.get((other.id, name), [])
            yield from points.align(name, old, new, self.options)

    @cached_property
    def swept(self) -> list[str]:
        found = (task.name for tasks in self.tasks.values() for task in tasks if task.swept)
        return [name for name in dict.fromkeys(found) if not self.options.ignores(name)]

    @property
    def _is_large(self) -> bool:
        tasks = (task for own in self.tasks.values() for task in own if task.swept)
        return sum(task.total or 0 for task in tasks) > ALIGNED_UNITS

    @cached_property
    def sweeps(self) -> list[Sweep] | None:
        """Only the baseline's units, and one other task's, are in memory at a time."""
        if self._is_large and not self.thorough:
            return None
        before = {name: found for (_, name), found in _results(Q(task__run=self.baseline.id), self.swept)}
        others = [record.id for record in self.table.others]

        def sweep(run: int, name: str, after: list[Result]) -> Sweep:
            return Sweep.of(run, name, list(points.align(name, before.get(name, []), after, self.options)))

        found = {at: sweep(*at, after) for at, after in _results(Q(task__run__in=others), self.swept)}
        return [
            found.get((run, name)) or sweep(run, name, [])
            for run in others
            for name in self.swept
            if (run, name) in found or name in before
        ]

    @property
    def agree(self) -> bool | None:
        """Whether every summary agrees with the baseline's. Sweeps count by points, not by statistics."""
        keys = (key for _, key, _ in self.table.changes("summaries", self.table.others))
        if any(key.partition(".")[0] not in self.swept for key in keys):
            return False
        return None if self.sweeps is None else all(sweep.agrees for sweep in self.sweeps)

    def code(self, other: Run) -> CodeDiff:
        return self._code.setdefault(other.id, CodeDiff(self.baseline, other))

    def verdict(self, others: Sequence[Record] | None = None) -> Verdict:
        others = self.table.others if others is None else others
        ids = {record.id for record in others}
        sweeps = None if self.sweeps is None else [sweep for sweep in self.sweeps if sweep.run in ids]
        if len(others) != 1:
            return Verdict(self.table, others, sweeps)
        other = self.runs[others[0].id]
        unmoved = all(sweep.agrees for sweep in sweeps or ()) and not any(
            self.table.changes("summaries", others)
        )
        files = self._outputs(other) if unmoved else None
        return Verdict(self.table, others, sweeps, self.code(other).brief(), files)

    def _outputs(self, other: Run) -> Outputs | None:
        """Equal summaries must not pass for equal runs. A hash can't tell what a tolerance allows."""
        if self.options.tolerance or self._is_large or {self.baseline.state, other.state} != {SUCCEEDED}:
            return None
        names = self.task_names(other)
        files = outputs.of_runs(self.baseline, other, names, self.pairs(other, names))
        found = [(f"{f.pair.task}/{f.path}", f.same_bytes) for f in files if f.path != "summary.json"]
        return Outputs([name for name, same in found if not same], len(found))

    def document(self) -> dict[str, Any]:
        sweeps = [{"run": s.run, "task": s.task, "counts": s.counts} for s in self.sweeps or ()]
        return self.table.document() | {
            "verdict": " ".join(self.verdict().sentences()),
            "agree": self.agree,
            "sweeps": None if self.sweeps is None else sweeps,
            "states": [record.state for record in self.table.records],
        }


def _results(runs: Q, names: Sequence[str]) -> Iterator[tuple[tuple[int, str], list[Result]]]:
    """The units of these tasks, under their run and task."""
    units = Unit.objects.filter(runs, task__name__in=names).order_by("task_id", "index")
    rows = units.values_list("task__run", "task__name", "index", "replicate", "point", "state", "summary")
    for place, found in groupby(rows.iterator(), itemgetter(0, 1)):
        yield place, [Result(*row[2:]) for row in found]
