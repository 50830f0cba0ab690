"""Add task types to simweb, through the entry point `simweb.task_types`. See docs/plugins.md."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workers.plugins import child
from workers.plugins.api import CommandType, Context, ParallelType, Part, Settings, TaskType
from workers.units.harness import write_summary

__all__ = ["CommandType", "Context", "ParallelType", "Part", "Settings", "TaskType", "Trial", "try_task"]

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Trial:
    summary: dict[str, Any]
    out: Path
    units: int


def try_task(
    task_type: type[TaskType] | str,
    settings: Mapping[str, Any] | None = None,
    *,
    inputs: Mapping[str, Folder] | None = None,
    params: Mapping[str, str] | None = None,
    data: Mapping[str, Folder] | None = None,
    source: Folder | None = None,
    folder: Folder | None = None,
) -> Trial:
    """Run a task type here and now, with no server, for its tests. Give its class or its installed name.

    Each unit starts in its own copy of `source`. Files go under `folder`, or a new temporary one.
    Bad settings and missing inputs raise `ValueError`; a failing command, `CalledProcessError`.
    """
    kind = child.load(task_type) if isinstance(task_type, str) else task_type
    child.describe(kind)
    checked = child.read_settings(kind, settings or {})
    if missing := [name for name in kind.inputs if name not in (inputs or {})]:
        raise ValueError(f"{kind.__name__} needs the input {missing[0]!r}.")
    root = Path(tempfile.mkdtemp(prefix="trial-", dir=folder)).resolve()
    given, paths = (
        {name: Path(path).resolve() for name, path in (each or {}).items()} for each in (inputs, data)
    )

    def run(phase: str, out: Path, seed: int = 0, parts: Path | None = None, **point: str) -> Path:
        home = Path(tempfile.mkdtemp(prefix="unit-", dir=root))
        if source:
            shutil.copytree(source, home / "work", symlinks=True)
        for path in (out, home / "work", home / "checkpoint"):
            path.mkdir(parents=True, exist_ok=True)
        ports = given | ({"parts": parts} if parts else {})
        context = Context(
            ports, out, {**(params or {}), **point}, paths, seed, home / "checkpoint", home / "progress"
        )
        with contextlib.chdir(home / "work"):
            result = child.run_phase(kind, phase, checked, context)
            if issubclass(kind, CommandType):
                subprocess.run(result, env=os.environ | _variables(context), check=True)
            elif result is not None:
                write_summary(result, str(out))
        return out

    count = 1
    if issubclass(kind, CommandType):
        run("", root / "out")
    else:
        count = len((run("count", root / "count") / "units.csv").read_text().split()) - 1
        for part in range(count):
            run("compute", root / "parts" / str(part), seed=part + 1, part=str(part))
        (root / "parts/units.csv").write_text(
            "index,params.part\n" + "".join(f"{n},{n}\n" for n in range(count))
        )
        run("merge", root / "out", parts=root / "parts")
    return Trial(child.read_summary(root / "out"), root / "out", count)


def _variables(context: Context) -> dict[str, str]:
    named: dict[str, Mapping[str, object]] = {
        "PARAM": context.params,
        "INPUT": context.inputs,
        "DATA": context.data,
    }
    values = {f"{prefix}_{name}": value for prefix, items in named.items() for name, value in items.items()}
    values |= {"OUT": context.out, "CHECKPOINT": context.checkpoint, "PROGRESS": context.progress}
    return {f"SIMWEB_{name}": str(value) for name, value in (values | {"UNIT_SEED": context.seed}).items()}
