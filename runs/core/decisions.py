"""What a task's `when` and `stop_when` decide, and the words for why."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from runs.core import derivation, expressions, summaries
from runs.core.expressions import ExpressionError, MissingValue, NotANumber
from runs.core.spec import TaskSpec
from runs.core.states import FAILED, STOPPED, SUCCEEDED


class Stop(NamedTuple):
    outcome: str
    reason: str


def read_by_when(spec: TaskSpec) -> list[str]:
    named = expressions.parse(spec.when).tasks if spec.when else []
    return [name for name in named if name in spec.depends_on]  # the others are parameters with parts


def needs_results_of(spec: TaskSpec) -> set[str]:
    """Its dependencies, but for those that it only comes `after`."""
    needed = {given.task for given in spec.inputs.values()} | set(read_by_when(spec))
    if spec.sweep and spec.sweep.each:
        needed.add(spec.sweep.each)
    if spec.sweep and spec.sweep.from_task:
        needed.add(spec.sweep.from_task.task)
    return needed


def why_not_run(spec: TaskSpec, params: Mapping[str, str], results: Mapping[str, Any]) -> str:
    """Empty if its `when` holds. Raises ExpressionError."""
    when = expressions.parse(spec.when)
    values = {**results, **when.with_parts(params)}
    if when.holds(values):
        return ""
    return _with_values(f"`when: {when.text}` is false", when.account(values))


def ruled_out(specs: Sequence[TaskSpec], params: Mapping[str, str]) -> set[str]:
    """The tasks that will be skipped whatever any other gives."""
    found: set[str] = set()
    for spec in specs:
        if _is_false(spec, params) or (found and found & needs_results_of(spec)):
            found.add(spec.id)
    return found


def _is_false(spec: TaskSpec, params: Mapping[str, str]) -> bool:
    try:
        return bool(spec.when and why_not_run(spec, params, {}))
    except ExpressionError:
        return False


def stopping_params(spec: TaskSpec, params: Mapping[str, str], point: dict[str, str]) -> dict[str, str]:
    """What its `stop_when` can read of the unit at this point, beside the live values."""
    return expressions.parse(spec.stop_when).with_parts({**params, **spec.known_at(point)})


def stopping_rule(spec: TaskSpec, params: Mapping[str, str]) -> list[Any]:
    """All that decides where its units are stopped, but for their points. It can be written as JSON."""
    if not spec.stop_when:
        return []
    names = derivation.uses(expressions.parse(spec.stop_when))
    derived = None
    if spec.derivation and not spec.derivation.formulas.keys().isdisjoint(names):
        derived = [spec.derivation.formulas, spec.derivation.params]
    return [spec.on_stop, spec.stop_when, [params.get(name) for name in names], derived]


def stop_for(spec: TaskSpec, values: Mapping[str, Any]) -> Stop | None:
    """None while the unit may go on, which includes while a value has yet to be reported."""
    stop_when = expressions.parse(spec.stop_when)
    written = f"`stop_when: {stop_when.text}`"
    try:
        if not stop_when.holds(values):
            return None
    except MissingValue:
        return None
    except NotANumber as error:  # as a rule the simulation has diverged, which is no goal reached
        return Stop(STOPPED, f"{written} has no answer: {error}")
    except ExpressionError as error:
        return Stop(FAILED, f"{written} has no answer: {error}")
    outcome = SUCCEEDED if spec.on_stop == "succeed" else STOPPED
    return Stop(outcome, _with_values(f"{written} held", stop_when.account(values)))


def progress_values(line: bytes) -> dict[str, Any]:
    """Of one line of $SIMWEB_PROGRESS, which may be as loose as a summary."""
    values = expressions.result_values(summaries.parse(line)[0])
    return {name: value for name, value in values.items() if value is not None}


def _with_values(sentence: str, account: str) -> str:
    return f"{sentence}, as {account}" if account else sentence
