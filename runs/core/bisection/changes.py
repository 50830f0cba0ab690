"""All that went into two runs differently, as a list of changes that can be made one by one."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from runs.core import yaml_tree
from runs.core.bisection import edits
from runs.core.bisection.edits import Edit
from runs.core.comparison import patch
from runs.core.comparison.patch import FileChange, Read
from runs.core.problems import Invalid
from workers.protocol.file_times import FileTimes
from workers.protocol.files import Entry

Kind = Literal["param", "code", "workflow", "input"]
What = Literal["param", "seed", "text", "directory", "source", "file", "mode", "lines", "task", "alias"]

# Beyond these a file changes as a whole.
LARGEST_SPLIT = 4 * 1024**2  # both of its versions
SPLIT_BUDGET = 64 * 1024**2  # all files
MOST_EDITS = 2000  # of one file
MOST_PARSED_EDITS = 200  # of the workflow, to find those of defaults
MOST_CHANGES = 20_000
_SHOWN_LINES = 40
_SHOWN_WIDTH = 400


@dataclass
class Tree:
    """One source of a run."""

    record: dict[str, Any]  # as the run stores it
    entries: list[Entry]
    times: FileTimes | None = None


@dataclass
class Ingredients:
    """What went into one run."""

    text: str
    file: str = "workflow.yaml"
    directory: str = ""
    params: Mapping[str, str] = field(default_factory=dict)
    seed: str = "0"
    trees: Mapping[str, Tree] = field(default_factory=dict)  # by name; units start in the first
    aliases: Mapping[str, int] = field(default_factory=dict)  # the run that each name in a `from_run` meant

    @property
    def workflow_path(self) -> str:
        return posixpath.join(self.directory, posixpath.basename(self.file))


@dataclass
class Change:
    """Bisections store these as JSON, so a field is never renamed or dropped, and a new one has a default."""

    kind: Kind
    what: What
    name: str  # the parameter, the task, or the file's path as a patch gives it
    label: str  # for people: "fvSchemes:23", "dt (0.1 → 0.2)"
    source: str = ""
    old: Entry | None = None  # the file
    new: Entry | None = None
    edits: list[Edit] = field(default_factory=list)  # of the file, or else of the workflow's text
    removed: list[str] = field(default_factory=list)  # the first lines or the value, to be shown
    added: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        change = cls(**data)
        change.edits = [Edit(*edit) for edit in change.edits]
        return change

    @property
    def line(self) -> int | None:
        """Its first, in the second run's version."""
        return self.edits[0].new_start + 1 if self.edits else None


def between(a: Ingredients, b: Ingredients, read: Read, *, with_seed: bool = True) -> list[Change]:
    """Related changes are neighbours: parameters, the workflow, and then each file from top to bottom."""
    params = {
        name: _value_change("param", name, value, b.params[name])
        for name, value in a.params.items()
        if b.params.get(name, value) != value
    }
    found = list(params.values())
    if with_seed and a.seed != b.seed:
        found.append(_value_change("seed", "seed", a.seed, b.seed))
    for name, run in a.aliases.items():
        if b.aliases.get(name, run) != run:
            found.append(Change("input", "alias", name, f"{name} (run {run} → run {b.aliases[name]})"))
    found += _workflow_changes(a, b, params)
    found += _change_of_start(a, b)
    found += _source_changes(a, b, read)
    if len(found) > MOST_CHANGES:
        raise Invalid(
            f"The runs differ by {len(found):,} changes, and at most {MOST_CHANGES:,} are searched."
        )
    return found


def input_change(task: str) -> Change:
    """The outputs of a task that can't be run again, and so come from one run or the other."""
    return Change("input", "task", task, f"the outputs of {task}")


def _value_change(what: What, name: str, old: str, new: str) -> Change:
    label = f"{name} ({old[:40]} → {new[:40]})"
    return Change("param", what, name, label, removed=[old], added=[new])


def _change_of_start(a: Ingredients, b: Ingredients) -> Iterator[Change]:
    """Units start in a folder of the first source."""
    before = a.directory or "."
    after = b.directory or "."
    if a.trees and b.trees and next(iter(paired_sources(a, b))) != next(iter(b.trees)):
        before = f"{next(iter(a.trees))}/{a.directory}"
        after = f"{next(iter(b.trees))}/{b.directory}"
    if before != after:
        yield Change("workflow", "directory", b.workflow_path, f"the starting folder ({before} → {after})")


