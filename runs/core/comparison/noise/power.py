"""The smallest shift that a comparison would have found."""

import math
from bisect import bisect_left

import numpy as np

from runs.core.comparison.noise import budget
from runs.core.comparison.noise.pooling import Evidence
from runs.core.comparison.noise.shifts import Array

# The t of the clearest point is searched for among powers of ten, in steps of 1%.
_STEPS_A_DECADE = 230
_STEPS = range(-3 * _STEPS_A_DECADE, 100 * _STEPS_A_DECADE)


def smallest_shift(evidence: Evidence, level: float, unit: Array) -> float:
    """The multiple of `unit`, a shift for each point, that the pooled test finds with `budget.POWER`."""
    if evidence.merged is not None and evidence.weights is not None:
        signal = np.sum(unit * evidence.weights) / evidence.merged.error
        return _smallest_multiple(signal, evidence.merged.freedom, level * budget.COMMON_SHARE)
    signal = unit / evidence.shifts.error
    return _smallest_multiple(signal, evidence.shifts.freedom, level * budget.common_share(len(unit)))


def _smallest_multiple(signal: Array, freedom: Array, level: float) -> float:
    """`signal` is the t that each point would show for a multiple of 1."""
    strongest = float(np.max(signal))
    if not 0 < strongest < math.inf:
        return math.inf
    relative = np.maximum(signal / strongest, 1e-100)
    needed = budget.critical_score(level) * math.sqrt(len(signal))

    def is_found(step: int) -> bool:
        return _low_sum_of_scores(relative * 10 ** (step / _STEPS_A_DECADE), freedom) >= needed

    position = bisect_left(_STEPS, True, key=is_found)
    if position == len(_STEPS):
        return math.inf
    return 10 ** (_STEPS[position] / _STEPS_A_DECADE) / strongest


def _low_sum_of_scores(t: Array, freedom: Array) -> float:
    """The sum of the points' normal scores is at least this, with the chance `budget.POWER`."""
    squared = t * t / freedom
    # Wallace's approximation, which unlike the exact score doesn't underflow for a large t.
    scores = np.sqrt(freedom * np.log1p(squared)) * (8 * freedom + 1) / (8 * freedom + 3)
    # The spread of t, times the slope of the score.
    spreads = np.sqrt(1 + squared / 2) * t / (1 + squared) / scores
    return float(scores.sum()) - budget.POWER_SCORE * math.sqrt(spreads @ spreads)
