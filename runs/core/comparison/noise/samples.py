"""Gathers each result's replicates from the paired units of a task."""

from collections.abc import Sequence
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
    if not any(pair.either.replicate for pair in pairs):
        return TaskSamples()
    by_point: dict[str, list[Pair]] = {}
    for pair in pairs:
        by_point.setdefault(pair.either.identity[0], []).append(pair)

    task = TaskSamples(is_replicated=True)
    keys = _Keys()
    for own in by_point.values():
        if any(pair.baseline for pair in own) and any(pair.other for pair in own):
            keys.add_point(own)
        else:
            task.lone_points += 1
    for key, points in keys.points.items():
        tolerance = pairs[0].tolerances.of_key(key)
        if key not in keys.differing or tolerance is None:
            continue
        if key in keys.untestable:
            task.spoiled.append(key)
        else:
            task.keys.append(KeySample(key, points, tolerance))
    return task


class _Keys:
    def __init__(self) -> None:
        self.points: dict[str, list[PointSample]] = {}
        self.differing: set[str] = set()
        self.untestable: set[str] = set()

    def add_point(self, pairs: list[Pair]) -> None:
        samples: dict[str, PointSample] = {}
        for pair in pairs:
            for value in pair.values:
                if value.key not in samples:
                    samples[value.key] = PointSample(pair.either.point, {}, {})
                if value.status not in AGREEING:
                    self.differing.add(value.key)
                if value.status == IDENTICAL and not _is_plain_number(value.other):
                    continue  # such as NaN in both runs, which the verdict mentions by itself
                sample = samples[value.key]
                sides = ((value.baseline, sample.baseline), (value.other, sample.other))
                for state, (found, values) in zip(pair.states, sides, strict=True):
                    if state == SUCCEEDED:
                        self._add(value.key, found, values, pair.either.replicate)
        for key, sample in samples.items():
            if sample.replicates:
                self.points.setdefault(key, []).append(sample)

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