def _workflow_changes(a: Ingredients, b: Ingredients, params: dict[str, Change]) -> Iterator[Change]:
    before = patch.raw(a.text)
    after = patch.raw(b.text)
    found = edits.between(before, after)
    original = plain_workflow(a.text)
    old_lines = edits.lines_of(before)
    new_lines = edits.lines_of(after)
    for edit in found:
        # An edit of a default is that parameter's change, and not a second one.
        owners = []
        if params and len(found) <= MOST_PARSED_EDITS:
            edited = plain_workflow(edits.applied(before, after, [edit]).decode(errors="surrogateescape"))
            owners = [params[name] for name in _edited_defaults(original, edited) if name in params]
        for owner in owners:
            owner.edits.append(edit)
        if not owners:
            change = Change("workflow", "text", b.workflow_path, "")
            yield _with_lines(change, edit, old_lines, new_lines)


def plain_workflow(text: str) -> dict[str, Any]:
    """Its keys and values, unchecked. Empty where it isn't YAML."""
    try:
        root, _ = yaml_tree.compose(text)
    except Invalid:
        return {}
    plain = _plain(root)
    return plain if isinstance(plain, dict) else {}


def _plain(node: yaml_tree.Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_plain(child) for child in node.value]
    return node.value


def _edited_defaults(original: dict[str, Any], edited: dict[str, Any]) -> list[str]:
    """None, if anything else was edited as well."""
    old = original.get("params")
    new = edited.get("params")
    if not (isinstance(old, dict) and isinstance(new, dict)) or old.keys() != new.keys():
        return []
    if original | {"params": new} != edited:
        return []
    return [name for name in old if old[name] != new[name]]


def paired_sources(a: Ingredients, b: Ingredients) -> dict[str, tuple[Tree | None, Tree | None]]:
    """By name, but the first sources are partners whatever they are called, unless one has moved down."""
    before = dict(a.trees)
    if before and b.trees:
        first_a = next(iter(before))
        first_b = next(iter(b.trees))
        if first_a not in b.trees and first_b not in before:
            before = {first_b: before.pop(first_a)} | before
    return {name: (before.get(name), b.trees.get(name)) for name in {**before, **b.trees}}


def workflow_file(a: Ingredients, b: Ingredients, read: Read) -> str | None:
    """The path of the first source's file that is the workflow in both runs, so that they change as one."""
    if a.workflow_path != b.workflow_path or a.text == b.text or any(_change_of_start(a, b)):
        return None
    for side in (a, b):
        tree = next(iter(side.trees.values()), None)
        entry = (
            next((one for one in tree.entries if one["path"] == side.workflow_path), None) if tree else None
        )
        if not entry or "link" in entry or read(entry["sha256"]) != patch.raw(side.text):
            return None
    return a.workflow_path


def _source_changes(a: Ingredients, b: Ingredients, read: Read) -> Iterator[Change]:
    pairs = paired_sources(a, b)
    workflow = workflow_file(a, b, read)
    budget = SPLIT_BUDGET
    for position, (source, (before, after)) in enumerate(pairs.items()):
        if not (before and after):
            label = f"the source {source} ({'added' if after else 'removed'})"
            yield Change("code", "source", source, label, source)
            continue
        for file in patch.changes(before.entries, after.entries, read):
            if position == 0 and file.path == workflow:
                continue
            name = f"{source}/{file.path}" if len(pairs) > 1 else file.path
            may_split = file.size <= min(LARGEST_SPLIT, budget)
            if may_split:
                budget -= file.size
            yield from _file_changes(file, source, name, may_split)


def _file_changes(file: FileChange, source: str, name: str, may_split: bool) -> Iterator[Change]:
    def change(what: What, label: str = "") -> Change:
        return Change("code", what, name, label, source, file.old, file.new)

    old = file.old
    new = file.new
    if old and file.status == "renamed":
        yield change("file", f"{name} (renamed from {old['path']})")
        return
    if not (old and new) or "link" in old or "link" in new:
        yield change("file", f"{name} ({file.status})")
        return
    if old.get("executable") != new.get("executable"):
        yield change("mode", f"{name} ({'now' if new.get('executable') else 'no longer'} executable)")
    if file.same_content:
        return
    found: Sequence[Edit] = ()
    if may_split and not file.is_binary:
        found = edits.between(*file.contents)
    if not 0 < len(found) <= MOST_EDITS:
        yield change("file", f"{name} (changed)")
        return
    before, after = map(edits.lines_of, file.contents)
    for edit in found:
        yield _with_lines(change("lines"), edit, before, after)


def _with_lines(change: Change, edit: Edit, before: list[bytes], after: list[bytes]) -> Change:
    change.edits = [edit]
    change.label = f"{change.name}:{edit.new_start + 1}"
    if edit.new_end - edit.new_start > 1:
        change.label += f"–{edit.new_end}"
    change.removed = _shown(before[edit.old_start : edit.old_end])
    change.added = _shown(after[edit.new_start : edit.new_end])
    return change


def _shown(lines: list[bytes]) -> list[str]:
    return [line[:_SHOWN_WIDTH].decode(errors="replace").rstrip("\r\n") for line in lines[:_SHOWN_LINES]]
