"""What can be done in the graph. Each edit changes the workflow's values, and the document follows."""

import re
from collections.abc import Collection
from itertools import count
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from runs.core.editing import links, typed
from runs.core.editing.document import Document
from runs.core.editing.links import Link, Task, items, mapping, text
from runs.core.editing.places import Value, is_null
from runs.core.names import BUILT_IN
from runs.core.problems import Invalid
from runs.core.workflow import schema

_FIRST_IDS = {"run": "command", "shell": "script", "call": "function"}
Path = Annotated[list[str], Field(min_length=1, max_length=10)]


class Edited(NamedTuple):
    document: Document
    task: str  # the key of the task to select; empty for the workflow itself


class _Edit(BaseModel):
    model_config = ConfigDict(defer_build=True)

    task: str = ""  # a key of `links.tasks`; empty for the workflow itself

    def subject(self, workflow: dict[str, Value]) -> Task:
        return _task(workflow, self.task) if self.task else workflow


class Add(_Edit):
    do: Literal["add"] = "add"
    command: Literal["run", "shell", "call", "type"]
    type: str = ""

    def apply(self, document: Document) -> Edited:
        workflow = document.values()
        if is_null(workflow.get("tasks")):
            workflow["tasks"] = []
        if not isinstance(workflow["tasks"], list):
            raise Invalid('"tasks" must be a list. Mend that in the YAML first.')
        stem = _FIRST_IDS.get(self.command) or re.sub(r"^[^a-z]+|[^a-z0-9_-]", "", self.type.lower())
        name = _unused(stem or "task", [text(task.get("id")) for task in links.tasks(workflow).values()])
        workflow["tasks"].append({"id": name, self.command: self.type})
        return Edited(document.rewritten(workflow), name)


class Delete(_Edit):
    do: Literal["delete"] = "delete"

    def apply(self, document: Document) -> Edited:
        workflow = document.values()
        doomed = _task(workflow, self.task)
        # What reads its table or its results stays, and is shown as a problem: there is no safe guess.
        for key, waits in links.links(workflow).items():
            for link in waits:
                if key != self.task and link.source == self.task and link.kind in ("inputs", "after"):
                    _unlink(_task(workflow, key), link)
        document = document.rewritten(workflow)
        workflow["tasks"] = [task for task in workflow["tasks"] if task is not doomed]
        return Edited(document.rewritten(workflow), "")


class Connect(_Edit):
    do: Literal["connect"] = "connect"
    source: str
    input: str = ""  # default: a new one, named after the source
    folder: str = ""  # of the source's outputs; default: all of them
    only_order: bool = False

    def apply(self, document: Document) -> Edited:
        workflow = document.values()
        task = _task(workflow, self.task)
        if text(_task(workflow, self.source).get("id")) != self.source:
            raise Invalid("Give that task an id of its own first.")
        waits = links.links(workflow)
        if chain := links.chain(waits, self.source, self.task):
            raise Invalid(f"That would make a cycle: {' → '.join([*chain, self.task])}.")
        kinds = {link.kind for link in waits[self.task] if link.source == self.source}
        if self.only_order and kinds - {"previous"}:
            raise Invalid(f"{self.task} already waits for {self.source}.")
        if self.only_order:
            task["after"] = [*items(task.get("after")), self.source]
        elif "inputs" in kinds and not (self.input or self.folder):
            raise Invalid(f"{self.task} already reads {self.source}.")
        else:
            taken = [*mapping(task.get("inputs")), *BUILT_IN]
            name = self.input or _unused(re.sub(r"\W", "_", self.folder or self.source), taken)
            _put(task, ["inputs", name], f"{self.source}.{self.folder}" if self.folder else self.source)
        return Edited(document.rewritten(workflow), self.task)


class Disconnect(_Edit):
    do: Literal["disconnect"] = "disconnect"
    link: Link

    def apply(self, document: Document) -> Edited:
        workflow = document.values()
        task = _task(workflow, self.task)
        if self.link.kind == "when":
            raise Invalid(f'The "when" of {self.task} reads {self.link.source}. Change it in the form.')
        if self.link in links.links(workflow)[self.task]:
            _unlink(task, self.link)
        return Edited(document.rewritten(workflow), self.task)


