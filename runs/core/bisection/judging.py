"""Whether a trial gave the first run's values, the second's, or others."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runs.core import replicates
from runs.core.bisection.plan import Probe, Sighting
from runs.core.bisection.types import Likeness
from runs.core.comparison import display, values
from runs.core.comparison.noise.findings import CHANGED, KeyFinding
from runs.core.comparison.noise.samples import KeySample, PointSample
from runs.core.comparison.tolerances import Tolerances
from runs.core.comparison.values import AGREEING, EXACT, is_finite
from runs.core.summaries import as_float
from runs.core.sweeps.points import point_key
from simweb_formats.findings import Finding

# A search holds dozens of trials against both runs, and one false alarm would lead it astray.
TRIAL_ALPHA = 0.001
SUCCESS = "succeeded"

# What one run gave for one probe, by point and replicate: a result, an output's entry, or how it ended.
Reading = Mapping[tuple[str, int], Any]
CompareFiles = Callable[[Probe, Any, Any], Finding]


@dataclass
class Judge:
    """Each sequence has one item for each probe."""

    probes: Sequence[Probe]
    a: Sequence[Reading]
    b: Sequence[Reading]
    tolerances: Tolerances
    compare_files: CompareFiles

    def sighting(
        self, trial: Sequence[Reading], number: int, groups: Mapping[int, Sequence[Reading]]
    ) -> Sighting:
        """`groups` has the readings of the first trial of each group so far."""
        text = "; ".join(self._text(*parts) for parts in zip(self.probes, self.a, trial, strict=True))
        if not all(map(self._has_values, self.probes, self.a, self.b, trial)):
            return Sighting(likeness=Likeness.UNDECIDED, text=text)
        position = self._position(self.probes[0], self.a[0], self.b[0], trial[0])
        as_a = self.agree(self.a, trial)
        as_b = self.agree(self.b, trial)
        if as_a and as_b:  # a tolerance, or the noise, reaches to both
            if position is None:
                return Sighting(likeness=Likeness.UNDECIDED, text=text)
            as_a = position < 0.5
        if as_a or as_b:
            return Sighting(likeness=Likeness.AS_A if as_a else Likeness.AS_B, text=text, position=position)
        if any(probe.kind == "failure" for probe in self.probes):  # it failed, but not as the run did
            return Sighting(likeness=Likeness.UNDECIDED, text=text)
        group = next((first for first, known in groups.items() if self.agree(known, trial)), number)
        return Sighting(likeness=Likeness.BETWEEN, text=text, position=position, group=group)

    def agree(self, one: Sequence[Reading], other: Sequence[Reading]) -> bool:
        return all(map(self._agrees, self.probes, one, other))

    def moved_again(self, without: Sequence[Reading], with_causes: Sequence[Reading], alpha: float) -> bool:
        """Whether two trials with new seeds differ by more than chance, and the way that the two runs do."""
        for probe, a, b, before, after in zip(self.probes, self.a, self.b, without, with_causes, strict=True):
            finding = under_noise(probe, before, after, self.tolerances, alpha)
            if finding.verdict != CHANGED:
                continue
            start, end = (self._position(probe, a, b, trial) for trial in (before, after))
            if finding.pattern == "scatter" or start is None or end is None or end > start:
                return True
        return False

    def _has_values(self, probe: Probe, a: Reading, b: Reading, trial: Reading) -> bool:
        """To lack a value is itself the result, where one of the runs lacks it."""
        if probe.replicate is None:
            return all(map(is_finite, trial.values())) and bool(_sample(probe, a, trial).points)
        [value] = trial.values()
        return value is not values.MISSING or any(
            known is values.MISSING for known in (*a.values(), *b.values())
        )

    def _agrees(self, probe: Probe, one: Reading, other: Reading) -> bool:
        tolerance = self.tolerances.of_key(probe.key) or EXACT
        if probe.replicate is None:
            return under_noise(probe, one, other, self.tolerances, TRIAL_ALPHA).verdict != CHANGED
        [old] = one.values()
        [new] = other.values()
        if probe.kind == "output":
            return self.compare_files(probe, old, new).status in AGREEING
        return values.status(old, new, tolerance) in AGREEING

    def _position(self, probe: Probe, a: Reading, b: Reading, trial: Reading) -> float | None:
        if probe.kind == "output":
            [start] = a.values()
            whole, part = (self.compare_files(probe, start, *side.values()) for side in (b, trial))
            return _part_of_distance(whole, part)
        shared = sorted({point for point, _ in a} & {point for point, _ in b} & {point for point, _ in trial})
        starts, ends, reached = (_numbers(reading, shared) for reading in (a, b, trial))
        if not starts or not len(starts) == len(ends) == len(reached):
            return None
        # Of several numbers, how far the trial has come along the line from the one run to the other.
        way = [end - start for start, end in zip(starts, ends, strict=True)]
        come = [value - start for start, value in zip(starts, reached, strict=True)]
        length = math.hypot(*way)
        if not 0 < length < math.inf:
            return None
        position = sum(step / length * own for step, own in zip(way, come, strict=True)) / length
        return position if math.isfinite(position) else None

    def _text(self, probe: Probe, a: Reading, trial: Reading) -> str:
        if probe.kind == "output":
            finding = self.compare_files(probe, *a.values(), *trial.values())
            return finding.detail or finding.status
        return reading_text(probe, trial, a)


def reading_text(probe: Probe, reading: Reading, *beside: Reading) -> str:
    """With as many digits as tell it from those beside it."""
    found = list(reading.values())
    if probe.kind == "failure":
        return str(found[0])
    if probe.replicate is not None:
        every = [value for one in (reading, *beside) for value in one.values()]
        return display.shown(found[0], display.digits_for(every))
    if not (found and all(map(is_finite, found))):
        return "not a number in every replicate"
    estimate = replicates.estimate([as_float(value) for value in found])
    if len(probe.points) > 1 or estimate.margin is None:
        return f"{estimate.mean:.6g} on average"
    return display.with_margin(estimate.mean, estimate.margin)


def under_noise(
    probe: Probe, one: Reading, other: Reading, tolerances: Tolerances, alpha: float
) -> KeyFinding:
    from runs.core.comparison.noise.judging import judge

    sample = _sample(probe, one, other)._replace(tolerance=tolerances.of_key(probe.key) or EXACT)
    return judge([sample], alpha).findings[0]


def _sample(probe: Probe, one: Reading, other: Reading) -> KeySample:
    samples = {point_key(point): PointSample(point, {}, {}) for point in probe.points}
    for (point, replicate), value in one.items():
        samples[point].baseline[replicate] = as_float(value)
    for (point, replicate), value in other.items():
        samples[point].other[replicate] = as_float(value)
    return KeySample(probe.key, [sample for sample in samples.values() if sample.replicates >= 2])


def _numbers(reading: Reading, points: Sequence[str]) -> list[float]:
    """Each point's mean, or the items of a list. Empty unless all are finite numbers."""
    by_point: dict[str, list[Any]] = {point: [] for point in points}
    for (point, _), value in reading.items():
        if point in by_point:
            by_point[point].append(value)
    groups = list(by_point.values())
    match groups:
        case [[list(items)]]:
            groups = [[item] for item in items]
    if not all(is_finite(value) for group in groups for value in group):
        return []
    return [statistics.mean(map(as_float, group)) for group in groups]


def _part_of_distance(whole: Finding, part: Finding) -> float | None:
    """By the norm of the difference, in the field that moved most."""
    if not whole.fields or not 0 < whole.fields[0].l2 < math.inf:
        return None
    worst = whole.fields[0]
    distance = next((field.l2 for field in part.fields if field.name == worst.name), 0)
    return distance / worst.l2 if math.isfinite(distance) else None
