"""The files that were edited in a rerun's form: the sources that they make, and the patch of them."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runs.bodies import Body, Text
from runs.core import secret_files, source_edits
from runs.core.comparison import patch
from runs.core.comparison.patch import FileChange
from runs.core.problems import Invalid
from runs.core.source_edits import Spelling
from runs.models import Run
from runs.pages.code import files
from runs.store import blobs, trees
from workers.protocol.files import Entry, is_inside

MOST_EDITED = 100


class Edit(Body):
    base: str  # the hash of the content that was edited; empty for a new file
    text: Text | None  # None removes the file


def in_form(form: Mapping[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """`chosen` has a submission's `sources` and `directory`. Gives the same, with the edits made."""
    if not (edits := _read(form.get("edits", ""))):
        return chosen
    file = posixpath.basename(form.get("file") or "workflow.yaml")
    workflow_path = posixpath.normpath(posixpath.join(chosen.get("directory") or "", file))
    return chosen | {"sources": _applied(chosen.get("sources", []), edits, workflow_path)}


def _read(field: str) -> dict[str, Edit]:
    try:
        edits = TypeAdapter(dict[Text, Edit]).validate_json(field or "{}")
    except ValidationError as error:
        raise Invalid(f"The edited files can't be read: {error.errors()[0]['msg']}.") from None
    if len(edits) > MOST_EDITED:
        raise Invalid(f"At most {MOST_EDITED} files can be edited here. Upload the folder instead.")
    return edits


def _applied(
    sources: files.Sources, edits: Mapping[str, Edit], workflow_path: str
) -> list[Mapping[str, Any]]:
    """`workflow_path` is within the first source."""
    waiting = dict(edits)
    edited = []
    for source in sources:
        prefix = files.prefix_of(sources, source["name"])
        own = {path.removeprefix(prefix): waiting.pop(path) for path in edits if path.startswith(prefix)}
        if source is sources[0] and workflow_path in own:
            raise Invalid(f"{workflow_path} is the workflow, so edit it under Workflow; undo this edit")
        edited.append(_edited(source, own) if own else source)
    if waiting:
        raise Invalid(
            f"{next(iter(waiting))} was edited, but lies in none of the chosen sources; undo that edit"
        )
    return edited


def _edited(source: Mapping[str, Any], edits: Mapping[str, Edit]) -> dict[str, Any]:
    if not trees.claim_snapshot(source["snapshot"]):
        raise Invalid("The server no longer has the snapshot that was edited; upload it again.")
    before = files.in_snapshot(source["snapshot"])
    entries = dict(before)
    for path, edit in edits.items():
        old = entries.pop(path, None)
        _check(path, old, edit)
        if edit.text is not None:
            entries[path] = _stored(path, old, edit.text)
    after = dict(sorted(entries.items()))
    trees.require_valid(list(after.values()))
    snapshot = trees.save_snapshot(list(after.values()))
    original = files.in_snapshot(source_edits.origin_of(source)["snapshot"])
    record = source_edits.record_after(source, original, after) | {"snapshot": snapshot.id}
    record["left_out"] = [item for item in source.get("left_out", ()) if item["path"] not in after]
    if source.get("times"):
        times = trees.file_times(source["times"], list(before.values()))
        record["times"] = blobs.put([source_edits.times_after(times, before, after).encode()])[0]
    return record


def _check(path: str, old: Entry | None, edit: Edit) -> None:
    if not is_inside(path) or ".git" in path.split("/"):
        raise Invalid(f'"{path}" can\'t be a file of the source; give a path such as src/solve.py')
    if old and not edit.base:
        raise Invalid(f"{path} was added as a new file, but the chosen source has one; undo that edit")
    if edit.base and (not old or old.get("sha256") != edit.base):
        raise Invalid(
            f"{path} was edited from a version that the chosen source doesn't have; "
            "choose the earlier source again, or undo that edit"
        )
    if not old and secret_files.NAME.search(path):
        raise Invalid(f"{path} looks like a secret, and everyone can read a snapshot; use the task's secrets")


def _stored(path: str, old: Entry | None, text: str) -> Entry:
    spelling = Spelling()
    executable = text.startswith("#!")
    if old:
        source_edits.check_size(path, old["size"])
        spelling = source_edits.editable(path, blobs.read(old["sha256"]))[1]
        executable = old["executable"]
    content = spelling.encode(path, text)
    source_edits.check_size(path, len(content))
    sha256, size = blobs.put([content])
    return Entry(path=path, sha256=sha256, size=size, executable=executable)


def changes(run: Run) -> list[FileChange]:
    """From the working trees that were last submitted to what this run ran, if any file was edited here."""
    if not any(source.get("edited_from") for source in run.sources):
        return []
    before: dict[str, Entry] = {}
    after: dict[str, Entry] = {}
    for source in run.sources:
        prefix = files.prefix_of(run.sources, source["name"])
        origin = source_edits.origin_of(source)
        for tree, snapshot in ((before, origin["snapshot"]), (after, source["snapshot"])):
            for path, entry in files.in_snapshot(snapshot).items():
                tree[prefix + path] = entry | {"path": prefix + path}
    found = patch.changes(before.values(), after.values(), blobs.read)
    if workflow := _change_of_workflow(run, after.get(files.workflow_file(run))):
        found.append(workflow)
    return found


def _change_of_workflow(run: Run, file: Entry | None) -> FileChange | None:
    """A run's workflow is stored by itself, and the snapshot keeps the file as it was."""
    if not file or "link" in file or file["size"] > source_edits.LARGEST_EDITED:
        return None
    old = blobs.read(file["sha256"])
    new = patch.raw(run.text)
    with suppress(Invalid):
        spelling = source_edits.editable(file["path"], old)[1]
        new = spelling.encode(file["path"], run.text.replace("\r\n", "\n").removeprefix("\ufeff"))
    if new == old:
        return None
    contents = {file["sha256"]: old, "submitted": new}
    return FileChange(file, file | {"sha256": "submitted", "size": len(new)}, contents.__getitem__)
