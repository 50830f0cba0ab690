"""All that a comparison found. The verdict words it, and the check judges it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter

from runs.core.comparison.noise.findings import Noise
from runs.core.comparison.run_table import Record, Table
from runs.core.comparison.tallies import Keys, Move, OutputTally, TaskTally
from runs.core.comparison.tolerances import Tolerances
from runs.core.comparison.values import Tolerance
from simweb_formats.findings import PENDING


@dataclass
class Code:
    """How two runs' files differ. `lines` (added, removed) is None where they weren't all counted."""

    paths: list[str]
    lines: tuple[int, int] | None
    workflow: bool  # it differs, and not as one of the files


@dataclass
class Evidence:
    """Of `records` against the table's baseline."""

    table: Table
    records: Sequence[Record]
    tasks: Sequence[TaskTally]
    by_point: bool = True  # false where sweeps were too large, and only their statistics were compared
    ignored_tasks: Sequence[str] = ()
    outputs: Mapping[int, OutputTally] = field(default_factory=dict)  # by run, where they were looked at
    code: Code | None = None  # given for a single run
    noise: Mapping[int, Noise] = field(default_factory=dict)  # by run, where it was judged

    @property
    def baseline(self) -> Record:
        return self.table.baseline

    @property
    def is_single(self) -> bool:
        return len(self.records) == 1

    @cached_property
    def moves(self) -> list[Move]:
        """For each run and result that moved, its largest move. The largest of all comes first."""
        found = [move for task in self.tasks for move in task.largest.values()]
        return sorted(found, key=attrgetter("distance"), reverse=True)

    @cached_property
    def has_noise_findings(self) -> bool:
        return any(noise.findings for noise in self.noise.values())

    @cached_property
    def unjudged_moves(self) -> list[Move]:
        """Those that no test of replicates speaks for."""
        judged = {(run, finding.key) for run, noise in self.noise.items() for finding in noise.findings}
        return [move for move in self.moves if (move.run, move.value.key) not in judged]

    @cached_property
    def compared_keys(self) -> list[str]:
        return _each_once(task.compared_keys for task in self.tasks)

    def keys_with(self, status: str) -> list[str]:
        return _each_once(task.keys_by_status[status] for task in self.tasks)

    def tolerances_at(self, status: str) -> set[Tolerance]:
        """Those that were applied to the results with this status."""
        keys: defaultdict[Tolerances, Keys] = defaultdict(dict)  # most runs share their tolerances
        for task in self.tasks:
            keys[self.table.tolerances[task.run]] |= task.keys_by_status[status]
        found = {tolerances.of_key(key) for tolerances, own in keys.items() for key in own}
        return {tolerance for tolerance in found if tolerance is not None}

    @property
    def pending(self) -> int:
        """The outputs that are still being compared."""
        return sum(len(tally.with_basis(PENDING)) - tally.unopened for tally in self.outputs.values())

    @property
    def differing_runs(self) -> set[int]:
        """By their results."""
        return {task.run for task in self.tasks if task.differs}


def _each_once(groups: Iterable[Keys]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(groups)))
