"""The shift of a result's mean at each point, with its standard error.

Replicates come as arrays with a row for each point and a column for each replicate, NaN where there is none.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]

# Values are scaled to at most 1, so this is a double's rounding. It keeps a ratio from being 0 / 0.
_LEAST_VARIANCE = np.finfo(float).eps ** 2
# Welch's degrees of freedom are too hopeful where one run has far fewer replicates than the other.
_UNBALANCED = 1.5


def counts(values: Array) -> Array:
    return (values == values).sum(axis=1).astype(float)


def means(values: Array) -> Array:
    # NumPy's nanmean and nanvar take several times as long on arrays this small.
    return values.sum(axis=1, where=values == values) / counts(values)


def variances(values: Array) -> Array:
    # Shifted first, so that equal values give exactly 0.
    shifted = values - np.fmin.reduce(values, axis=1, keepdims=True)
    squares = (shifted - means(shifted)[:, None]) ** 2
    return squares.sum(axis=1, where=values == values) / (counts(values) - 1)


def residuals(values: Array) -> Array:
    """Each replicate's distance from its point's mean, in that point's standard deviations."""
    deviation = np.sqrt(np.maximum(variances(values), _LEAST_VARIANCE))
    return (values - means(values)[:, None]) / deviation[:, None]


class Replicates:
    """One result in two runs. Each point must have at least two replicates in each."""

    def __init__(self, baseline: Array, other: Array) -> None:
        largest = np.nanmax(np.abs(np.hstack([baseline, other])), axis=1)
        # A power of two divides exactly, and keeps squares from overflowing or vanishing.
        self.scale: Array = np.ldexp(0.5, np.frexp(largest)[1])
        self.baseline: Array = baseline / self.scale[:, None]
        self.other: Array = other / self.scale[:, None]
        step = _step_between_levels(baseline, other)
        # A count or a rounded value can repeat by chance. It may then still be scattered over two
        # neighbouring levels, whose variance is at most a quarter of the step's square.
        steps = np.minimum(step, self.scale * 2) / self.scale
        steps[largest == 0] = 1
        self.least_variance: Array = np.maximum(steps**2 / 4, _LEAST_VARIANCE)

    @cached_property
    def can_be_paired(self) -> bool:
        return bool(np.all(counts(self.other - self.baseline) >= 2))


def _step_between_levels(baseline: Array, other: Array) -> float:
    """The spacing of a result that takes only some values, such as a count. 0 for one that is continuous."""
    steps = []
    for values in (baseline, other):
        scattered = values[np.nanmax(values, axis=1) > np.nanmin(values, axis=1)]
        seen = scattered[~np.isnan(scattered)]
        levels = np.unique(seen)
        repeats = len(levels) < len(seen)
        if len(levels) > 1 and (repeats or np.all(levels == np.round(levels))):
            steps.append(np.min(np.diff(levels / 2)) * 2)
    if not steps:
        return 0.0
    step = float(min(steps))
    both = np.hstack([baseline, other])
    both = both[~np.isnan(both)]
    # Whole numbers that lie far apart still come in steps of one.
    return min(step, 1.0) if np.all(both == np.round(both)) else step


@dataclass
class Shifts:
    """Each is an array over the points, in the scaled units of `Replicates`."""

    size: Array
    error: Array
    freedom: Array  # the degrees of freedom of `error`
    paired: bool

    @cached_property
    def p(self) -> Array:
        """Of Student's t, two-sided."""
        return np.maximum(2 * special.stdtr(self.freedom, -np.abs(self.size / self.error)), 1e-300)

    @cached_property
    def z(self) -> Array:
        """The normal score that has the same p and direction."""
        return -np.sign(self.size) * special.ndtri(self.p / 2)

    @cached_property
    def margin(self) -> Array:
        return special.stdtrit(self.freedom, 0.975) * self.error


def unpaired(replicates: Replicates) -> Shifts:
    """Welch's test, which allows the two runs to scatter differently."""
    n_baseline = counts(replicates.baseline)
    n_other = counts(replicates.other)
    of_baseline = np.maximum(variances(replicates.baseline), replicates.least_variance) / n_baseline
    of_other = np.maximum(variances(replicates.other), replicates.least_variance) / n_other
    total = of_baseline + of_other
    freedom = total**2 / (of_baseline**2 / (n_baseline - 1) + of_other**2 / (n_other - 1))
    fewer = np.minimum(n_baseline, n_other)
    is_unbalanced = np.maximum(n_baseline, n_other) > _UNBALANCED * fewer
    freedom = np.where(is_unbalanced, fewer - 1, freedom)
    size = means(replicates.other) - means(replicates.baseline)
    return Shifts(size, np.sqrt(total), freedom, paired=False)


def paired(replicates: Replicates) -> Shifts:
    """Each replicate against its namesake. Noise that comes from a shared seed cancels."""
    differences = replicates.other - replicates.baseline
    n = counts(differences)
    variance = np.maximum(variances(differences), replicates.least_variance)
    return Shifts(means(differences), np.sqrt(variance / n), n - 1, paired=True)
