"""The first run's ingredients, with some of the changes that lead to the second's."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from runs.core.bisection import changes as listing
from runs.core.bisection import edits
from runs.core.bisection.changes import Change, Ingredients, Tree
from runs.core.comparison import patch
from runs.core.comparison.patch import FileChange, Read
from workers.protocol.file_times import FileTimes, folders_of, parents
from workers.protocol.files import Entry

# Between files that are made to look edited. Some file systems keep times only to two seconds.
_STEP = 2 * 10**9


@dataclass
class Mixer:
    a: Ingredients
    b: Ingredients
    changes: Sequence[Change]
    read_stored: Read
    made: dict[str, bytes] = field(default_factory=dict)  # content that neither run has, by its hash

    def read(self, sha256: str) -> bytes:
        return self.made[sha256] if sha256 in self.made else self.read_stored(sha256)

    def mix(self, positions: Collection[int]) -> Ingredients:
        """Its trees may be impossible, as where one change makes a file of another's folder."""
        chosen = [self.changes[position] for position in sorted(positions)]
        whats = {change.what for change in chosen}
        text_edits = [edit for change in chosen if change.kind != "code" for edit in change.edits]
        text = edits.applied(patch.raw(self.a.text), patch.raw(self.b.text), text_edits)
        place = self.b if "directory" in whats else self.a
        mixed = Ingredients(
            text=text.decode(errors="surrogateescape"),
            file=place.file,
            directory=place.directory,
            seed=self.b.seed if "seed" in whats else self.a.seed,
        )
        mixed.params = self._params(mixed.text, {change.name for change in chosen if change.what == "param"})
        moved = {change.name: self.b.aliases[change.name] for change in chosen if change.what == "alias"}
        mixed.aliases = {**self.b.aliases, **self.a.aliases, **moved}
        trees = dict(self._trees(chosen, text))
        if "directory" in whats:
            trees = {name: trees[name] for name in self.b.trees if name in trees} | trees
        mixed.trees = trees
        return mixed

    def _params(self, text: str, changed: set[str]) -> dict[str, str]:
        """A parameter that only one run has comes and goes with the workflow's text."""
        declared = listing.plain_workflow(text).get("params")
        values = {**self.b.params, **self.a.params} | {name: self.b.params[name] for name in changed}
        return {
            name: value for name, value in values.items() if isinstance(declared, dict) and name in declared
        }

    @cached_property
    def _workflow_file(self) -> str | None:
        return listing.workflow_file(self.a, self.b, self.read_stored)

    def _trees(self, chosen: list[Change], workflow: bytes) -> Iterator[tuple[str, Tree]]:
        for position, (source, (before, after)) in enumerate(listing.paired_sources(self.a, self.b).items()):
            own = [change for change in chosen if change.source == source]
            if not (before and after):
                if tree := (after if own else before):
                    yield source, tree
                continue
            files = self._files(before, own)
            if position == 0 and (path := self._workflow_file):
                files[path] = self._with_content(files[path], workflow)
            entries = [files[path].copy() for path in sorted(files)]
            record = _record(before, after, source, entries)
            yield source, Tree(record, entries, self._times(source, before, after, entries))

    def _files(self, before: Tree, chosen: list[Change]) -> dict[str, Entry]:
        files = {entry["path"]: entry for entry in before.entries}
        whole = [change for change in chosen if change.what == "file"]
        for change in whole:
            if change.old:
                del files[change.old["path"]]
        for change in whole:
            if change.new:
                files[change.new["path"]] = _whole_file(change.old, change.new)
        by_file = defaultdict(list)
        for change in chosen:
            if change.what == "lines":
                by_file[change.name].append(change)
        for own in by_file.values():
            old = own[0].old
            new = own[0].new
            assert old and new
            found = [edit for change in own for edit in change.edits]
            content = edits.applied(self.read(old["sha256"]), self.read(new["sha256"]), found)
            files[old["path"]] = self._with_content(old, content)
        for change in chosen:
            if change.what == "mode" and change.new:
                path = change.new["path"]
                files[path] = files[path].copy()
                files[path]["executable"] = change.new.get("executable", False)
        return files

    def _with_content(self, entry: Entry, content: bytes) -> Entry:
        changed = entry.copy()
        changed["sha256"] = hashlib.sha256(content).hexdigest()
        changed["size"] = len(content)
        self.made[changed["sha256"]] = content
        return changed

    def _times(self, source: str, before: Tree, after: Tree, entries: list[Entry]) -> FileTimes | None:
        """Each text that differs between the runs is newer than all else, whichever version the mix has.

        A snapshot may hold what was built from either version, and `make` must keep neither. Other files
        that differ, such as those builds, come just before the texts.
        """
        known = [side.times.by_path(side.entries) for side in (after, before) if side.times]
        if not known:
            return None
        times = known[0] | known[-1]
        newest = self._newest_time
        later = sorted(self._differing(source), key=lambda path: known[0].get(path, 0))
        for rank, path in enumerate(later):
            times[path] = newest + _STEP + rank
            if (source, path) in self._texts:
                times[path] += _STEP
        paths = [entry["path"] for entry in entries]
        files = set(paths)
        # A folder that either run had empty may be one that a program writes into.
        folders = folders_of(paths).union(*(_empty_folders(side) for side in (before, after)))
        folders = folders_of([f"{folder}/" for folder in folders if not files & {folder, *parents(folder)}])
        return FileTimes(
            [times.get(path, newest) for path in paths],
            {folder: times.get(folder, newest) for folder in folders},
        )

    @cached_property
    def _newest_time(self) -> int:
        """Over all sources, since one may be built from another."""
        trees = [*self.a.trees.values(), *self.b.trees.values()]
        return max((time for tree in trees if tree.times for time in tree.times.files), default=0)

    def _differing(self, source: str) -> list[str]:
        own = [change for change in self.changes if change.source == source and change.what != "mode"]
        return list({entry["path"]: None for change in own for entry in (change.old, change.new) if entry})

    @cached_property
    def _texts(self) -> set[tuple[str, str]]:
        """The files that differ and are texts, each by its source and its path."""
        texts = set()
        for change in self.changes:
            for entry in filter(None, (change.old, change.new)):
                if change.what == "lines" or (change.what == "file" and self._is_text(entry)):
                    texts.add((change.source, entry["path"]))
        return texts

    def _is_text(self, entry: Entry) -> bool:
        if "link" in entry:
            return True
        return entry["size"] <= listing.LARGEST_SPLIT and b"\0" not in self.read(entry["sha256"])

    def patch(self, positions: Collection[int]) -> str:
        """What they add to the rest of the second run, so that `git apply -R` undoes them in its tree."""
        every = set(range(len(self.changes)))
        without = self.mix(every.difference(positions))
        whole = self.mix(every)
        pairs = listing.paired_sources(without, whole)
        files: list[FileChange] = []
        for source, (before, after) in pairs.items():
            prefix = f"{source}/" if len(pairs) > 1 else ""
            files += patch.changes(_prefixed(before, prefix), _prefixed(after, prefix), self.read)
        if not self._workflow_file and without.text != whole.text:
            entry = Entry(path=self.b.workflow_path)
            old, new = (self._with_content(entry, patch.raw(side.text)) for side in (without, whole))
            files.append(FileChange(old, new, self.read))
        pieces = (patch.as_patch(file, readable=file.size <= listing.LARGEST_SPLIT) for file in files)
        return b"".join(pieces).decode(errors="surrogateescape")


