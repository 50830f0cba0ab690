"""The placeholders that a task may use."""

from collections.abc import Collection
from dataclasses import dataclass, field

from runs.core.names import name_problem
from runs.core.wording import quoted, suggestion
from runs.core.workflow.reader import Reader, line_at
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
            if name is not None and name not in self.names and not self.swept.may_hold(name):
                message = f"unknown placeholder {quoted('{{ ' + name + ' }}')}{self._hint(name)}"
                self.reader.refuse(line_at(node, start), message, file)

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
        last = name.rpartition(".")[2]
        same = [other for other in valid if other.rpartition(".")[2] == last]
        return f'; did you mean "{same[0]}"?' if same else suggestion(name, valid)
