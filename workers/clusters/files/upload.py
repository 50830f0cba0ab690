"""Puts units on the cluster: what it lacks of their trees, then their folders and tickets, all at once."""

import hashlib
import json
import math
import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from workers.clusters.environments.providing import Provider
from workers.clusters.facts import Describer
from workers.clusters.files.archive import Archive, dated_outline
from workers.clusters.files.unit_folder import UnitFiles, times_tree
from workers.clusters.login_node import Channel, as_payload, call
from workers.clusters.tracing import Tracing
from workers.launcher import Services
from workers.link.blob_cache import Unavailable, checked
from workers.protocol.files import EMPTY_TREE, Entry, resolve_link, tree_id
from workers.protocol.orders import Lease
from workers.protocol.reports import Reused
from workers.units.endings import as_sentence
from workers.units.results import retaking
from workers.units.variables import BuildFailed, CannotRun


@dataclass
class Staged:
    """What became of one unit."""

    lease: Lease
    ticket: str
    trees: dict[str, str] = field(default_factory=dict)  # by their places in the unit's folder
    facts: dict[str, Any] | None = None
    reused: Reused | None = None
    failure: str = ""
    log: str = ""  # of the build that failed it


class Stager:
    """For one thread. Everything here can be repeated after a failure at any point."""

    def __init__(self, channel: Channel, services: Services) -> None:
        self._channel = channel
        self._cache = services.cache
        self._taker = services.taker
        self._provider = Provider(channel, services)
        self._describer = Describer(channel)
        self._tracing = Tracing(channel)
        self._entries: dict[str, list[Entry]] = {}

    def stage(self, units: Sequence[Staged]) -> Sequence[Staged]:
        self._entries.clear()
        self._tracing.look_afresh()
        for unit in units:
            self._try(self._name_trees, unit)
        self._send_trees(units)
        self._send_times(units)
        archive = Archive()
        for unit in units:
            self._try(self._pack_unit, unit, archive)
        self._send(archive)
        for unit in units:
            self._channel.login_node.build_logs.pop(unit.lease.id, None)
        return units

    def prune(self, keep_failed: float, keep_time: float | None) -> None:
        ages = (keep_failed, self._channel.login_node.cluster.cache_time, keep_time or 0)
        self._channel.ask(call("prune", *map(math.ceil, ages)))
        self._provider.prune()

    def _try(self, step: Any, unit: Staged, *arguments: object) -> None:
        try:
            if not unit.failure:
                step(unit, *arguments)
        except (CannotRun, Unavailable) as error:
            unit.failure = as_sentence(error)
            if isinstance(error, BuildFailed):
                unit.log = error.output

    def _name_trees(self, unit: Staged) -> None:
        lease = unit.lease
        order = lease.units[0]
        sources = list(lease.sources.items())
        unit.trees = {"work": sources[0][1] if sources else EMPTY_TREE}
        unit.trees |= {f"sources/{name}": tree for name, tree in sources[1:]}
        unit.trees |= {f"inputs/{name}": tree for name, tree in lease.inputs.items()}
        own = {f"inputs/{name}": entries for name, entries in order.inputs.items()}
        for place, entries in (own | {"checkpoint": order.checkpoint}).items():
            unit.trees[place] = tree = tree_id(checked(entries))
            self._entries[tree] = entries

    def _tree(self, lease: Lease, tree: str) -> list[Entry]:
        if tree not in self._entries:
            self._entries[tree] = self._cache.tree(lease.id, tree)
        return self._entries[tree]

    def _send_trees(self, units: Sequence[Staged]) -> None:
        wanted = {tree for unit in units for tree in unit.trees.values()} - {EMPTY_TREE}
        absent = wanted - self._find_present("tree", wanted).keys()
        if not absent:
            return
        names: set[str] = set()

        def name_blobs(unit: Staged) -> None:
            for tree in absent.intersection(unit.trees.values()) - listed:
                names.update(
                    blob_name(entry) for entry in self._tree(unit.lease, tree) if "link" not in entry
                )
                listed.add(tree)

        def add_trees(unit: Staged) -> None:
            for tree in absent.intersection(unit.trees.values()):
                self._pack_tree(unit.lease, tree, places, archive)
                absent.remove(tree)

        listed: set[str] = set()
        for unit in units:
            self._try(name_blobs, unit)
        places = self._find_present("blob", names)
        archive = Archive()
        for unit in units:
            self._try(add_trees, unit)
        self._send(archive)

    def _send_times(self, units: Sequence[Staged]) -> None:
        wanted = {name for unit in units for name in _times_trees(unit.lease)}
        absent = wanted - self._find_present("tree", wanted).keys()
        if not absent:
            return
        archive = Archive()

        def add_times(unit: Staged) -> None:
            lease = unit.lease
            for name, source in _times_trees(lease).items():
                if name in absent:
                    entries = self._tree(lease, lease.sources[source])
                    times = self._cache.file_times(lease.id, lease.times_of(source), entries)
                    outline = dated_outline(entries, times)
                    path = f"trees/{name}/{hashlib.sha256(outline).hexdigest()}"  # checked as a blob is
                    archive.add_file(path, outline)
                    archive.add_file(f"trees/{name}/blobs", f"{path}\n".encode())
                    archive.add_file(f"trees/{name}/used")
                    absent.remove(name)

        for unit in units:
            self._try(add_times, unit)
        self._send(archive)

    def _find_present(self, kind: str, names: set[str]) -> dict[str, str]:
        """Those that the cluster has, each with its place: "tree", "blob" or "kept"."""
        if not names:
            return {}
        lines = "".join(f"{kind} {name}\n" for name in names).encode()
        return {name: place for place, name in self._channel.ask("find_present", as_payload(lines))}

    def _has_kept(self, entries: list[Entry]) -> bool:
        if not self._channel.login_node.is_lasting:
            return self._cache.has_kept(entry["sha256"] for entry in entries)
        names = set(map(blob_name, entries))
        places = self._find_present("blob", names)
        return all(places.get(name) == "kept" for name in names)

    def _pack_tree(self, lease: Lease, tree: str, places: dict[str, str], archive: Archive) -> None:
        """A tree is made of links to its blobs, which tar makes without a process for each."""
        entries = self._tree(lease, tree)
        root = self._channel.login_node.info.root
        lacking = {blob_name(e): e for e in entries if "link" not in e and blob_name(e) not in places}
        try:
            self._cache.fetch(lease.id, [entry["sha256"] for entry in lacking.values()])
        except Unavailable as error:
            if tree in lease.sources.values():
                raise
            hint = "An input made under `keep: host` may have been removed from work_dir/kept"
            raise CannotRun(f"{str(error).rstrip('.')}. {hint}") from None
        for name, entry in lacking.items():
            opener = partial(self._cache.open, entry["sha256"])
            archive.add_stream(f"blobs/{name}", opener, entry["size"], entry.get("executable", False))
            places[name] = "blob"
        archive.add_folder(f"trees/{tree}/files")
        blobs = []
        for entry in entries:
            if "link" in entry:
                archive.add_link(f"trees/{tree}/links/{entry['path']}", entry["link"])
                continue
            name = blob_name(entry)
            blobs.append(f"../kept/{name}" if places[name] == "kept" else f"blobs/{name}")
            archive.add_link(f"trees/{tree}/files/{entry['path']}", posixpath.normpath(f"{root}/{blobs[-1]}"))
        archive.add_file(f"trees/{tree}/blobs", "".join(f"{blob}\n" for blob in blobs).encode())
        names = (f"{'links' if 'link' in entry else 'files'}/{entry['path']}\0" for entry in entries)
        archive.add_file(f"trees/{tree}/names", os.fsencode("".join(names)))
        archive.add_file(f"trees/{tree}/used")

    def _pack_unit(self, unit: Staged, archive: Archive) -> None:
        lease = unit.lease
        login_node = self._channel.login_node
        sources = {
            place: tree for place, tree in unit.trees.items() if place.startswith(("work", "sources/"))
        }
        provided, build_log = self._provider.provide(lease, sources)
        if build_log:
            login_node.build_logs[lease.id] = build_log
        files = UnitFiles(login_node, lease, provided=provided)
        script = files.script(unit.trees)
        templates = self._templates(unit, files)
        unit.facts = self._describer.describe(files, sources)
        result = self._tracing.reusable_result(lease, unit.facts)
        if result and self._has_kept(lease.units[0].on_host.get(result, [])):
            unit.reused = retaking.reuse(self._cache, self._taker, lease, lease.units[0], result)
        if unit.reused:
            return
        folder = f"units/{lease.id}"
        for place in ("out", *unit.trees):
            archive.add_folder(f"{folder}/{place}")
        archive.add_file(f"{folder}/unit.sh", script)
        if build_log := login_node.build_logs.get(lease.id, ""):
            archive.add_file(f"{folder}/log", build_log.encode())
        archive.add_file(f"{folder}/provenance.json", json.dumps(lease.provenance, indent=1).encode())
        if trees := {*unit.trees.values(), *_times_trees(lease)} - {EMPTY_TREE}:
            archive.add_file(f"{folder}/trees", "".join(f"{tree}\n" for tree in trees).encode())
        for path, (content, executable) in templates.items():
            archive.add_file(f"{folder}/templates/{path}", content, executable)
        archive.add_file(f"queue/{unit.ticket}")

    def _templates(self, unit: Staged, files: UnitFiles) -> dict[str, tuple[bytes, bool]]:
        lease = unit.lease
        filled = {}
        for template in lease.work.templates:
            path = posixpath.normpath(posixpath.join(lease.directory, template))
            if not (entry := resolve_link(self._tree(lease, unit.trees["work"]), path)):
                raise CannotRun(f"The snapshot has no file {template!r}.")
            self._cache.fetch(lease.id, [entry["sha256"]])
            content = files.view.fill_template(self._cache.read(entry["sha256"]), template)
            filled[path] = content, entry.get("executable", False)
        return filled

    def _send(self, archive: Archive) -> None:
        archive.add_file("whole")
        self._channel.ask("receive", archive.payload())


def _times_trees(lease: Lease) -> dict[str, str]:
    """The sources that have times, by the names of those on the cluster."""
    return {times_tree(lease, source): source for source in lease.sources if lease.times_of(source)}


def blob_name(entry: Entry) -> str:
    """A copy takes its run bit from the blob."""
    if entry.get("executable"):
        return f"{entry['sha256']}.x"
    return entry["sha256"]
