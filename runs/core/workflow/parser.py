"""A whole workflow, and each task's policies."""

import posixpath
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from runs.core.names import ROUND, UNIT_PLACEHOLDERS
from runs.core.notes import Note
from runs.core.problems import Invalid
from runs.core.spec import TaskSpec, Workflow
from runs.core.sweeps.points import as_number
from runs.core.wording import quoted, suggestion
from runs.core.workflow import derive, files, plugins, schema, values
from runs.core.workflow.cache import read_cache
from runs.core.workflow.context import Context, EarlierTask
from runs.core.workflow.decisions import with_decisions
from runs.core.workflow.graph import Draft, read_graph
from runs.core.workflow.reader import Reader, one_of, truth, whole_number
from runs.core.workflow.repeat import add_round, read_repeat
from runs.core.workflow.resources import read_requires, read_resources
from runs.core.workflow.scope import Scope, Swept
from runs.core.workflow.sweep import survey, survey_stage
from runs.core.workflow.tolerances import read_tolerances
from runs.core.workflow.work import read_environment, read_work
from runs.core.yaml_tree import Node, compose, dump
from workers.protocol.orders import Environment, Work

_NO_CONTEXT = Context()
_SPLIT = one_of("fastest", "single-host")
_LONGEST_NAME = 200


def parse(
    document: str | Mapping[str, Any],
    *,
    file: str = "workflow.yaml",
    overrides: Mapping[str, str] | None = None,
    context: Context = _NO_CONTEXT,
) -> Workflow:
    """Raises Invalid, with every problem that the workflow has."""
    text = document if isinstance(document, str) else dump(document)
    root, problems = compose(text, file, context.max_bytes, context.max_depth, context.max_nodes)
    reader = Reader(file, context, problems)
    if not text.isascii():
        files.note_assumed_encoding(reader)
    workflow = _workflow(reader, root, overrides or {})
    if problems:
        raise Invalid(sorted(dict.fromkeys(problems), key=lambda p: (p.file != file, p.file, p.line or 0)))
    return workflow


def _workflow(reader: Reader, root: Node, overrides: Mapping[str, str]) -> Workflow:
    written = reader.mapping(root, "a workflow")
    ours = Node({key: node for key, node in written.items() if not re.match(schema.IGNORED, key)}, root.line)
    keys = reader.keys(ours, "a workflow", schema.WORKFLOW, {"tasks": schema.TASK})
    reader.repeats = "repeat" in keys
    _read_params(reader, keys.get("params"), overrides, derived=reader.mapping(keys.get("derive"), "derive"))
    add_round(reader, keys.get("params"))
    derive.read_derive(reader, keys.get("derive"))
    environment = read_environment(reader, keys.get("environment"), Environment())
    split = reader.value(keys.get("split"), "split", _SPLIT, "fastest")
    swept: dict[str, Swept] = {}
    tasks = []
    drafts = read_graph(reader, _task_nodes(reader, keys.get("tasks"), root.line))
    varying = any("resources" in d.keys and "{{" in str(d.keys["resources"].value) for d in drafts)
    with_derived: dict[str, Swept] = {}
    for draft in drafts:
        # Only a point passes on to the next stage, but `by` may name a derived value too.
        sources = with_derived if draft.sweep and draft.sweep.by else swept
        own = swept[draft.id] = _swept(reader, draft, sources, varying or bool(reader.formulas))
        draft.derivation = draft.earlier.derivation if draft.earlier else derive.derivation_for(reader, own)
        with_derived[draft.id] = derive.with_derived(reader, own, draft.derivation, draft.line)
        tasks += _tasks(_scope(reader, draft, with_derived[draft.id]), draft, environment, split)
    derive.check_names(reader, swept)
    stem = posixpath.splitext(posixpath.basename(reader.file))[0][:_LONGEST_NAME]
    return Workflow(
        name=reader.value(keys.get("name"), "name", _name, "") or stem or "workflow",
        params=reader.params,
        include=reader.texts(keys.get("include"), "include"),
        tolerances=read_tolerances(reader, keys.get("tolerances")),
        repeat=read_repeat(reader, keys.get("repeat"), drafts, swept),
        tasks=tasks,
        notes=reader.notes,
        **reader.settings(keys, seed=str, reserve=str),
    )


def _name(text: str) -> str:
    if len(text) > _LONGEST_NAME:
        raise ValueError(f"it is longer than the limit of {_LONGEST_NAME} characters")
    return text.strip()


def _read_params(
    reader: Reader, node: Node | None, overrides: Mapping[str, str], derived: Collection[str]
) -> None:
    defaults = reader.named(node, "params")
    reader.structured = {name for name, child in defaults.items() if not isinstance(child.value, str)}
    for name, child in defaults.items():
        try:
            reader.params[name] = values.text_of(child)
        except ValueError as error:
            reader.refuse(child.line, f"the parameter {quoted(name)}: {error}")
            reader.params[name] = ""
    for name, value in overrides.items():
        if name == ROUND and reader.repeats:
            reader.refuse(None, f'"{ROUND}" counts the rounds of "repeat", so it can\'t be set')
        elif name in derived and name not in reader.params:
            reader.refuse(None, f'"{name}" is derived, so it can\'t be set; set what it is derived from')
        elif name not in reader.params:
            hint = suggestion(name, reader.params) or '; give it a default under "params"'
            reader.refuse(node.key_line if node else None, f"unknown parameter {quoted(name)}{hint}")
        elif re.search("[\0\ud800-\udfff]", value):
            reader.refuse(None, f'the value of "{name}" holds a NUL character, or is not valid Unicode')
        else:
            try:
                reader.params[name] = values.override(value, defaults[name])
            except ValueError as error:
                reader.refuse(None, f"the parameter {quoted(name)}: {error}")


