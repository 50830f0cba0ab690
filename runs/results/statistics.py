"""The statistics of a sweep that has ended."""

import math

from runs.core.states import SUCCEEDED
from runs.core.summaries import Statistics
from runs.models import Task

AT_ONCE = 50  # summaries in memory


def gather(task: Task, most_values: float = math.inf) -> Statistics:
    """It gives up, with only some of the units, as soon as `values` exceeds `most_values`."""
    found = Statistics()
    results = task.units.filter(state=SUCCEEDED, lease=None, summary__isnull=False)
    for summary in results.values_list("summary", flat=True).iterator(AT_ONCE):
        found.add(summary)
        if found.values > most_values:
            break
    return found
