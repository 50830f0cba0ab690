"""A function and its arguments as files, and the plain arguments as a run's parameters."""

import inspect
import io
import json
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple

import cloudpickle

from runs.core.names import name_problem
from simweb.client.calls import runner
from simweb.client.errors import Invalid
from simweb.client.submission import texts
from workers.protocol import pickled_calls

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


class Pickled(NamedTuple):
    content: bytes
    modules: list[str]  # those that unpickling it imports


class _Pickler(cloudpickle.Pickler):
    """Notes the modules that it refers to by name."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.modules: dict[str, None] = {}

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if isinstance(obj, ModuleType):
            self._note(obj.__name__)
        elif reduced is NotImplemented and isinstance(obj, type | FunctionType | BuiltinFunctionType):
            self._note(obj.__module__)
        return reduced

    def _note(self, name: str) -> None:
        # cloudpickle's own is loaded anyway, and these others travel whole.
        not_imported = {"cloudpickle", "__main__", *cloudpickle.list_registry_pickle_by_value()}
        if name in sys.modules and not any(f"{name}.".startswith(f"{other}.") for other in not_imported):
            self.modules[name] = None


def pickled(content: object, what: str) -> Pickled:
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(content)
    except Exception as error:
        raise Invalid(f"{what} can't be sent to a host: {error}") from error
    return Pickled(file.getvalue(), list(pickler.modules))


def shared_modules(function: Pickled, units: Sequence[Pickled]) -> list[str]:
    """Those that every unit imports, so importing them ahead gives none a module that it wouldn't have."""
    common = set(units[0].modules).intersection(*(unit.modules for unit in units))
    of_arguments = [name for name in units[0].modules if name in common]
    return list(dict.fromkeys([*function.modules, *of_arguments]))


def pack(folder: Path, pickles: Sequence[bytes], plan: dict[str, Any]) -> None:
    """`pickles` are the function, and then each unit's calls."""
    shutil.copyfile(runner.__file__, folder / "runner.py")
    # Unpickling needs the same cloudpickle, which the host may lack.
    (folder / "cloudpickle").mkdir()
    for module in Path(cloudpickle.__file__).parent.glob("*.py"):
        shutil.copyfile(module, folder / "cloudpickle" / module.name)
    version = ".".join(map(str, sys.version_info[:2]))
    (folder / "plan.json").write_text(json.dumps({"version": version, **plan}))
    table_size = (len(pickles) + 1) * runner.OFFSET_BYTES
    with open(folder / pickled_calls.PICKLES, "wb") as file:
        for offset in accumulate(map(len, pickles), initial=table_size):
            file.write(offset.to_bytes(runner.OFFSET_BYTES, "big"))
        file.writelines(pickles)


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
