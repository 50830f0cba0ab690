"""Fetches units' outputs and checkpoints. Each file must have the hash that it had where it was made."""

import base64
import os
import posixpath
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field

from workers.clusters.files.archive import files_in
from workers.clusters.files.listings import Listing, Tree, read_listing
from workers.clusters.files.upload import blob_name
from workers.clusters.login_node import Channel, as_payload, call
from workers.clusters.transports.session import ScriptFailed
from workers.link.blob_cache import BlobCache
from workers.protocol.files import Entry
from workers.protocol.orders import Lease, Peek
from workers.protocol.quantities import format_size
from workers.protocol.reports import Peeked
from workers.units import live_files


@dataclass
class Harvest:
    """One unit's files. Until the `last_try`, any that isn't there yet only makes it not `whole`."""

    lease: Lease
    folders: str  # to look through now; empty takes the list that the job made
    stays: bool = False  # its folder, since it failed
    last_try: bool = False
    saved: list[Entry] | None = None  # the checkpoint that the server has
    outputs: Tree = field(default_factory=Tree)
    checkpoint: Tree = field(default_factory=Tree)
    whole: bool = True


class Collector:
    """For one thread."""

    def __init__(self, channel: Channel, cache: BlobCache) -> None:
        self._channel, self._cache = channel, cache

    def collect(self, harvests: Sequence[Harvest]) -> Sequence[Harvest]:
        answer = self._channel.ask("\n".join(call("list_files", h.lease.id, h.folders) for h in harvests))
        listings = {lease: read_listing(base64.b64decode(data)) for _, lease, data in answer}
        for each in harvests:
            _sort(each, listings.get(each.lease.id))
        self._keep([each for each in harvests if each.lease.work.keep == "host"])
        self._fetch(harvests)
        for each in harvests:
            each.stays |= bool(each.outputs.failure) and (each.whole or each.last_try)
        if failed := [call("mark_failed", each.lease.id) for each in harvests if each.stays]:
            self._channel.ask("\n".join(failed))
        return harvests

    def save(self, lease: Lease, saved: list[Entry] | None) -> list[Entry] | None:
        """A running unit's checkpoint, if it is new and held still while it was copied."""
        look = call("list_files", lease.id, "checkpoint")
        before, harvest = self._channel.ask(look), Harvest(lease, "checkpoint", saved=saved)
        _sort(harvest, read_listing(base64.b64decode(before[0][2])) if before else None)
        if not harvest.checkpoint.by_path or harvest.checkpoint.entries == saved:
            return None
        self._fetch([harvest])
        steady = harvest.whole and not harvest.checkpoint.failure and self._channel.ask(look) == before
        return harvest.checkpoint.entries if steady else None

    def peek(self, order: Peek) -> Peeked:
        if refusal := live_files.refusal(order):
            return refusal
        script = call("peek", order.lease)
        if order.path:
            script = call("peek_at", order.lease, order.path, live_files.MAX_BYTES)
        try:
            answer = b"".join(self._channel.stream(script))
        except ScriptFailed as error:
            return live_files.unreadable(order, error)
        if order.path:
            size, _, content = answer.partition(b"\n")
            return Peeked(id=order.id, content=content, size=int(size))
        files = []
        for row in os.fsdecode(answer).split("\0")[:-1]:
            mode, modified_at, length, path = row.split(" ", 3)
            if stat.S_ISREG(int(mode, 16)):
                files.append(live_files.LiveFile(int(modified_at), path, int(length)))
        return live_files.listing(order, files)

    def _keep(self, harvests: Sequence[Harvest]) -> None:
        files = [(each, entry) for each in harvests for entry in each.outputs.files()]
        lines = [
            call("keep", _source(each, each.outputs, entry), entry["size"], blob_name(entry))
            for each, entry in files
        ]
        kept = {name for _, name in self._channel.ask("\n".join(lines))} if lines else set()
        for each, entry in files:
            if blob_name(entry) not in kept:
                _miss(each, each.outputs, entry)

    def _fetch(self, harvests: Sequence[Harvest]) -> None:
        wanted = [(each, tree, entry) for each in harvests for tree, entry in _for_server(each)]
        if not wanted:
            return
        sources = {entry["sha256"]: _source(each, tree, entry) for each, tree, entry in wanted}
        names = as_payload(b"".join(os.fsencode(source) + b"\0" for source in sources.values()))
        # The first lease keeps them all in the cache until each has been given its own.
        holder, arrived = harvests[0].lease.id, set()
        for file in files_in(self._channel.stream("send_files || true", names)):
            arrived.add(self._cache.add(holder, file)[0])
        for each, tree, entry in wanted:
            if entry["sha256"] in arrived:
                self._cache.pin(each.lease.id, [entry["sha256"]])
            elif entry["path"] in tree.by_path:
                _miss(each, tree, entry)


def _sort(harvest: Harvest, listing: Listing | None) -> None:
    if listing is None:
        harvest.whole = False
        harvest.outputs.failure = harvest.checkpoint.failure = "Its files could not be listed on the cluster."
        return
    harvest.outputs.add_all(listing, "out")
    harvest.outputs.add_all(listing, posixpath.normpath(f"work/{harvest.lease.directory}"))
    harvest.checkpoint.add_all(listing, "checkpoint")
    limit = harvest.lease.limits.upload
    for tree, entry in _for_server(harvest):
        if entry["size"] > limit:
            sizes = f"it is {format_size(entry['size'])}, and the server takes {format_size(limit)}"
            tree.leave_out(entry, f"{sizes}; use `keep: host`")


def _for_server(harvest: Harvest) -> list[tuple[Tree, Entry]]:
    outputs, checkpoint = harvest.outputs, harvest.checkpoint
    on_host = harvest.lease.work.keep == "host"
    files = [(outputs, entry) for entry in outputs.files() if not on_host or entry["path"] == "summary.json"]
    if checkpoint.entries != harvest.saved:
        files += [(checkpoint, entry) for entry in checkpoint.files()]
    return files


def _source(harvest: Harvest, tree: Tree, entry: Entry) -> str:
    return f"units/{harvest.lease.id}/{tree.sources[entry['path']]}"


def _miss(harvest: Harvest, tree: Tree, entry: Entry) -> None:
    harvest.whole = False
    tree.leave_out(entry, "the login node doesn't show it as the job wrote it")
