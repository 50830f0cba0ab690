"""Tasks of a plugin's type, checked against what hosts advertise of it."""

from collections.abc import Iterator
from typing import Any

from runs.core.spec import Input, Sweep, Table, TaskSpec
from runs.core.sweeps.points import as_number
from runs.core.wording import quoted, suggestion
from runs.core.workflow.reader import Reader
from runs.core.workflow.schema import Schema
from runs.core.workflow.scope import Scope
from runs.core.yaml_tree import Node
from workers.protocol import placeholders
from workers.protocol.capabilities import TaskType

_TRUTHS = {"true": True, "false": False}
# A schema may refer to itself.
_MOST_HOPS = 8


def task_type(reader: Reader, keys: dict[str, Node]) -> TaskType | None:
    return reader.context.task_types.get(str(keys["type"].value)) if "type" in keys else None


def read_settings(scope: Scope, keys: dict[str, Node]) -> dict[str, Any]:
    reader, name = scope.reader, str(keys["type"].value)
    kind = task_type(reader, keys)
    if kind is None:
        hint = suggestion(name, reader.context.task_types) or "; install its plugin beside a worker"
        reader.refuse(keys["type"].line, f"no host has the task type {quoted(name)}{hint}")
        return {}
    _check_ports(reader, keys, name, kind)
    node = Node(reader.mapping(keys.get("settings"), "settings"), keys.get("settings", keys["type"]).key_line)
    settings = _typed(scope, node, [kind.settings_schema], kind.settings_schema)
    try:
        problems = list(_schema_problems(settings, node, kind.settings_schema))
    except Exception as error:  # the schema comes from a host, and may be anything
        problems = [(node.line, f"the task type {quoted(name)} has a broken settings schema: {error}")]
    for line, message in problems:
        reader.refuse(line, message)
    return settings


def phases(spec: TaskSpec) -> list[TaskSpec]:
    """A parallel type's task as three: count the parts, compute each, and merge them."""
    count, compute = f"{spec.id}-count", f"{spec.id}-compute"
    whole = {"tolerate": 0, "tolerate_percent": 0}

    def phase(name: str, keep: str, **changes: Any) -> TaskSpec:
        results = spec.work.results if name == "merge" else {}
        work = spec.work.model_copy(update={"phase": name, "keep": keep, "results": results})
        return spec.model_copy(update={"work": work, **changes})

    sweep = Sweep(from_task=Table(path="units.csv", task=count))
    inputs = spec.inputs | {"parts": Input(task=compute)}
    return [
        phase("count", "server", id=count, **whole),
        phase("compute", spec.work.keep, id=compute, sweep=sweep, depends_on=[*spec.depends_on, count]),
        phase("merge", spec.work.keep, inputs=inputs, depends_on=[*spec.depends_on, compute], **whole),
    ]


def _check_ports(reader: Reader, keys: dict[str, Node], name: str, kind: TaskType) -> None:
    given = reader.mapping(keys.get("inputs"), "inputs")
    for port in kind.inputs:
        if port not in given:
            reader.refuse(keys["type"].line, f'the task type "{name}" needs "{port}" under "inputs"')
    for port, node in given.items():
        if port not in kind.inputs:
            hint = suggestion(port, kind.inputs)
            reader.refuse(node.key_line, f'the task type "{name}" has no input {quoted(port)}{hint}')
    if kind.parallel and "sweep" in keys:
        reader.refuse(
            keys["sweep"].key_line, f'the task type "{name}" makes its own units, so it takes no sweep'
        )


def _branches(schemas: list[Any], root: Schema, hops: int = _MOST_HOPS) -> Iterator[Schema]:
    for schema in schemas:
        if isinstance(schema, dict) and hops:
            yield schema
            inner = [branch for key in ("anyOf", "oneOf", "allOf") for branch in schema.get(key, [])]
            target = root.get("$defs", {}).get(str(schema.get("$ref")).rpartition("/")[2])
            yield from _branches([*inner, target], root, hops - 1)


def _typed(scope: Scope, node: Node, schemas: list[Any], root: Schema) -> Any:
    """The setting as JSON, its scalars in the types that the schema asks for."""
    branches = list(_branches(schemas, root))
    if isinstance(node.value, dict):
        return {
            key: _typed(
                scope,
                child,
                [each.get("properties", {}).get(key, each.get("additionalProperties")) for each in branches],
                root,
            )
            for key, child in node.value.items()
        }
    if isinstance(node.value, list):
        return [
            _typed(
                scope,
                child,
                [[*each.get("prefixItems", [])[i:], each.get("items")][0] for each in branches],
                root,
            )
            for i, child in enumerate(node.value)
        ]
    scope.check(node)
    written = [each.get("type", []) for each in branches]
    return _scalar(
        node, {name for kinds in written for name in ([kinds] if isinstance(kinds, str) else kinds)}
    )


def _scalar(node: Node, types: set[str]) -> Any:
    text = str(node.value)
    if not node.plain and (not types or "string" in types):
        return text
    if node.is_null and (not types or "null" in types):
        return None
    if text.lower() in _TRUTHS and (not types or "boolean" in types):
        return _TRUTHS[text.lower()]
    number = as_number(text)
    if number is not None and (not types or "number" in types):
        return number
    if number is not None and "integer" in types and number == int(number):
        return int(number)
    return text


def _schema_problems(settings: dict[str, Any], node: Node, schema: Schema) -> Iterator[tuple[int, str]]:
    # Slow to import, and seldom needed. The empty registry keeps a schema's $ref from being fetched.
    from jsonschema import Draft202012Validator
    from referencing import Registry

    for error in Draft202012Validator(schema, registry=Registry()).iter_errors(settings):
        place: Any = node
        for step in error.absolute_path:
            place = place.value[step]
        if error.validator == "additionalProperties":
            known = error.schema.get("properties", {})
            for key in place.value.keys() - known.keys():
                yield place.value[key].key_line, f"unknown setting {quoted(key)}{suggestion(key, known)}"
        elif error.validator == "required" or not _has_placeholder(error.instance):
            path = ".".join(map(str, ["settings", *error.absolute_path]))
            yield place.line, f"{path}: {error.message[:300]}"


def _has_placeholder(value: Any) -> bool:
    """Such a setting is checked on the host, once it is filled."""
    if isinstance(value, dict | list):
        return any(map(_has_placeholder, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(placeholders.names(value))
