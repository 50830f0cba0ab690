"""What the verdict can't vouch for: what didn't run, couldn't be read, or was left out on request."""

from collections.abc import Iterator

from runs.core.comparison import display, environments
from runs.core.comparison.evidence import Evidence
from runs.core.comparison.tallies import FileOutcome
from runs.core.comparison.tolerances import Rule
from runs.core.comparison.values import ADDED, UNREADABLE
from runs.core.comparison.verdict import chance
from runs.core.comparison.verdict.phrases import NAMED, is_or_are, sentence, some, was_or_were
from runs.core.states import ACTIVE, FAILED, SUCCEEDED
from runs.core.wording import counted, listed, nearest, quoted
from simweb_formats.findings import BY_HASH, PENDING

MOST_TROUBLES = 5


def what_was_left_out(evidence: Evidence) -> Iterator[str]:
    yield from unsuccessful_runs(evidence)
    yield from uncompared_points(evidence)
    yield from unreadable_summaries(evidence)
    yield from _unlike_statistics(evidence)
    yield from chance.doubts(evidence)
    yield from _nans(evidence)
    yield from _reused_units(evidence)
    yield from other_makers(evidence)
    yield from shared_origins(evidence)
    if gaps := environments.unchecked(evidence.baseline.facts, [record.facts for record in evidence.records]):
        yield f"Not checked: {'; '.join(gaps[:MOST_TROUBLES])}."
    if not evidence.by_point:
        yield "The sweeps are large, so only their statistics were compared; a check goes point by point."
    yield from _unopened_outputs(evidence)
    yield from _ignored(evidence)
    yield from _whose_tolerances(evidence)
    yield from _idle_patterns(evidence)


def unsuccessful_runs(evidence: Evidence) -> Iterator[str]:
    notes = []
    for record in (evidence.baseline, *evidence.records):
        if record.state in ACTIVE:
            notes.append(f"run {record.id} is still {record.state}")
        elif record.state == FAILED:
            notes.append(f"run {record.id} failed")
        elif record.state != SUCCEEDED:
            notes.append(f"run {record.id} was {record.state}")
    if notes:
        yield sentence(f"{listed(dict.fromkeys(notes), most=NAMED)}, so results may be missing")


def _reused_units(evidence: Evidence) -> Iterator[str]:
    """A result that came from the cache is bound to agree with the run that computed it."""
    notes = []
    for record in (evidence.baseline, *evidence.records):
        if record.reused:
            units = counted(sum(record.reused.values()), "unit")
            notes.append(f"run {record.id} reused {units} from run {some(map(str, sorted(record.reused)))}")
    if notes:
        yield sentence(listed(dict.fromkeys(notes), most=NAMED))


def other_makers(evidence: Evidence) -> Iterator[str]:
    """That such units agree, or don't, says nothing of their run's own code."""
    notes = []
    for record in (evidence.baseline, *evidence.records):
        if record.other_makers:
            makers = sorted({run for runs in record.other_makers.values() for run in runs})
            notes.append(
                f"run {record.id}'s reused units of {some(list(record.other_makers))} were made by the code "
                f"and parameters of run {some(map(str, makers))}, not by its own"
            )
    if notes:
        yield sentence(listed(dict.fromkeys(notes), most=NAMED))


def shared_origins(evidence: Evidence) -> Iterator[str]:
    """A task with the same `from_run` in every run is bound to agree."""
    shared = [
        f"{task} stands for {origin}"
        for task, origin in evidence.baseline.stands_for.items()
        if all(record.stands_for.get(task) == origin for record in evidence.records)
    ]
    if shared:
        yield f"In each run {listed(shared, most=NAMED)}, so that was not computed again."


def _troubled(evidence: Evidence) -> Iterator[tuple[str, str, str]]:
    """Each group of troubled points: what it is called, its trouble, and in which runs."""
    for tally in evidence.tasks:
        for trouble, count in tally.troubles.items():
            # A sweep's lone points are told of with their troubles, among what moved.
            if trouble.is_shared or not tally.swept or trouble.word == UNREADABLE:
                name = f"{counted(count, 'point')} of {tally.task}" if tally.swept else tally.task
                yield name, trouble.word, _in_runs(evidence, trouble.runs)


def _in_runs(evidence: Evidence, runs: tuple[int, ...]) -> str:
    if evidence.is_single:
        return display.in_runs(runs)
    return f"in run {' and '.join(map(str, runs))}"


def uncompared_points(evidence: Evidence) -> Iterator[str]:
    parts = [f"{name} ({word} {where})" for name, word, where in _troubled(evidence) if word != UNREADABLE]
    for tally in evidence.tasks:
        if tally.has_lone_points and not (tally.swept or tally.troubles):
            parts.append(f"{tally.task} (only in run {tally.run if tally.counts[ADDED] else tally.baseline})")
    if parts:
        yield f"Not compared: {listed(dict.fromkeys(parts), most=MOST_TROUBLES)}."


def unreadable_summaries(evidence: Evidence) -> Iterator[str]:
    parts = [f"{name} {where}" for name, word, where in _troubled(evidence) if word == UNREADABLE]
    if parts:
        which = listed(dict.fromkeys(parts), most=MOST_TROUBLES)
        yield f"The summary is unreadable, in whole or in part, for {which}; the unit's warning says why."


