"""Words the findings on noise: "pressure rose by 0.31 ± 0.04 at all 4 points"."""

import math
from collections.abc import Iterator

from runs.core.comparison import display
from runs.core.comparison.noise.findings import CHANGED, CONSISTENT, TOO_FEW, KeyFinding, Noise, Shift
from runs.core.comparison.verdict.phrases import NAMED, every, is_or_are, some
from runs.core.wording import counted, listed


def what_changed(noise: Noise) -> str:
    """The changes, and then what didn't change. Empty if there is neither."""
    return _joined([*_changes(noise), *_agreements(noise)])


def only_changes(noise: Noise) -> str:
    return _joined(list(_changes(noise)))


def _joined(clauses: list[str]) -> str:
    if not clauses:
        return ""
    # A key keeps its own spelling at the head of a sentence.
    text = "; ".join(clauses)
    if text.startswith(("all ", "the ")):
        text = text[0].upper() + text[1:]
    return f"{text}."


def _changes(noise: Noise) -> Iterator[str]:
    clearest_first = sorted(noise.with_verdict(CHANGED), key=lambda finding: finding.p or 0)
    for finding in clearest_first[:NAMED]:
        yield f"{finding.key} {change(finding)}"
    if rest := clearest_first[NAMED:]:
        yield f"{counted(len(rest), 'more result')} changed ({some(finding.key for finding in rest)})"


def change(finding: KeyFinding) -> str:
    """What follows the key's name."""
    assert finding.shift
    if finding.pattern == "scatter":
        ratio = finding.scatter_ratio or 1
        if ratio >= 1:
            return f"scatters more (standard deviation × {ratio:.2g})"
        return f"scatters less (standard deviation ÷ {1 / ratio:.2g})"
    if finding.points == 1:
        return _moved_by(finding.shift)
    if finding.pattern == "everywhere":
        everywhere = f"at all {finding.points:,} points"
        if finding.is_even:
            return f"{_moved_by(finding.shift)} {everywhere}"
        sizes = [abs(moved.shift.size) for moved in finding.moved]
        span = f"{display.rounded(min(sizes))} to {display.rounded(max(sizes))}"
        return f"{_moved_by(finding.shift)} on average, and by {span} {everywhere}"
    if finding.pattern == "on_average":
        return f"{_moved_by(finding.shift)} on average over {finding.points:,} points"
    if not finding.moved:
        return f"differs over the {finding.points:,} points by more than chance, in no one direction"
    clearest = finding.moved[0]
    there = f"{_moved_by(clearest.shift)} at {display.point_text(clearest.point)}"
    if len(finding.moved) == 1:
        return there
    return f"moved at {len(finding.moved):,} of {finding.points:,} points, and {there}"


def _moved_by(shift: Shift) -> str:
    verb = "rose" if shift.size > 0 else "fell"
    return f"{verb} by {display.with_margin(abs(shift.size), shift.margin)}"


def _agreements(noise: Noise) -> Iterator[str]:
    consistent = noise.with_verdict(CONSISTENT)
    if tolerated := [finding.key for finding in consistent if finding.within_tolerance]:
        yield f"{some(tolerated)} moved by more than chance, but within tolerance"
    quiet = [finding for finding in consistent if not finding.within_tolerance]
    if not quiet:
        return
    if len(quiet) == 1:
        subject = quiet[0].key
    elif noise.with_verdict(TOO_FEW) or noise.unjudged or noise.agreeing:
        subject = counted(len(quiet), "result")
    elif len(quiet) < len(noise.findings):
        subject = f"the other {len(quiet):,} results"
    else:
        subject = every(len(quiet), "result")
    yield f"{subject} {is_or_are(len(quiet))} within noise, where {_sensitivity(quiet)} would have shown"


def _sensitivity(findings: list[KeyFinding]) -> str:
    """The bluntest, so that it holds for each of them."""
    fractions = []
    near_zero = []
    for finding in findings:
        assert finding.sensitivity
        if finding.sensitivity.relative is not None:
            fractions.append(finding.sensitivity.relative)
        elif len(findings) == 1:
            return f"a shift of {rounded_up(finding.sensitivity.absolute)}"
        else:
            near_zero.append(f"{rounded_up(finding.sensitivity.absolute)} in {finding.key}")
    if not fractions:
        return f"a shift of {listed(near_zero, 'or', most=NAMED)}"
    text = f"a shift of {rounded_up(100 * max(fractions))}%"
    if near_zero:
        text += f" (near zero, {listed(near_zero, 'or', most=NAMED)})"
    return text


def rounded_up(number: float) -> str:
    """To two digits. Rounding down would promise more than was so."""
    if not 0 < number < math.inf:
        return "any size"
    unit = 10 ** (math.floor(math.log10(number)) - 1)
    return display.rounded(math.ceil(number / unit) * unit)


def what_is_in_doubt(noise: Noise) -> Iterator[str]:
    doubtful = noise.with_verdict(TOO_FEW)
    if few := [finding for finding in doubtful if finding.replicates_needed]:
        have = min(finding.replicates for finding in few)
        yield (
            f"Too few replicates to tell change from chance in {some(finding.key for finding in few)}: "
            f"{noise.replicates_needed:,} at each point would do, not {have:,}."
        )
    for finding in [finding for finding in doubtful if finding.outlier_at is not None][:NAMED]:
        where = f" at {display.point_text(finding.outlier_at)}" if finding.outlier_at else ""
        yield f"{finding.key} scatters over 100 times more in one run{where}, which would hide any shift."
    if noise.spoiled:
        yield f"Some replicates give no finite number for {some(noise.spoiled)}, so it wasn't tested."


def without_replicates(noise: Noise) -> str:
    return (
        f"With no replicates, change can't be told from chance in {some(noise.unjudged)}: "
        f"a sweep with count: {noise.replicates_needed} would do."
    )
