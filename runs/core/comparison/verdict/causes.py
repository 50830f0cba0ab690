"""What went in differently: code, parameters and environment."""

from collections.abc import Callable, Iterator, Sequence

from runs.core.comparison import environments
from runs.core.comparison.evidence import Evidence
from runs.core.comparison.run_table import Record
from runs.core.comparison.verdict.phrases import some
from runs.core.states import SUCCEEDED
from runs.core.sweeps.points import canonical
from runs.core.wording import counted, listed

# What a task may tell of a working tree, though the files are the same.
BESIDE_CODE = {
    "order": "which files are newer than which",
    "folders": "empty folders",
    "versions": "the version from git",
}


def what_went_in(evidence: Evidence) -> str:
    others = {record.id: record.facts for record in evidence.records}
    files = environments.file_sentences(evidence.baseline.id, evidence.baseline.facts, others)
    return " ".join([_overall(evidence), *files])


def _overall(evidence: Evidence) -> str:
    baseline = evidence.baseline
    records = evidence.records
    parts = [*_code(evidence), *_beside_code(baseline, records)]
    if names := _params(baseline, records):
        parts.append(f"{counted(len(names), 'parameter')} ({some(names)})")
    parts += _earlier_work(baseline, records)
    parts += _rounds_before(baseline, records)
    if not parts and (names := _made_otherwise(baseline, records)):
        parts.append(f"the code or parameters that made {some(names)}")
    if _seeds_differ(baseline, records):
        parts.append("the seed")
    if names := _respelled(baseline, records):
        parts.append(f"the spelling of {some(names)}")
    others = [record.facts for record in records]
    # Other code may well start other programs, with no change to the environment.
    if names := environments.differing(baseline.facts, others, with_use=not parts):
        parts.append(f"the environment ({some(names)})")
    same = "the same code, parameters and environment"
    if environments.unchecked(baseline.facts, others):
        same = "the same code, parameters and, as far as it was checked, environment"
    if evidence.is_single and parts:
        return f"Run {records[0].id} differs from run {baseline.id} in {listed(parts)}."
    if evidence.is_single:
        return f"Run {records[0].id} has {same} as run {baseline.id}."
    if parts:
        return f"The {len(records) + 1} runs differ in {listed(parts)}."
    return f"The {len(records) + 1} runs have {same}."


def unexplained(evidence: Evidence) -> Iterator[str]:
    """Of runs whose results moved though nothing that went in differs."""
    baseline = evidence.baseline
    changed = {task.run for task in evidence.tasks if task.moved or task.largest}
    effects = "results"
    if not changed:
        changed = {run for run, outputs in evidence.outputs.items() if outputs.disagreeing}
        effects = "outputs"
    twins = [record for record in evidence.records if record.id in changed and _is_twin(baseline, record)]
    if not twins:
        return
    subject = "Nothing that went in differs"
    if environments.unchecked(baseline.facts, [record.facts for record in twins]):
        subject = "Nothing that was checked differs"
    if not evidence.is_single:
        subject += f" for run {some(str(record.id) for record in twins)}"
    if _respelled(baseline, twins):
        subject += " but for that spelling"
    cause = "the simulation isn't deterministic, or it reads something that isn't recorded"
    if hardware := _facts(baseline, twins, hardware=True):
        cause = f"either the hosts differ in a way that matters ({some(hardware)}), or {cause}"
    yield f"{subject}, yet {effects} do: {cause}."


def _is_twin(baseline: Record, record: Record) -> bool:
    return (
        record.state == baseline.state == SUCCEEDED
        and record.code == baseline.code
        and not _beside_code(baseline, [record])
        and record.workflow == baseline.workflow
        and not _params(baseline, [record])
        and not _seeds_differ(baseline, [record])
        and record.stands_for == baseline.stands_for
        and record.previous_round == baseline.previous_round
        and not _made_otherwise(baseline, [record])
        and not _facts(baseline, [record], hardware=False)
    )


def _earlier_work(baseline: Record, records: Sequence[Record]) -> Iterator[str]:
    """Tasks whose `from_run` differs."""
    everyone = [baseline, *records]
    for task in dict.fromkeys(task for record in everyone for task in record.stands_for):
        origins = list(dict.fromkeys(record.stands_for.get(task, "its own") for record in everyone))
        if len(origins) == 2:
            yield f"the input {task} ({origins[0]} → {origins[1]})"
        elif len(origins) > 2:
            yield f"the input {task} ({len(origins)} origins)"


def _rounds_before(baseline: Record, records: Sequence[Record]) -> Iterator[str]:
    runs = dict.fromkeys(record.previous_round for record in (baseline, *records))
    origins = [f"run {run}" if run else "none" for run in runs]
    if len(origins) == 2:
        yield f"the inputs from the round before ({origins[0]} → {origins[1]})"
    elif len(origins) > 2:
        yield "the inputs from the round before"


def _made_otherwise(baseline: Record, records: Sequence[Record]) -> list[str]:
    """Tasks that were reused in some runs, from code that the others' units didn't come from."""
    return list(
        dict.fromkeys(
            task
            for record in records
            for task in baseline.other_makers | record.other_makers
            if baseline.other_makers.get(task) != record.other_makers.get(task)
        )
    )


def _seeds_differ(baseline: Record, records: Sequence[Record]) -> bool:
    return any(canonical(record.seed) != canonical(baseline.seed) for record in records)


def _code(evidence: Evidence) -> Iterator[str]:
    if code := evidence.code:
        if code.paths:
            which = some(code.paths)
            if code.lines and any(code.lines):
                added, removed = code.lines
                which += f", +{added:,} −{removed:,}"
            yield f"{counted(len(code.paths), 'file')} ({which})"
        if code.workflow:
            yield "the workflow"
        return
    everyone = [evidence.baseline, *evidence.records]
    versions = len({record.code for record in everyone})
    if versions > 1 and evidence.table.varying_files:
        yield f"code ({versions} versions, in {some(evidence.table.varying_files)})"
    elif versions > 1:
        yield f"code ({versions} versions)"
    if len({record.workflow for record in everyone}) > 1:
        yield "the workflow"


def _beside_code(baseline: Record, records: Sequence[Record]) -> list[str]:
    pairs = [
        (before, record.beside_code[task])
        for record in records
        for task, before in baseline.beside_code.items()
        if record.code == baseline.code and task in record.beside_code
    ]
    return [
        words
        for kind, words in BESIDE_CODE.items()
        if any(before.get(kind) != after.get(kind) for before, after in pairs)
    ]


def _params(baseline: Record, records: Sequence[Record], read: Callable[[str], str] = canonical) -> list[str]:
    """Ignored ones count too: they went in, whether or not the table shows them."""
    before = baseline.sections["parameters"]
    found = []
    for record in records:
        after = record.sections["parameters"]
        for key in before | after:
            if key not in before or key not in after or read(before[key]) != read(after[key]):
                found.append(key.removeprefix("params."))
    return list(dict.fromkeys(found))


def _respelled(baseline: Record, records: Sequence[Record]) -> list[str]:
    """The same number in other words. A program may yet tell 1.10 from 1.1, so it is mentioned."""
    changed = _params(baseline, records)
    return [name for name in _params(baseline, records, str) if name not in changed]


def _facts(baseline: Record, records: Sequence[Record], hardware: bool) -> list[str]:
    found = (
        change.name
        for record in records
        for change in environments.changes(baseline.facts, record.facts)
        if change.is_hardware == hardware
    )
    return list(dict.fromkeys(found))
