"""Two runs' outputs as the verdict needs them: each file's status, and what that rests on."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from runs.comparison import outputs
from runs.comparison.outputs import Output
from runs.core.comparison import display
from runs.core.comparison.points import Pair
from runs.core.comparison.tallies import FieldMove, FileOutcome, OutputTally
from runs.core.comparison.tolerances import Tolerances
from runs.core.comparison.values import AGREEING, DIFFERENT
from runs.models import Run
from simweb_formats.findings import COMPARED, PENDING


def of_runs(
    baseline: Run, other: Run, pairs: Iterable[Pair], swept: Sequence[str], seconds: float, most: int | None
) -> OutputTally:
    """Files that take longer than `seconds` are compared in the background, and are pending until then.

    Of those whose bytes differ, only the first `most` are opened, and the rest are pending too.
    """
    tally = OutputTally()
    files = []
    # A sweep's lone points are differences already. A task that only one run has may show by its files alone.
    counting = [
        pair for pair in pairs if pair.is_comparable or (pair.is_lone_success and pair.task not in swept)
    ]
    for file in _all_outputs(baseline, other, counting):
        if file.path == "summary.json":  # its values are compared as results
            continue
        if file.tolerances.ignored:
            tally.ignored.append(_name(file))
        else:
            files.append(file)
    changed = [file for file in files if file.baseline and file.other and not file.same_bytes]
    unopened = {id(file) for file in changed[most:]} if most else set()
    outputs.settle([file for file in files if id(file) not in unopened], seconds)
    for file in files:
        unit = file.pair.either if file.pair.task in swept else None
        if id(file) in unopened:
            tally.files.append(FileOutcome(_name(file), unit, DIFFERENT, PENDING))
            tally.unopened += 1
            continue
        name = _name(file)
        finding = file.finding
        tally.files.append(
            FileOutcome(name, unit, finding.status, finding.basis, _largest_move(file), finding.atol_needed)
        )
        tally.ignored_fields += [f"{name}:{field}" for field in finding.ignored]
    return tally


def _all_outputs(baseline: Run, other: Run, pairs: list[Pair]) -> Iterable[Output]:
    """The ignored ones too, so that the verdict can name them."""
    if not pairs:
        return
    tolerances = pairs[0].tolerances
    unruled = [replace(pair, tolerances=Tolerances()) for pair in pairs]
    for file in outputs.of_runs(baseline, other, list({pair.task for pair in pairs}), unruled):
        yield replace(file, tolerances=tolerances.of_file(file.pair.task, file.path))


def _name(file: Output) -> str:
    return f"{file.pair.task}/{file.path}"


def _largest_move(file: Output) -> FieldMove | None:
    if file.status != DIFFERENT or file.basis != COMPARED:
        return None
    field = next((field for field in file.fields if field.status not in AGREEING and field.moved), None)
    if not (field and field.values):
        return FieldMove(file.detail, 0)
    before, after = _shortened(field.values)
    text = f"{field.name} went from {before} to {after}"
    if field.place:
        text += f" at {field.place}"
    if 0 < field.l2 < math.inf and field.count > 1:
        text += f" ({display.rounded(100 * field.l2)}% in the L2 norm)"
    return FieldMove(text, field.l2)


def _shortened(texts: list[str]) -> list[str]:
    """Long numbers, to the digits that tell them apart."""
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        return texts
    if numbers[0] == numbers[1]:  # integers that a double can't tell apart
        return texts
    digits = display.digits_for(numbers)
    pairs = zip(texts, numbers, strict=True)
    return [min(text, display.shown(number, digits), key=len) for text, number in pairs]
