"""A task's `when`, `stop_when` and `on_stop`."""

from collections.abc import Collection

from runs.core.derivation import uses
from runs.core.expressions import Expression, ExpressionError
from runs.core.spec import TaskSpec
from runs.core.wording import nearest, quoted
from runs.core.workflow import plugins
from runs.core.workflow.conditions import check_against_run, read_expression
from runs.core.workflow.graph import Draft
from runs.core.workflow.reader import one_of
from runs.core.workflow.scope import Scope


def with_decisions(spec: TaskSpec, scope: Scope, draft: Draft) -> TaskSpec:
    tasks = scope.reader.task_ids
    if draft.when:
        _check_when(scope, draft, draft.when, tasks)
        spec = spec.model_copy(update={"when": draft.when.text, "only_for_when": draft.only_for_when})
    reader = scope.reader
    keys = draft.keys
    if "on_stop" in keys and "stop_when" not in keys:
        reader.refuse(keys["on_stop"].key_line, '"on_stop" needs a "stop_when"')
    if stop_when := read_expression(reader, keys.get("stop_when"), "stop_when", is_condition=True):
        _check_stop_when(scope, draft, spec, stop_when, tasks)
        work = spec.work.model_copy(update={"watched": bool(spec.work.results)})
        on_stop = reader.settings(keys, on_stop=one_of("leave_out", "succeed"))
        spec = spec.model_copy(update={"stop_when": stop_when.text, "work": work, **on_stop})
    return spec


def _check_when(scope: Scope, draft: Draft, when: Expression, tasks: Collection[str]) -> None:
    line = draft.keys["when"].line
    if swept := [name for name in _parameters_in(when, tasks) if name in scope.swept.names]:
        scope.reader.refuse(
            line, f'when: it decides for the whole task, so it can\'t read the swept "{swept[0]}"'
        )
        return
    try:
        check_against_run(scope.reader, when, tasks)
    except ExpressionError as error:
        scope.reader.refuse(line, f"when: {error}")


def _parameters_in(expression: Expression, tasks: Collection[str]) -> list[str]:
    return [name for name in uses(expression) if name in expression.names or name not in tasks]


def _check_stop_when(
    scope: Scope, draft: Draft, spec: TaskSpec, stop_when: Expression, tasks: Collection[str]
) -> None:
    """A name that is not known here can't be refused, as the unit's progress may bring any."""
    reader = scope.reader
    line = draft.keys["stop_when"].line
    kind = plugins.task_type(reader, draft.keys)
    if kind and kind.parallel:
        reader.refuse(line, "stop_when: a parallel task type needs all of its parts, so none can be stopped")
    params = {*stop_when.with_parts(reader.params), *scope.swept.names}
    rules = spec.work.results
    for name in stop_when.names:
        task, dot, key = name.partition(".")
        if name in rules and name in params:
            reader.refuse(line, f'stop_when: "{name}" is both a parameter and a result; rename the result')
        elif name in rules and (rules[name].field or rules[name].take == "all"):
            reader.refuse(line, f'stop_when: "{name}" has no live value, as it takes a field or all values')
        elif name in rules or name in params or task in scope.swept.names:
            continue
        elif dot and task in tasks:
            advice = f"write its bare name, {quoted(key)}" if task == spec.id else f"not those of {task}"
            reader.refuse(line, f"stop_when: it reads the unit's own live values; {advice}")
        elif close := nearest(name, [*rules, *params]):
            message = f"stop_when: {quoted(name)} is no parameter or result, so it must be in the progress"
            reader.note(line, "unknown_live_value", f'{message}; did you mean "{close}"?')
