"""The noise of one run against the baseline, from the tallies of its tasks."""

from collections.abc import Sequence

from runs.core.comparison.noise import budget
from runs.core.comparison.noise.findings import KeyFinding, Noise
from runs.core.comparison.tallies import TaskTally


def noise_of(tasks: Sequence[TaskTally], alpha: float) -> Noise:
    """False alarms are held to `alpha` over all the results of all the tasks."""
    samples = [sample for task in tasks for sample in task.samples.keys]
    findings: list[KeyFinding] = []
    if samples:
        from runs.core.comparison.noise.judging import judge

        findings = judge(samples, alpha).findings
    judged = {sample.key for sample in samples}
    moved = [key for task in tasks for key in task.largest]
    compared = [key for task in tasks for key in task.compared_keys]
    spoiled = [key for task in tasks for key in task.samples.spoiled if key not in task.largest]
    is_replicated = any(task.samples.is_replicated for task in tasks)
    needed_without_any = None
    if moved and not is_replicated:
        points = min(max(task.compared, 1) for task in tasks if task.largest)
        needed_without_any = budget.replicates_needed(points, alpha / len(moved))
    return Noise(
        alpha,
        findings,
        unjudged=[key for key in moved if key not in judged],
        spoiled=spoiled,
        agreeing=len(set(compared).difference(judged, moved, spoiled)),
        is_replicated=is_replicated,
        is_complete=bool(compared) and not any(task.troubles for task in tasks),
        needed_without_any=needed_without_any,
    )
