"""Keeps the index by which runs are sorted on a parameter or a result."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from runs.core import summaries
from runs.core.sweeps.points import as_number
from runs.models import Run, RunValue, Task, prepared

# Keys of a task beyond this many can be compared and exported, but not sorted by.
INDEXED_KEYS = 1000
# The widths of `RunValue`'s columns.
LONGEST_KEY = 300
LONGEST_TEXT = 200


class IndexEntry(NamedTuple):
    """Its fields are columns of `RunValue`."""

    run: int
    key: str
    number: float | None
    text: str


def results_of(task: Task) -> Iterator[tuple[str, Any]]:
    """Its results, under the comparison's keys."""
    yield from summaries.leaves(task.summary, f"{task.name}.")
    for key, figures in (task.stats or {}).items():
        for figure in ("mean", "min", "max", "count"):
            yield f"{task.name}.{key}:{figure}", figures[figure]


def index_params(run: Run) -> None:
    _index(_entry(run.id, f"params.{name}", as_number(text), text) for name, text in run.params.items())


def index_results(task: Task) -> None:
    _index(_entry(task.run_id, key, value, json.dumps(value)) for key, value in results_of(task))


def forget_results(task: Task) -> None:
    RunValue.objects.filter(run=task.run_id, key__startswith=f"{task.name}.").delete()


def _entry(run_id: int, key: str, value: Any, text: str) -> IndexEntry:
    return IndexEntry(run=run_id, key=key, number=_sortable(value), text=text[:LONGEST_TEXT])


def _index(entries: Iterable[IndexEntry]) -> None:
    by_key = {
        entry.key: entry
        for entry in islice(entries, INDEXED_KEYS)
        if len(entry.key) <= LONGEST_KEY and entry.key.isprintable()
    }
    prepared.insert_each(RunValue, list(by_key.values()))


def _sortable(value: Any) -> float | None:
    if not summaries.is_number(value):
        return None
    number = summaries.as_float(value)
    if math.isnan(number):
        return None
    return number
