"""The tasks of a workflow as it is written, mistakes and all, and the links between them."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from runs.core.editing.places import Value, is_null
from runs.core.names import PREVIOUS

Task = dict[str, Value]

# The TASK of an expression's TASK.KEY, unless that stands in quotes.
_IN_EXPRESSION = re.compile(r""""[^"]*"|'[^']*'|(?<![\w.`])([a-z][a-z0-9_-]*)(?=\.[^\W\d]|\.`)""")


class Link(NamedTuple):
    kind: str  # "inputs", "after", "each", "from" or "when"; or "previous", to the round before
    source: str
    name: str = ""  # an input's


def mapping(value: Value) -> dict[str, Value]:
    return value if isinstance(value, dict) else {}


def items(value: Value) -> list[Value]:
    """Where a list is expected, one value stands for a list of one."""
    if isinstance(value, list):
        return value
    return [] if is_null(value) else [value]


def text(value: Value) -> str:
    return str(value) if isinstance(value, str) and not is_null(value) else ""


def rename_key(holder: dict[str, Value], old: str, new: str) -> None:
    """The entry keeps its place, as the order of axes and of tolerances counts."""
    entries = {new if key == old else key: value for key, value in holder.items()}
    holder.clear()
    holder.update(entries)


def tasks(workflow: dict[str, Value]) -> dict[str, Task]:
    """By id. One whose id is missing or repeated goes by its place, as in #2."""
    written = workflow.get("tasks")
    found = [task for task in written if isinstance(task, dict)] if isinstance(written, list) else []
    ids = [text(task.get("id")) for task in found]
    counts = Counter(ids)
    keys = [name if name and counts[name] == 1 else f"#{number}" for number, name in enumerate(ids, 1)]
    return dict(zip(keys, found, strict=True))


def links(workflow: dict[str, Value]) -> dict[str, list[Link]]:
    """What each task waits for."""
    by_key = tasks(workflow)
    return {key: list(_links_of(task, "repeat" in workflow, by_key)) for key, task in by_key.items()}


def _links_of(task: Task, repeats: bool, by_key: dict[str, Task]) -> Iterator[Link]:
    for name, value in mapping(task.get("inputs")).items():
        source, _, rest = text(value).partition(".")
        if repeats and source == PREVIOUS and rest:
            yield Link("previous", rest.partition(".")[0], name)
        else:
            yield Link("inputs", source, name)
    sweep = mapping(task.get("sweep"))
    if source := text(sweep.get("each")):
        yield Link("each", source)
    if table := text(sweep.get("from")) or text(mapping(sweep.get("from")).get("path")):
        yield Link("from", table.partition("/")[0])
    for source in dict.fromkeys(map(text, items(task.get("after")))):
        yield Link("after", source)
    for source in dict.fromkeys(_IN_EXPRESSION.findall(text(task.get("when")))):
        if source in by_key:
            yield Link("when", source)


def chain(waits: dict[str, list[Link]], later: str, earlier: str) -> list[str]:
    """The tasks from `earlier` to `later`, if the later one waits for it in any way."""
    chains = {later: [later]}
    unvisited = [later]
    for key in unvisited:
        for link in waits.get(key, []):
            if link.kind != "previous" and link.source not in chains:
                chains[link.source] = [link.source, *chains[key]]
                unvisited.append(link.source)
    return chains.get(earlier, [])


def follow_rename(workflow: dict[str, Value], old: str, new: str) -> None:
    """Makes all that names the task `old` name `new`."""

    def swap(holder: Any, key: str | int, before: str = "") -> None:
        pattern = rf"\A({before}){re.escape(old)}(?=[./]|\Z)"
        if re.match(pattern, text(holder[key])):
            holder[key] = re.sub(pattern, lambda match: match[1] + new, holder[key])

    def swap_in_expression(holder: dict[str, Value], key: str) -> None:
        if text(holder.get(key)):
            holder[key] = _IN_EXPRESSION.sub(lambda match: new if match[1] == old else match[0], holder[key])

    for task in tasks(workflow).values():
        inputs = mapping(task.get("inputs"))
        for name in inputs:
            swap(inputs, name, rf"(?:{PREVIOUS}\.)?")
        sweep = mapping(task.get("sweep"))
        for holder, key in [(task, "after"), (sweep, "each"), (sweep, "from"), (sweep.get("from"), "path")]:
            if key in mapping(holder):
                swap(holder, key)
        after = items(task.get("after"))
        for index in range(len(after)):
            swap(after, index)
        swap_in_expression(task, "when")
    swap_in_expression(mapping(workflow.get("repeat")), "until")
    tolerances = mapping(workflow.get("tolerances"))
    for pattern in list(tolerances):
        renamed = new + pattern.removeprefix(old)
        names_it = pattern == old or pattern.startswith((f"{old}.", f"{old}/"))
        if names_it and renamed not in tolerances:
            rename_key(tolerances, pattern, renamed)