def _unlike_statistics(evidence: Evidence) -> Iterator[str]:
    """The table shows each run's own mean, which a point more or less is enough to change."""
    tasks = [
        task.task
        for task in evidence.tasks
        if task.swept and task.keys and (task.has_lone_points or task.uneven)
    ]
    if tasks:
        yield f"The table's statistics of {some(tasks)} are over different points in each run."


def _nans(evidence: Evidence) -> Iterator[str]:
    """NaN equals NaN, which is no comfort to the one who reads "identical"."""
    names = []
    for task in evidence.tasks:
        for key, count in task.nans.items():
            if task.swept and evidence.by_point:
                names.append(f"{key} at {counted(count, 'point')}")
            else:
                names.append(key)
    if names:
        where = "both runs" if evidence.is_single else "the baseline and another run"
        yield f"NaN in {where} counts as agreeing ({some(names)})."


def files_with_basis(evidence: Evidence, basis: str) -> list[FileOutcome]:
    return [file for tally in evidence.outputs.values() for file in tally.with_basis(basis)]


def pending_outputs(evidence: Evidence) -> Iterator[str]:
    if files := files_with_basis(evidence, PENDING):
        subject = f"{counted(len(files), 'output')} with other bytes {is_or_are(len(files))}"
        yield f"{subject} yet to be compared ({_names(files)})."


def _unopened_outputs(evidence: Evidence) -> Iterator[str]:
    if files := files_with_basis(evidence, BY_HASH):
        subject = f"{counted(len(files), 'output')} {was_or_were(len(files))}"
        yield f"{subject} compared only by hash, so no tolerance applied ({_names(files)})."
    if files := files_with_basis(evidence, UNREADABLE):
        yield f"{counted(len(files), 'output')} could not be read ({_names(files)})."
    yield from pending_outputs(evidence)
    if any(tally.unopened for tally in evidence.outputs.values()):
        yield "So many are opened only on request, as by simweb compare --outputs."
    if not evidence.outputs and evidence.compared_keys:
        yield "Outputs were not compared."


def _names(files: list[FileOutcome]) -> str:
    return some(file.name for file in files)


def _ignored(evidence: Evidence) -> Iterator[str]:
    groups = {
        "task": list(evidence.ignored_tasks),
        "result": sorted({key for task in evidence.tasks for key in task.ignored}),
        "output": sorted({name for tally in evidence.outputs.values() for name in tally.ignored}),
        "field": sorted({name for tally in evidence.outputs.values() for name in tally.ignored_fields}),
    }
    parts = [f"{counted(len(names), noun)} ({some(names)})" for noun, names in groups.items() if names]
    if parts:
        yield f"Ignored: {listed(parts)}."


def _whose_tolerances(evidence: Evidence) -> Iterator[str]:
    baseline = evidence.baseline
    unlike = [record for record in evidence.records if record.rules != baseline.rules]
    if unlike and not evidence.is_single:
        runs = some(str(record.id) for record in unlike)
        yield f"Each run's own tolerances count, and the baseline's differ from those of run {runs}."
    elif unlike:
        yield f"The tolerances of run {unlike[0].id} count, and the baseline's differ from them."
    has_numbers = any(rule.tolerance is not None for record in evidence.records for rule in record.rules)
    override = evidence.table.options.tolerances.override
    if has_numbers and override is not None:
        yield f"A tolerance of {display.tolerance_text(override)} overrides the workflow's."


def _idle_patterns(evidence: Evidence) -> Iterator[str]:
    """A mistyped pattern would otherwise do nothing, in silence."""
    everyone = [evidence.baseline, *evidence.records]
    if any(record.state != SUCCEEDED for record in everyone):
        return  # what it is meant for may be missing
    asked = dict.fromkeys(evidence.table.options.tolerances.ignore, "ignore")
    written = {rule.pattern: "tolerances" for record in evidence.records for rule in record.rules}
    if not (asked or written):
        return
    names = _known_names(evidence)
    for pattern, origin in (written | asked).items():
        if _could_match_unseen(evidence, pattern):
            continue
        rule = Rule(pattern, None)
        if any(rule.covers_anything_of(name) for name in names):
            continue
        text = f"Nothing matches {quoted(pattern)} in {origin}"
        if close := nearest(pattern, names):
            yield f'{text}; did you mean "{close}"?'
        else:
            yield f"{text}."


def _known_names(evidence: Evidence) -> list[str]:
    names: list[str] = list(evidence.ignored_tasks)
    for task in evidence.tasks:
        names += [task.task, f"{task.task}/summary.json", *task.keys, *task.ignored]
    for tally in evidence.outputs.values():
        names += [*(file.name for file in tally.files), *tally.ignored]
    for record in (evidence.baseline, *evidence.records):
        names += [key for section in record.sections.values() for key in section]
    return list(dict.fromkeys(names))


def _could_match_unseen(evidence: Evidence, pattern: str) -> bool:
    """The files and points of an ignored task aren't listed, nor always the outputs of the others."""
    if pattern.startswith(tuple(evidence.ignored_tasks)):
        return True
    if evidence.outputs and not evidence.ignored_tasks:
        return False
    return any(character in pattern for character in "/*?[:")
