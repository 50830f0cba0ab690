"""Two runs unit by unit, as the API gives them: each summary value and each output, with its status."""

from collections import defaultdict
from typing import Any

from runs.comparison import outputs
from runs.comparison.outputs import Output
from runs.comparison.study import Study
from runs.core.comparison import points, values
from runs.core.comparison.points import Pair, Value
from runs.core.comparison.values import AGREEING, MISSING
from runs.models import Run


def document(study: Study, other: Run, task: str, with_outputs: bool) -> dict[str, Any]:
    names = study.task_names(other, task)
    pairs = list(study.pairs(other, names))
    files = list(outputs.of_runs(study.baseline, other, names, pairs)) if with_outputs else []
    by_pair = defaultdict(list)
    for file in files:
        by_pair[id(file.pair)].append(file)
    units = [_unit(pair, by_pair[id(pair)], study.options.differences) for pair in pairs]
    differing = [unit for unit in units if unit["status"] not in AGREEING]
    return {
        "runs": [study.baseline.id, other.id],
        "agree": not differing,
        "counts": {
            "units": points.count(unit["status"] for unit in units),
            "values": points.count(value.status for pair in pairs for value in pair.values),
            "outputs": points.count(file.status for file in files),
        },
        "units": differing if study.options.differences else units,
    }


def _unit(pair: Pair, files: list[Output], differences: bool) -> dict[str, Any]:
    sides = pair.sides
    whole = values.worst({pair.status, *(file.status for file in files)}) if all(sides) else pair.status
    hidden = AGREEING if differences else ()
    return {
        "task": pair.task,
        "point": pair.either.point,
        "replicate": pair.either.replicate,
        "indexes": [side and side.index for side in sides],
        "states": [side and side.state for side in sides],
        "status": whole,
        "values": [_value(value) for value in pair.values if value.status not in hidden],
        "outputs": [_output(file) for file in files if file.status not in hidden],
    }


def _value(value: Value) -> dict[str, Any]:
    both = value.baseline, value.other
    return {
        "key": value.key,
        "status": value.status,
        "values": [None if one is MISSING else one for one in both],
        "kinds": [values.kind(one) for one in both],
        "delta": values.delta(*both),
    }


def _output(file: Output) -> dict[str, Any]:
    hashes = [entry and entry.get("sha256") for entry in (file.baseline, file.other)]
    return {"path": file.path, "status": file.status, "detail": file.detail, "sha256": hashes}