def _whole_file(old: Entry | None, new: Entry) -> Entry:
    """Where a file stays in its place, its mode is a change of its own."""
    entry = new.copy()
    if old and old["path"] == new["path"] and "link" not in old and "link" not in new:
        entry["executable"] = old.get("executable", False)
    return entry


def _empty_folders(tree: Tree) -> set[str]:
    if not tree.times:
        return set()
    return tree.times.folders.keys() - folders_of([entry["path"] for entry in tree.entries])


def _record(before: Tree, after: Tree, name: str, entries: list[Entry]) -> dict[str, object]:
    """The first run's commit, with the mix's changes among the files that differ from it."""
    old = {entry["path"]: entry for entry in before.entries}
    new = {entry["path"]: entry for entry in entries}
    touched = {path for path in old | new if old.get(path) != new.get(path)}
    left_out = [
        item for item in before.record.get("left_out", []) if item in after.record.get("left_out", [])
    ]
    record = before.record | {"name": name, "left_out": left_out}
    if touched:
        record.pop("edited_from", None)  # its patch would pass the mix off as someone's edits
    if touched and record.get("commit"):
        record["changed_files"] = sorted(touched.union(record.get("changed_files") or ()))
        record["diff_sha256"] = None
    return record


def _prefixed(tree: Tree | None, prefix: str) -> Iterator[Entry]:
    for entry in tree.entries if tree else ():
        moved = entry.copy()
        moved["path"] = prefix + entry["path"]
        yield moved
