"""The keys of a workflow file, as a JSON Schema for editors. The parser takes its keys from here."""

from copy import deepcopy
from typing import Any, get_args

from runs.core.sweeps.tables.delimited import SEPARATORS
from runs.core.sweeps.tables.numbers import DECIMALS
from workers.protocol.results import Take

Schema = dict[str, Any]
TASK_ID = "[a-z][a-z0-9_-]*"


def _value(description: str = "") -> Schema:
    return {"type": ["string", "number", "boolean", "null"], "description": description}


def _flag(description: str) -> Schema:
    return {"type": "boolean", "description": description}


def _one_of(description: str, *choices: str) -> Schema:
    return {"enum": list(choices), "description": description}


def _values(description: str = "") -> Schema:
    return {"anyOf": [_value(), {"type": "array", "items": _value()}], "description": description}


def _named(description: str, each: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": each, "description": description}


def _keys(description: str, keys: Schema, *required: str) -> Schema:
    fixed = {"properties": keys, "additionalProperties": False, "required": list(required)}
    return {"type": "object", "description": description, **fixed}


RESOURCES = {
    "cpus": _value("CPUs for each unit; default 1."),
    "memory": _value("Such as 2GB. Enforced if given, and learned if not."),
    "gpus": _value("GPUs for each unit."),
    "vram": _value("Memory on each GPU, which may then be shared."),
    "scratch": _value("Disk space."),
    "time": _value("Time limit, such as 90s, 1h30m or 12:30:00."),
    "idle_time": _value("Stop a unit that is silent for this long."),
    "nodes": _value("Nodes, on a cluster."),
    "licences": _named("Seats for each unit, by the name of a pool that an admin has defined.", _value()),
    "profile": _value("A set of resources that an admin has named."),
}
REQUIRES = {
    "tags": _values("Tags that the host must have."),
    "host": _value("A host's name or alias."),
    "arch": _value("Such as x86_64."),
    "os": _value("Such as linux."),
    "gpu": _value("True for a GPU; false for a host that has none."),
    "paths": _values("Paths that must exist on the host."),
}
IMAGE_BUILD = {
    "build": _value("A Containerfile or Dockerfile."),
    "context": _value("The folder that it copies from; default: its own."),
}
ENVIRONMENT = {
    "setup": _values("Shell lines to run first, such as module load."),
    "python": _value("A Python project, lock or requirements file."),
    "conda": _value("An environment.yml, or an explicit list of conda packages."),
    "image": {
        "anyOf": [_value(), _keys("", IMAGE_BUILD, "build")],
        "description": "A container image, or how to build one.",
    },
}
TABLE_OPTIONS = {
    "columns": {
        "anyOf": [_named("", _value()), {"type": "array", "items": _value()}],
        "description": "Header to parameter name; or a list of names for a table with no header.",
    },
    "sheet": _value("Which sheet of a workbook."),
    "header_row": _value("The header's line number."),
    "last_row": _value("The line number at which the table ends."),
    "separator": _one_of("What stands between cells.", *SEPARATORS),
    "decimal": _one_of("The decimal mark.", *DECIMALS),
    "encoding": _value("Such as shift_jis."),
}
TABLE = {"path": _value("The table's file."), **TABLE_OPTIONS}
RANGE = {"low": _value(), "high": _value(), "scale": _one_of("How to spread.", "linear", "log", "integer")}
SAMPLE = {
    "method": _value("random (default), lhs or sobol."),
    "n": _value("How many points."),
    "seed": _value("A whole number; default 0."),
    "ranges": _named("Name to [low, high].", {"anyOf": [_values(), _keys("", RANGE, "low", "high")]}),
}
_AXIS = {"anyOf": [_value(), {"type": "array"}]}
SWEEP = {
    "grid": _named("All combinations; the last name varies fastest.", _AXIS),
    "zip": _named("Paired lists.", _AXIS),
    "table": {"anyOf": [_value(), _keys("", TABLE, "path")], "description": "A CSV, TSV or xlsx file."},
    "from": {"anyOf": [_value(), _keys("", TABLE, "path")], "description": "TASK/FILE: a task's table."},
    "sample": _keys("Points drawn from ranges.", SAMPLE, "n", "ranges"),
    "count": _value("Replicates of each point."),
    "each": _value("One unit for each of that task's."),
    "by": _values("With each: one unit for each distinct value of these parameters."),
    **TABLE_OPTIONS,
}
RESULT = {
    "file": _value("A path or glob in the working folder or $SIMWEB_OUT. Default: the unit's log."),
    "pattern": _value("A regular expression with one group."),
    "column": _value("A column, by name or by number from 1, of the last table that has it."),
    "field": _value("An array in a file of fields."),
    "take": _one_of("Default: last.", *get_args(Take)),
    "skip": _value("How many values to leave out first, such as 100 or 50%."),
    "required": _flag("True fails the unit if nothing is found."),
}
CACHE = {
    "files": _values("The source files that count."),
    "params": _values("The parameters that count, beside those that the task names. It gets no others."),
}
_SPLIT = _one_of("Whether a sweep may spread over hosts.", "fastest", "single-host")
_ENVIRONMENT = _keys("The software that units run in.", ENVIRONMENT)
COMMANDS = {
    "run": _values("A command, as a string or a list. No shell is involved."),
    "shell": _value("A bash script. It reads parameters from $SIMWEB_PARAM_name."),
    "call": _value("file.py:function or package.module:function."),
    "type": _value("A plugin's task type."),
}
FROM_RUN = {"run": _value("Its number, or @NAME."), "task": _value("Default: the task of the same id.")}
TASK = {
    "id": {"type": "string", "pattern": f"^{TASK_ID}$", "description": "The task's name."},
    **COMMANDS,
    "from_run": {
        "anyOf": [_value(), _keys("", FROM_RUN, "run")],
        "description": "Stand for a task of this earlier run, and compute nothing.",
    },
    "settings": _named("The task type's settings.", {}),
    "inputs": _named("Name to TASK or TASK.FOLDER.", _value()),
    "after": _values("Tasks to wait for, without their data."),
    "when": _value("Skip the task unless this holds, such as fit.error > 0.1."),
    "stop_when": _value("Stop a unit once this holds of its live values, such as residual > 1e6."),
    "on_stop": _one_of("Whether a unit that stop_when stopped counts as a result.", "leave_out", "succeed"),
    "sweep": _keys("Run a unit for each point. Several parts multiply.", SWEEP),
    "templates": _values("Files whose placeholders are filled for each unit."),
    "outputs": _values("Globs to keep, beside what is in $SIMWEB_OUT."),
    "results": _named("Values to take from what the program writes.", _keys("", RESULT)),
    "data": _named("Name to a path that stays on the host.", _value()),
    "keep": _one_of("Where outputs stay.", "server", "host"),
    "env": _named("Extra variables.", _value()),
    "secrets": _values("Names of your secrets, which its units get as variables."),
    "resources": _keys("What each unit needs.", RESOURCES),
    "requires": _keys("What the host must be.", REQUIRES),
    "max_parallel": _value("The most units of this task that run at once."),
    "retries": _value("Further attempts after a failure."),
    "restartable": _flag("False for work that must never start twice."),
    "resume_on_timeout": _value("How often to go on from the checkpoint after the time limit."),
    "cluster_options": _values("Arguments for the batch scheduler's submit command."),
    "on_failure": _one_of("What the other units do when one fails.", "continue", "stop"),
    "tolerate": _value("How many units may fail, such as 3 or 5%."),
    "preemptible": _flag("Whether it may be stopped for work of higher priority."),
    "grace": _value("Time from SIGTERM to SIGKILL; default 30s."),
    "split": _SPLIT,
    "environment": _ENVIRONMENT,
    "cache": {"anyOf": [_flag(""), _keys("", CACHE)], "description": "Reuse an identical unit's result."},
    "reuse_process": _flag("For call: let units share one process."),
}
_TASK = _keys("One step.", TASK, "id") | {"oneOf": [{"required": [key]} for key in (*COMMANDS, "from_run")]}
TOLERANCE = {
    "rtol": _value("A fraction of the baseline's value, such as 1e-6 or 0.1%."),
    "atol": _value("This much more."),
}
REPEAT = {
    "until": _value("Stop after the round in which this holds, such as fit.error < 1e-3."),
    "max": _value("The most rounds. If until doesn't hold by then, the loop fails."),
}
WORKFLOW = {
    "name": _value("Default: the file's name."),
    "params": _named("Parameters and their defaults: single values, lists or maps.", {}),
    "derive": _named("Parameters that are worked out from others, such as 0.5 / n.", _value()),
    "seed": _value("What every unit's seed is derived from."),
    "repeat": _keys("Run it round after round, with {{ round }} and inputs previous.TASK.", REPEAT, "max"),
    "include": _values("Git-ignored files to snapshot anyway."),
    "split": _SPLIT,
    "reserve": _value("A host that the run has to itself."),
    "environment": _ENVIRONMENT,
    "tolerances": _named(
        "How far a result, file or field may move in a comparison. The last match counts.",
        {"anyOf": [_keys("", TOLERANCE), _one_of("", "ignore")]},
    ),
    "tasks": {"type": "array", "items": _TASK, "minItems": 1, "description": "The steps."},
}
# Top-level keys that simweb ignores: a place for YAML anchors, and an editor's pointer to this schema.
IGNORED = r"^(x-|\$schema$)"


def json_schema() -> Schema:
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "simweb workflow"}
    return deepcopy(head | _keys("A workflow.", WORKFLOW, "tasks") | {"patternProperties": {IGNORED: {}}})
