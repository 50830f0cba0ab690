"""What the points of a task, and the outputs of a run, came to when held against the baseline's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from runs.core.comparison import display, points
from runs.core.comparison.noise.samples import TaskSamples
from runs.core.comparison.points import Pair, Result, Value
from runs.core.comparison.values import (
    ADDED,
    AGREEING,
    CLOSE,
    DIFFERENT,
    IDENTICAL,
    REMOVED,
    UNREADABLE,
    distance,
)
from runs.core.states import STOPPED
from simweb_formats.findings import PENDING

Keys = dict[str, None]  # a set that keeps its order


class Move(NamedTuple):
    """One result at one point, beyond its tolerance."""

    run: int
    value: Value
    unit: Result | None  # None where the task isn't swept
    distance: float

    @property
    def point(self) -> str:
        return _point_text(self.unit)


def _point_text(unit: Result | None) -> str:
    if unit is None:
        return ""
    return display.point_text(unit.point, unit.replicate) or "replicate 0"


class Trouble(NamedTuple):
    """A `Result.trouble`, and the runs in which a point has it."""

    word: str
    runs: tuple[int, ...]
    is_shared: bool  # both runs have the point


@dataclass
class TaskTally:
    """How one task of a run stands to the baseline's. One that isn't swept has a single point."""

    baseline: int
    run: int
    task: str
    swept: bool
    counts: dict[str, int] = field(default_factory=lambda: points.count(()))  # points by status
    compared: int = 0  # the points that succeeded in both
    moved: int = 0  # of those
    # Its results, over those points. One may have another status at each.
    keys: Keys = field(default_factory=dict)
    keys_by_status: defaultdict[str, Keys] = field(default_factory=lambda: defaultdict(dict))
    largest: dict[str, Move] = field(default_factory=dict)  # of each that moved
    nans: Counter[str] = field(default_factory=Counter)  # the points at which both runs have NaN
    ignored: set[str] = field(default_factory=set)
    troubles: Counter[Trouble] = field(default_factory=Counter)
    samples: TaskSamples = field(default_factory=TaskSamples)  # where noise is judged

    def add_pairs(self, pairs: Sequence[Pair]) -> None:
        self.counts = points.count(Counter(self.counts) + Counter(pair.status for pair in pairs))
        for pair in pairs:
            self.ignored.update(pair.ignored_keys)
            self.troubles.update(self._troubles(pair))
            if pair.is_comparable:
                self.compared += 1
                if pair.status == DIFFERENT:
                    self.moved += 1
                self.add_values(pair.values, pair.either if self.swept else None)
            elif pair.is_lone_success and not self.swept:
                self.add_values(pair.values, None)

    def add_values(self, found: Iterable[Value], unit: Result | None) -> None:
        for value in found:
            self.keys[value.key] = None
            self.keys_by_status[value.status][value.key] = None
            if value.status == DIFFERENT:
                how_far = distance(value.baseline, value.other)
                known = self.largest.get(value.key)
                if not known or how_far > known.distance:
                    self.largest[value.key] = Move(self.run, value, unit, how_far)
            elif value.status == IDENTICAL and value.other != value.other:
                self.nans[value.key] += 1

    def _troubles(self, pair: Pair) -> list[Trouble]:
        runs_by_word: dict[str, list[int]] = {}
        for run, word in zip((self.baseline, self.run), pair.troubles, strict=True):
            if word:
                runs_by_word.setdefault(word, []).append(run)
        is_shared = pair.status not in (ADDED, REMOVED)
        return [Trouble(word, tuple(runs), is_shared) for word, runs in runs_by_word.items()]

    @property
    def compared_keys(self) -> Keys:
        return self.keys_by_status[IDENTICAL] | self.keys_by_status[CLOSE] | self.keys_by_status[DIFFERENT]

    @property
    def uneven(self) -> int:
        """The points that succeeded in one run, and ended otherwise in the other."""
        return self.counts[DIFFERENT] - self.moved

    @property
    def has_lone_points(self) -> bool:
        return bool(self.counts[ADDED] or self.counts[REMOVED])

    @property
    def differs(self) -> bool:
        if not self.swept and self.has_lone_points:  # a task that only one run has matters by its results
            return bool(self.keys)
        return bool(self.counts[DIFFERENT] or self.has_lone_points or self.largest)

    @property
    def is_wholly_stopped(self) -> bool:
        """Its runs may have succeeded, yet no point finished in both."""
        return not self.compared and any(trouble.word == STOPPED for trouble in self.troubles)

    @property
    def has_unreadable(self) -> bool:
        return any(trouble.word == UNREADABLE for trouble in self.troubles)


class FieldMove(NamedTuple):
    """The largest move within one file."""

    description: str  # such as "p went from 0.31 to 0.33 at [3, 17]"
    size: float  # relative, to rank files by


class FileOutcome(NamedTuple):
    name: str  # TASK/PATH
    unit: Result | None  # None where the task isn't swept, or there is no `largest` move to place
    status: str
    basis: str  # what the status rests on, as in `simweb_formats.findings`
    largest: FieldMove | None = None
    atol_needed: float = 0  # where only values near zero moved

    @property
    def search(self) -> str:
        """As much of its name as an address can carry; a file's name need not be UTF-8."""
        return "".join(takewhile(str.isprintable, self.name))

    @property
    def size(self) -> float:
        return self.largest.size if self.largest else -1

    @property
    def point(self) -> str:
        return _point_text(self.unit)


@dataclass
class OutputTally:
    """The outputs of the points that succeeded in both runs, but for their summaries."""

    files: list[FileOutcome] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # TASK/PATH
    unopened: int = 0  # of the pending files, those that no one has asked to be compared
    ignored_fields: list[str] = field(default_factory=list)  # TASK/PATH:FIELD

    def with_status(self, *statuses: str) -> list[FileOutcome]:
        return [file for file in self.files if file.status in statuses and file.basis != PENDING]

    def with_basis(self, basis: str) -> list[FileOutcome]:
        return [file for file in self.files if file.basis == basis]

    def largest(self, most: int) -> list[FileOutcome]:
        """Of each name that differs, the file with the largest move. The largest of all comes first."""
        by_name: dict[str, FileOutcome] = {}
        for file in sorted(self.with_status(DIFFERENT), key=lambda file: -file.size):
            by_name.setdefault(file.name, file)
        return list(by_name.values())[:most]

    @property
    def disagreeing(self) -> list[FileOutcome]:
        return self.with_status(DIFFERENT, ADDED, REMOVED)

    @property
    def agreeing(self) -> list[FileOutcome]:
        return self.with_status(*AGREEING)
