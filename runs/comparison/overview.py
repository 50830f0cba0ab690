"""One comparison of several runs: its table, and the evidence for its verdict and its check."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from runs.comparison import code, noise_reply, output_tally, pairing, records, results
from runs.comparison.code import CodeDiff
from runs.comparison.pairing import Pairing
from runs.core.comparison import check, labels, points
from runs.core.comparison.evidence import Evidence
from runs.core.comparison.noise import samples
from runs.core.comparison.noise.findings import Noise
from runs.core.comparison.noise.of_run import noise_of
from runs.core.comparison.points import Pair, TaskResults, Value
from runs.core.comparison.run_table import Options, Record, Table
from runs.core.comparison.tallies import OutputTally, TaskTally
from runs.core.comparison.values import MISSING
from runs.core.comparison.verdict.whole import verdict_of
from runs.core.wording import quoted, suggestion
from runs.errors import NotFound
from runs.models import Run

# Beyond this many swept units in all, points are aligned only on request.
ALIGNED_UNITS = 50_000
# And beyond this many runs, so is noise judged.
JUDGED_RUNS = 20
# How long a reply waits for files to be compared. One that is asked about them waits longer.
GLANCE_SECONDS = 3
OUTPUT_SECONDS = 20
# A glance at two large sweeps must not set off hours of comparing.
GLANCED_FILES = 500


class Study:
    """`thorough` aligns sweeps however large they are. `with_outputs` looks at every run's outputs."""

    def __init__(
        self, runs: Sequence[Run], options: Options, *, thorough: bool = False, with_outputs: bool = False
    ) -> None:
        self.runs = {run.id: run for run in runs}
        self.options = options
        self.thorough = thorough or with_outputs or options.noise
        self.with_outputs = with_outputs
        self.tasks = records.tasks_of(runs)
        self._named = {(task.run_id, task.name): task for own in self.tasks.values() for task in own}
        self.table = Table(
            records.load(list(self.runs.values()), self.tasks), options, code.varying_files(runs)
        )
        self.baseline = self.runs[self.table.baseline.id]
        # A run that is given twice, and alone, is held against itself.
        self.others = self.table.others or [self.table.baseline] * (len(runs) - 1)
        self._deadline = time.monotonic() + (OUTPUT_SECONDS if with_outputs else GLANCE_SECONDS)
        self._noise: dict[int, Noise] = {}
        self._code: dict[int, CodeDiff] = {}
        self._outputs: dict[int, OutputTally] = {}

    def _all_task_names(self, other: int) -> list[str]:
        tasks = self.tasks[self.baseline.id] + self.tasks[other]
        return list(dict.fromkeys(task.name for task in tasks))

    def task_names(self, other: Run, wanted: str = "") -> list[str]:
        """The one that is wanted, or else those that aren't ignored."""
        names = self._all_task_names(other.id)
        if not wanted:
            return [name for name in names if not self.table.tolerances[other.id].ignores_task(name)]
        if wanted not in names:
            raise NotFound(f"Neither run has the task {quoted(wanted)}{suggestion(wanted, names)}")
        return [wanted]

    @cached_property
    def swept(self) -> list[str]:
        found = (task.name for tasks in self.tasks.values() for task in tasks if task.swept)
        return [name for name in dict.fromkeys(found) if not self.options.tolerances.ignores_task(name)]

    @cached_property
    def by_point(self) -> bool:
        tasks = (task for own in self.tasks.values() for task in own if task.swept)
        return self.thorough or sum(task.total or 0 for task in tasks) <= ALIGNED_UNITS

    @cached_property
    def judges_noise(self) -> bool:
        return self.by_point and (self.options.noise or len(self.others) <= JUDGED_RUNS)

    def noise(self, other: int) -> Noise:
        """Each run gets an equal share of the false alarms that are allowed."""
        if other not in self._noise:
            tasks = [tally for tally in self.tallies if tally.run == other]
            self._noise[other] = noise_of(tasks, self.options.alpha / len(self.others))
        return self._noise[other]

    def _results(self, run: int, names: Sequence[str]) -> dict[str, TaskResults]:
        tasks = [task for task in self.tasks[run] if task.name in names]
        return {task.name: found for task, found in results.of_tasks(tasks)}

    def pairing(self, other: int, name: str) -> Pairing:
        before = self._named.get((self.baseline.id, name))
        return Pairing(name, before, self._named.get((other, name)), self.table.tolerances[other])

    def pairs(self, other: Run, names: Sequence[str]) -> Iterator[Pair]:
        """A large task's units are loaded in batches, and those of small tasks together."""
        small: list[str] = []
        size = 0
        for name in names:
            task = self.pairing(other.id, name)
            if size + task.size > pairing.BATCH:
                yield from self._pairs_at_once(other, small)
                small = []
                size = 0
            if task.is_large:
                yield from task.pairs()
            else:
                small.append(name)
                size += task.size
        yield from self._pairs_at_once(other, small)

    def _pairs_at_once(self, other: Run, names: Sequence[str]) -> Iterator[Pair]:
        before = self._results(self.baseline.id, names)
        after = self._results(other.id, names)
        tolerances = self.table.tolerances[other.id]
        for name in names:
            old = before.get(name, TaskResults())
            new = after.get(name, TaskResults())
            yield from points.align(name, old, new, tolerances)

    @cached_property
    def tallies(self) -> list[TaskTally]:
        """Of each task of each other run. Of small tasks, the baseline's units are loaded once for all."""
        tallies = {
            (record.id, name): TaskTally(self.baseline.id, record.id, name, swept=name in self.swept)
            for record in self.others
            for name in self.task_names(self.runs[record.id])
        }
        unaligned = {at: tally for at, tally in tallies.items() if self.by_point or not tally.swept}
        for at, tally in tallies.items():
            if at not in unaligned:
                tally.add_values(self._statistics(tally), None)
            elif (paired := self.pairing(*at)).is_large:
                self._align_in_batches(unaligned.pop(at), paired)
        before = self._results(self.baseline.id, list({name for _, name in unaligned}))

        def align(tally: TaskTally, after: TaskResults) -> None:
            old = before.get(tally.task, TaskResults())
            pairs = list(points.align(tally.task, old, after, self.table.tolerances[tally.run]))
            tally.add_pairs(pairs)
            if self.judges_noise:
                tally.samples = samples.gather(pairs)

        tasks = [task for at, task in self._named.items() if at in unaligned]
        for task, after in results.of_tasks(tasks):
            align(unaligned.pop((task.run_id, task.name)), after)
        for tally in unaligned.values():  # only the baseline has these tasks
            align(tally, TaskResults())
        return list(tallies.values())

    def _align_in_batches(self, tally: TaskTally, task: Pairing) -> None:
        survey = samples.Survey()
        for pairs in pairing.batched(task.pairs()):
            tally.add_pairs(pairs)
            if self.judges_noise:
                survey.add(pairs)
        tally.samples = survey.gather(task.pairs())

    def _statistics(self, tally: TaskTally) -> Iterator[Value]:
        """Of a sweep that is too large to align. Over unequal numbers of points, they would tell nothing."""
        baseline = self.table.baseline
        record = next(record for record in self.others if record.id == tally.run)
        for key in self.table.keys("summaries"):
            count = f"{key.rpartition(':')[0]}:count"
            if not key.startswith(f"{tally.task}.") or key == count:
                continue
            points_before = baseline.value("summaries", count)
            if points_before is not MISSING and points_before == record.value("summaries", count):
                both = baseline.value("summaries", key), record.value("summaries", key)
                yield Value(key, *both, self.table.status(record, key))

    def code(self, other: Run) -> CodeDiff:
        return self._code.setdefault(other.id, CodeDiff(self.baseline, other))

    def outputs(self, other: Run) -> OutputTally:
        if other.id not in self._outputs:
            pairs = self.pairs(other, self.task_names(other))
            most = None if self.with_outputs else GLANCED_FILES
            self._outputs[other.id] = output_tally.of_runs(
                self.baseline, other, pairs, self.swept, self._seconds_left(), most
            )
        return self._outputs[other.id]

    def _seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def evidence(self, others: Sequence[Record] | None = None) -> Evidence:
        """Of those runs, or of all, against the baseline."""
        if others is None:
            others = self.others
        runs = [self.runs[record.id] for record in others]
        ids = {run.id for run in runs}
        tasks = [tally for tally in self.tallies if tally.run in ids]
        evidence = Evidence(self.table, others, tasks, self.by_point)
        names = dict.fromkeys(name for run in runs for name in self._all_task_names(run.id))
        compared = {tally.task for tally in tasks}
        evidence.ignored_tasks = [name for name in names if name not in compared]
        if self.judges_noise:
            evidence.noise = {run.id: self.noise(run.id) for run in runs}
        if evidence.is_single:
            evidence.code = self.code(runs[0]).brief()
        if self.with_outputs or (evidence.is_single and self.by_point):
            evidence.outputs = {run.id: self.outputs(run) for run in runs}
        return evidence

    @cached_property
    def labels(self) -> dict[int, str]:
        return labels.labels(self.table)

    def document(self, *, checked: bool = False) -> dict[str, Any]:
        evidence = self.evidence()
        verdict = verdict_of(evidence)
        document = self.table.document() | {
            "labels": [self.labels[record.id] for record in self.table.records],
            "aliases": [record.alias or None for record in self.table.records],
            "states": [record.state for record in self.table.records],
            "verdict": verdict.text,
            "left_out": verdict.left_out,
            "agree": check.agreement(evidence),
            "sweeps": self._sweep_counts(),
            "pending": evidence.pending,
            "noise": noise_reply.document(evidence.noise, self.options.alpha),
            "check": None,
        }
        if self.options.noise:
            document["agree"] = check.agreement_within_noise(evidence)
        if checked:
            outcome = check.check(evidence, outputs=self.with_outputs, noise=self.options.noise)
            document["check"] = asdict(outcome)
            # An older client's check reads only this field, and must not pass either.
            if outcome.result == check.CANNOT_TELL:
                document["agree"] = None
        return document

    def _sweep_counts(self) -> list[dict[str, Any]] | None:
        if not self.by_point:
            return None
        sweeps = [tally for tally in self.tallies if tally.swept]
        return [{"run": tally.run, "task": tally.task, "counts": tally.counts} for tally in sweeps]
