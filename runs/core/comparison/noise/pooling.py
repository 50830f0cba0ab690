"""Pools the evidence of a result's points into p-values, each divided by its test's share in `budget`."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from runs.core.comparison.noise import budget, shifts
from runs.core.comparison.noise.budget import COMMON_SHARE, MIXED_SHARE, PAIRINGS, SCATTER_SHARE, SINGLE_SHARE
from runs.core.comparison.noise.shifts import Array, Replicates, Shifts

# The level at which the data are taken to show that two things depend on each other.
_DEPENDENCE_LEVEL = 0.05


@dataclass
class Merged:
    replicates: Replicates  # of one point: each replicate's weighted mean over all the points
    weights: Array


@dataclass
class Evidence:
    """For a shift of the mean, under one pairing. Each p is already divided by its test's share."""

    shifts: Shifts
    common_p: float
    other_p: float
    # Where points share their noise: the shift of all of them taken as one point, in units of `weights`.
    merged: Shifts | None = None
    weights: Array | None = None

    @property
    def p(self) -> float:
        return min(self.common_p, self.other_p)


def evidence_for_a_shift(replicates: Replicates, merged: Merged | None) -> list[Evidence]:
    """One for each pairing that is valid here."""
    ways = []
    if replicates.can_be_paired:
        ways.append(shifts.paired)
    # Unpaired, shared seeds only make the test cautious, unless they push the two runs apart.
    if not (replicates.can_be_paired and _runs_mirror_each_other(replicates)):
        ways.append(shifts.unpaired)

    found = []
    for way in ways:
        at_points = way(replicates)
        if merged is None:
            found.append(_pool_independent(at_points))
        elif way is shifts.unpaired or merged.replicates.can_be_paired:
            found.append(_pool_dependent(at_points, way(merged.replicates), merged))
    return found


def _pool_independent(at_points: Shifts) -> Evidence:
    points = len(at_points.size)
    if points == 1:
        return Evidence(at_points, float(at_points.p[0]) * PAIRINGS / budget.common_share(1), math.inf)
    stouffer = 2 * special.ndtr(-abs(np.sum(at_points.z)) / math.sqrt(points))
    fisher = special.chdtrc(2 * points, -2 * np.sum(np.log(at_points.p)))
    common_p = stouffer * PAIRINGS / COMMON_SHARE
    other_p = min(fisher * PAIRINGS / MIXED_SHARE, _single_point_p(at_points))
    return Evidence(at_points, float(common_p), float(other_p))


def _pool_dependent(at_points: Shifts, as_one: Shifts, merged: Merged) -> Evidence:
    common_p = float(as_one.p[0]) * PAIRINGS / COMMON_SHARE
    weights = merged.weights / merged.replicates.scale[0]
    return Evidence(at_points, common_p, _single_point_p(at_points), as_one, weights)


def _single_point_p(at_points: Shifts) -> float:
    return float(np.min(at_points.p)) * len(at_points.p) * PAIRINGS / SINGLE_SHARE


def _runs_mirror_each_other(replicates: Replicates) -> bool:
    """Whether a replicate that is high in one run tends to be low in the other."""
    return _correlation_rank(replicates) < _DEPENDENCE_LEVEL


def runs_share_noise(replicates: Replicates) -> bool:
    return replicates.can_be_paired and _correlation_rank(replicates) > 1 - _DEPENDENCE_LEVEL


def _correlation_rank(replicates: Replicates) -> float:
    """The chance that independent runs would show a lower correlation, replicate by replicate."""
    ours = shifts.residuals(replicates.baseline)
    theirs = shifts.residuals(replicates.other)
    both = ~np.isnan(ours * theirs)
    spread = math.sqrt(np.sum(ours[both] ** 2) * np.sum(theirs[both] ** 2))
    freedom = np.sum(both) - len(ours) - 1
    if spread == 0 or freedom < 1:
        return 0.5
    correlation = np.sum(ours[both] * theirs[both]) / spread
    t = correlation * math.sqrt(freedom / max(1 - correlation**2, 1e-12))
    return float(special.stdtr(freedom, t))


def merged_if_points_share_noise(replicates: Replicates) -> Merged | None:
    """A program that seeds itself with the replicate's number gives every point the same noise.

    The points are then not separate evidence, and would overstate it if they were pooled as such.
    """
    sides = [replicates.baseline, replicates.other]
    complete = [side[:, ~np.isnan(side).any(axis=0)] for side in sides]
    points = len(replicates.scale)
    if points == 1 or any(side.shape[1] < 2 for side in complete):
        return None
    # An analysis of variance: does the replicate's number explain the residuals?
    explained = 0.0
    total = 0.0
    freedom = 0
    for side in complete:
        residuals = shifts.residuals(side)
        explained += points * float(np.sum(np.mean(residuals, axis=0) ** 2))
        total += float(np.sum(residuals**2))
        freedom += side.shape[1] - 1
    if total == 0:
        return None
    ratio = explained * (points - 1) / max(total - explained, total * 1e-12)
    if special.fdtrc(freedom, freedom * (points - 1), ratio) >= _DEPENDENCE_LEVEL:
        return None

    variance = (shifts.variances(sides[0]) + shifts.variances(sides[1])) / 2
    weights = 1 / np.sqrt(np.maximum(variance, replicates.least_variance)) / points
    centre = np.nanmean(sides[0], axis=1, keepdims=True)
    means = [np.sum((side - centre) * weights[:, None], axis=0, keepdims=True) for side in sides]
    return Merged(Replicates(*means), weights)


def scatter_p(replicates: Replicates) -> float:
    """Mood's test of scale, summed over the points, and already divided by its share.

    It goes by ranks, so unlike the F test it raises no false alarms for heavy tails.
    """
    both = np.hstack([replicates.baseline, replicates.other])
    n = shifts.counts(both)
    n_other = shifts.counts(replicates.other)
    scores = (_ranks(both) / (n[:, None] + 1) - 0.5) ** 2
    observed = np.nansum(scores[:, replicates.baseline.shape[1] :], axis=1)
    expected = n_other * np.nanmean(scores, axis=1)
    variance = np.sum(n_other * (n - n_other) / n * np.nanvar(scores, axis=1, ddof=1))
    if variance < 1e-20:
        return math.inf
    z = np.sum(observed - expected) / math.sqrt(variance)
    return float(2 * special.ndtr(-abs(z))) / SCATTER_SHARE


def _ranks(values: Array) -> Array:
    """Within each row, from 1; equal values share their mean rank, and NaN stays NaN.

    scipy.stats has this, but importing it takes a second and 50 MB more than scipy.special.
    """
    ranks = np.full(values.shape, np.nan)
    for row, ranked in zip(values, ranks, strict=True):
        known = ~np.isnan(row)
        ordered = np.sort(row[known])
        below = np.searchsorted(ordered, row[known], side="left")
        not_above = np.searchsorted(ordered, row[known], side="right")
        ranked[known] = (below + not_above + 1) / 2
    return ranks
