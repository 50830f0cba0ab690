"""The tasks' ids, their references to each other, and the order that follows."""

import heapq
import posixpath
import re
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from runs.core.derivation import Derivation
from runs.core.expressions import Expression
from runs.core.names import PREVIOUS
from runs.core.spec import Input, Sweep
from runs.core.wording import quoted, suggestion
from runs.core.workflow import files, plugins, schema
from runs.core.workflow.conditions import read_expression
from runs.core.workflow.context import EarlierTask
from runs.core.workflow.from_run import read_from_run, sweep_of
from runs.core.workflow.reader import Reader
from runs.core.workflow.sweep import read_sweep
from runs.core.yaml_tree import Node
from workers.protocol.files import is_inside

_LONGEST_ID = 80
_SECTIONS = {
    "resources": schema.RESOURCES,
    "requires": schema.REQUIRES,
    "sweep": schema.SWEEP,
    "environment": schema.ENVIRONMENT,
}


@dataclass
class Draft:
    """A task, as far as its place among the others."""

    id: str
    line: int
    keys: dict[str, Node]
    sweep: Sweep | None
    inputs: dict[str, Input] = field(default_factory=dict)
    previous: dict[str, Input] = field(default_factory=dict)  # inputs from the round before
    needs: dict[str, int] = field(default_factory=dict)  # task to the line that names it
    earlier: EarlierTask | None = None  # which it stands for
    when: Expression | None = None
    only_for_when: list[str] = field(default_factory=list)  # of `needs`
    derivation: Derivation | None = None  # known once its sweep has been surveyed


def read_graph(reader: Reader, nodes: list[Node]) -> list[Draft]:
    """Each task after those that it depends on, and otherwise in the file's order."""
    drafts = [_draft(reader, node) for node in nodes]
    by_id: dict[str, Draft] = {}
    for draft in drafts:
        if draft.id and (first := by_id.setdefault(draft.id, draft)) is not draft:
            reader.refuse(draft.line, f'repeated task id "{draft.id}"; it is also on line {first.line}')
    reader.task_ids = list(by_id)
    for draft in drafts:
        _check_references(reader, draft, by_id)
        _read_when(reader, draft, by_id)
    return _ordered(reader, by_id) + [draft for draft in drafts if by_id.get(draft.id) is not draft]


def _draft(reader: Reader, node: Node) -> Draft:
    keys = reader.keys(node, "a task", schema.TASK, _SECTIONS)
    if "from_run" in keys:
        task_id = _task_id(reader, keys.get("id"), node.line)
        earlier = read_from_run(reader, keys, task_id)
        return Draft(task_id, node.line, keys, sweep_of(earlier), earlier=earlier)
    sweep = read_sweep(reader, keys.get("sweep"))
    draft = Draft(_task_id(reader, keys.get("id"), node.line), node.line, keys, sweep)
    for name, child in reader.named(keys.get("inputs"), "inputs").items():
        written = reader.text(child, f"inputs.{name}")
        is_previous = reader.repeats and written.startswith(f"{PREVIOUS}.")
        task, dot, folder = written.partition(".")
        if is_previous:
            task, dot, folder = folder.partition(".")
        if "/" in task or (dot and not is_inside(folder := posixpath.normpath(folder))):
            reader.refuse(child.line, f"inputs.{name}: expected TASK or TASK.FOLDER, not {quoted(written)}")
        given = Input(task=task.partition("/")[0], folder=folder)
        if is_previous:
            draft.previous[name] = given
        else:
            draft.inputs[name] = given
            draft.needs.setdefault(given.task, child.line)
    for child in reader.bracketed(keys.get("after"), "after"):
        draft.needs.setdefault(str(child.value), child.line)
    if sweep and sweep.each:
        draft.needs.setdefault(sweep.each, keys["sweep"].line)
    if sweep and sweep.from_task:
        draft.needs.setdefault(sweep.from_task.task, keys["sweep"].line)
    return draft


