"""The form for a task, or for the workflow's own keys, made from the schema."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runs.core.editing import typed
from runs.core.editing.document import Document
from runs.core.editing.links import mapping, text
from runs.core.editing.places import Place, Value, is_null
from runs.core.problems import Problem
from runs.core.workflow import schema
from runs.core.workflow.schema import Schema
from workers.protocol.capabilities import TaskType

# Whatever else the schema has goes under "More".
_TASK_SECTIONS = {
    "Inputs": ["inputs", "after"],
    "Sweep": ["sweep"],
    "Resources": ["resources"],
    "Results and outputs": ["results", "outputs", "keep"],
    "Software": ["environment", "env", "secrets", "templates"],
    "Hosts": ["requires", "data", "split", "cluster_options"],
    "Conditions": ["when", "stop_when", "on_stop"],
    "Failures": ["retries", "on_failure", "tolerate", "restartable", "resume_on_timeout"],
}
_WORKFLOW_SECTIONS = {"Parameters": ["params", "derive"], "Software": ["environment"]}
_WORK = [*schema.COMMANDS, "from_run"]
# These may be lists, but a comma in them is just a comma.
_COMMAND_LINES = ("run", "setup", "cluster_options")
_USUAL_SWEEPS = ("grid", "count")  # the others are folded away until they are used
_SCRIPTS = ("shell", "setup")
_UNKNOWN = {"description": "The schema has no such key. Empty the field to remove it."}


@dataclass
class Field:
    """One value; or, with `members` or `entry`, a mapping of them."""

    path: tuple[str, ...]
    description: str
    lines: range  # empty if it isn't written
    kind: typed.Kind = "text"
    text: str = ""
    choices: list[str] = field(default_factory=list)
    is_named: bool = False  # by the user, rather than the schema
    is_group: bool = False
    members: list["Field"] = field(default_factory=list)
    entry: "Field | None" = None  # what a further named member would be
    problems: list[str] = field(default_factory=list)
    id: str = ""  # for the page

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def path_json(self) -> str:
        return json.dumps(self.path)

    @property
    def is_command(self) -> bool:
        return len(self.path) == 1 and self.name in _WORK

    @property
    def is_long(self) -> bool:
        return "\n" in self.text or (self.name in _SCRIPTS and not self.is_named)

    @property
    def is_folded(self) -> bool:
        return self.path[:-1] == ("sweep",) and self.name not in _USUAL_SWEEPS and not self.lines

    def leaves(self) -> Iterator["Field"]:
        if not self.is_group:
            yield self
        for member in self.members:
            yield from member.leaves()


@dataclass
class Section:
    title: str  # empty for the first, which is always open
    fields: list[Field]

    @property
    def written(self) -> list[Field]:
        return [leaf for each in self.fields for leaf in each.leaves() if leaf.lines]

    @property
    def has_problems(self) -> bool:
        return any(leaf.problems for leaf in self.written)

    @property
    def gist(self) -> str:
        return ", ".join(leaf.name for leaf in self.written)


def task_form(document: Document, place: Place, types: Mapping[str, TaskType]) -> list[Section]:
    task = place.value
    keys = dict(schema.TASK)
    first = ["id", *([key for key in _WORK if key in task] or ["run"])]
    if "type" in task or "settings" in task:
        first.append("settings")
        if kind := types.get(text(task.get("type"))):
            keys["settings"] = kind.settings_schema | {"description": kind.description}
    usual = {key: schema.SWEEP[key] for key in _USUAL_SWEEPS}
    keys["sweep"] = keys["sweep"] | {"properties": usual | schema.SWEEP}
    unused = {*_WORK, "settings"} - set(first)
    keys = {key: rule for key, rule in keys.items() if key not in unused}
    return _sections(_members(document, place, task, (), keys), keys, first, _TASK_SECTIONS)


def workflow_form(document: Document) -> list[Section]:
    keys = {key: rule for key, rule in schema.WORKFLOW.items() if key != "tasks"}
    written = mapping(document.root.value)
    ours = {key: written[key] for key in written if key != "tasks" and not re.match(schema.IGNORED, key)}
    return _sections(_members(document, document.root, ours, (), keys), keys, ["name"], _WORKFLOW_SECTIONS)


def attach(sections: list[Section], problems: Sequence[Problem], first_line: int = 0) -> list[str]:
    """Gives each problem to its field, and returns those of no one field.

    A problem has only a line. That may hold several fields, and a task's first stands for the whole task.
    """
    written = [leaf for section in sections for leaf in section.written]
    settings = [leaf for each in sections[0].fields if each.name == "settings" for leaf in each.leaves()]
    left = []
    for problem in problems:
        on_line = [leaf for leaf in written if problem.line in leaf.lines]
        words = set(re.findall(r"\w+", problem.message))
        named = [leaf for leaf in on_line if f'"{leaf.text}"' in problem.message]
        if len(named) != 1:
            named = [leaf for leaf in on_line if leaf.name in words]
        # A plugin's setting that is missing has no line of its own.
        named = [leaf for leaf in settings if f"'{leaf.name}' is a required" in problem.message] or named
        if len(named) == 1:
            named[0].problems.append(problem.message)
        elif len(on_line) == 1 and problem.line != first_line:
            on_line[0].problems.append(problem.message)
        else:
            left.append(problem.message)
    return left


def _sections(
    fields: list[Field], known: Schema, first: list[str], titled: dict[str, list[str]]
) -> list[Section]:
    by_name = {each.name: each for each in fields}
    _give_ids(fields, "key")
    strays = [name for name in by_name if name not in known]
    sections = [Section("", [by_name.pop(name) for name in first + strays])]
    sections += [Section(title, [by_name.pop(name) for name in names]) for title, names in titled.items()]
    return [*sections, Section("More", list(by_name.values()))]


def _give_ids(fields: list[Field], above: str) -> None:
    """A named entry goes by its position, so that its row keeps the focus while it is renamed."""
    for position, each in enumerate(fields):
        is_plain = not each.is_named and each.name.isidentifier()
        each.id = f"{above}-{each.name if is_plain else position}"
        _give_ids(each.members, f"{each.id}-")


def _members(
    document: Document, place: Place | None, value: Value, path: tuple[str, ...], keys: Schema
) -> list[Field]:
    rules = keys | {key: _UNKNOWN for key in mapping(value) if key not in keys}
    return [_field(document, place, value, (*path, key), rule) for key, rule in rules.items()]


def _field(document: Document, holder: Place | None, held: Value, path: tuple[str, ...], rule: Any) -> Field:
    rule = mapping(rule)  # a plugin's schema may be anything
    value = mapping(held).get(path[-1])
    entry = holder.entry(path[-1]) if holder else None
    place = entry.item if entry else None
    found = Field(path, str(rule.get("description", "")), range(0))
    if entry:
        found.lines = range(document.line_of(entry.start), document.line_of(entry.item.end) + 1)
    elif value is not None:
        found.lines = range(-1, 0)  # it comes through an alias
    each = rule.get("additionalProperties")
    may_be_mapping = isinstance(value, dict) or is_null(value)
    if may_be_mapping and mapping(rule.get("properties")):
        found.is_group = True
        found.members = _members(document, place, value, path, rule["properties"])
    elif may_be_mapping and isinstance(each, dict):
        found.is_group = True
        found.members = [_field(document, place, value, (*path, name), each) for name in mapping(value)]
        found.entry = _field(document, None, None, (*path, ""), each)
        for member in found.members:
            member.is_named = True
    else:
        found.kind = _kind(path[-1], rule)
        found.text = typed.shown(value, found.kind)
        found.choices = _choices(rule, found.text)
    return found


def _kind(name: str, rule: Schema) -> typed.Kind:
    branches = rule.get("anyOf")
    written = [mapping(branch).get("type") for branch in (branches if isinstance(branches, list) else [rule])]
    types = {str(each) for kinds in written for each in (kinds if isinstance(kinds, list) else [kinds])}
    if name in _COMMAND_LINES and "array" in types:
        return "text"
    if "array" in types:
        return "list"
    return "any" if types & {"object", "None"} else "text"


def _choices(rule: Schema, current: str) -> list[str]:
    listed = ["true", "false"] if rule.get("type") == "boolean" else rule.get("enum")
    if not isinstance(listed, list):
        return []
    return list(dict.fromkeys(["", *map(str, listed), current]))