class Set(_Edit):
    do: Literal["set"] = "set"
    path: Path
    text: str
    kind: typed.Kind = "text"
    stays: bool = False  # when its field is emptied, as a named entry and a command do
    is_new: bool = False  # a named entry, which must not replace one of that name

    def apply(self, document: Document) -> Edited:
        workflow = document.values()
        subject = self.subject(workflow)
        old = _get(subject, self.path)
        if self.is_new and not self.path[-1]:
            raise Invalid("It needs a name.")
        if self.is_new and old is not None:
            raise Invalid(f'There is a "{self.path[-1]}" already.')
        if self.task and self.path == ["id"]:
            return self._set_id(document, workflow)
        is_blank = is_null(old) or old == ""
        if self.text or (self.stays and (old is None or not is_blank)):
            _put(subject, self.path, typed.meant(self.text, self.kind, old))
        elif not is_blank:
            _drop(subject, self.path)
        return Edited(document.rewritten(workflow), self.task)

    def _set_id(self, document: Document, workflow: dict[str, Value]) -> Edited:
        task = _task(workflow, self.task)
        old = text(task.get("id"))
        new = self.text.strip()
        if new == old:
            return Edited(document, self.task)
        if not re.fullmatch(schema.TASK_ID, new):
            raise Invalid("An id has lower-case letters, digits, _ and -, with a letter first.")
        if any(text(other.get("id")) == new for other in links.tasks(workflow).values()):
            raise Invalid(f'There is a task "{new}" already.')
        if old == self.task:
            links.follow_rename(workflow, old, new)
        if old and not is_null(earlier := task.get("from_run")):
            # It stood for the earlier run's task of its own id, and must go on doing so.
            task["from_run"] = earlier if isinstance(earlier, dict) else {"run": earlier}
            task["from_run"].setdefault("task", old)
        task["id"] = new
        return Edited(document.rewritten(workflow), new)


class Rename(_Edit):
    """Of a named entry, such as an input or an axis."""

    do: Literal["rename"] = "rename"
    path: Path
    text: str

    def apply(self, document: Document) -> Edited:
        workflow = document.values()
        *above, old = self.path
        holder = mapping(_get(self.subject(workflow), above))
        new = self.text.strip()
        if old not in holder:
            raise Invalid(f'There is no "{old}" any more.')
        if not new:
            raise Invalid("It needs a name.")
        if new != old and new in holder:
            raise Invalid(f'There is a "{new}" already.')
        links.rename_key(holder, old, new)
        return Edited(document.rewritten(workflow), self.task)


class Remove(_Edit):
    do: Literal["remove"] = "remove"
    path: Path

    def apply(self, document: Document) -> Edited:
        workflow = document.values()
        _drop(self.subject(workflow), self.path)
        return Edited(document.rewritten(workflow), self.task)


Edit = Annotated[Add | Delete | Connect | Disconnect | Set | Rename | Remove, Field(discriminator="do")]


def _task(workflow: dict[str, Value], key: str) -> Task:
    task = links.tasks(workflow).get(key)
    if task is None:
        raise Invalid(f'There is no task "{key}" any more.')
    return task


def _unused(stem: str, taken: Collection[str]) -> str:
    names = (f"{stem}{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in taken)


def _unlink(task: Task, link: Link) -> None:
    if link.kind in ("inputs", "previous"):
        _drop(task, ["inputs", link.name])
    elif link.kind != "after":
        _drop(task, ["sweep", link.kind])
    elif others := [name for name in items(task["after"]) if text(name) != link.source]:
        task["after"] = others
    else:
        del task["after"]


def _get(holder: Any, path: list[str]) -> Value:
    for key in path:
        holder = mapping(holder).get(key)
    return holder


def _put(holder: dict[str, Value], path: list[str], value: Value) -> None:
    for key in path[:-1]:
        if is_null(holder.get(key)):
            holder[key] = {}
        holder = holder[key]
        if not isinstance(holder, dict):
            raise Invalid(f'"{key}" must be a mapping. Mend that in the YAML first.')
    holder[path[-1]] = value


def _drop(subject: dict[str, Value], path: list[str]) -> None:
    """With the mappings that this leaves empty. A named result stays, as its form is still on show."""
    *above, key = path
    holder = mapping(_get(subject, above))
    if holder.pop(key, None) is not None and above and not holder and above[:-1] != ["results"]:
        _drop(subject, above)
