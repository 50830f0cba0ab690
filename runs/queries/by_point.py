"""A sweep's results for each point, over its replicates."""

from typing import Any

from runs.core import replicates
from runs.core.replicates import PointValues
from runs.core.states import SUCCEEDED
from runs.models import Task


def points_of(task: Task, most: int | None = None) -> list[PointValues]:
    """Each of the first `most` has all its replicates, which in a later stage don't lie together."""
    units = task.units.all()
    if most:
        units = units.filter(point__in=task.units.filter(replicate=0).values("point")[:most])
    rows = units.values_list("point", "state", "summary").iterator()
    return replicates.by_point(
        (point, summary if state == SUCCEEDED else None) for point, state, summary in rows
    )


def document(found: PointValues) -> dict[str, Any]:
    keys = {}
    for key, values in found.values.items():
        estimate = replicates.estimate(values)
        low, high = estimate.interval or (None, None)
        keys[key] = {"n": estimate.n, "mean": estimate.mean, "sd": estimate.sd, "low": low, "high": high}
    return {"point": found.point, "units": found.units, "keys": keys}
