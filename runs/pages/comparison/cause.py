"""Under the verdict: what bisections of the two runs have found, and the offer of a new one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from runs.core.bisection.plan import DEFAULT_TRIALS
from runs.core.comparison.evidence import Evidence
from runs.core.comparison.noise.findings import CHANGED
from runs.core.states import CANCELLED, FAILED, SUCCEEDED
from runs.models import Bisection
from runs.pages.comparison.scene import Scene

SHOWN_BISECTIONS = 3
SHOWN_FILES = 3
SHOWN_LINES = 16
OFFERED_KEYS = 50


class Choice(NamedTuple):
    key: str  # empty leaves the choice to the bisection
    text: str
    is_replicated: bool = False


def context(scene: Scene, evidence: Evidence) -> dict[str, Any]:
    """With the first changed files, of which those blamed lead. `evidence` is of the run shown in detail."""
    bisections = _latest(scene.study.baseline.id, scene.other.id)
    asked = {key for bisection in bisections for key in _keys(bisection)}
    blamed = {cause["name"] for bisection in bisections for cause in bisection.causes if cause["patch"]}
    files = sorted(scene.diff.files, key=lambda file: file.path not in blamed)
    found: dict[str, Any] = scene.changes(files[:SHOWN_FILES], SHOWN_LINES) | {
        "bisections": bisections,
        "cause_choices": sorted(_choices(scene, evidence), key=lambda choice: choice.key in asked),
        "default_trials": DEFAULT_TRIALS,
    }
    for listing in found["listings"]:
        if listing.path in blamed:
            listing.notes.append("holds a cause")
    if any(bisection.is_active for bisection in bisections):
        found["topics"] = "runs"
    return found


def _latest(baseline: int, other: int) -> list[Bisection]:
    """One for each question that was asked."""
    asked = Bisection.objects.filter(baseline=baseline, other=other).exclude(state=CANCELLED)
    by_keys: dict[tuple[str, ...], Bisection] = {}
    for bisection in asked.defer("changes")[:20]:
        by_keys.setdefault(_keys(bisection), bisection)
    return list(by_keys.values())[:SHOWN_BISECTIONS]


def _keys(bisection: Bisection) -> tuple[str, ...]:
    return tuple(probe["key"] for probe in bisection.plan["probes"])


def _choices(scene: Scene, evidence: Evidence) -> Iterator[Choice]:
    baseline = scene.study.baseline
    other = scene.other
    if baseline.id == other.id or baseline.is_active or other.is_active:
        return
    if {baseline.state, other.state} == {SUCCEEDED, FAILED}:
        yield Choice("", f"why run {other.id} {other.state}")
    if noise := evidence.noise.get(other.id):
        shifted = [finding.key for finding in noise.findings if finding.verdict == CHANGED]
        for key in shifted[:OFFERED_KEYS]:
            yield Choice(key, f"{key}, allowing for noise", is_replicated=True)
    for move in evidence.unjudged_moves[:OFFERED_KEYS]:
        yield Choice(move.value.key, move.value.key)
    files = [file.name for tally in evidence.outputs.values() for file in tally.largest(OFFERED_KEYS)]
    for name in dict.fromkeys(files):
        yield Choice(name, name)
