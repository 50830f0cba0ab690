"""A comparison in plain words: what went in differently, and what that did to the results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from runs.core.comparison import display, environments, values
from runs.core.comparison.points import Sweep
from runs.core.comparison.run_table import Record, Table
from runs.core.comparison.values import ADDED, DIFFERENT, MISSING, REMOVED, Tolerance
from runs.core.states import ACTIVE, SUCCEEDED
from runs.core.sweeps.points import canonical
from runs.core.wording import counted, listed

NAMED = 3


@dataclass
class Code:
    """How two runs' files differ. `lines` (added, removed) is None where they weren't all counted."""

    paths: list[str]
    lines: tuple[int, int] | None
    workflow: bool  # it differs, and not as one of the files


@dataclass
class Outputs:
    """Those of two runs that differ by hash, as TASK/PATH once for each unit, and how many there are."""

    differing: list[str]
    total: int


@dataclass
class Verdict:
    """Of `records` against the table's baseline. `sweeps` is None if they were too large to align."""

    table: Table
    records: Sequence[Record]
    sweeps: Sequence[Sweep] | None
    code: Code | None = None  # given for a single run
    outputs: Outputs | None = None  # given for a single run whose summaries show no change

    def sentences(self) -> list[str]:
        if not self.records:
            return [f"There is only run {self.table.baseline.id}, so nothing to compare it with."]
        effects = [*self._results(), *self._points(), *self._outputs()]
        return [self._causes(), *self._unfinished(), *effects, *self._unexplained()]

    def moved(self) -> list[tuple[Record, str]]:
        """The results that both have and that disagree, the largest change first."""
        changes = self.table.changes("summaries", self.records)
        found = [(record, key) for record, key, status in changes if status == DIFFERENT]
        return sorted(found, key=lambda at: -values.distance(*self._values(*at)))

    def _values(self, record: Record, key: str) -> tuple[object, object]:
        return self.table.baseline.value("summaries", key), record.value("summaries", key)

    def _causes(self) -> str:
        parts = list(self._code())
        if names := self._params(self.records):
            parts.append(f"{counted(len(names), 'parameter')} ({_some(names)})")
        if names := self._respelled(self.records):
            parts.append(f"the spelling of {_some(names)}")
        if names := self._facts(self.records, hardware=False):
            parts.append(f"the environment ({_some(names)})")
        same = "the same code, parameters and environment"
        if len(self.records) > 1:
            how = f"differ in {listed(parts)}" if parts else f"have {same}"
            return f"The {len(self.records) + 1} runs {how}."
        run, baseline = self.records[0].id, self.table.baseline.id
        if parts:
            return f"Run {run} differs from run {baseline} in {listed(parts)}."
        return f"Run {run} has {same} as run {baseline}."

    def _code(self) -> Iterator[str]:
        if self.code:
            if paths := self.code.paths:
                added, removed = self.code.lines or (0, 0)
                lines = f", +{added:,} −{removed:,}" if added or removed else ""
                yield f"{counted(len(paths), 'file')} ({_some(paths)}{lines})"
            if self.code.workflow:
                yield "the workflow"
            return
        everyone = [self.table.baseline, *self.records]
        if (versions := len({record.code for record in everyone})) > 1:
            yield f"code ({versions} versions)"
        if len({record.workflow for record in everyone}) > 1:
            yield "the workflow"

    def _params(self, records: Sequence[Record], read: Callable[[str], str] = canonical) -> list[str]:
        """Ignored ones count too: they went in, whether or not the table shows them."""
        before = self.table.baseline.sections["parameters"]
        found = (
            key.removeprefix("params.")
            for after in (record.sections["parameters"] for record in records)
            for key in before | after
            if key not in before or key not in after or read(before[key]) != read(after[key])
        )
        return list(dict.fromkeys(found))

    def _respelled(self, records: Sequence[Record]) -> list[str]:
        """The same number in other words. A program may yet tell 1.10 from 1.1, so it is mentioned."""
        changed = self._params(records)
        return [name for name in self._params(records, str) if name not in changed]

    def _facts(self, records: Sequence[Record], hardware: bool) -> list[str]:
        found = (
            change.key.removeprefix("python.packages.")
            for record in records
            for change in environments.changes(self.table.baseline.facts, record.facts)
            if change.is_hardware == hardware
        )
        return list(dict.fromkeys(found))

    def _unfinished(self) -> Iterator[str]:
        ended = {"failed": "failed", "cancelled": "was cancelled"}
        notes = [
            f"run {record.id} {f'is still {record.state}' if record.state in ACTIVE else ended[record.state]}"
            for record in (self.table.baseline, *self.records)
            if record.state != SUCCEEDED
        ]
        if notes:
            yield f"{listed(notes, most=NAMED).capitalize()}, so results may be missing."

    def _results(self) -> Iterator[str]:
        table, single = self.table, len(self.records) == 1
        shared = [
            key
            for key in table.keys("summaries")
            if any(MISSING not in self._values(record, key) for record in self.records)
        ]
        if moved := self.moved():
            record, key = moved[0]
            count = len({key for _, key in moved})
            which = f"{key}{'' if single else f' in run {record.id}'}"
            against = "" if single else f"Against run {table.baseline.id}, "
            many = f"{count:,} of {counted(len(shared), 'result')} moved{_beyond(table.options.tolerance)}"
            joint = ":" if count == 1 and single else "; the largest is"
            yield f"{against}{many}{joint} {which}, {display.movement(*self._values(record, key))}."
        elif shared:
            every = "The one result" if len(shared) == 1 else f"All {len(shared):,} results"
            close = any(table.status(r, key) == values.CLOSE for r in self.records for key in shared)
            how = f"within {_limits(table.options.tolerance)}" if close else "identical"
            yield f"{every}{self._caveat()} {'is' if len(shared) == 1 else 'are'} {how}."
        elif not table.keys("summaries"):
            yield "There are no results to compare: a unit gives them in $SIMWEB_OUT/summary.json."
        yield from self._lone_keys()

    def _caveat(self) -> str:
        """Equal statistics can hide points that moved, so say which results are meant."""
        if self.sweeps is None or not all(sweep.agrees for sweep in self.sweeps):
            return " in the table"
        return " in common" if any(self.table.changes("summaries", self.records)) else ""

    def _lone_keys(self) -> Iterator[str]:
        changes = list(self.table.changes("summaries", self.records))
        other = f"run {self.records[0].id}" if len(self.records) == 1 else "other runs"
        for wanted, where in ((ADDED, f"only in {other}"), (REMOVED, f"missing from {other}")):
            if keys := list(dict.fromkeys(key for _, key, status in changes if status == wanted)):
                yield f"{counted(len(keys), 'result')} {_is(len(keys))} {where} ({_some(keys)})."

    def _points(self) -> Iterator[str]:
        if self.sweeps is None:
            yield "The sweeps are large, so only their statistics were compared here."
            return
        by_task: dict[str, list[Sweep]] = {}
        for sweep in self.sweeps:
            if not sweep.agrees:
                by_task.setdefault(sweep.task, []).append(sweep)
        for task, sweeps in by_task.items():
            if len(self.records) == 1:
                yield f"In {task}, {listed(self._point_counts(sweeps[0]))}."
            else:
                yield f"The points of {task} differ in {counted(len(sweeps), 'run')}."

    def _point_counts(self, sweep: Sweep) -> Iterator[str]:
        counts = sweep.counts
        shared = sum(counts.values()) - counts[ADDED] - counts[REMOVED]
        if moved := counts[DIFFERENT] - sweep.uneven:
            yield f"{moved:,} of {counted(shared, 'point')} moved"
        if sweep.uneven:
            yield f"{sweep.uneven:,} of {counted(shared, 'point')} did not end the same way in both"
        if shared and not counts[DIFFERENT]:
            yield f"the {counted(shared, 'shared point')} {'agrees' if shared == 1 else 'agree'}"
        for status, run in ((ADDED, sweep.run), (REMOVED, self.table.baseline.id)):
            if counts[status]:
                yield f"{counted(counts[status], 'point')} {_is(counts[status])} only in run {run}"

    def _outputs(self) -> Iterator[str]:
        if self.outputs and (names := self.outputs.differing):
            how_many = f"{len(names):,} of {counted(self.outputs.total, 'output')}"
            yield f"{how_many} differ{'s' * (len(names) == 1)} ({_some(list(dict.fromkeys(names)))})."

    def _unexplained(self) -> Iterator[str]:
        baseline = self.table.baseline
        changed = {record.id for record, *_ in self.table.changes("summaries", self.records)}
        changed |= {sweep.run for sweep in self.sweeps or () if not sweep.agrees}
        effects = "results"
        if self.outputs and self.outputs.differing:
            changed, effects = {self.records[0].id}, "outputs"
        twins = [
            record
            for record in self.records
            if record.id in changed
            and record.state == baseline.state == SUCCEEDED
            and (record.code, record.workflow) == (baseline.code, baseline.workflow)
            and not (self._params([record]) or self._facts([record], hardware=False))
        ]
        if not twins:
            return
        which = "" if len(self.records) == 1 else f" for run {_some([str(record.id) for record in twins])}"
        cause = "the simulation isn't deterministic, or it reads something that isn't recorded"
        if hardware := self._facts(twins, hardware=True):
            cause = f"either the hosts differ in a way that matters ({_some(hardware)}), or {cause}"
        but = " but for that spelling" if self._respelled(twins) else ""
        yield f"Nothing that went in differs{which}{but}, yet {effects} do: {cause}."


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")


def _is(count: int) -> str:
    return "is" if count == 1 else "are"


def _limits(tolerance: Tolerance) -> str:
    parts = [f"{100 * tolerance.rtol:.6g}%"] if tolerance.rtol else []
    return " + ".join([*parts, f"{tolerance.atol:g}"] if tolerance.atol else parts)


def _beyond(tolerance: Tolerance) -> str:
    return f" by more than {_limits(tolerance)}" if tolerance else ""
