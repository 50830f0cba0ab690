"""What a sweep's plots draw: its successful units that match, or a sample of them."""

import hashlib
import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Any

from runs.core import replicates, summaries
from runs.core.states import SUCCEEDED
from runs.models import Task
from runs.pages import unit_table
from runs.pages.unit_table import Condition, Values

PLOTTED_UNITS = 5000
PLOTTED_KEYS = 12
COUNTED_LEVELS = 1000
LONGEST_VALUE = 100


class _Survey:
    """One pass over the units, for what a sample would miss."""

    def __init__(self, names: list[str], swept: list[str]) -> None:
        self.names = names
        self.succeeded = 0
        self.matches = 0
        self.levels: dict[str, set[str]] = {name: set() for name in swept}
        self.least: dict[str, Values] = {}
        self.greatest: dict[str, Values] = {}

    def matching(self, task: Task, wanted: Sequence[Condition]) -> Iterator[Values]:
        for row in unit_table.rows(task, task.units.filter(state=SUCCEEDED)):
            self.succeeded += 1
            for name, seen in self.levels.items():
                if len(seen) < COUNTED_LEVELS:
                    seen.add(row.get(name, ""))
            if all(condition.holds(row) for condition in wanted):
                self.matches += 1
                point = {name: _plottable(name, row.get(name)) for name in self.names}
                self._note_extremes(point)
                yield point

    def _note_extremes(self, point: Values) -> None:
        for name, value in point.items():
            if name == "index" or not summaries.is_number(value):
                continue
            if value < self.least.setdefault(name, point)[name]:
                self.least[name] = point
            if value > self.greatest.setdefault(name, point)[name]:
                self.greatest[name] = point


def _scattered(point: Values) -> int:
    """Orders a sample that stays much the same as units arrive. Every nth would follow the grid."""
    return point["index"] * 2654435761 % 2**32


def _plottable(name: str, value: Any) -> Any:
    """One unit's "diverged" must not turn a result's axis into a list of words."""
    if summaries.is_number(value):
        return value if math.isfinite(summaries.as_float(value)) else None
    return _shortened(value) if isinstance(value, str) and not name.startswith("summary.") else None


def _shortened(text: str) -> str:
    """With a hash, or a plot would take two long values that begin alike for one."""
    if len(text) <= LONGEST_VALUE:
        return text
    mark = hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
    return f"{text[: LONGEST_VALUE - len(mark) - 1]}…{mark}"


def of(task: Task, asked: list[str], where: str) -> dict[str, Any]:
    keys = unit_table.keys_of(task)
    chosen = [key for key in asked if key in keys.all][:PLOTTED_KEYS]
    names = list(dict.fromkeys(["index", *keys.params, *chosen, *keys.numeric[:4], "seconds"]))
    survey = _Survey(names, keys.swept)
    matching = survey.matching(task, unit_table.conditions(where, keys))
    sample = {point["index"]: point for point in heapq.nsmallest(PLOTTED_UNITS, matching, key=_scattered)}
    extremes = {point["index"]: point for point in (*survey.least.values(), *survey.greatest.values())}
    points = [point for _, point in sorted((sample | extremes).items())]
    return {
        "params": keys.swept,  # from which a plot picks its axes; derived values can be chosen too
        "results": keys.numeric[: unit_table.MOST_KEYS],
        "labels": keys.labels,
        "columns": {name: [point[name] for point in points] for name in names},
        # Drawn, but kept out of means, which they would bias.
        "beyond_sample": sorted(extremes.keys() - sample.keys()),
        "total": survey.matches,
        "succeeded": survey.succeeded,
        "units": task.total,
        # Whatever the filter, so that typing one doesn't change the suggested axes.
        "levels": {name: len(seen) for name, seen in survey.levels.items()},
        "student": replicates.student_factors(min(unit_table.replicates_of(task), PLOTTED_UNITS)),
    }
