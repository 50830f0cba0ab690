"""Describes and runs a plugin's task type, in a process that is not the worker's."""

import csv
import inspect
import json
import os
import signal
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from workers.plugins.api import CommandType, Context, ParallelType, Part, TaskType
from workers.plugins.discovery import GROUP, MARK
from workers.protocol import capabilities


def load(name: str) -> type[TaskType]:
    kind = entry_points(group=GROUP)[name].load()
    if not (isinstance(kind, type) and issubclass(kind, CommandType | ParallelType)):
        raise TypeError(f"{name} must name a subclass of CommandType or ParallelType, not {kind!r}")
    return kind


def describe(kind: type[TaskType], version: str = "") -> capabilities.TaskType:
    kind()  # refuses a class that lacks one of its methods
    return capabilities.TaskType(
        version=version,
        description=inspect.cleandoc(kind.__doc__ or ""),
        settings_schema=kind.Settings.model_json_schema() | {"additionalProperties": False},
        inputs=list(kind.inputs),
        outputs=list(kind.outputs),
        resources={name: str(value) for name, value in kind.resources.items()},
        parallel=issubclass(kind, ParallelType),
    )


def read_settings(kind: type[TaskType], settings: Mapping[str, Any]) -> BaseModel:
    fields = kind.Settings.model_fields
    known = {*fields, *(field.alias for field in fields.values() if field.alias)}
    if unknown := sorted(settings.keys() - known):
        raise ValueError(
            f"Unknown setting {unknown[0]!r}; the settings are {', '.join(sorted(known)) or 'none'}."
        )
    try:
        return kind.Settings.model_validate(settings)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        raise ValueError(f"Invalid settings: {'; '.join(problems)}.") from None


def run_phase(kind: type[TaskType], phase: str, settings: BaseModel, context: Context) -> Any:
    """Gives a command type's command, or else the summary."""
    instance = kind()
    for folder in kind.outputs if phase in ("", "merge") else ():
        (context.out / folder).mkdir(parents=True, exist_ok=True)
    if isinstance(instance, CommandType):
        command = instance.command(settings, context)
        if isinstance(command, str) or not command:
            raise TypeError(f"{kind.__name__}.command must return a list of words, not {command!r}")
        return [str(word) for word in command]
    assert isinstance(instance, ParallelType)
    if phase == "compute":
        return instance.compute(settings, context, int(context.params["part"]))
    if phase == "merge":
        return instance.merge(settings, context, _parts(context.inputs["parts"]))
    count = instance.count(settings, context)
    if count < 1:
        raise ValueError(f"{kind.__name__}.count gave {count}, and there must be at least one unit")
    (context.out / "units.csv").write_text("".join(f"{line}\n" for line in ("part", *range(count))))
    return None


def run_unit(type: str, phase: str, settings: dict[str, Any], params: dict[str, str]) -> Any:
    """What the harness calls."""
    kind = _loaded.get(type) or load(type)
    try:
        checked = read_settings(kind, settings)
    except ValueError as error:
        sys.exit(str(error))
    result = run_phase(kind, phase, checked, _context(params))
    if not issubclass(kind, CommandType):
        return result
    sys.stdout.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(result[0], result)
    except OSError as error:
        sys.exit(f"The command {result[0]!r} could not start: {error.strerror}.")


def _context(params: dict[str, str]) -> Context:
    def paths(prefix: str) -> dict[str, Path]:
        return {
            name.removeprefix(prefix): Path(path)
            for name, path in os.environ.items()
            if name.startswith(prefix)
        }

    return Context(
        inputs=paths("SIMWEB_INPUT_"),
        out=Path(os.environ["SIMWEB_OUT"]),
        params=params,
        data=paths("SIMWEB_DATA_"),
        seed=int(os.environ["SIMWEB_UNIT_SEED"]),
        checkpoint=Path(os.environ["SIMWEB_CHECKPOINT"]),
        progress=Path(os.environ["SIMWEB_PROGRESS"]),
    )


def _parts(folder: Path) -> list[Part]:
    csv.field_size_limit(2**31 - 1)
    with (folder / "units.csv").open(newline="", encoding="utf-8") as file:
        rows = [(int(row["params.part"]), folder / row["index"]) for row in csv.DictReader(file)]
    return [Part(number, path, read_summary(path)) for number, path in sorted(rows)]


def read_summary(folder: Path) -> dict[str, Any]:
    file = folder / "summary.json"
    return json.loads(file.read_bytes()) if file.exists() else {}


# Loaded with this module, so that the forks of a warm process share the plugin's imports.
_loaded = {name: load(name) for name in [os.environ.get("SIMWEB_TASK_TYPE")] if name}

if __name__ == "__main__":
    _distribution = entry_points(group=GROUP)[sys.argv[1]].dist
    _description = describe(load(sys.argv[1]), _distribution.version if _distribution else "")
    print(f"\n{MARK}{_description.model_dump_json()}")
