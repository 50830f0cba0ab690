"""Typed reading of a document's nodes. A bad value is noted and read as a default, and reading goes on."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from runs.core.expressions import Expression
from runs.core.names import name_problem
from runs.core.notes import Note
from runs.core.problems import Invalid, Problem
from runs.core.sweeps.points import as_number
from runs.core.wording import listed, nearest, quoted, suggestion
from runs.core.workflow.context import Context
from runs.core.yaml_tree import Node
from workers.protocol import placeholders

T = TypeVar("T")
MOST_PROBLEMS = 200
# What other tools call things, where spelling alone wouldn't find ours.
_OTHER_WORDS = {
    "command": "run",
    "cmd": "run",
    "script": "shell",
    "name": "id",
    "needs": "after",
    "if": "when",
    "condition": "when",
    "stop_if": "stop_when",
    "depends_on": "after",
    "steps": "tasks",
    "jobs": "tasks",
    "matrix": "sweep",
    "cores": "cpus",
    "mem": "memory",
    "timeout": "time",
    "walltime": "time",
    "min": "low",
    "max": "high",
    "file": "path",
    "replicates": "count",
    "repeats": "count",
    "container": "image",
    "licenses": "licences",
}
_NO_SPACE = "; put a space after the colon"

_LARGEST_STORED = 2**31 - 1  # in a database's integer column


def whole_number(text: str, least: int = 0, most: int = _LARGEST_STORED) -> int:
    number = as_number(text)
    if number is None or number != int(number) or number < least:
        bounds = f"of at least {least}" if most == _LARGEST_STORED else f"from {least} to {most:,}"
        raise ValueError(f"expected a whole number {bounds}, not {quoted(text)}")
    if number > most:
        raise ValueError(f"{quoted(text)} is over the limit of {most:,}")
    return int(number)


def truth(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"expected true or false, not {quoted(text)}")
    return text.lower() in ("true", "yes", "on")


def one_of(*choices: str) -> Callable[[str], Any]:
    def choose(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected {listed(choices, 'or')}, not {quoted(text)}")
        return text

    return choose


class Formula(NamedTuple):
    """Under `derive`."""

    expression: Expression
    line: int


class Reader:
    def __init__(self, file: str, context: Context, problems: list[Problem]) -> None:
        self.file = file
        self.context = context
        self.problems = problems
        self.params: dict[str, str] = {}
        self.structured: set[str] = set()  # the parameters whose defaults are lists or maps
        self.formulas: dict[str, Formula] = {}  # each after those that it uses
        self.repeats = False  # whether the workflow has `repeat`
        self.task_ids: list[str] = []
        self.notes: list[Note] = []

    def note(self, line: int | None, kind: str, message: str, file: str = "") -> None:
        """Accept the workflow, and tell its submitter this."""
        self.notes.append(Note(kind, message, file or self.file, line))

    def refuse(self, line: int | None, message: str, file: str = "") -> None:
        self.problems.append(Problem(message, file or self.file, line))
        if len(self.problems) >= MOST_PROBLEMS:
            last = Problem(f"checking stopped after {MOST_PROBLEMS} problems", self.file)
            raise Invalid([*dict.fromkeys(self.problems[:MOST_PROBLEMS]), last])

    def mapping(self, node: Node | None, what: str) -> dict[str, Node]:
        if node is None or node.is_null:
            return {}
        if not isinstance(node.value, dict):
            self.refuse(node.line, f'{what} must be a mapping, written as "name: value"')
            return {}
        return node.value

    def keys(
        self, node: Node | None, what: str, known: Collection[str], inner: dict[str, Any] | None = None
    ) -> dict[str, Node]:
        """The known keys that have a value. `inner` names sections where a stray key may belong."""
        found = {}
        for key, child in self.mapping(node, what).items():
            if key not in known:
                hint = _hint(key, child, known, inner or {})
                self.refuse(child.key_line, f"unknown key {quoted(key)}{hint}")
            elif not child.is_null:
                found[key] = child
        return found

    def named(self, node: Node | None, what: str) -> dict[str, Node]:
        """A mapping whose keys become placeholders."""
        found = self.mapping(node, what)
        for name, child in found.items():
            if problem := name_problem(name):
                hint = _NO_SPACE if ":" in name else "; choose another"
                self.refuse(child.key_line, f"{what}: {problem}{hint}")
        return found

    def text(self, node: Node, what: str, advice: str = "put it in quotes if it is text") -> str:
        if isinstance(node.value, str):
            return node.value
        kind = "list" if isinstance(node.value, list) else "mapping"
        self.refuse(node.line, f"{what} must be one value, not a {kind}; {advice}")
        return ""

    def items(self, node: Node | None, what: str) -> list[Node]:
        """A list's values. One value is a list of one."""
        if node is None or node.is_null:
            return []
        if isinstance(node.value, dict):
            self.refuse(node.line, f"{what} must be a list, written as [a, b], not a mapping")
            return []
        nodes = node.value if isinstance(node.value, list) else [node]
        return [item for item in nodes if self.text(item, f"each item of {what}") or item.value == ""]

    def bracketed(self, node: Node | None, what: str) -> list[Node]:
        """The items, where commas without brackets are surely a slip."""
        if node and node.plain and re.search(r",\s|\A[^{]*,", text := str(node.value)):
            self.refuse(node.line, f"{what}: write a list as [{text[:80]}], or put one value in quotes")
            return []
        return self.items(node, what)

    def texts(self, node: Node | None, what: str) -> list[str]:
        return [str(item.value) for item in self.bracketed(node, what)]

    def filled(self, node: Node, what: str) -> str | None:
        """The text with the run's parameters in it; None if that can't be done."""
        text = self.text(node, what)
        unknown = [name for name in placeholders.names(text) if name not in self.params]
        for name in unknown:
            hint = suggestion(name, self.params)
            self.refuse(node.line, f'{what} can only use the workflow\'s "params", not {quoted(name)}{hint}')
        if unknown or not isinstance(node.value, str):
            return None
        try:
            return placeholders.fill(text, self.params)
        except KeyError as error:
            self.refuse(node.line, f"{what}: {no_such_part(error.args[0], self.params)}")
            return None

    def value(self, node: Node | None, what: str, convert: Callable[[str], T], default: T) -> T:
        """One setting, which may use the run's parameters."""
        text = None if node is None else self.filled(node, what)
        if node is None or text is None:
            return default
        try:
            return convert(text)
        except ValueError as error:
            self.refuse(node.line, f"{what}: {error}")
            return default

    def settings(self, keys: dict[str, Node], **converters: Callable[[str], Any]) -> dict[str, Any]:
        """Those of these settings that are given, and valid."""
        values = {key: self.value(keys[key], key, converters[key], None) for key in converters if key in keys}
        return {key: value for key, value in values.items() if value is not None}


def no_such_part(name: str, params: Mapping[str, str]) -> str:
    whole, _, path = name.partition(".")
    return f"{whole} has no part {quoted(path)}; it is {params[whole][:80]}"


def _hint(key: str, node: Node, known: Collection[str], inner: dict[str, Any]) -> str:
    ours = _OTHER_WORDS.get(key, key)
    if ":" in key:
        return _NO_SPACE
    if key in ("description", "comment", "doc", "notes"):
        return "; write notes as comments, after #"
    if key in ("params", "derive", "seed", "include", "reserve", "tolerances", "repeat") and "id" in known:
        return f'; "{key}" belongs at the top of the workflow'
    if ours in known:
        return f'; did you mean "{ours}"?'
    for section, keys in inner.items():
        if ours in keys:
            return f'; "{ours}" belongs under "{section}"'
    if "grid" in known and isinstance(node.value, list) and not nearest(key, known):
        return '; a list of values belongs under "grid"'
    return suggestion(key, known)


def line_at(node: Node, offset: int) -> int:
    """The file's line for a place in a value."""
    return node.line + 1 + str(node.value).count("\n", 0, offset) if node.block else node.line