def _task_id(reader: Reader, node: Node | None, line: int) -> str:
    if node is None:
        reader.refuse(line, 'a task needs an "id"')
        return ""
    name = reader.text(node, "id")
    if not re.fullmatch(schema.TASK_ID, name) or len(name) > _LONGEST_ID:
        rule = f"up to {_LONGEST_ID} lower-case letters, digits, _ and -, with a letter first"
        reader.refuse(node.line, f"{quoted(name)} is not a task id; use {rule}")
    elif name == "params" or name in reader.context.sources:
        reader.refuse(node.line, f'a task can\'t be called "{name}", which names columns of comparisons')
    return name


def _check_references(reader: Reader, draft: Draft, by_id: dict[str, Draft]) -> None:
    for task, line in list(draft.needs.items()):
        if task not in by_id:
            others = [other for other in by_id if other != draft.id]
            hint = suggestion(task, others)
            if any(given.task == task and _is_file(reader, given) for given in draft.inputs.values()):
                hint = "; an input is a task's outputs, and files of the source are there without one"
            elif task == PREVIOUS:
                hint = '; previous.TASK is an input from the round before, in a workflow with "repeat"'
            reader.refuse(line, f"unknown task {quoted(task)}{hint}")
            del draft.needs[task]
    for source in draft.inputs.values():
        kind = plugins.task_type(reader, by_id[source.task].keys) if source.task in by_id else None
        if kind and kind.outputs and source.folder and source.folder.partition("/")[0] not in kind.outputs:
            message = f'"{source.task}" writes no folder {quoted(source.folder)}'
            reader.refuse(draft.needs[source.task], message + suggestion(source.folder, kind.outputs))
    if draft.sweep and draft.sweep.from_task and (writer := by_id.get(draft.sweep.from_task.task)):
        line = draft.keys["sweep"].line
        if writer.sweep:
            reader.refuse(
                line, f'from: "{writer.id}" is a sweep, so it writes no single table; merge it first'
            )
        elif "keep" in writer.keys and writer.keys["keep"].value == "host":
            reader.refuse(line, f'from: the server can\'t read a table that "{writer.id}" keeps on its host')
    if (kind := plugins.task_type(reader, draft.keys)) and kind.parallel:
        for taken in (f"{draft.id}-count", f"{draft.id}-compute"):
            if taken in by_id:
                reader.refuse(by_id[taken].line, f'the id "{taken}" is taken by a part of "{draft.id}"')


def _read_when(reader: Reader, draft: Draft, by_id: dict[str, Draft]) -> None:
    """The tasks that it reads become dependencies. Its names are checked once the sweep's are known."""
    node = draft.keys.get("when")
    draft.when = read_expression(reader, node, "when", is_condition=True)
    if not (node and draft.when):
        return
    for task in draft.when.tasks:
        if task == draft.id:
            reader.refuse(node.line, 'when: a task can\'t read its own results; did you mean "stop_when"?')
        elif task in by_id and by_id[task].sweep:
            advice = "read a task that merges its units"
            reader.refuse(node.line, f'when: "{task}" is a sweep, so it has no single result; {advice}')
        elif task in by_id and task not in draft.needs:
            draft.needs[task] = node.line
            draft.only_for_when.append(task)


def _is_file(reader: Reader, given: Input) -> bool:
    return files.from_root(reader.context, f"{given.task}.{given.folder}") in (reader.context.files or ())


def _ordered(reader: Reader, by_id: dict[str, Draft]) -> list[Draft]:
    while True:
        sorter = TopologicalSorter({name: draft.needs for name, draft in by_id.items()})
        try:
            sorter.prepare()
            break
        except CycleError as error:
            cycle = error.args[1][::-1]
            line = by_id[cycle[0]].needs.pop(cycle[1])
            reader.refuse(line, f"these tasks wait for each other in a cycle: {' -> '.join(cycle)}")
    position = {name: index for index, name in enumerate(by_id)}
    ready: list[tuple[int, str]] = []
    ordered = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        _, name = heapq.heappop(ready)
        ordered.append(by_id[name])
        sorter.done(name)
    return ordered
