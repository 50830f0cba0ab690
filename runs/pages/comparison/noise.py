"""The overview's table of replicated results: each one's shift, and what that amounts to."""

from typing import NamedTuple

from runs.core.comparison import display
from runs.core.comparison.noise import sentences
from runs.core.comparison.noise.findings import CHANGED, CONSISTENT, TOO_FEW, KeyFinding, Noise
from runs.core.comparison.values import CLOSE, DIFFERENT, UNFINISHED

_ORDER = (CHANGED, TOO_FEW, CONSISTENT)
# The table colours a cell by its status.
_STATUSES = {CHANGED: DIFFERENT, TOO_FEW: UNFINISHED, CONSISTENT: CLOSE}


class NoiseRow(NamedTuple):
    key: str
    mean: str  # the baseline's
    shift: str
    status: str
    finding: str


def rows(noise: Noise | None) -> list[NoiseRow]:
    if noise is None:
        return []
    ordered = sorted(noise.findings, key=lambda finding: (_ORDER.index(finding.verdict), finding.p or 0))
    return [_row(finding) for finding in ordered]


def _row(finding: KeyFinding) -> NoiseRow:
    mean = display.ABSENT
    shift = display.ABSENT
    if finding.shift:
        mean = display.shown(finding.shift.baseline, digits=4)
        shift = display.with_margin(finding.shift.size, finding.shift.margin)
    return NoiseRow(finding.key, mean, shift, _STATUSES[finding.verdict], _finding(finding))


def _finding(finding: KeyFinding) -> str:
    if finding.verdict == CHANGED:
        return sentences.change(finding)
    if finding.outlier_at is not None:
        return "hidden by a wild replicate"
    if finding.verdict == TOO_FEW:
        return f"too few replicates; {finding.replicates_needed} would do"
    if finding.within_tolerance:
        return "beyond chance, but within tolerance"
    assert finding.sensitivity
    return f"within noise; {sentences.rounded_up(finding.sensitivity.absolute)} would have shown"
