"""The findings on noise, as the API gives them."""

from collections.abc import Mapping
from typing import Any

from runs.core.comparison.noise import findings
from runs.core.comparison.noise.findings import KeyFinding, Noise, Shift


def document(by_run: Mapping[int, Noise], alpha: float) -> dict[str, Any] | None:
    if not by_run:
        return None
    needed = [noise.replicates_needed for noise in by_run.values() if noise.replicates_needed]
    return {
        "verdict": findings.worst([noise.verdict for noise in by_run.values()]),
        "alpha": alpha,
        "replicates_needed": max(needed, default=None),
        "keys": [_key(run, finding) for run, noise in by_run.items() for finding in noise.findings],
        "unjudged": list(dict.fromkeys(key for noise in by_run.values() for key in noise.unjudged)),
    }


def _key(run: int, finding: KeyFinding) -> dict[str, Any]:
    sensitivity = finding.sensitivity
    return {
        "run": run,
        "key": finding.key,
        "verdict": finding.verdict,
        "p": finding.p,
        "points": finding.points,
        "replicates": finding.replicates,
        "paired": finding.paired,
        "shift": finding.shift and _shift(finding.shift),
        "pattern": finding.pattern,
        "moved": [{"point": moved.point, "shift": _shift(moved.shift)} for moved in finding.moved],
        "scatter_ratio": finding.scatter_ratio,
        "detectable": sensitivity and {"absolute": sensitivity.absolute, "relative": sensitivity.relative},
    }


def _shift(shift: Shift) -> dict[str, float | None]:
    return {"absolute": shift.size, "relative": shift.relative, "margin": shift.margin}
