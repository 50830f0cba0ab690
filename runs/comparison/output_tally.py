"""Two runs' outputs as the verdict needs them: each file's status, and how far its comparison went."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from runs.comparison import outputs
from runs.comparison.outputs import Output
from runs.core.comparison.points import Pair
from runs.core.comparison.tallies import BY_CONTENT, BY_HASH, FileOutcome, OutputTally
from runs.core.comparison.tolerances import Tolerances
from runs.core.comparison.values import DIFFERENT
from runs.models import Run


def of_runs(baseline: Run, other: Run, pairs: Iterable[Pair], swept: Sequence[str]) -> OutputTally:
    comparable = [pair for pair in pairs if pair.is_comparable]
    names = list({pair.task for pair in comparable})
    tally = OutputTally()
    if not comparable:
        return tally
    tolerances = comparable[0].tolerances
    # Listed with no rules, so that the verdict can name what was ignored.
    unruled = {id(bare := replace(pair, tolerances=Tolerances())): (bare, pair) for pair in comparable}
    for listed in outputs.of_runs(baseline, other, names, [bare for bare, _ in unruled.values()]):
        if listed.path == "summary.json":  # its values are compared as results
            continue
        pair = unruled[id(listed.pair)][1]
        name = f"{pair.task}/{listed.path}"
        if tolerances.of_file(pair.task, listed.path).ignored:
            tally.ignored.append(name)
        else:
            tally.files.append(
                _outcome(
                    name,
                    replace(listed, pair=pair, tolerances=tolerances.of_file(pair.task, listed.path)),
                    pair.task in swept,
                )
            )
    return tally


def _outcome(name: str, file: Output, is_swept: bool) -> FileOutcome:
    unit = file.pair.either if is_swept else None
    by_hash = file.status == DIFFERENT and not file.table and not file.detail.endswith("moved")
    return FileOutcome(name, unit, file.status, BY_HASH if by_hash else BY_CONTENT)
