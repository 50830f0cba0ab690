"""From a workflow on the user's disk to the body of a submission."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from runs.core import notes, problems, yaml_tree
from simweb.client.errors import Invalid
from simweb.client.records import Document
from simweb.client.snapshot import git
from simweb.client.snapshot.selection import select
from simweb.client.snapshot.tree import Tree, scan
from simweb.client.snapshot.upload import upload, upload_times
from simweb.client.transport import Transport

Folder = str | os.PathLike[str]
Workflow = Folder | Mapping[str, Any]
# None is the default source alone, and an empty mapping is no source at all.
Sources = Folder | Mapping[str, Folder] | None

DEFAULT_SOURCE = "source"


class WorkflowText(NamedTuple):
    text: str
    file: str = ""  # if it has one, in a folder of code


@dataclass(frozen=True)
class Draft:
    """A workflow and the places of its code, before anything is uploaded."""

    text: str
    file: str
    roots: dict[str, Path]  # each source's folder, by name; units start in the first
    directory: str  # the workflow's folder within that one

    def scan(self, name: str, limits: Mapping[str, int] | None = None, progress: bool | None = False) -> Tree:
        include = yaml_tree.includes(self.text) if name == next(iter(self.roots)) else []
        return scan(select(self.roots[name], include, self.directory), limits, progress)

    def upload(self, server: Transport, progress: bool | None = False) -> Document:
        """The fields of a submission that stand for the workflow and its code."""
        me = server.get("me/") if self.roots else {}
        limits = me.get("limits", {})
        sources = []
        for name, root in self.roots.items():
            tree = self.scan(name, limits, progress)
            snapshot = upload(server, tree, limits.get("upload"), progress)
            source = {"name": name, "snapshot": snapshot, "folder": str(root)}
            if not me["read_only"]:  # such a token may validate a tree that the server has
                source["times"] = upload_times(server, tree)
            sources.append(source | tree.provenance())
        return {"workflow": self.text, "file": self.file, "sources": sources, "directory": self.directory}


def draft(workflow: Workflow, sources: Sources = None) -> Draft:
    return draft_of(read_workflow(workflow), sources)


def draft_of(written: WorkflowText, sources: Sources = None) -> Draft:
    text, file = written
    folder = Path(file).absolute().parent.resolve() if file else Path.cwd()
    roots = _roots(folder, sources, has_file=bool(file))
    first = next(iter(roots.values()), None)
    directory = ""
    if first and folder != first and folder.is_relative_to(first):
        directory = str(folder.relative_to(first))
    return Draft(text, os.path.basename(file) or "workflow.yaml", roots, directory)


def read_workflow(workflow: Workflow) -> WorkflowText:
    """A string of several lines is the text itself."""
    try:
        if isinstance(workflow, Mapping):
            return WorkflowText(yaml_tree.dump(_plain(workflow)))
        if isinstance(workflow, str) and re.search(r"\n|^\s*\{|tasks:", workflow):
            return WorkflowText(workflow)
        file = os.path.expanduser(workflow)
        text = yaml_tree.decode(Path(file).read_bytes(), file)
        # /dev/stdin and the like lie in no folder of code.
        if os.path.dirname(file) in ("/dev", "/dev/fd", "/proc/self/fd"):
            return WorkflowText(text)
        return WorkflowText(text, file)
    except problems.Invalid as error:
        raise refusal(error) from None
    except OSError as error:
        raise Invalid(f"Can't read the workflow file {workflow}: {error.strerror}.") from None


def check_locally(submission: Draft, params: Mapping[str, object] | None) -> Document:
    """What `validate/` answers, less what only a server knows: its profiles, plugins and limits."""
    from runs.core import workflow
    from runs.core.source_notes import find_suspects, source_notes
    from runs.core.sweeps.stages import Outline

    tree = submission.scan(next(iter(submission.roots))) if submission.roots else None

    def read(path: str) -> bytes:
        return Path(tree.location(path)).read_bytes() if tree else b""

    found: list[notes.Note] = []
    if tree:
        tree.times()  # which settles whether an ignored folder is left out
        suspects = find_suspects(list(tree.entries.values()), lambda entry: read(entry["path"]))
        found += source_notes(suspects, tree.selection.left_out)
    context = workflow.Context(
        sources=tuple(submission.roots),
        directory=submission.directory,
        folder=str(tree.selection.root) if tree else "",
        files=tree.entries if tree else (),
        read=read,
        left_out=tree.selection.left_out if tree else {},
    )
    try:
        parsed = workflow.parse(
            submission.text, file=submission.file, overrides=texts(params), context=context
        )
        units = Outline(parsed.tasks, lambda table: read(table.path), context.max_units).sizes
    except problems.Invalid as error:
        raise refusal(error) from None
    tasks = [{"id": task.id, "units": units[task.id], "depends_on": task.depends_on} for task in parsed.tasks]
    outline = {"name": parsed.name, "params": parsed.params, "tasks": tasks}
    return {"valid": True} | outline | {"notes": notes.as_documents([*found, *parsed.notes])}


def texts(params: Mapping[str, object] | None) -> dict[str, str]:
    """Parameters are text. What isn't a string is spelled as JSON spells it."""
    plain = _plain(params or {})
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in plain.items()}


def refusal(error: problems.Invalid) -> Invalid:
    return Invalid(str(error), map(vars, error.problems))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and pandas's arrays and scalars
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return str(value)


def _roots(folder: Path, sources: Sources, has_file: bool) -> dict[str, Path]:
    """The sources by name. Units start in the first."""
    if sources is not None and not isinstance(sources, Mapping):
        sources = {DEFAULT_SOURCE: sources}
    roots = {name: Path(place).expanduser().resolve() for name, place in (sources or {}).items()}
    for name, root in roots.items():
        if not root.is_dir():
            raise Invalid(f'The source "{name}" is {root}, which is not a folder.')
    if DEFAULT_SOURCE in roots:
        return {DEFAULT_SOURCE: roots[DEFAULT_SOURCE]} | roots
    for name, root in roots.items():
        if folder.is_relative_to(root):
            return {name: root} | roots
    # No source that was named holds the workflow, so its own working tree is added.
    default = git.top_level(folder) or folder
    # Nobody who types a command in their home folder means to publish all of it.
    too_much = not has_file and default in (Path.home().resolve(), Path("/"), Path("/tmp").resolve())
    if sources == {} or too_much:
        return roots
    return {DEFAULT_SOURCE: default} | roots
