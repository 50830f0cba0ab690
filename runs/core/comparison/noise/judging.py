"""From the replicates of each result to a finding: changed, consistent, or too few to tell."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from runs.core.comparison.noise import budget, pooling, power, shifts
from runs.core.comparison.noise.findings import (
    CHANGED,
    CONSISTENT,
    TOO_FEW,
    KeyFinding,
    Noise,
    PointShift,
    Sensitivity,
    Shift,
)
from runs.core.comparison.noise.samples import KeySample, PointSample
from runs.core.comparison.noise.shifts import Array, Replicates

# A run that scatters this many times more than the baseline at a point has a replicate that went wild.
_WILD = 100


def judge(samples: Sequence[KeySample], alpha: float) -> Noise:
    """If nothing changed, the chance that any of the results is called changed is at most `alpha`."""
    with np.errstate(over="ignore", under="ignore"):
        findings = [_judge_key(sample, alpha, len(samples)) for sample in samples]
    return Noise(alpha, findings)


def _judge_key(sample: KeySample, alpha: float, keys: int) -> KeyFinding:
    fewest = min(point.replicates for point in sample.points)
    needed = budget.replicates_needed(len(sample.points), alpha / keys)
    unknown = KeyFinding(sample.key, TOO_FEW, len(sample.points), fewest, replicates_needed=needed)
    testable = [point for point in sample.points if point.replicates >= 2]
    if not testable:
        return unknown

    finding = _Test(sample._replace(points=testable), alpha, keys).finding()
    if finding.verdict == CONSISTENT and fewest < needed and not _is_sharp_enough(finding, sample, testable):
        return replace(unknown, p=finding.p, shift=finding.shift, paired=finding.paired)
    return finding


def _is_sharp_enough(finding: KeyFinding, sample: KeySample, testable: list[PointSample]) -> bool:
    """A few replicates can do, where shared seeds cancel the noise or a tolerance is wider than it."""
    if len(testable) < len(sample.points) or finding.sensitivity is None:
        return False
    smallest_mean = min(abs(np.mean(list(point.baseline.values()))) for point in testable)
    allowed = sample.tolerance.atol + sample.tolerance.rtol * smallest_mean
    if finding.sensitivity.absolute <= allowed:
        return True
    deviation = np.median([np.std(list(point.baseline.values()), ddof=1) for point in testable])
    return finding.paired and finding.sensitivity.absolute <= float(deviation)


class _Test:
    """Of one result, at points that have at least two replicates in both runs."""

    def __init__(self, sample: KeySample, alpha: float, keys: int) -> None:
        self.sample = sample
        self.alpha = alpha
        self.keys = keys
        self.level = alpha / keys
        self.replicates = Replicates(*_as_arrays(sample.points))
        self.baseline_means: Array = np.nanmean(self.replicates.baseline, axis=1) * self.replicates.scale
        self.merged = pooling.merged_if_points_share_noise(self.replicates)
        self.pairings = pooling.evidence_for_a_shift(self.replicates, self.merged)
        self.evidence = min(self.pairings, key=lambda evidence: evidence.p)

    def finding(self) -> KeyFinding:
        scatter_p = pooling.scatter_p(self.merged.replicates if self.merged else self.replicates)
        shift_is_real = self.evidence.p <= self.level
        if not shift_is_real:
            self.evidence = self._sharper_pairing()
        found = KeyFinding(
            key=self.sample.key,
            verdict=CONSISTENT,
            points=len(self.sample.points),
            replicates=min(point.replicates for point in self.sample.points),
            p=min(1.0, self.keys * min(scatter_p, *(evidence.p for evidence in self.pairings))),
            shift=self._average_shift(),
            paired=self.evidence.shifts.paired,
        )
        if shift_is_real and not self._is_within_tolerance():
            return self._with_pattern(replace(found, verdict=CHANGED))
        if scatter_p <= self.level:
            return replace(found, verdict=CHANGED, pattern="scatter", scatter_ratio=self._scatter_ratio())
        found = replace(found, sensitivity=self._sensitivity(), within_tolerance=shift_is_real)
        if (wild := self._wild_point()) is not None:
            return replace(found, verdict=TOO_FEW, outlier_at=wild)
        return found

    def _sharper_pairing(self) -> pooling.Evidence:
        """It says what would have shown. To pair runs that only happen to fit would promise too much."""
        candidates = self.pairings
        if not pooling.runs_share_noise(self.replicates):
            candidates = [evidence for evidence in candidates if not evidence.shifts.paired] or candidates
        return min(candidates, key=lambda evidence: np.median(evidence.shifts.margin))

    def _shift_at(self, row: int) -> Shift:
        at_points = self.evidence.shifts
        scale = self.replicates.scale[row]
        size = float(at_points.size[row] * scale)
        return Shift(size, float(at_points.margin[row] * scale), float(self.baseline_means[row]))

    def _average_shift(self) -> Shift:
        at_points = self.evidence.shifts
        largest = np.max(self.replicates.scale)
        scale = self.replicates.scale / largest
        errors = at_points.error * scale
        if self.evidence.merged is not None:
            # Errors that may be wholly correlated add up as they are.
            margin = np.mean(at_points.margin * scale)
        else:
            variance = np.sum(errors**2)
            freedom = variance**2 / np.sum(errors**4 / at_points.freedom)  # Satterthwaite's
            margin = special.stdtrit(freedom, 0.975) * math.sqrt(variance) / len(errors)
        size = np.mean(at_points.size * scale) * largest
        baseline = np.mean(self.baseline_means / largest) * largest
        return Shift(float(size), float(margin * largest), float(baseline))

    def _is_within_tolerance(self) -> bool:
        sizes = self.evidence.shifts.size * self.replicates.scale
        tolerance = self.sample.tolerance
        allowed = tolerance.atol + tolerance.rtol * np.abs(self.baseline_means)
        return bool(tolerance) and bool(np.all(np.abs(sizes) <= allowed))

    def _with_pattern(self, finding: KeyFinding) -> KeyFinding:
        at_points = self.evidence.shifts
        points = len(at_points.size)
        is_even = self._is_even()
        one_direction = abs(np.sum(np.sign(at_points.size))) == points
        if one_direction and np.all(at_points.p <= self.alpha):
            finding = replace(finding, pattern="everywhere")
            rows = np.arange(points)
        else:
            rows = np.flatnonzero(at_points.p <= self.alpha / points)
            shown_together = self.evidence.common_p <= self.level and (is_even or not len(rows))
            finding = replace(finding, pattern="on_average" if shown_together else "at_points")
        clearest_first = sorted(map(int, rows), key=lambda row: at_points.p[row])
        moved = [PointShift(self.sample.points[row].point, self._shift_at(row)) for row in clearest_first]
        return replace(finding, moved=moved, is_even=is_even)

    def _is_even(self) -> bool:
        """Whether the average shift lies within every point's interval, widened for their number."""
        at_points = self.evidence.shifts
        scale = self.replicates.scale / np.max(self.replicates.scale)
        sizes = at_points.size * scale
        widened = special.stdtrit(at_points.freedom, 1 - 0.025 / len(sizes)) * at_points.error * scale
        return bool(np.all(np.abs(sizes - np.mean(sizes)) <= widened))

    def _variance_ratios(self) -> Array:
        least = self.replicates.least_variance
        ours = np.maximum(shifts.variances(self.replicates.baseline), least)
        theirs = np.maximum(shifts.variances(self.replicates.other), least)
        return theirs / ours

    def _scatter_ratio(self) -> float:
        """The geometric mean over the points."""
        return float(np.exp(np.mean(np.log(self._variance_ratios())) / 2))

    def _wild_point(self) -> dict[str, str] | None:
        """One replicate that blew up widens the interval with the mean, so no t-test ever finds it."""
        ratios = self._variance_ratios()
        ours = shifts.counts(self.replicates.baseline) - 1
        theirs = shifts.counts(self.replicates.other) - 1
        # With two or three replicates, even that ratio comes about by chance.
        p = np.minimum(special.fdtrc(theirs, ours, ratios), special.fdtr(theirs, ours, ratios))
        is_wild = (np.maximum(ratios, 1 / ratios) > _WILD**2) & (p < self.level / len(ratios) / 20)
        if not is_wild.any():
            return None
        return self.sample.points[int(np.argmax(is_wild))].point

    def _sensitivity(self) -> Sensitivity:
        means = np.abs(self.baseline_means) / self.replicates.scale
        relative = power.smallest_shift(self.evidence, self.level, means)
        smallest = np.min(self.replicates.scale)
        absolute = (
            power.smallest_shift(self.evidence, self.level, smallest / self.replicates.scale) * smallest
        )
        return Sensitivity(float(absolute), relative if relative < 1 else None)


def _as_arrays(points: Sequence[PointSample]) -> tuple[Array, Array]:
    width = 1 + max(max(*point.baseline, *point.other) for point in points)
    baseline = np.full((len(points), width), np.nan)
    other = np.full((len(points), width), np.nan)
    for row, point in enumerate(points):
        baseline[row, list(point.baseline)] = list(point.baseline.values())
        other[row, list(point.other)] = list(point.other.values())
    return baseline, other
