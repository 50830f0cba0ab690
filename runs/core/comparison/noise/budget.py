"""How the allowed false alarms are shared among the tests, and how many replicates that calls for."""

import math
from functools import lru_cache
from statistics import NormalDist

# Four tests look for four ways to change. Each gets a fixed share of a result's level, so that together
# they raise no more false alarms than that (Bonferroni's inequality).
COMMON_SHARE = 0.3  # the same direction at every point
MIXED_SHARE = 0.15  # many points, in any direction
SINGLE_SHARE = 0.35  # one point alone
SCATTER_SHARE = 0.2
# The three tests of the mean are made twice, with replicates paired and not.
PAIRINGS = 2

POWER = 0.9
# Replicates are too few if a shift of this many standard deviations, at every point, could be missed.
LARGEST_MISSED = 4.0
_MOST_REPLICATES = 1000


def common_share(points: int) -> float:
    """At a single point, the three tests of the mean are one and the same."""
    if points == 1:
        return COMMON_SHARE + MIXED_SHARE + SINGLE_SHARE
    return COMMON_SHARE


def critical_score(level: float) -> float:
    """The normal score that a two-sided test of the mean must reach, given its share of the level."""
    return -NormalDist().inv_cdf(level / PAIRINGS / 2)


POWER_SCORE = NormalDist().inv_cdf(POWER)


@lru_cache(maxsize=64)
def replicates_needed(points: int, level: float) -> int:
    """At each point of each run, to find a shift of LARGEST_MISSED standard deviations."""
    for n in range(2, _MOST_REPLICATES):
        t = LARGEST_MISSED / math.sqrt(2 / n)
        freedom = 1.75 * (n - 1)  # Welch's lie between n − 1 and twice that
        score = math.sqrt(freedom * math.log1p(t**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
        spread = t / (1 + t**2 / freedom) / score * math.sqrt(1 + t**2 / (2 * freedom))
        if score * math.sqrt(points) - POWER_SCORE * spread >= critical_score(level * common_share(points)):
            return n
    return _MOST_REPLICATES