def _task_nodes(reader: Reader, node: Node | None, line: int) -> list[Node]:
    example = 'such as "- {id: hello, run: echo hello}"'
    if node and isinstance(node.value, dict) and node.value:
        reader.refuse(node.line, '"tasks" is a list, not a mapping; start each task with "- id: NAME"')
        return []
    if node is None or not isinstance(node.value, list) or not node.value:
        reader.refuse(node.key_line if node else line, f'a workflow needs "tasks": a list of items {example}')
        return []
    if len(node.value) > (most := reader.context.max_tasks):
        reader.refuse(
            node.key_line, f"there are {len(node.value):,} tasks, over the limit of {most:,}; use a sweep"
        )
        return []
    for item in node.value:
        if not isinstance(item.value, dict):
            reader.refuse(item.line, f"a task must be a mapping, {example}")
    return [item for item in node.value if isinstance(item.value, dict)]


def _swept(reader: Reader, draft: Draft, earlier: dict[str, Swept], varying: bool) -> Swept:
    if draft.earlier:
        points = draft.earlier.examples
        return Swept(list(points[0]) if points else [], draft.earlier.is_swept is None, points)
    if draft.sweep and draft.sweep.each:
        source = earlier.get(draft.sweep.each, Swept(open=True))
        return survey_stage(reader, draft.sweep, draft.keys["sweep"], source, examples=varying)
    return survey(reader, draft.sweep, draft.keys.get("sweep"), examples=varying)


def _scope(reader: Reader, draft: Draft, swept: Swept) -> Scope:
    names = [
        *reader.params,
        *(f"inputs.{name}" for name in draft.inputs | draft.previous),
        *(f"data.{name}" for name in reader.mapping(draft.keys.get("data"), "data")),
        *(f"sources.{name}" for name in reader.context.sources),
        *UNIT_PLACEHOLDERS,
    ]
    return Scope(reader, dict.fromkeys(names), swept)


def _tasks(scope: Scope, draft: Draft, environment: Environment, split: str) -> list[TaskSpec]:
    reader, keys = scope.reader, draft.keys
    if draft.earlier:
        return [_standing_for(reader, draft, draft.earlier)]
    kind = plugins.task_type(reader, keys)
    requires = read_requires(reader, keys.get("requires"))
    hint = kind.resources if kind else {}
    resources, varying = read_resources(scope, keys.get("resources"), draft.line, hint, requires.gpu)
    work = read_work(scope, keys, draft.line, environment)
    spec = TaskSpec(
        id=draft.id,
        line=draft.line,
        work=work,
        inputs=draft.inputs,
        previous=draft.previous,
        depends_on=list(draft.needs),
        sweep=draft.sweep,
        resources=resources,
        unit_resources=varying,
        requires=requires,
        **_policies(reader, keys, split),
        **read_cache(scope, keys.get("cache"), work, draft.derivation),
    )
    spec = with_decisions(spec, scope, draft)
    return plugins.phases(spec) if kind and kind.parallel else [spec]


def _standing_for(reader: Reader, draft: Draft, earlier: EarlierTask) -> TaskSpec:
    place = earlier.place
    if earlier.without_result:
        units = f"{earlier.without_result:,} of the {place.units:,} units of {place.task}"
        message = f"{units} have no result in run {place.run}, so they are skipped here"
        reader.notes.append(Note("from_run_partial", message, reader.file, draft.line))
    return TaskSpec(
        id=draft.id,
        line=draft.line,
        work=Work(keep=earlier.keep),
        sweep=draft.sweep,
        from_run=place,
        derivation=draft.derivation,
    )


def _policies(reader: Reader, keys: dict[str, Node], split: str) -> dict[str, Any]:
    found = reader.settings(
        keys,
        retries=whole_number,
        max_parallel=partial(whole_number, least=1),
        resume_on_timeout=whole_number,
        restartable=truth,
        preemptible=truth,
        on_failure=one_of("continue", "stop"),
        split=_SPLIT,
    )
    found.setdefault("split", split)
    if found.get("restartable") is False:
        for key in ("preemptible", "resume_on_timeout"):
            if found.get(key):
                reader.refuse(
                    keys[key].line, f'"{key}" starts a unit again, which "restartable: false" forbids'
                )
    tolerance: dict[str, float] = reader.value(keys.get("tolerate"), "tolerate", _tolerance, {})
    return found | tolerance


def _tolerance(text: str) -> dict[str, float]:
    if not text.endswith("%"):
        return {"tolerate": whole_number(text)}
    if (percent := as_number(text[:-1])) is None or not 0 <= percent <= 100:
        raise ValueError(f"expected a share from 0% to 100%, not {quoted(text)}")
    return {"tolerate_percent": percent}
