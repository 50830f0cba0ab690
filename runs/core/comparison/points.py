"""A task's units in two runs, paired by point and replicate, never by index."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from runs.core.comparison import values
from runs.core.comparison.run_table import Options
from runs.core.comparison.tolerances import Tolerances
from runs.core.comparison.values import ADDED, DIFFERENT, MISSING, REMOVED, STATUSES
from runs.core.summaries import leaves
from runs.core.sweeps.points import point_key


@dataclass
class Result:
    """What one unit gave."""

    index: int
    replicate: int
    point: dict[str, str]
    state: str
    summary: dict[str, Any] | None

    @cached_property
    def identity(self) -> tuple[str, int]:
        return point_key(self.point), self.replicate


class Value(NamedTuple):
    key: str
    baseline: Any
    other: Any
    status: str

    @property
    def distance(self) -> float:
        return values.distance(self.baseline, self.other)


@dataclass
class Pair:
    task: str
    baseline: Result | None
    other: Result | None
    options: Options

    @property
    def tolerances(self) -> Tolerances:
        """Ask these, not `options`: `of_file(task, path)` gives a file's, and its fields'."""
        return self.options.tolerances

    @property
    def sides(self) -> tuple[Result | None, Result | None]:
        return self.baseline, self.other

    @property
    def either(self) -> Result:
        found = self.other or self.baseline
        assert found
        return found

    @cached_property
    def values(self) -> list[Value]:
        before, after = (
            dict(leaves(result.summary if result else None, f"{self.task}.")) for result in self.sides
        )
        found = []
        for key in before | after:
            if not self.options.ignores(key):
                old, new = before.get(key, MISSING), after.get(key, MISSING)
                found.append(Value(key, old, new, values.status(old, new, self.options.tolerance)))
        return found

    @cached_property
    def status(self) -> str:
        if not (self.baseline and self.other):
            return REMOVED if self.baseline else ADDED
        if self.baseline.state != self.other.state:
            return DIFFERENT
        return values.worst({value.status for value in self.values})

    @property
    def distance(self) -> float:
        return max((value.distance for value in self.values if value.status == DIFFERENT), default=0)


def align(task: str, baseline: Iterable[Result], other: Iterable[Result], options: Options) -> Iterator[Pair]:
    """In the baseline's order, and then the points that only the other run has."""
    unpaired = {result.identity: result for result in other}
    for result in baseline:
        yield Pair(task, result, unpaired.pop(result.identity, None), options)
    for result in unpaired.values():
        yield Pair(task, None, result, options)


def count(statuses: Iterable[str]) -> dict[str, int]:
    counted = Counter(statuses)
    return {status: counted[status] for status in STATUSES}


@dataclass
class Sweep:
    """How one swept task of a run stands to the baseline's."""

    run: int
    task: str
    counts: dict[str, int]
    largest: Pair | None
    uneven: int  # of the points that differ, those whose units are not in the same state

    @classmethod
    def of(cls, run: int, task: str, pairs: list[Pair]) -> "Sweep":
        moved = [pair for pair in pairs if pair.status == DIFFERENT]
        uneven = sum(len({side.state for side in pair.sides if side}) > 1 for pair in moved)
        largest = max(moved, key=lambda pair: pair.distance, default=None)
        return cls(run, task, count(pair.status for pair in pairs), largest, uneven)

    @property
    def agrees(self) -> bool:
        return not (self.counts[DIFFERENT] or self.counts[ADDED] or self.counts[REMOVED])
