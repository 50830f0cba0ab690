"""Two runs' outputs as the verdict needs them: each file's status, and what that rests on."""

import math
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from runs.comparison import outputs, pairing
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
    gathered = _Gathering(swept, most)
    deadline = time.monotonic() + seconds
    # A sweep's lone points are differences already. A task that only one run has may show by its files alone.
    counting = (
        pair for pair in pairs if pair.is_comparable or (pair.is_lone_success and pair.task not in swept)
    )
    for batch in pairing.batched(counting):
        gathered.add(_all_outputs(baseline, other, batch), max(deadline - time.monotonic(), 0))
    return gathered.tally


class _Gathering:
    """A sweep has the same few names at every point, so each name and each alike outcome is kept once."""

    def __init__(self, swept: Sequence[str], most: int | None) -> None:
        self.tally = OutputTally()
        self._swept = swept
        self._may_open = most or math.inf
        self._alike: dict[FileOutcome, FileOutcome] = {}

    def add(self, found: Iterable[Output], seconds: float) -> None:
        files = []
        for file in found:
            if file.path == "summary.json":  # its values are compared as results
                continue
            if file.tolerances.ignored:
                self.tally.ignored.append(_name(file))
            else:
                files.append(file)
        unopened = set()
        for file in files:
            if file.baseline and file.other and not file.same_bytes:
                self._may_open -= 1
                if self._may_open < 0:
                    unopened.add(id(file))
        self.tally.unopened += len(unopened)
        outputs.settle([file for file in files if id(file) not in unopened], seconds)
        for file in files:
            if id(file) in unopened:
                self._add_outcome(file, FileOutcome(_name(file), None, DIFFERENT, PENDING))
                continue
            finding = file.finding
            move = _largest_move(file)
            outcome = FileOutcome(_name(file), None, finding.status, finding.basis, move, finding.atol_needed)
            self._add_outcome(file, outcome)
            self.tally.ignored_fields += [sys.intern(f"{_name(file)}:{field}") for field in finding.ignored]

    def _add_outcome(self, file: Output, outcome: FileOutcome) -> None:
        if not outcome.largest:
            outcome = self._alike.setdefault(outcome, outcome)
        elif file.pair.task in self._swept:
            outcome = outcome._replace(unit=replace(file.pair.either, summary=None))
        self.tally.files.append(outcome)


def _all_outputs(baseline: Run, other: Run, pairs: list[Pair]) -> Iterable[Output]:
    """The ignored ones too, so that the verdict can name them."""
    tolerances = pairs[0].tolerances
    no_rules = Tolerances()
    unruled = [replace(pair, tolerances=no_rules) for pair in pairs]
    for file in outputs.of_runs(baseline, other, unruled):
        yield replace(file, tolerances=tolerances.of_file(file.pair.task, file.path))


def _name(file: Output) -> str:
    return sys.intern(f"{file.pair.task}/{file.path}")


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
