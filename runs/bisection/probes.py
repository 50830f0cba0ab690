"""Chooses what a bisection follows, and the cheapest units that show it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from runs.bisection import readings
from runs.comparison import outputs, results
from runs.core.bisection import judging
from runs.core.bisection.plan import Probe
from runs.core.comparison import display, points, values
from runs.core.comparison.noise import samples
from runs.core.comparison.noise.findings import CHANGED, DEFAULT_ALPHA, TOO_FEW, KeyFinding
from runs.core.comparison.noise.samples import KeySample
from runs.core.comparison.points import Pair, TaskResults
from runs.core.comparison.tolerances import Rule, Tolerances
from runs.core.comparison.values import AGREEING, MISSING
from runs.core.problems import Invalid
from runs.core.states import FAILED, SKIPPED, STOPPED, SUCCEEDED
from runs.core.summaries import as_float
from runs.core.sweeps.points import point_key
from runs.core.wording import listed, quoted, suggestion
from runs.models import Run, Task, Unit
from simweb_formats.findings import COMPARED, Finding

# Of a sweep's points, the cheapest first, this many are examined for an output that moved, or under noise.
EXAMINED_POINTS = 200
# Fewer significant digits than this could well come out the same by chance.
_FINE_DIGITS = 6
# So could a result whose tolerance goes fewer times than this into its move.
_FINE_STEPS = 100
_STATISTICS = ("mean", "min", "max", "std", "count")


class OnlyNoise(Exception):
    """Says what differs by no more than chance."""


class Chooser:
    def __init__(self, a: Run, b: Run, tolerances: Tolerances, noise: bool) -> None:
        self.a = a
        self.b = b
        self.tolerances = tolerances
        self.noise = noise
        self._chosen_points: list[str] = []

    def probes(self, keys: Sequence[str]) -> list[Probe]:
        if not keys:
            return [self._default()]
        # What is asked for by name counts, even if the workflow's tolerances ignore it.
        self.tolerances = counting(self.tolerances, keys)
        found = {}
        for key in keys:
            probe = self._named(key)
            found[probe.key] = probe
            self._chosen_points += map(point_key, probe.points)
        if len(found) > 1 and any(probe.kind == "failure" for probe in found.values()):
            raise Invalid("A task's failure is followed alone, and not beside other keys.")
        return list(found.values())

    @cached_property
    def _pairs(self) -> dict[str, list[Pair]]:
        """For each task of both runs, its units of both, the cheapest first."""
        tasks = list(Task.objects.filter(run__in=[self.a.id, self.b.id]))
        loaded = {(task.run_id, task.name): found for task, found in results.of_tasks(tasks)}
        units = Unit.objects.filter(task__run__in=[self.a.id, self.b.id]).order_by()
        seconds = {
            (run, task, index): took or 0
            for run, task, index, took in units.values_list("task__run", "task__name", "index", "seconds")
        }

        def cost(pair: Pair) -> float:
            assert pair.baseline and pair.other
            before = seconds[self.a.id, pair.task, pair.baseline.index]
            return before + seconds[self.b.id, pair.task, pair.other.index]

        pairs = {}
        for name in (task.name for task in tasks if task.run_id == self.b.id):
            before = loaded.get((self.a.id, name), TaskResults())
            aligned = points.align(name, before, loaded[self.b.id, name], self.tolerances)
            pairs[name] = sorted((pair for pair in aligned if all(pair.sides)), key=cost)
        return pairs

    def _comparable(self, task: str) -> list[Pair]:
        """Those that another key has chosen come first, since they cost nothing more."""
        pairs = [pair for pair in self._pairs[task] if pair.is_comparable]
        return sorted(pairs, key=lambda pair: point_key(pair.either.point) not in self._chosen_points)

    @cached_property
    def _moves(self) -> dict[str, float]:
        """For each result of both runs, how far it moved at most. None of its points moved if that is -1."""
        moves: dict[str, float] = {}
        for task in self._pairs:
            for value in (value for pair in self._comparable(task) for value in pair.values):
                has_moved = value.status not in (*AGREEING, *values.UNCHECKED)
                moves[value.key] = max(moves.get(value.key, -1), value.distance if has_moved else -1)
        return moves

    def _default(self) -> Probe:
        # A round that failed with its loop has no failure that a trial could show, but it has results.
        is_stuck = Run.STUCK in (self.a.round_state, self.b.round_state)
        if {self.a.state, self.b.state} == {SUCCEEDED, FAILED} and not is_stuck:
            failing = (self._failure(task) for task in self._pairs)
            return next(filter(None, failing), None) or self._worded(
                Probe(kind="failure", key="state", task="")
            )
        moved = sorted(
            (key for key in self._moves if self._moves[key] >= 0), key=lambda key: -self._moves[key]
        )
        if moved and self.noise:
            return self._replicated(moved)
        if moved:
            return self._result(moved[0])
        found = next(self._moved_outputs(), None) or next(filter(None, map(self._failure, self._pairs)), None)
        if not found:
            self._refuse_other_decisions()
            raise Invalid(
                f"No result or output of runs {self.a.id} and {self.b.id} differs beyond its tolerance, "
                "at a point that both have. There is nothing to find the cause of."
            )
        return found

    def _refuse_other_decisions(self) -> None:
        for task, pairs in self._pairs.items():
            for pair in pairs:
                for run, state in zip((self.a, self.b), pair.states, strict=True):
                    if SUCCEEDED in pair.states and state in (SKIPPED, STOPPED):
                        why = run.tasks.get(name=task).message
                        raise Invalid(
                            f"No result that both runs have differs. {task} was {state} in run {run.id} "
                            f"alone, which a bisection can't follow{': ' if why else ''}{why}."
                        )

    def _named(self, key: str) -> Probe:
        stem, _, statistic = key.rpartition(":")
        if key not in self._moves and stem in self._moves and statistic in _STATISTICS:
            key = stem
        elif len(ending_so := [known for known in self._moves if known.partition(".")[2] == key]) == 1:
            key = key if key in self._moves else ending_so[0]
        if key in self._moves:
            if self._moves[key] < 0:
                raise self._unmoved(key)
            return self._replicated([key]) if self.noise else self._result(key)
        task, _, path = key.partition("/")
        if task in self._pairs and path:
            return self._named_output(task, path)
        if key in self._pairs and (failure := self._failure(key)):
            return failure
        hint = suggestion(key, self._moves)
        raise Invalid(f"{quoted(key)} is not a result that both runs have, nor TASK/PATH of an output{hint}")

    def _unmoved(self, key: str) -> Invalid:
        return Invalid(f"{key} is the same in runs {self.a.id} and {self.b.id}, or within its tolerance.")

    def _at(self, pair: Pair, **fields: Any) -> Probe:
        shared = {point_key(one.either.point) for one in self._pairs[pair.task]}
        unit = pair.either
        return Probe(
            task=pair.task, points=[unit.point], replicate=unit.replicate, of_points=len(shared), **fields
        )

    def _failure(self, task: str) -> Probe | None:
        failing = [SUCCEEDED, FAILED] if self.a.state == SUCCEEDED else [FAILED, SUCCEEDED]
        uneven = [pair for pair in self._pairs[task] if set(pair.states) == {SUCCEEDED, FAILED}]
        if self.a.state != self.b.state:
            uneven = [pair for pair in uneven if pair.states == failing]
        return self._worded(self._at(uneven[0], kind="failure", key=task)) if uneven else None

    def _result(self, key: str) -> Probe:
        for pair in self._comparable(key.partition(".")[0]):
            for value in pair.values:
                if value.key == key and value.status not in (*AGREEING, *values.UNCHECKED):
                    return self._worded(self._at(pair, kind="result", key=key))
        raise self._unmoved(key)

    def _replicated(self, keys: list[str]) -> Probe:
        from runs.core.comparison.noise.judging import judge

        gathered = [sample for pairs in self._pairs.values() for sample in samples.gather(pairs).keys]
        by_key = {sample.key: sample for sample in gathered if sample.key in keys}
        findings = judge(list(by_key.values()), DEFAULT_ALPHA).findings
        if changed := [finding for finding in findings if finding.verdict == CHANGED]:
            clearest = min(changed, key=lambda finding: finding.p or 0)
            return self._where_clear(by_key[clearest.key], clearest)
        if len(findings) < len(keys) or any(finding.verdict == TOO_FEW for finding in findings):
            needed = max((finding.replicates_needed or 0 for finding in findings), default=0)
            advice = f"at least {needed} replicates" if needed else "replicates, with `sweep: {count: 10}`"
            raise Invalid(
                f"Runs {self.a.id} and {self.b.id} have too few replicates of {listed(keys, most=4)} to tell "
                f"change from chance. Give both {advice}, or leave out --noise."
            )
        raise OnlyNoise(f"{listed(keys, most=4)} moved by no more than the replicates scatter")

    def _where_clear(self, sample: KeySample, finding: KeyFinding) -> Probe:
        """At the cheapest point that shows the shift beyond doubt by itself, and else at them all."""
        from runs.core.comparison.noise.judging import judge

        pairs = self._comparable(sample.key.partition(".")[0])
        by_point = {point_key(one.point): one for one in sample.points}
        cheapest = [key for key in dict.fromkeys(point_key(p.either.point) for p in pairs) if key in by_point]
        chosen = [by_point[key].point for key in cheapest]
        for key in cheapest[:EXAMINED_POINTS]:
            alone = sample._replace(points=[by_point[key]])
            if judge([alone], judging.TRIAL_ALPHA / 10).findings[0].verdict == CHANGED:
                chosen = [by_point[key].point]
                break
        probe = self._at(pairs[0], kind="result", key=finding.key)
        return self._worded(probe.model_copy(update={"points": chosen, "replicate": None}))

    def _outputs_of(self, task: str) -> list[outputs.Output]:
        pairs = self._comparable(task)[:EXAMINED_POINTS]
        return list(outputs.of_runs(self.a, self.b, pairs))

    def _moved_outputs(self) -> Iterator[Probe]:
        """Of the last task first: what moved most at the cheapest point where anything did."""
        for task in reversed(self._pairs):
            files = [file for file in self._outputs_of(task) if not file.same_bytes]
            for pair in {id(file.pair): file.pair for file in files}.values():
                own = [file for file in files if file.pair is pair]
                outputs.settle(own)
                if moved := [file for file in own if file.status not in AGREEING]:
                    path = max(moved, key=lambda file: _size_of_move(file.finding)).path
                    yield self._worded(self._at(pair, kind="output", key=f"{task}/{path}", path=path))

    def _named_output(self, task: str, text: str) -> Probe:
        files = self._outputs_of(task)
        paths = {file.path for file in files}
        path = max((known for known in paths if f"{text}:".startswith(f"{known}:")), key=len, default=None)
        if path is None:
            raise Invalid(f"{task} has no output {quoted(text)}{suggestion(text, paths)}")
        field = text[len(path) + 1 :]
        key = f"{task}/{text}"
        for file in (file for file in files if file.path == path and not file.same_bytes):
            probe = self._at(file.pair, kind="output", key=key, path=path, field=field)
            finding = self._finding(probe, file.baseline or MISSING, file.other or MISSING)
            if field and finding.basis != COMPARED:
                raise Invalid(f"The fields of {task}/{path} can't be followed: it is {finding.detail}.")
            if field and finding.ignored and not finding.fields:
                raise Invalid(
                    f"{task}/{path} has no field {quoted(field)}{suggestion(field, finding.ignored)}"
                )
            if finding.status not in AGREEING:
                return self._worded(probe)
        raise self._unmoved(key)

    def _finding(self, probe: Probe, old: Any, new: Any) -> Finding:
        return readings.compare_files(self.tolerances, probe, old, new, wait=True)

    def _worded(self, probe: Probe) -> Probe:
        before = readings.of_probe(self.a, probe)
        after = readings.of_probe(self.b, probe)
        old = next(iter(before.values()))
        new = next(iter(after.values()))
        if probe.kind == "output":
            if self.noise:
                raise Invalid(f"--noise judges results, and {probe.key} is a file. Take a result from it.")
            finding = self._finding(probe, old, new)
            texts = ["the reference", finding.detail or finding.status]
            return probe.model_copy(update={"values": texts, "movement": f"{probe.key} changed"})
        texts = [judging.reading_text(probe, before, after), judging.reading_text(probe, after, before)]
        if probe.kind == "failure":
            movement = f"{probe.task} {new}" if probe.task else f"Run {self.b.id} {self.b.state}"
        elif probe.replicate is None:
            movement = self._shift_in_words(probe, before, after)
        else:
            movement = f"{probe.key} {_move_in_words(old, new, texts)}"
        if len(probe.points) < probe.of_points:
            movement += f" at {display.point_text(probe.points[0])}"
        is_coarse = not (_is_fine(old) and _is_fine(new)) or self._is_blurred(probe.key, old, new)
        return probe.model_copy(update={"values": texts, "movement": movement, "is_coarse": is_coarse})

    def _is_blurred(self, key: str, old: float, new: float) -> bool:
        """Whether its tolerance leaves few values between the two that can be told apart."""
        tolerance = self.tolerances.of_key(key) or values.EXACT
        return tolerance.allows(old, old + (new - old) / _FINE_STEPS)

    def _shift_in_words(self, probe: Probe, before: judging.Reading, after: judging.Reading) -> str:
        finding = judging.under_noise(probe, before, after, self.tolerances, DEFAULT_ALPHA)
        shift = finding.shift
        if finding.pattern == "scatter":
            return f"The scatter of {probe.key} changed"
        if not shift or not finding.is_even:
            return f"{probe.key} moved"
        size = display.with_margin(abs(shift.size), shift.margin)
        return f"{probe.key} {'rose' if shift.size > 0 else 'fell'} by {size}"


def counting(tolerances: Tolerances, keys: Sequence[str]) -> Tolerances:
    """With a rule that brings back each of these results, if they ignore it."""
    ignored = [key for key in keys if "/" not in key and tolerances.ignores(key)]
    return replace(tolerances, rules=(*tolerances.rules, *(Rule(key, tolerances.default) for key in ignored)))


def _size_of_move(finding: Finding) -> tuple[bool, float]:
    return finding.basis == COMPARED, finding.fields[0].l2 if finding.fields else 0


def _move_in_words(old: Any, new: Any, texts: list[str]) -> str:
    moved = values.delta(old, new)
    if not moved or not moved["relative"] or not 0.1 < as_float(new) / as_float(old) < 10:
        return f"went from {texts[0]} to {texts[1]}"
    return f"{'rose' if new > old else 'fell'} by {display.rounded(100 * abs(moved['relative']))}%"


def _is_fine(value: Any) -> bool:
    return type(value) is float and math.isfinite(value) and float(f"{value:.{_FINE_DIGITS - 1}g}") != value
