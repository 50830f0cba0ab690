"""Keeps the index by which runs are sorted on a parameter or a result."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from runs.core import summaries
from runs.core.sweeps.points import as_number
from runs.models import Run, RunValue, Task, prepared

# Keys of a task beyond this many can be compared and exported, but not sorted by.
INDEXED_KEYS = 1000


def results_of(task: Task) -> Iterator[tuple[str, Any]]:
    """Its results, under the comparison's keys."""
    yield from summaries.leaves(task.summary, f"{task.name}.")
    for key, figures in (task.stats or {}).items():
        for figure in ("mean", "min", "max", "count"):
            yield f"{task.name}.{key}:{figure}", figures[figure]


def index_params(run: Run) -> None:
    _index(run.id, ((f"params.{name}", as_number(text), text) for name, text in run.params.items()))


def index_results(task: Task) -> None:
    found = (
        (key, value if summaries.is_number(value) else None, json.dumps(value))
        for key, value in results_of(task)
    )
    _index(task.run_id, found)


def forget_results(task: Task) -> None:
    RunValue.objects.filter(run=task.run_id, key__startswith=f"{task.name}.").delete()


def _index(run_id: int, found: Iterable[tuple[str, float | None, str]]) -> None:
    unique = {
        key: (run_id, key, _sortable(number), text[:200])
        for key, number, text in islice(found, INDEXED_KEYS)
        if len(key) <= 300 and key.isprintable()
    }
    prepared.insert(RunValue, ("run", "key", "number", "text"), list(unique.values()))


def _sortable(number: float | None) -> float | None:
    return None if number is None or math.isnan(value := summaries.as_float(number)) else value
