"""What a task asks of a host: `resources` and `requires`."""

import posixpath
from collections.abc import Callable, Mapping
from typing import Any

from runs.core.problems import Invalid, Problem
from runs.core.spec import SEATS, Requires, Resources, TaskSpec
from runs.core.sweeps.points import as_number
from runs.core.wording import quoted, suggestion
from runs.core.workflow import schema
from runs.core.workflow.reader import Reader, truth, whole_number
from runs.core.workflow.scope import Scope
from runs.core.yaml_tree import Node
from workers.protocol import placeholders
from workers.protocol.quantities import parse_size, parse_time

# Far above any real request, and within what databases and timers can hold.
_MOST_BYTES, _MOST_SECONDS, _MOST_CPUS = 2**60, 10**9, 10**7
_LONGEST = 100


def seconds(text: str) -> float:
    if len(text) > _LONGEST or (value := 0.0 if text == "0" else parse_time(text)) > _MOST_SECONDS:
        raise ValueError(f"{quoted(text)} is too long a time")
    return value


def host_path(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError(f"{quoted(text)} must be an absolute path on the host")
    return posixpath.normpath("/" + text.lstrip("/"))


def _time_limit(text: str) -> float:
    if not (value := seconds(text)):
        raise ValueError("must be more than zero; leave it out for no limit")
    return value


def _size(text: str) -> int:
    if len(text) > _LONGEST or not 0 < (size := parse_size(text)) <= _MOST_BYTES:
        raise ValueError(f"{quoted(text)} must be between 1B and 1000PB")
    return size


def _cpus(text: str) -> float:
    number = as_number(text)
    if number is None or not 0.001 <= number <= _MOST_CPUS:
        raise ValueError(f"expected a number above zero, such as 4 or 0.5, not {quoted(text)}")
    return number


_CONVERTERS: dict[str, Callable[[str], Any]] = {
    "cpus": _cpus,
    "memory": _size,
    "gpus": lambda text: whole_number(text, most=100_000),
    "vram": _size,
    "scratch": _size,
    "time": _time_limit,
    "idle_time": _time_limit,
    "nodes": lambda text: whole_number(text, least=1),
}


def _converter(key: str) -> Callable[[str], Any] | None:
    if key.startswith(SEATS) and key != SEATS:
        return whole_number
    return _CONVERTERS.get(key)


def resources_from(written: Mapping[str, str]) -> Resources:
    """Raises Invalid."""
    return _resources(_converted(written))


def unit_resources(spec: TaskSpec, params: Mapping[str, str]) -> Resources:
    """The resources of the unit that has these parameters, the run's included. Raises Invalid."""
    if not spec.unit_resources:
        return spec.resources
    return _resources(dict(spec.resources) | _for_unit(spec.unit_resources, params), spec.requires.gpu)


def read_resources(
    scope: Scope, node: Node | None, line: int, hint: Mapping[str, str], gpu: bool | None
) -> tuple[Resources, dict[str, str]]:
    """The task's resources, and those that differ from unit to unit, as written."""
    reader = scope.reader
    keys = reader.keys(node, "resources", schema.RESOURCES, {"requires": set(schema.REQUIRES) - {"gpu"}})
    values = _inherited(reader, keys.pop("profile", None), line, hint)
    if gpu is False:
        values = {key: value for key, value in values.items() if key not in ("gpus", "vram")}
    for pool, child in reader.mapping(keys.pop("licences", None), "licences").items():
        if ":" in pool:
            reader.refuse(child.key_line, f"licences: {quoted(pool)} is no pool; put a space after the colon")
        elif not pool:
            reader.refuse(child.key_line, "licences: each number of seats needs the name of a pool")
        else:
            keys[SEATS + pool] = child
    varying = {}
    for key, child in keys.items():
        if any(map(scope.swept.may_hold, placeholders.names(str(child.value)))):
            varying[key] = _varying(scope, key, child)
        elif (value := reader.value(child, key, _converter(key) or str, None)) is not None:
            values[key] = value
    if "gpus" in keys and values.get("gpus") == 0 and "vram" not in keys:
        values.pop("vram", None)
    resources = _resources(values, gpu)
    if gpu is False and resources.gpus:
        reader.refuse(line, 'the task asks for a GPU, but "requires" says "gpu: false"')
    return resources, varying


def read_requires(reader: Reader, node: Node | None) -> Requires:
    keys = reader.keys(node, "requires", schema.REQUIRES, {"resources": schema.RESOURCES})
    return Requires(
        tags=[reader.value(item, "tags", str, "") for item in reader.bracketed(keys.get("tags"), "tags")],
        paths=[
            reader.value(item, "paths", host_path, "")
            for item in reader.bracketed(keys.get("paths"), "paths")
        ],
        **reader.settings(keys, host=str, arch=str, os=str, gpu=truth),
    )


def _inherited(reader: Reader, profile: Node | None, line: int, hint: Mapping[str, str]) -> dict[str, Any]:
    profiles = reader.context.profiles
    name = reader.value(profile, "profile", str, "")
    if profile and name and name not in profiles:
        advice = suggestion(name, profiles) or "; an admin defines profiles, and there are none yet"
        reader.refuse(profile.line, f"unknown profile {quoted(name)}{advice}")
    try:
        return _converted({**reader.context.default_resources, **hint, **profiles.get(name, {})})
    except Invalid as error:
        reader.refuse(line, f"the task's default resources are wrong: {error}")
        return {}


def _varying(scope: Scope, key: str, node: Node) -> str:
    reader = scope.reader
    known = len(reader.problems)
    text = Scope(reader, reader.params, scope.swept).text(node, key)
    try:
        for point in scope.swept.examples if len(reader.problems) == known else []:
            _for_unit({key: text}, reader.params | point)
    except Invalid as error:
        reader.refuse(node.line, str(error))
    return text


def _for_unit(written: Mapping[str, str], params: Mapping[str, str]) -> dict[str, Any]:
    try:
        return _converted({key: placeholders.fill(text, params) for key, text in written.items()})
    except KeyError as error:
        raise Invalid(f'resources use the parameter "{error.args[0]}", which this unit lacks') from None


def _converted(written: Mapping[str, str]) -> dict[str, Any]:
    values, problems = {}, []
    for key, text in written.items():
        convert = _converter(key)
        if not convert:
            problems.append(Problem(f"unknown resource {quoted(key)}{suggestion(key, _CONVERTERS)}"))
            continue
        try:
            values[key] = convert(str(text))
        except ValueError as error:
            problems.append(Problem(f"{key}: {error}"))
    if problems:
        raise Invalid(problems)
    return values


def _resources(values: dict[str, Any], gpu: bool | None = None) -> Resources:
    if (gpu or values.get("vram")) and not values.get("gpus"):
        values = values | {"gpus": 1}
    seats = dict(values.get("licences", {}))
    seats |= {key.removeprefix(SEATS): count for key, count in values.items() if key.startswith(SEATS)}
    others = {key: value for key, value in values.items() if not key.startswith(SEATS)}
    return Resources(**others | {"licences": {pool: count for pool, count in seats.items() if count}})
