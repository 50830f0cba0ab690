"""A slot's folder: the copies of the sources and inputs, and the places that a unit writes to.

work/  sources/NAME/  inputs/NAME/  out/  checkpoint/  progress.jsonl  provenance.json
"""

import json
import os
import posixpath
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from workers.link.blob_cache import BlobCache, checked
from workers.local.workspace.mirror import Mirror, Owner
from workers.local.workspace.temporary import TemporaryFolder
from workers.protocol.files import EMPTY_TREE, Entry, is_inside
from workers.protocol.orders import Lease, UnitOrder
from workers.units.folders import remove, signature
from workers.units.variables import CannotRun, Layout, UnitView

_FIXED = {"work", "sources", "inputs", "out", "checkpoint", "progress.jsonl", "provenance.json", "tmp"}


class _Contents(NamedTuple):
    """What a copy was made from."""

    tree: str | list[Entry]
    times: str = ""
    newer_than: int = 0


class Workspace:
    def __init__(self, root: str, cache: BlobCache, owner: Owner) -> None:
        self.root = root
        self._cache = cache
        self._owner = owner
        self._mirrors: dict[str, Mirror] = {}
        self._contents: dict[str, _Contents] = {}
        self._sizes: dict[str, int] = {}  # of the copies
        self.temporary = TemporaryFolder(root, owner)
        self._last_task: tuple[int, str] | None = None
        self._signatures: dict[str, tuple[int, ...] | None] = {}
        self._provenance: object = None

    @property
    def source(self) -> dict[str, Entry]:
        return self._mirrors["work"].entries

    @property
    def input_size(self) -> int:
        return sum(self._sizes.get(name, 0) for name in list(self._mirrors) if name.startswith("inputs/"))

    def entry(self, path: str) -> Entry | None:
        """A file of one of the copies, by its path from the root."""
        for name, mirror in self._mirrors.items():
            if path.startswith(f"{name}/"):
                return mirror.entries.get(path[len(name) + 1 :])
        return None

    def entries_of_source(self, lease: Lease, name: str) -> dict[str, Entry]:
        for place, source in _source_places(lease).items():
            if source == name:
                return self._mirrors[place].entries
        return {}

    def holds(self, lease: Lease) -> bool:
        work = self._contents.get("work")
        return work is not None and work.tree == next(iter(lease.sources.values()), EMPTY_TREE)

    def start_folder(self, lease: Lease) -> str:
        directory = posixpath.normpath(lease.directory)
        return f"{self.root}/work" if directory == "." else f"{self.root}/work/{directory}"

    def layout(self, lease: Lease, unit: UnitOrder) -> Layout:
        root = self.root
        sources = {name: f"{root}/sources/{name}" for name in lease.sources}
        if sources:
            sources[next(iter(sources))] = f"{root}/work"
        inputs = {name: f"{root}/inputs/{name}" for name in (*lease.inputs, *unit.inputs)}
        return Layout(
            out=f"{root}/out",
            checkpoint=f"{root}/checkpoint",
            progress=f"{root}/progress.jsonl",
            provenance=f"{root}/provenance.json",
            sources=sources,
            inputs=inputs,
        )

    def prepare(self, view: UnitView, stop: threading.Event) -> None:
        """Make the folder just as a new one would be for this unit."""
        lease = view.lease
        unit = view.unit

        def fetch(hashes: list[str]) -> None:
            self._cache.fetch(lease.id, hashes, stop)

        trees = _trees(lease, unit)
        self._tidy(trees, lease)
        sources = _source_places(lease)
        newest = 0
        for name, tree in trees.items():
            mirror = self._mirrors.get(name)
            if not mirror:
                watch = name != "checkpoint"
                mirror = self._mirrors[name] = Mirror(f"{self.root}/{name}", self._cache, self._owner, watch)
            if name in sources:
                contents = _Contents(tree, times=lease.times_of(sources[name]))
            else:
                # An input was made after the run was submitted, so what is built from it must be built anew.
                contents = _Contents(tree, newer_than=newest)
            if self._contents.get(name) == contents:
                mirror.restore(fetch)
            else:
                self._contents.pop(name, None)
                entries = self._entries_of(tree, lease, stop)
                times = None
                if contents.times:
                    times = self._cache.file_times(lease.id, contents.times, entries, stop)
                mirror.restore(fetch, entries, times, contents.newer_than)
                self._contents[name] = contents
                self._sizes[name] = sum(entry.get("size", 0) for entry in entries)
            newest = max(newest, mirror.newest)
        self._prepare_temporary(lease)
        if lease.directory:
            self._make_start_folder(lease)
        for template in lease.work.templates:
            self._fill(template, view, fetch)
        if self.wrote(""):
            self._backdate("")

    def read_source(self, lease: Lease, path: str, fetch: Callable[[list[str]], None]) -> tuple[bytes, Entry]:
        """A file of the snapshot as it was submitted, by its path from the starting folder."""
        full = posixpath.normpath(posixpath.join(lease.directory, path))
        for _ in range(40):
            if not (entry := self.source.get(full)):
                break
            if "link" not in entry:
                fetch([entry["sha256"]])
                return self._cache.read(entry["sha256"]), entry
            full = posixpath.normpath(posixpath.join(posixpath.dirname(full), entry["link"]))
        raise CannotRun(f"The snapshot has no file {path!r}.")

    def wrote(self, name: str) -> bool:
        """Whether the unit may have touched `out`, `progress.jsonl` or, for "", the root itself."""
        return self._signature(name) != self._signatures.get(name, ())

    def forget(self, *names: str) -> None:
        """These were moved away or spoilt; with no names, all were."""
        for name in names or list(self._mirrors):
            if mirror := self._mirrors.pop(name, None):
                mirror.close()
            self._contents.pop(name, None)
        if not names:
            self._signatures.clear()

    def clear(self) -> None:
        self.forget()
        self.temporary.remove()
        remove(self.root)

    def _prepare_temporary(self, lease: Lease) -> None:
        # A task's calls are forks of one import, which may have made files that all of them need.
        shares_an_import = bool(lease.work.call or lease.work.type)
        self.temporary.prepare(keep_files=shares_an_import and self._last_task == (lease.run, lease.task))
        self._last_task = (lease.run, lease.task)

    def _entries_of(self, tree: str | list[Entry], lease: Lease, stop: threading.Event) -> list[Entry]:
        """A tree comes as its id, or as the entries themselves where it is one unit's own."""
        if isinstance(tree, str):
            return self._cache.tree(lease.id, tree, stop)
        return checked(tree)

    def _tidy(self, trees: dict[str, str | list[Entry]], lease: Lease) -> None:
        for name in self._mirrors.keys() - trees.keys():
            self.forget(name)
            remove(f"{self.root}/{name}")
        if self.wrote(""):
            self._sweep("", _FIXED)
        for parent in ("sources", "inputs"):
            if wanted := {name.partition("/")[2] for name in trees if name.startswith(f"{parent}/")}:
                self._sweep(parent, wanted)
        if self.wrote("out"):
            self._renew("out", None)
        if self.wrote("progress.jsonl"):
            self._renew("progress.jsonl", b"")
        if self._provenance is not lease.provenance or self.wrote("provenance.json"):
            self._renew("provenance.json", json.dumps(lease.provenance, indent=1).encode())
            self._provenance = lease.provenance

    def _sweep(self, folder: str, wanted: set[str]) -> None:
        """Leave only the wanted names in a folder that holds the copies."""
        path = f"{self.root}/{folder}" if folder else self.root
        if os.path.islink(path) or not os.path.isdir(path):
            remove(path)
            os.mkdir(path)
            self.forget(*[name for name in self._mirrors if name.startswith(folder)], folder)
        # Under --run-as these stay the worker's, so a unit can't swap a link in for what they hold.
        os.chmod(path, 0o755 if folder or not self._owner else 0o750)
        if self._owner:
            os.chown(path, -1, self._owner[1])
        for name in set(os.listdir(path)) - wanted:
            remove(f"{path}/{name}")

    def _renew(self, name: str, content: bytes | None) -> None:
        path = f"{self.root}/{name}"
        if content is not None:
            remove(path)
            with open(path, "xb") as file:
                file.write(content)
        elif not self._empty_out(name):
            remove(path)
            os.mkdir(path)
        if self._owner:
            os.chown(path, *self._owner)
        self._backdate(name)

    def _backdate(self, name: str) -> None:
        # An earlier time, so that even a write within this clock tick changes the signature.
        earlier = time.time() - 5
        os.utime(f"{self.root}/{name}", (earlier, earlier))
        self._signatures[name] = self._signature(name)

    def _empty_out(self, name: str) -> bool:
        """Empty a folder, if it is still the one that was made: that costs less than a new one."""
        before = self._signatures.get(name)
        now = self._signature(name)
        if not before or not now or before[:2] != now[:2]:
            return False
        for item in os.listdir(f"{self.root}/{name}"):
            remove(f"{self.root}/{name}/{item}")
        return True

    def _signature(self, name: str) -> tuple[int, ...] | None:
        try:
            return signature(os.lstat(f"{self.root}/{name}" if name else self.root))
        except OSError:
            return None

    def _make_start_folder(self, lease: Lease) -> None:
        folder = self.start_folder(lease)
        if not os.path.isdir(folder):
            if os.path.realpath(folder) != folder or not folder.startswith(f"{self.root}/work/"):
                raise CannotRun(f"The starting folder {lease.directory!r} is not in the snapshot.")
            self._mirrors["work"].add_folder(posixpath.normpath(lease.directory))

    def _fill(self, template: str, view: UnitView, fetch: Callable[[list[str]], None]) -> None:
        content, entry = self.read_source(view.lease, template, fetch)
        path = posixpath.normpath(posixpath.join(view.lease.directory, template))
        self._mirrors["work"].overwrite(
            path, view.fill_template(content, template), entry.get("executable", False)
        )


def _source_places(lease: Lease) -> dict[str, str]:
    """Each source's name, by the place of its copy."""
    return {f"sources/{name}" if position else "work": name for position, name in enumerate(lease.sources)}


def _trees(lease: Lease, unit: UnitOrder) -> dict[str, str | list[Entry]]:
    sources = list(lease.sources.items())
    trees: dict[str, str | list[Entry]] = {"work": sources[0][1] if sources else EMPTY_TREE}
    inputs: list[tuple[str, Any]] = [*lease.inputs.items(), *unit.inputs.items()]
    for parent, named in (("sources", sources[1:]), ("inputs", inputs)):
        for name, tree in named:
            if "/" in name or not is_inside(name):
                raise CannotRun(f"{name!r} can't be the name of a folder.")
            trees[f"{parent}/{name}"] = tree
    trees["checkpoint"] = unit.checkpoint
    return trees
