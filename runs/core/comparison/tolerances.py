"""How far each result, file and field may move: a workflow's `tolerances`, under a comparison's options.

Results are named TASK.KEY, files TASK/PATH, and a file's fields or columns TASK/PATH:FIELD.
Wherever a tolerance is None, the thing is ignored.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from runs.core.comparison.values import EXACT, Tolerance
from runs.core.wording import quoted
from simweb_formats.tolerances import SEPARATORS, covers

IGNORE = "ignore"


class Rule(NamedTuple):
    pattern: str
    tolerance: Tolerance | None

    def covers_file(self, file: str) -> bool:
        return covers(self.pattern, file)

    def field_patterns(self, file: str) -> Iterator[str]:
        """What follows a colon, where what precedes it covers the file."""
        for position, character in enumerate(self.pattern):
            if character == ":" and covers(self.pattern[:position], file):
                yield self.pattern[position + 1 :]

    def covers_anything_of(self, name: str) -> bool:
        return covers(self.pattern, name) or any(self.field_patterns(name))


@dataclass(frozen=True)
class FileTolerances:
    """Those of one file. The rules' patterns are of field names alone, and the last match counts."""

    default: Tolerance | None = EXACT
    fields: tuple[Rule, ...] = ()

    def of_field(self, field: str) -> Tolerance | None:
        for rule in reversed(self.fields):
            if covers(rule.pattern, field):
                return rule.tolerance
        return self.default

    @property
    def ignored(self) -> bool:
        """Whether nothing of the file counts."""
        return self.default is None and all(rule.tolerance is None for rule in self.fields)


@dataclass(frozen=True)
class Tolerances:
    """`rules` are a workflow's. `override` replaces their numbers, and `ignore` outranks them all."""

    rules: tuple[Rule, ...] = ()
    override: Tolerance | None = None
    ignore: tuple[str, ...] = ()

    def with_rules(self, rules: Iterable[Rule]) -> "Tolerances":
        return replace(self, rules=tuple(rules))

    @cached_property
    def in_effect(self) -> list[Rule]:
        """Every rule, with the options applied. The last that covers a name counts."""
        rules = []
        for rule in self.rules:
            if self.override is not None and rule.tolerance is not None:
                rule = Rule(rule.pattern, self.override)
            rules.append(rule)
        return rules + [Rule(pattern, None) for pattern in self.ignore]

    @property
    def default(self) -> Tolerance:
        return self.override or EXACT

    @cached_property
    def _known(self) -> dict[str, Tolerance | None]:
        """A sweep asks about the same keys at each of its points."""
        return {}

    def of_key(self, key: str) -> Tolerance | None:
        if key not in self._known:
            matching = [rule.tolerance for rule in self.in_effect if covers(rule.pattern, key)]
            self._known[key] = matching[-1] if matching else self.default
        return self._known[key]

    def ignores(self, key: str) -> bool:
        return self.of_key(key) is None

    def ignores_task(self, task: str) -> bool:
        """Only if no later rule could bring back one of its keys or files."""
        for rule in reversed(self.in_effect):
            if rule.tolerance is not None:
                if _may_reach(rule.pattern, task):
                    return False
            elif covers(rule.pattern, task):
                return True
        return False

    def of_file(self, task: str, path: str) -> FileTolerances:
        file = f"{task}/{path}"
        default: Tolerance | None = self.default
        fields: list[Rule] = []
        for rule in self.in_effect:
            if rule.covers_file(file):
                default = rule.tolerance
                fields = []  # it is the later match for those fields too
            else:
                fields += [Rule(pattern, rule.tolerance) for pattern in rule.field_patterns(file)]
        return FileTolerances(default, tuple(fields))


def _may_reach(pattern: str, task: str) -> bool:
    """Whether the pattern could cover something of the task's. In doubt, it could."""
    first = pattern
    for separator in SEPARATORS:
        first = first.partition(separator)[0]
    return first == task or any(wildcard in first for wildcard in "*?[")


def read_number(name: str, text: str) -> float:
    """An `rtol` or `atol` as it is typed. Raises ValueError."""
    is_percentage = name == "rtol" and text.endswith("%")
    try:
        number = float(text.removesuffix("%") if is_percentage else text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        example = "1e-6 or 0.1%" if name == "rtol" else "1e-9"
        raise ValueError(f"must be a number of at least 0, such as {example}, not {quoted(text)}")
    return number / 100 if is_percentage else number


def read_rules(stored: Iterable[dict[str, Any]]) -> tuple[Rule, ...]:
    """From the JSON of `spec.ToleranceRule`, as a run stores it."""
    rules = []
    for rule in stored:
        if rule["ignore"]:
            rules.append(Rule(rule["pattern"], None))
        else:
            rules.append(Rule(rule["pattern"], Tolerance(rule["rtol"], rule["atol"])))
    return tuple(rules)
