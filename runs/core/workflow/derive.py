"""`derive`: parameters that are worked out from others."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from runs.core.derivation import Derivation, missing, uses, work_out
from runs.core.problems import Invalid
from runs.core.wording import quoted, suggestion
from runs.core.workflow.conditions import read_expression
from runs.core.workflow.reader import Formula, Reader
from runs.core.workflow.scope import Swept
from runs.core.yaml_tree import Node


def read_derive(reader: Reader, node: Node | None) -> None:
    """Each value that the run's parameters settle becomes one of them, and so counts wherever they do."""
    written = node.value if node and isinstance(node.value, dict) else {}
    for name, child in written.items():
        if name.endswith(")") and child.is_null:
            advice = "between { }, put a formula that holds a comma in quotes"
            reader.refuse(child.key_line, f"derive: YAML ends a formula before {quoted(name)}; {advice}")
            return
    formulas = {}
    for name, child in reader.named(node, "derive").items():
        if name in reader.params:
            reader.refuse(child.key_line, f'"{name}" is both a parameter and derived; keep one')
        elif expression := read_expression(reader, child, f"derive.{name}"):
            formulas[name] = Formula(expression, child.line)
        else:
            reader.params[name] = ""  # so that its uses aren't refused as well
    reader.formulas = {name: formulas[name] for name in _in_order(reader, formulas)}
    for name, (expression, line) in reader.formulas.items():
        if missing(expression, reader.params):
            continue
        try:
            reader.params[name] = work_out(name, expression, reader.params)
        except Invalid as error:
            reader.refuse(line, str(error))


def _in_order(reader: Reader, formulas: Mapping[str, Formula]) -> list[str]:
    needs = {
        name: [used for used in uses(formula.expression) if used in formulas]
        for name, formula in formulas.items()
    }
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        reader.refuse(formulas[cycle[0]].line, f"these are derived from each other: {' -> '.join(cycle)}")
        reader.params |= dict.fromkeys(formulas, "")
        return []


def check_names(reader: Reader, sweeps: Mapping[str, Swept]) -> None:
    """A formula may use what any task sweeps, so this waits until all are read. `sweeps` is by task."""
    known = {*reader.params, *reader.formulas, *(name for swept in sweeps.values() for name in swept.names)}
    is_open = any(swept.open for swept in sweeps.values())
    for name, (expression, line) in reader.formulas.items():
        for unknown in missing(expression, known):
            if unknown in sweeps and any(used.startswith(f"{unknown}.") for used in expression.names):
                advice = f'values are derived before anything runs; give the task "{unknown}" as an input'
                reader.refuse(line, f"derive.{name} can't use a task's result, as {advice}")
            elif not is_open:
                reader.refuse(
                    line, f"derive.{name}: unknown name {quoted(unknown)}{suggestion(unknown, known)}"
                )


def derivation_for(reader: Reader, swept: Swept) -> Derivation | None:
    """None for a task whose units all have the run's own values."""
    if not reader.formulas:
        return None
    whole = _derivation(reader, reader.formulas)
    if swept.open:
        return whole
    own = whole.names(swept.names)
    return _derivation(reader, own) if own else None


def _derivation(reader: Reader, names: Collection[str]) -> Derivation:
    expressions = {name: reader.formulas[name].expression for name in names}
    used = {name for expression in expressions.values() for name in uses(expression)}
    return Derivation(
        formulas={name: expression.text for name, expression in expressions.items()},
        params={name: text for name, text in reader.params.items() if name in used},
    )


def with_derived(reader: Reader, swept: Swept, derivation: Derivation | None, line: int) -> Swept:
    """All that differs between a task's units. Refuses a formula that has no value at one of its examples."""
    if not derivation:
        return swept
    try:
        examples = [point | derivation.values(point) for point in swept.examples]
    except Invalid as error:
        reader.refuse(line, str(error))
        examples = []
    return replace(swept, names=[*swept.names, *derivation.names(swept.names)], examples=examples)
