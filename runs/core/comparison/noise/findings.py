"""What the replicates of two runs say about each result."""

from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["changed", "consistent", "too_few"]
CHANGED: Verdict = "changed"
CONSISTENT: Verdict = "consistent"
TOO_FEW: Verdict = "too_few"

DEFAULT_ALPHA = 0.05

# How a result changed.
Pattern = Literal[
    "everywhere",  # each point shows it by itself, in one direction
    "on_average",  # the points show it together
    "at_points",  # some points moved, or they moved in different directions
    "scatter",  # its replicates spread more or less widely
]


@dataclass(frozen=True)
class Shift:
    """The other run's mean less the baseline's, and the half-width of its 95% interval."""

    size: float
    margin: float
    baseline: float  # the baseline's mean

    @property
    def relative(self) -> float | None:
        return self.size / abs(self.baseline) if self.baseline else None


@dataclass(frozen=True)
class PointShift:
    point: dict[str, str]
    shift: Shift


@dataclass(frozen=True)
class Sensitivity:
    """The smallest shift at every point that would have been found nine times in ten."""

    absolute: float
    relative: float | None  # None where the mean is too near zero for a percentage to say anything


@dataclass(frozen=True)
class KeyFinding:
    key: str
    verdict: Verdict
    points: int
    replicates: int  # the fewest that either run has at a point
    p: float | None = None  # corrected for the number of keys and tests
    shift: Shift | None = None  # averaged over the points
    paired: bool = False  # replicates were matched one to one, which pays where runs share their seeds

    # Of a result that changed.
    pattern: Pattern | None = None
    moved: list[PointShift] = field(default_factory=list)  # the clearest first
    is_even: bool = True  # the points moved by the same amount, as far as can be told
    scatter_ratio: float | None = None  # the other run's standard deviation over the baseline's

    # Of one that didn't.
    sensitivity: Sensitivity | None = None
    within_tolerance: bool = False  # it moved by more than chance, but by less than its tolerance
    replicates_needed: int | None = None
    outlier_at: dict[str, str] | None = None  # a point where a wild replicate would hide any shift


@dataclass(frozen=True)
class Noise:
    """Of one run against the baseline."""

    alpha: float
    findings: list[KeyFinding]
    unjudged: list[str] = field(default_factory=list)  # results that differ, and aren't replicated numbers
    spoiled: list[str] = field(default_factory=list)  # no number in a replicate that only one run has
    agreeing: int = 0  # results that agree replicate by replicate, and so need no test
    is_replicated: bool = True
    is_complete: bool = True  # something was compared, and no unit is failed, unfinished or unreadable
    needed_without_any: int | None = None  # the replicates that would do, where there are none

    def with_verdict(self, verdict: Verdict) -> list[KeyFinding]:
        return [finding for finding in self.findings if finding.verdict == verdict]

    @property
    def verdict(self) -> Verdict:
        verdicts = [finding.verdict for finding in self.findings]
        if self.unjudged or self.spoiled or not self.is_complete:
            verdicts.append(TOO_FEW)
        return worst(verdicts)

    @property
    def replicates_needed(self) -> int | None:
        needed = [finding.replicates_needed for finding in self.findings if finding.replicates_needed]
        return max(needed, default=self.needed_without_any)


def worst(verdicts: list[Verdict]) -> Verdict:
    if CHANGED in verdicts:
        return CHANGED
    if TOO_FEW in verdicts:
        return TOO_FEW
    return CONSISTENT
