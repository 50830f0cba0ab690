"""How two runs' sources and workflows differ."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runs.core.comparison import line_diff, patch
from runs.core.comparison.evidence import Code
from runs.core.comparison.patch import FileChange
from runs.core.wording import quoted, suggestion
from runs.errors import NotFound
from runs.models import Run
from runs.store import blobs, trees
from workers.protocol.files import Entry

# The bytes that are read for one reply. Files beyond that are named, but not opened.
PATCH_BUDGET = 128 * 1024**2
PAGE_BUDGET = 4 * 1024**2
# Beyond these, listing each version's files would take longer than the comparison.
MOST_VERSIONS = 12
MOST_COUNTED_FILES = 500


@dataclass
class CodeDiff:
    """With several sources, each one's paths begin with its name, as in a checkout."""

    baseline: Run
    other: Run
    source: str = ""

    @cached_property
    def files(self) -> list[FileChange]:
        before = {source["name"]: source["snapshot"] for source in self.baseline.sources}
        after = {source["name"]: source["snapshot"] for source in self.other.sources}
        if self.source:
            if self.source not in before | after:
                hint = suggestion(self.source, before | after)
                raise NotFound(f"Neither run has the source {quoted(self.source)}{hint}")
            return _changes(before.get(self.source), after.get(self.source))
        if len(before) < 2 and len(after) < 2:
            return _changes(next(iter(before.values()), None), next(iter(after.values()), None))
        changes = []
        for name in before | after:
            changes += _changes(before.get(name), after.get(name), f"{name}/")
        return changes

    def within(self, budget: int, files: list[FileChange] | None = None) -> Iterator[tuple[FileChange, bool]]:
        """Each file, and whether it may be read. Small ones come first in the budget."""
        files = self.files if files is None else files
        readable = set()
        for change in sorted(files, key=lambda change: change.size):
            budget -= change.size
            if budget >= 0:
                readable.add(change.path)
        return ((change, change.path in readable) for change in files)

    @cached_property
    def workflow(self) -> list[line_diff.Hunk]:
        """Empty too if one of the files already shows this change."""
        texts = patch.raw(self.baseline.text), patch.raw(self.other.text)
        name = posixpath.basename(self.other.file)
        named = [change for change in self.files if posixpath.basename(change.path) == name]
        if any(readable and change.contents == texts for change, readable in self.within(PAGE_BUDGET, named)):
            return []
        return line_diff.hunks(*texts)

    def brief(self) -> Code:
        counted = None
        if len(self.files) <= MOST_COUNTED_FILES and sum(change.size for change in self.files) <= PAGE_BUDGET:
            counted = line_diff.counts([hunk for change in self.files for hunk in change.hunks])
        elsewhere = self.baseline.directory != self.other.directory
        return Code([change.path for change in self.files], counted, bool(self.workflow) or elsewhere)

    def document(self, binary: bool) -> dict[str, Any]:
        files = list(self.within(PATCH_BUDGET))
        text = b"".join(
            patch.as_patch(change, binary=binary, readable=readable) for change, readable in files
        )
        return {
            "runs": [self.baseline.id, self.other.id],
            "files": [_file(change, readable) for change, readable in files],
            "patch": text.decode(errors="surrogateescape"),
            "complete": all(readable and (binary or not change.is_binary) for change, readable in files),
            "workflow": patch.as_text(self.workflow),
        }


def varying_files(runs: Sequence[Run]) -> list[str]:
    """The files in which the runs' code differs. Empty too where there are many versions of it."""
    versions = {tuple(source["snapshot"] for source in run.sources): run for run in runs}
    if len(versions) > MOST_VERSIONS:
        return []
    first, *others = versions.values()
    return sorted({change.path for other in others for change in CodeDiff(first, other).files})


def _changes(before: str | None, after: str | None, prefix: str = "") -> list[FileChange]:
    def listed(tree: str | None) -> Iterator[Entry]:
        for entry in trees.entries(tree) if tree else ():
            entry["path"] = prefix + entry["path"]
            yield entry

    return [] if before == after else patch.changes(listed(before), listed(after), blobs.read)


def _file(change: FileChange, readable: bool) -> dict[str, Any]:
    binary = change.is_binary if readable else None
    added, removed = line_diff.counts(change.hunks) if binary is False else (None, None)
    return {
        "path": change.path,
        "status": change.status,
        "old_path": change.old and change.old["path"],
        "old_mode": change.modes[0],
        "mode": change.modes[1],
        "binary": binary,
        "lines_added": added,
        "lines_removed": removed,
    }
