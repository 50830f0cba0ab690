"""The gate: whether runs agree with their baseline. It passes only on what it has compared."""

from collections.abc import Iterator
from dataclasses import dataclass

from runs.core.comparison.evidence import Evidence
from runs.core.comparison.noise import sentences
from runs.core.comparison.noise.findings import CONSISTENT
from runs.core.comparison.values import UNFINISHED
from runs.core.comparison.verdict import chance, effects, omissions
from runs.core.comparison.verdict.phrases import some
from runs.core.states import ACTIVE, SUCCEEDED
from runs.core.wording import counted, listed

PASSED = "passed"
FAILED = "failed"
CANNOT_TELL = "cannot_tell"


@dataclass
class Check:
    result: str
    reasons: list[str]  # why it didn't pass, or what it compared
    outputs: bool  # whether it covered them


def check(evidence: Evidence, *, outputs: bool, noise: bool = False) -> Check:
    """A difference fails it, whatever else is in doubt. With `noise`, one due to chance doesn't."""
    doubts = list(_doubts(evidence, outputs))
    if noise:
        doubts += _doubts_about_noise(evidence)
    if failures := list(_failures(evidence, outputs, noise)):
        return Check(FAILED, [*failures, *doubts], outputs)
    if doubts := doubts or list(_nothing_compared(evidence, outputs)):
        return Check(CANNOT_TELL, doubts, outputs)
    return Check(PASSED, list(_coverage(evidence, outputs)), outputs)


def agreement(evidence: Evidence) -> bool | None:
    """Of the summaries alone. None where some are unreadable, still to come, stopped, or weren't aligned."""
    if evidence.differing_runs:
        return False
    unfinished = any(task.counts.get(UNFINISHED) for task in evidence.tasks)
    unreadable = any(task.has_unreadable for task in evidence.tasks)
    stopped = any(task.is_wholly_stopped for task in evidence.tasks)
    if unfinished or unreadable or stopped or not evidence.by_point:
        return None
    return True


def agreement_within_noise(evidence: Evidence) -> bool | None:
    result = check(evidence, outputs=False, noise=True).result
    if result == CANNOT_TELL:
        return None
    return result == PASSED


def _failures(evidence: Evidence, outputs: bool, noise: bool) -> Iterator[str]:
    everyone = [evidence.baseline, *evidence.records]
    ended_badly = [record for record in everyone if record.state not in (SUCCEEDED, *ACTIVE)]
    if ended_badly:
        yield f"Run {some(str(record.id) for record in ended_badly)} did not succeed."
    if noise:
        yield from _failures_beyond_chance(evidence)
    else:
        yield from _differences(evidence)
    if uneven := [task.task for task in evidence.tasks if task.uneven]:
        yield f"In {some(uneven)}, what succeeded in one run did not in the other."
    if outputs:
        yield from effects.outputs(evidence, only_differing=True)


def _differences(evidence: Evidence) -> Iterator[str]:
    if evidence.moves:
        yield from effects.results(evidence)
    yield from effects.lone_keys(evidence)
    yield from effects.points(evidence, only_differing=True)
    if evidence.moves and {found.verdict for found in evidence.noise.values()} == {CONSISTENT}:
        yield "All of that is within noise, which the check allows for with --noise."


def _failures_beyond_chance(evidence: Evidence) -> Iterator[str]:
    yield from effects.lone_keys(evidence)
    if _has_replicates(evidence):
        yield from chance.changes(evidence)
        yield from chance.unjudged(evidence)
        yield from effects.points(evidence, only_differing=True, by_chance=True)
    elif any(task.swept and task.has_lone_points for task in evidence.tasks):
        yield from effects.points(evidence, only_differing=True)


def _doubts_about_noise(evidence: Evidence) -> Iterator[str]:
    if _has_replicates(evidence):
        yield from chance.doubts(evidence)
    elif unjudged := [found for found in evidence.noise.values() if found.unjudged]:
        yield sentences.without_replicates(unjudged[0])


def _has_replicates(evidence: Evidence) -> bool:
    return any(found.is_replicated for found in evidence.noise.values())


def _doubts(evidence: Evidence, outputs: bool) -> Iterator[str]:
    for record in (evidence.baseline, *evidence.records):
        if record.state in ACTIVE:
            yield f"Run {record.id} is still {record.state}."
    yield from omissions.unreadable_summaries(evidence)
    if stopped := [task.task for task in evidence.tasks if task.is_wholly_stopped]:
        yield f"Nothing of {some(dict.fromkeys(stopped))} was compared, as it was stopped before it finished."
    if not evidence.by_point:
        yield "The sweeps were not compared point by point."
    if outputs:
        yield from omissions.pending_outputs(evidence)


def _nothing_compared(evidence: Evidence, outputs: bool) -> Iterator[str]:
    """Run by run, as one that has results says nothing of another that has none."""
    if not evidence.records:
        yield "There is no second run to hold against the baseline."
        return
    covered = {task.run for task in evidence.tasks if task.compared_keys}
    with_outputs = {run for run, tally in evidence.outputs.items() if tally.files}
    if outputs:
        covered |= with_outputs
    bare = [record.id for record in evidence.records if record.id not in covered]
    if not bare:
        return
    text = "It compared nothing"
    if not evidence.is_single:
        text += f" of run {some(map(str, bare))}"
    if with_outputs.intersection(bare):
        yield f"{text}: no result counts, and it covers outputs only with --outputs."
    else:
        yield f"{text}: there is no result{' or output' if outputs else ''} that counts."


def _coverage(evidence: Evidence, outputs: bool) -> Iterator[str]:
    parts = [counted(len(evidence.compared_keys), "result")]
    files = [file for tally in evidence.outputs.values() for file in tally.files]
    if outputs:
        parts.append(counted(len(files), "output"))
    yield f"It compared {listed(parts)}."
    yield from omissions.uncompared_points(evidence)
    yield from omissions.other_makers(evidence)
    yield from omissions.shared_origins(evidence)
    if outputs or (evidence.outputs and not files):
        return
    differing = sum(len(tally.disagreeing) for tally in evidence.outputs.values())
    if differing:
        yield f"It did not cover the outputs, {differing:,} of which disagree; --outputs does."
    else:
        yield "It did not cover the outputs; --outputs does."
