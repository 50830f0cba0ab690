"""What was compared, and what of it moved: results, points and outputs."""

from collections.abc import Iterator

from runs.core.comparison import display
from runs.core.comparison.evidence import Evidence
from runs.core.comparison.tallies import FileOutcome, TaskTally
from runs.core.comparison.values import ADDED, CLOSE, DIFFERENT, REMOVED, UNREADABLE
from runs.core.comparison.verdict import chance
from runs.core.comparison.verdict.phrases import at_point, every, is_or_are, sentence, some, was_or_were
from runs.core.states import SUCCEEDED
from runs.core.wording import counted, listed


def what_moved(evidence: Evidence) -> Iterator[str]:
    if evidence.has_noise_findings:
        yield from chance.results(evidence)
    else:
        yield from results(evidence)
    yield from lone_keys(evidence)
    yield from points(evidence, by_chance=True)
    yield from outputs(evidence)


def results(evidence: Evidence) -> Iterator[str]:
    if evidence.moves:
        yield _moved_results(evidence)
    elif evidence.compared_keys:
        yield _agreeing_results(evidence)
    elif _wrote_no_results(evidence):
        yield "There are no results to compare: a task names them under results, or writes summary.json."
    else:
        yield "No results were compared."


def _moved_results(evidence: Evidence) -> str:
    count = len(evidence.keys_with(DIFFERENT))
    text = f"{count:,} of {counted(len(evidence.compared_keys), 'result')} moved"
    tolerances = evidence.tolerances_at(DIFFERENT)
    if len(tolerances) > 1:
        text += " beyond their tolerances"
    elif tolerance := tolerances.pop():
        text += f" by more than {display.tolerance_text(tolerance)}"
    largest = evidence.moves[0]
    where = largest.value.key + at_point(largest.point)
    size = display.movement(largest.value.baseline, largest.value.other)
    if not evidence.is_single:
        against = f"Against run {evidence.baseline.id}"
        return f"{against}, {text}; the largest is {where} in run {largest.run}, {size}."
    if count == 1 and not largest.unit:
        return f"{text}: {where}, {size}."
    return f"{text}; the largest is {where}, {size}."


def _agreeing_results(evidence: Evidence) -> str:
    count = len(evidence.compared_keys)
    subject = every(count, "result")
    if not evidence.by_point:
        subject += " in the table"
    elif any(task.troubles for task in evidence.tasks):
        subject += " that could be compared"
    elif evidence.differing_runs:
        subject += " in common"
    tolerances = evidence.tolerances_at(CLOSE)
    if len(tolerances) > 1:
        how = "within their tolerances"
    elif tolerances:
        how = f"within {display.tolerance_text(tolerances.pop())}"
    else:
        how = "identical"
    return sentence(f"{subject} {is_or_are(count)} {how}")


def _wrote_no_results(evidence: Evidence) -> bool:
    everyone = [evidence.baseline, *evidence.records]
    if any(record.sections["summaries"] or record.state != SUCCEEDED for record in everyone):
        return False
    return not any(task.keys or task.ignored or task.has_unreadable for task in evidence.tasks)


def lone_keys(evidence: Evidence) -> Iterator[str]:
    other = f"run {evidence.records[0].id}" if evidence.is_single else "other runs"
    for status, where in ((ADDED, f"only in {other}"), (REMOVED, f"missing from {other}")):
        if keys := evidence.keys_with(status):
            if not set(keys).isdisjoint(evidence.compared_keys) and evidence.is_single:
                where += " at some points"
            yield f"{counted(len(keys), 'result')} {is_or_are(len(keys))} {where} ({some(keys)})."


def points(evidence: Evidence, *, only_differing: bool = False, by_chance: bool = False) -> Iterator[str]:
    """`by_chance` leaves replicated results to their tests, since every noisy unit differs."""
    if not evidence.by_point:
        return
    by_task: dict[str, list[TaskTally]] = {}
    for tally in evidence.tasks:
        if by_chance and tally.samples.keys:
            if lone := tally.samples.lone_points:
                both = f"runs {tally.baseline} and {tally.run}"
                yield f"In {tally.task}, {counted(lone, 'point')} {is_or_are(lone)} in only one of {both}."
        elif tally.swept and (tally.differs or (evidence.is_single and not only_differing)):
            by_task.setdefault(tally.task, []).append(tally)
    for task, tallies in by_task.items():
        if not evidence.is_single:
            yield f"The points of {task} differ in {counted(len(tallies), 'run')}."
        elif parts := [*_shared_points(tallies[0]), *_lone_points(tallies[0])]:
            yield f"In {task}, {listed(parts)}."


def _shared_points(tally: TaskTally) -> Iterator[str]:
    if tally.moved:
        yield f"{tally.moved:,} of {counted(tally.compared, 'point')} moved"
        return
    # Points that gave no results have nothing to agree in.
    count = tally.compared - tally.counts.get(UNREADABLE, 0)
    if not (count and tally.keys):
        return
    agree = "agrees" if count == 1 else "agree"
    total = sum(tally.counts.values())
    if count == total:
        yield f"{every(count, 'point')} {agree}"
    elif count == total - tally.counts[ADDED] - tally.counts[REMOVED]:
        yield f"the {counted(count, 'shared point')} {agree}"
    else:
        yield f"{count:,} of {counted(total, 'point')} {agree}"


def _lone_points(tally: TaskTally) -> Iterator[str]:
    for status, run in ((ADDED, tally.run), (REMOVED, tally.baseline)):
        if not (count := tally.counts[status]):
            continue
        text = f"{counted(count, 'point')} {is_or_are(count)} only in run {run}"
        troubles = [
            f"{number:,} {trouble.word}"
            for trouble, number in tally.troubles.items()
            if not trouble.is_shared and trouble.runs == (run,)
        ]
        if troubles:
            text += f" ({', '.join(troubles)})"
        yield text


def outputs(evidence: Evidence, *, only_differing: bool = False) -> Iterator[str]:
    for run, tally in evidence.outputs.items():
        where = "" if evidence.is_single else f" in run {run}"
        if differing := tally.with_status(DIFFERENT):
            shared = len(differing) + len(tally.agreeing)
            verb = "differs" if len(differing) == 1 else "differ"
            names = some(file.name for file in differing)
            largest = _largest_field(differing)
            yield f"{len(differing):,} of {counted(shared, 'output')} {verb}{where} ({names}){largest}."
            if all(file.atol_needed for file in differing):
                atol = max(file.atol_needed for file in differing)
                yield (
                    f"In {'it' if len(differing) == 1 else 'them'}, only values near zero moved beyond the "
                    f"tolerance; if that is noise, an atol of {atol:g} would cover it."
                )
        elif tally.agreeing and evidence.is_single and not only_differing:
            count = len(tally.agreeing)
            subject = every(count, "output")
            if count < len(tally.files):
                subject += f" that {was_or_were(count)} compared"
            how = "within tolerance" if tally.with_status(CLOSE) else "identical"
            yield sentence(f"{subject} {is_or_are(count)} {how}")
        for status, place in ((ADDED, f"only in run {run}"), (REMOVED, f"missing from run {run}")):
            if lone := tally.with_status(status):
                names = some(file.name for file in lone)
                yield f"{counted(len(lone), 'output')} {is_or_are(len(lone))} {place} ({names})."


def _largest_field(files: list[FileOutcome]) -> str:
    file = max(files, key=lambda file: file.size)
    if not file.largest:
        return ""
    if len(files) == 1 and not file.point:
        return f": {file.largest.description}"
    return f"; the largest move is in {file.name}{at_point(file.point)}: {file.largest.description}"
