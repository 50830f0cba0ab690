"""An expression that has been read: the names that it uses, and its value."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from runs.core.expressions.evaluation import Evaluation
from runs.core.expressions.operations import CONSTANTS
from runs.core.expressions.syntax import Node, name_of, tree_of
from runs.core.expressions.values import ExpressionError, Operand
from runs.core.summaries import leaves
from runs.core.wording import listed, quoted, suggestion
from workers.protocol import placeholders

Values = Mapping[str, Any]
_COMPUTE_NO_TRUTH = ("number", "text", "sum", "product", "signed", "power")


@dataclass(frozen=True)
class Expression:
    text: str
    names: tuple[str, ...]  # as "n" or "fit.error", in the order written; `pi` is among them if it is used
    tree: Node = field(repr=False, compare=False)

    @property
    def tasks(self) -> list[str]:
        """The TASK of each TASK.KEY, or else the parameter of a part such as `mesh.nx`."""
        return list(dict.fromkeys(name.partition(".")[0] for name in self.names if "." in name))

    def with_parts(self, params: Mapping[str, str]) -> dict[str, str]:
        """The parameters, and those parts of lists and maps among them that it names."""
        found = dict(params)
        for name in self.names:
            with suppress(KeyError):
                found[name] = placeholders.value_of(name, params)
        return found

    def check(self, params: Collection[str], tasks: Collection[str] = ()) -> None:
        """Refuses a name that is neither one of `params`, nor TASK.KEY for one of `tasks`."""
        for name in self.names:
            if name in params or name in CONSTANTS:
                continue
            task, dot, _ = name.partition(".")
            if dot and task not in tasks:
                raise ExpressionError(_unknown_task(name, tasks))
            if not dot and name in tasks:
                raise ExpressionError(f'"{name}" is a task; name one of its results, as {name}.KEY')
            if not dot:
                hint = suggestion(name, [*params, "true", "false"] if name.istitle() else params)
                raise ExpressionError(f"unknown name {quoted(name)}{hint}")

    def check_is_condition(self) -> None:
        if self.tree.data in _COMPUTE_NO_TRUTH:
            raise ExpressionError(f'{quoted(self.text)} is never true or false; compare it, as in "x > 0"')

    def holds(self, values: Values) -> bool:
        return self._evaluate(values).truth()

    def as_parameter(self, values: Values) -> str:
        """Its value as text. A number is written in the fewest digits that give it back exactly."""
        result = self._evaluate(values)
        if isinstance(result.value, bool):
            return result.shown()
        if isinstance(result.value, str):
            return result.value
        number = result.number()
        if abs(number) == math.inf:
            raise result.refusal("a finite number")
        return repr(number)

    def account(self, values: Values) -> str:
        """What it read, for a message: "fit.error is 0.03 and tol is 0.1"."""
        read = [name for name in self.names if name in values]
        return listed(f"{name} is {Operand(values[name], name).shown()}" for name in read)

    def _evaluate(self, values: Values) -> Operand:
        return Evaluation(self.text, values).visit(self.tree)


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    text = text.strip()
    tree = tree_of(text)
    names = [name_of(node.children[0]) for node in tree.iter_subtrees_topdown() if node.data == "name"]
    return Expression(text, tuple(dict.fromkeys(names)), tree)


def result_values(summary: Mapping[str, Any] | None, task: str = "") -> dict[str, Any]:
    """A summary's values, under the names that expressions give them."""
    exact = dict(leaves(summary, f"{task}." if task else ""))
    # A dot within a key need not be escaped, unless a nested key has the same name.
    unescaped = {name.replace("\\.", "."): value for name, value in exact.items()}
    return unescaped | exact


def _unknown_task(name: str, tasks: Collection[str]) -> str:
    task = name.partition(".")[0]
    if not tasks:
        return f"unknown name {quoted(name)}; no task's results can be read here"
    if any(task.endswith(f"-{known}") for known in tasks):
        return f"unknown task {quoted(task)}; to subtract, put spaces around the minus"
    return f"unknown task {quoted(task)}{suggestion(task, tasks)}"
