"""Gathers each result's replicates from the paired units of a task."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runs.core.comparison.points import Pair
from runs.core.comparison.values import AGREEING, EXACT, IDENTICAL, MISSING, Tolerance, is_finite
from runs.core.states import SUCCEEDED

# Past this a double can't tell one whole number from the next.
_LARGEST_EXACT = 2**53


class PointSample(NamedTuple):
    """One result at one point: its finite values in each run, by replicate."""

    point: dict[str, str]
    baseline: dict[int, float]
    other: dict[int, float]

    @property
    def replicates(self) -> int:
        return min(len(self.baseline), len(self.other))


class KeySample(NamedTuple):
    key: str
    points: Sequence[PointSample]
    tolerance: Tolerance = EXACT


@dataclass
class TaskSamples:
    is_replicated: bool = False
    # The results that are numbers throughout, and don't simply agree replicate by replicate.
    keys: list[KeySample] = field(default_factory=list)
    # Those that are numbers in some replicates, and NaN, missing or something else in others.
    spoiled: list[str] = field(default_factory=list)
    lone_points: int = 0  # that only one run has. A further replicate of a shared point is none.


def gather(pairs: Sequence[Pair]) -> TaskSamples:
    survey = Survey()
    survey.add(pairs)
    return survey.gather(pairs)


class Survey:
    """A first look at a task's pairs. It finds the results that are worth gathering, which may be none."""

    def __init__(self) -> None:
        self._is_replicated = False
        self._has_lone_pairs = False
        self._tolerances: dict[str, Tolerance | None] = {}  # of the keys that disagree somewhere

    def add(self, pairs: Iterable[Pair]) -> None:
        for pair in pairs:
            if pair.either.replicate:
                self._is_replicated = True
            if not all(pair.sides):
                self._has_lone_pairs = True
            for value in pair.values:
                if value.status not in AGREEING and value.key not in self._tolerances:
                    self._tolerances[value.key] = pair.tolerances.of_key(value.key)

    def gather(self, pairs: Iterable[Pair]) -> TaskSamples:
        """From the same pairs again."""
        task = TaskSamples(self._is_replicated)
        if not self._is_replicated or not (self._tolerances or self._has_lone_pairs):
            return task
        by_point: dict[str, _Point] = {}
        for pair in pairs:
            point = by_point.setdefault(pair.either.identity[0], _Point(pair.either.point))
            point.add(pair, self._tolerances)

        shared = [point for point in by_point.values() if point.in_baseline and point.in_other]
        task.lone_points = len(by_point) - len(shared)
        differing = {key for point in shared for key in point.differing}
        untestable = {key for point in shared for key in point.untestable}
        by_key: dict[str, list[PointSample]] = {}
        for point in shared:
            for key, sample in point.samples.items():
                if sample.replicates:
                    by_key.setdefault(key, []).append(sample)
        for key, points in by_key.items():
            tolerance = self._tolerances[key]
            if key not in differing or tolerance is None:
                continue
            if key in untestable:
                task.spoiled.append(key)
            else:
                task.keys.append(KeySample(key, points, tolerance))
        return task


@dataclass(slots=True)
class _Point:
    """The replicates of one point."""

    point: dict[str, str]
    in_baseline: bool = False
    in_other: bool = False
    samples: dict[str, PointSample] = field(default_factory=dict)
    differing: set[str] = field(default_factory=set)
    untestable: set[str] = field(default_factory=set)

    def add(self, pair: Pair, keys: Container[str]) -> None:
        self.in_baseline |= bool(pair.baseline)
        self.in_other |= bool(pair.other)
        for value in pair.values:
            if value.key not in keys:
                continue
            if value.key not in self.samples:
                self.samples[value.key] = PointSample(self.point, {}, {})
            if value.status not in AGREEING:
                self.differing.add(value.key)
            if value.status == IDENTICAL and not _is_plain_number(value.other):
                continue  # such as NaN in both runs, which the verdict mentions by itself
            sample = self.samples[value.key]
            sides = ((value.baseline, sample.baseline), (value.other, sample.other))
            for state, (found, values) in zip(pair.states, sides, strict=True):
                if state == SUCCEEDED:
                    self._add(value.key, found, values, pair.either.replicate)

    def _add(self, key: str, found: Any, values: dict[int, float], replicate: int) -> None:
        if _is_plain_number(found):
            values[replicate] = float(found)
        else:
            # Leaving out a replicate that gave NaN, or no value, would hide just what went wrong.
            self.untestable.add(key)


def _is_plain_number(value: Any) -> bool:
    if value is MISSING or not is_finite(value):
        return False
    return type(value) is float or abs(value) <= _LARGEST_EXACT
