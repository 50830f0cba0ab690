"""A function and its arguments as files, and the plain arguments as a run's parameters."""

import inspect
import json
import shutil
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from runs.core.names import name_problem
from simweb.client.errors import Invalid
from simweb.client.submission import texts

Call = tuple[tuple[Any, ...], dict[str, Any]]

# Well under the server's limit for a workflow.
_LARGEST_SWEEP = 400_000


def as_call(function: Callable[..., Any], point: Any) -> Call:
    if isinstance(point, Mapping):
        try:
            inspect.signature(function).bind(**point)
            return (), dict(point)
        except (TypeError, ValueError):
            parameters = _parameters(function)
            if len(parameters) > 1 and all(isinstance(name, str) for name in point):
                return (), dict(point)  # a misspelt keyword deserves Python's own message
    return (point,), {}


def pack(
    folder: Path, function: Callable[..., Any], units: Sequence[Sequence[Call]], plan: dict[str, Any]
) -> None:
    shutil.copyfile(Path(__file__).with_name("runner.py"), folder / "runner.py")
    # Unpickling needs the same cloudpickle, which the host may lack.
    (folder / "cloudpickle").mkdir()
    for module in Path(cloudpickle.__file__).parent.glob("*.py"):
        shutil.copyfile(module, folder / "cloudpickle" / module.name)
    version = ".".join(map(str, sys.version_info[:2]))
    (folder / "plan.json").write_text(json.dumps({"version": version, **plan}))
    with zipfile.ZipFile(folder / "calls.zip", "w") as archive:
        for name, content in [("function", function), *enumerate(units)]:
            try:
                archive.writestr(zipfile.ZipInfo(str(name)), cloudpickle.dumps(content))
            except Exception as error:
                what = "The function, or something that it uses," if name == "function" else "An argument"
                raise Invalid(f"{what} can't be sent to a host: {error}") from error


def params_of(function: Callable[..., Any], call: Call) -> dict[str, str]:
    """Its arguments that are numbers, truth values or short text, by name."""
    args, kwargs = call
    named = dict(zip(_parameters(function), args, strict=False)) | kwargs
    if len(named) == 1 and isinstance(only := next(iter(named.values())), Mapping):
        named = dict(only)
    plain = {name: value for name, value in named.items() if _is_plain(value) and _is_usable(name)}
    return texts(plain)


def sweep_of(function: Callable[..., Any], units: Sequence[Sequence[Call]]) -> dict[str, Any]:
    """One unit for each of these, showing the parameters that all the calls have."""
    if any(len(calls) > 1 for calls in units):
        return {"count": len(units)}
    rows = [params_of(function, calls[0]) for calls in units]
    counts = Counter(name for row in rows for name in row)
    columns = {name: [row[name] for row in rows] for name, count in counts.items() if count == len(rows)}
    if not columns or len(json.dumps(columns)) > _LARGEST_SWEEP:
        return {"count": len(units)}
    return {"zip": columns}


def _parameters(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [entry.name for entry in parameters if entry.kind <= entry.POSITIONAL_OR_KEYWORD]


def _is_usable(name: object) -> bool:
    return isinstance(name, str) and not name_problem(name)


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= 200 and value.isprintable() and "{{" not in value
    return isinstance(value, int | float) or getattr(value, "shape", None) == ()
