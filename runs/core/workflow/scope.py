"""The placeholders that a task may use."""

from collections.abc import Collection
from dataclasses import dataclass, field

from runs.core.derivation import missing
from runs.core.names import name_problem
from runs.core.wording import listed, quoted, suggestion
from runs.core.workflow.reader import Reader, line_at, no_such_part
from runs.core.yaml_tree import Node
from workers.protocol import placeholders


@dataclass(frozen=True)
class Swept:
    """What is known of a sweep's points before anything runs."""

    names: Collection[str] = ()
    open: bool = False  # a table that can't be read yet may bring any name
    examples: list[dict[str, str]] = field(default_factory=list)

    def may_hold(self, name: str) -> bool:
        return name in self.names or (self.open and not name_problem(name))


@dataclass(frozen=True)
class Scope:
    reader: Reader
    names: Collection[str]
    swept: Swept
    used: set[str] = field(default_factory=set)  # the placeholders in all that it has checked

    def check(self, node: Node, file: str = "") -> None:
        text = str(node.value)
        self.used.update(placeholders.names(text))
        for start, _, name in placeholders.spans(text):
            if name is None or name in self.names or self.swept.may_hold(name):
                continue
            whole = placeholders.whole_of(name)
            if whole in self.swept.names or whole in self.reader.params:
                problem = self._problem_with_part(name, whole)
            else:
                problem = f"unknown placeholder {quoted('{{ ' + name + ' }}')}{self._hint(name)}"
            if problem:
                self.reader.refuse(line_at(node, start), problem, file)

    def _problem_with_part(self, name: str, whole: str) -> str:
        for params in self.swept.examples if whole in self.swept.names else [self.reader.params]:
            try:
                placeholders.value_of(name, params)
            except KeyError:
                return no_such_part(name, params)
        return ""

    def text(self, node: Node, what: str) -> str:
        if text := self.reader.text(node, what):
            self.check(node)
        return text

    def _hint(self, name: str) -> str:
        if not name.replace(".", "_").replace("-", "_").isidentifier():
            return (
                '; a placeholder is a name, with no expressions; write {{ "{{" }} for the braces themselves'
            )
        valid = [*self.swept.names, *self.names]
        if name in self.reader.formulas:
            lacking = listed(missing(self.reader.formulas[name].expression, valid))
            return f"; it is derived from {lacking}, which this task lacks" if lacking else ""
        last = name.rpartition(".")[2]
        same = [other for other in valid if other.rpartition(".")[2] == last]
        return f'; did you mean "{same[0]}"?' if same else suggestion(name, valid)
