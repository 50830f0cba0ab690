"""Each point's replicates in brief: their number, mean, standard deviation and 95% interval."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from runs.core.summaries import as_float, is_number, leaves
from runs.core.sweeps.points import point_key


class Estimate(NamedTuple):
    """Of the mean. One value gives no spread, and one that isn't finite spoils the mean."""

    n: int
    mean: float
    sd: float | None = None
    margin: float | None = None  # half the width of the interval

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.margin is None:
            return None
        return self.mean - self.margin, self.mean + self.margin


@dataclass
class PointValues:
    point: dict[str, str]
    units: int = 0  # whether or not they succeeded
    values: dict[str, list[float]] = field(default_factory=dict)  # by key


def by_point(units: Iterable[tuple[dict[str, str], Mapping[str, Any] | None]]) -> list[PointValues]:
    """Each unit is its point and its summary. Give no summary for one that didn't succeed."""
    found: dict[str, PointValues] = {}
    for point, summary in units:
        name = point_key(point)
        if name not in found:
            found[name] = PointValues(point)
        found[name].units += 1
        for key, value in leaves(summary):
            if is_number(value):
                found[name].values.setdefault(key, []).append(as_float(value))
    return list(found.values())


def estimate(values: Sequence[float]) -> Estimate:
    n = len(values)
    if not all(map(math.isfinite, values)):
        return Estimate(n, sum(values))
    if n == 1:
        return Estimate(n, values[0])
    # These two are exact, so equal values give that value and a spread of 0.
    mean = statistics.mean(values)
    try:
        sd = statistics.stdev(values)
    except OverflowError:
        return Estimate(n, mean)
    return Estimate(n, mean, sd, student_factor(n) * sd)


@lru_cache(maxsize=256)
def student_factor(n: int) -> float:
    """A 95% interval reaches this many standard deviations to each side of the mean of n values."""
    from scipy import special  # only now, so that an idle server doesn't hold it

    return float(special.stdtrit(n - 1, 0.975)) / math.sqrt(n)


def student_factors(most: int) -> list[float | None]:
    """By n, for a plot that works out its own intervals."""
    return [None, None, *(student_factor(n) for n in range(2, most + 1))]
