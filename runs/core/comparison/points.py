"""A task's units in two runs, paired by point and replicate, never by index."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from runs.core.comparison import values
from runs.core.comparison.tolerances import Tolerances
from runs.core.comparison.values import (
    ADDED,
    AGREEING,
    DIFFERENT,
    IDENTICAL,
    MISSING,
    REMOVED,
    STATUSES,
    UNCHECKED,
    UNFINISHED,
    UNREADABLE,
)
from runs.core.states import ACTIVE, FAILED, SUCCEEDED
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
    unreadable: bool = False  # it wrote a summary, of which some or all couldn't be read
    passed_over: bool = False  # its task was skipped, though nothing went wrong

    @cached_property
    def identity(self) -> tuple[str, int]:
        return point_key(self.point), self.replicate

    @cached_property
    def leaves(self) -> dict[str, Any]:
        """Kept, as a baseline's unit is held against each of many runs."""
        return dict(leaves(self.summary))

    @property
    def trouble(self) -> str:
        """What keeps it from being compared whole: how it ended, or unfinished, or unreadable."""
        if self.state in ACTIVE:
            return UNFINISHED
        if self.state != SUCCEEDED:
            return self.state
        if self.unreadable:
            return UNREADABLE
        return ""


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
    tolerances: Tolerances
    awaited: bool = False  # the run that lacks this point doesn't know all of its points yet

    @property
    def sides(self) -> tuple[Result | None, Result | None]:
        return self.baseline, self.other

    @property
    def either(self) -> Result:
        found = self.other or self.baseline
        assert found
        return found

    @property
    def states(self) -> list[str | None]:
        return [side.state if side else None for side in self.sides]

    @property
    def is_comparable(self) -> bool:
        """What a unit that didn't succeed has left behind is no result."""
        return self.states == [SUCCEEDED, SUCCEEDED]

    @property
    def is_lone_success(self) -> bool:
        """Only one run has the point, and there it succeeded."""
        return set(self.states) == {SUCCEEDED, None} and not self.awaited

    @property
    def troubles(self) -> list[str]:
        """The baseline's and the other's. One that has none gives an empty text."""
        absent = UNFINISHED if self.awaited else ""
        return [side.trouble if side else absent for side in self.sides]

    @property
    def _leaves(self) -> list[dict[str, Any]]:
        return [side.leaves if side else {} for side in self.sides]

    @property
    def ignored_keys(self) -> list[str]:
        before, after = self._leaves
        names = before | after
        if len(names) == len(self.values):
            return []
        keys = (f"{self.task}.{name}" for name in names)
        return [key for key in keys if self.tolerances.ignores(key)]

    @cached_property
    def values(self) -> list[Value]:
        before, after = self._leaves
        unchecked = self.unchecked_status
        found = []
        for name in before | after:
            key = f"{self.task}.{name}"
            tolerance = self.tolerances.of_key(key)
            if tolerance is None:
                continue
            old = before.get(name, MISSING)
            new = after.get(name, MISSING)
            status = unchecked or values.status(old, new, tolerance)
            if status in (ADDED, REMOVED) and self._may_be_unread(status):
                status = UNREADABLE
            found.append(Value(key, old, new, status))
        return found

    def _may_be_unread(self, status: str) -> bool:
        """A key that one side lacks may stand in the part of its summary that couldn't be read."""
        lacking = self.baseline if status == ADDED else self.other
        return bool(lacking and lacking.unreadable)

    @property
    def unchecked_status(self) -> str:
        """For a point of both runs that didn't succeed in both."""
        if self.awaited:
            return UNFINISHED
        if self.is_comparable or not all(self.sides):
            return ""
        if FAILED in self.states and UNFINISHED not in self.troubles:
            return FAILED
        return UNFINISHED

    @cached_property
    def status(self) -> str:
        if all(side and side.passed_over for side in self.sides):  # both runs decided alike
            return IDENTICAL
        if unchecked := self.unchecked_status:
            # To fail in one run and succeed in the other is a difference in itself.
            is_uneven = SUCCEEDED in self.states and UNFINISHED not in self.troubles
            return DIFFERENT if is_uneven else unchecked
        if not self.baseline:
            return ADDED
        if not self.other:
            return REMOVED
        status = values.worst({value.status for value in self.values} - {UNREADABLE})
        if status in AGREEING and UNREADABLE in self.troubles:
            return UNREADABLE
        return status

    @property
    def distance(self) -> float:
        return max((value.distance for value in self.values if value.status == DIFFERENT), default=0)


class TaskResults(NamedTuple):
    """The units of one task of one run."""

    results: Iterable[Result] = ()
    is_growing: bool = False  # its sweep is yet to be written out


def align(task: str, baseline: TaskResults, other: TaskResults, tolerances: Tolerances) -> Iterator[Pair]:
    """In the baseline's order, and then the points that only the other run has."""
    unpaired = {result.identity: result for result in other.results}
    for result in baseline.results:
        partner = unpaired.pop(result.identity, None)
        yield Pair(task, result, partner, tolerances, awaited=other.is_growing and not partner)
    for result in unpaired.values():
        yield Pair(task, None, result, tolerances, awaited=baseline.is_growing)


def count(statuses: Iterable[str] | Counter[str]) -> dict[str, int]:
    """The statuses of what wasn't compared are listed only where they occur."""
    counted = Counter(statuses)
    occurring = [status for status in UNCHECKED if counted[status]]
    return {status: counted[status] for status in (*STATUSES, *occurring)}
