"""Fetches units' outputs and checkpoints. Each file must have the hash that it had where it was made."""

import base64
import os
import posixpath
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workers.clusters.files import results
from workers.clusters.files.archive import files_in
from workers.clusters.files.listings import Listing, Tree, read_listing
from workers.clusters.files.upload import blob_name
from workers.clusters.login_node import Channel, as_payload, call
from workers.clusters.tracing import Ran, Tracing
from workers.clusters.transports.session import ScriptFailed
from workers.link.blob_cache import BlobCache
from workers.protocol.files import Entry
from workers.protocol.orders import Lease, Peek
from workers.protocol.quantities import format_size
from workers.protocol.reports import Peeked
from workers.protocol.results import failure
from workers.units import live_files
from workers.units.probing import Facts
from workers.units.recording.recorder import Recording
from workers.units.results.taking import Places, Results, Taker


@dataclass
class Download:
    """One unit's files. Until the `last_try`, any that isn't there yet only makes it not `whole`."""

    lease: Lease
    folders: str | None  # to look through now; empty takes the list that the job made, and None no files
    stays: bool = False  # its folder, since it failed
    last_try: bool = False
    saved: list[Entry] | None = None  # the checkpoint that the server has
    outputs: Tree = field(default_factory=Tree)
    checkpoint: Tree = field(default_factory=Tree)
    whole: bool = True
    facts: Facts | None = None  # as known before it ran, if what it ran is wanted
    recording: Recording | None = None
    succeeded: bool = False
    places: Places | None = None  # set if its task has `results`
    results: Results = field(default_factory=Results)


class Wanted(NamedTuple):
    """One file of a unit."""

    download: Download
    tree: Tree  # its outputs or its checkpoint
    entry: Entry

    @property
    def source(self) -> str:
        """Its path in the worker's folder on the cluster."""
        return f"units/{self.download.lease.id}/{self.tree.sources[self.entry['path']]}"

    def mark_missing(self) -> None:
        self.download.whole = False
        self.tree.leave_out(self.entry, "the login node doesn't show it as the job wrote it")


class Collector:
    """For one thread."""

    def __init__(self, channel: Channel, cache: BlobCache, taker: Taker) -> None:
        self._taker = taker
        self._channel = channel
        self._cache = cache
        self._tracing = Tracing(channel)

    def collect(self, downloads: Sequence[Download]) -> Sequence[Download]:
        if with_files := [each for each in downloads if each.folders is not None]:
            self._collect_files(with_files)
        self._take_results([each for each in downloads if each.places])
        self._mark_failed(downloads)
        if ran := [Ran(each.lease, each.facts) for each in downloads if each.facts]:
            recordings = self._tracing.record(ran)
            for each in downloads:
                each.recording = recordings.get(each.lease.id)
        return downloads

    def _collect_files(self, downloads: Sequence[Download]) -> None:
        answer = self._channel.ask(
            "\n".join(call("list_files", each.lease.id, each.folders) for each in downloads)
        )
        listings = {lease: read_listing(base64.b64decode(data)) for _, lease, data in answer}
        for each in downloads:
            _take_listing(each, listings.get(each.lease.id))
        self._keep([each for each in downloads if each.lease.work.keep == "host"])
        self._fetch(downloads)

    def save(self, lease: Lease, saved: list[Entry] | None) -> list[Entry] | None:
        """A running unit's checkpoint, if it is new and held still while it was copied."""
        look = call("list_files", lease.id, "checkpoint")
        before = self._channel.ask(look)
        if not before:
            return None
        _, _, listing = before[0]
        download = Download(lease, "checkpoint", saved=saved)
        _take_listing(download, read_listing(base64.b64decode(listing)))
        if not download.checkpoint.by_path or download.checkpoint.entries == saved:
            return None
        self._fetch([download])
        if not download.whole or download.checkpoint.failure or self._channel.ask(look) != before:
            return None
        return download.checkpoint.entries

    def peek(self, order: Peek) -> Peeked:
        if refusal := live_files.refusal(order):
            return refusal
        script = call("peek", order.lease)
        if order.path:
            script = call("peek_at", order.lease, order.path, live_files.MAX_BYTES, order.offset)
        try:
            answer = b"".join(self._channel.stream(script))
        except ScriptFailed as error:
            return live_files.unreadable(order, error)
        if order.path:
            size, _, content = answer.partition(b"\n")
            return Peeked(id=order.id, content=content, offset=order.offset, size=int(size))
        files = []
        for row in os.fsdecode(answer).split("\0")[:-1]:
            mode, modified_at, length, path = row.split(" ", 3)
            if stat.S_ISREG(int(mode, 16)):
                files.append(live_files.LiveFile(int(modified_at), path, int(length)))
        return live_files.listing(order, files)

    def _mark_failed(self, downloads: Sequence[Download]) -> None:
        for each in downloads:
            is_final = each.whole or each.last_try
            if not self._channel.login_node.is_lasting:
                each.stays = False
            elif is_final and (each.outputs.failure or _lacks_a_required_result(each)):
                each.stays = True
        if failed := [call("mark_failed", each.lease.id) for each in downloads if each.stays]:
            self._channel.ask("\n".join(failed))

    def _take_results(self, downloads: Sequence[Download]) -> None:
        listed = results.list_files(self._channel, [each.lease for each in downloads])
        for each in downloads:
            files = listed[each.lease.id]
            if files is None:
                # A job that was killed leaves no list, but only one that succeeded has results to wait for.
                each.whole = each.whole and not each.succeeded
                files = results.unlisted(each.lease)
            self._fetch_result_files(each, files)
            if each.places and (each.whole or each.last_try):
                each.results = results.take(self._taker, self._cache, each.lease, files, each.places)

    def _fetch_result_files(self, download: Download, files: results.ResultFiles) -> None:
        lease = download.lease.id
        here = {file.entry["sha256"] for file in _for_server(download)}
        sources = {file.sha256: f"units/{lease}/{file.source}" for file in files.found.values()}
        if lacking := {sha256: source for sha256, source in sources.items() if sha256 not in here}:
            here |= self._receive(lease, lacking)
        for pattern, file in list(files.found.items()):
            if file.sha256 not in here:
                download.whole = False
                files.mark_missing(pattern)

    def _receive(self, lease: str, sources: dict[str, str], keep: bool = False) -> set[str]:
        """Copy these files into the cache. Gives the hashes of what arrived."""
        names = as_payload(b"".join(os.fsencode(source) + b"\0" for source in sources.values()))
        contents = files_in(self._channel.stream("send_files || true", names))
        return {self._cache.add(lease, content, keep).sha256 for content in contents}

    def _keep(self, downloads: Sequence[Download]) -> None:
        """Put the outputs of `keep: host` among the cluster's kept files."""
        files = [Wanted(each, each.outputs, entry) for each in downloads for entry in each.outputs.files()]
        if not files:
            return
        if not self._channel.login_node.is_lasting:
            self._keep_on_worker(files)
            return
        lines = [call("keep", file.source, file.entry["size"], blob_name(file.entry)) for file in files]
        kept = {name for _, name in self._channel.ask("\n".join(lines))}
        for file in files:
            if blob_name(file.entry) not in kept:
                file.mark_missing()

    def _keep_on_worker(self, files: Sequence[Wanted]) -> None:
        sources = {file.entry["sha256"]: file.source for file in files}
        arrived = self._receive(files[0].download.lease.id, sources, keep=True)
        for file in files:
            if file.entry["sha256"] not in arrived:
                file.mark_missing()

    def _fetch(self, downloads: Sequence[Download]) -> None:
        files = [file for each in downloads for file in _for_server(each)]
        if not files:
            return
        sources = {file.entry["sha256"]: file.source for file in files}
        # The first lease keeps them all in the cache until each has been given its own.
        arrived = self._receive(downloads[0].lease.id, sources)
        for file in files:
            if file.entry["sha256"] in arrived:
                self._cache.pin(file.download.lease.id, [file.entry["sha256"]])
            elif file.entry["path"] in file.tree.by_path:
                file.mark_missing()


def _take_listing(download: Download, listing: Listing | None) -> None:
    """Divide what was listed into outputs and checkpoint."""
    if listing is None:
        download.whole = False
        download.outputs.failure = download.checkpoint.failure = (
            "Its files could not be listed on the cluster."
        )
        return
    download.outputs.add_all(listing, "out")
    download.outputs.add_all(listing, posixpath.normpath(f"work/{download.lease.directory}"))
    download.checkpoint.add_all(listing, "checkpoint")
    limit = download.lease.limits.upload
    for _, tree, entry in _for_server(download):
        if entry["size"] > limit:
            sizes = f"it is {format_size(entry['size'])}, and the server takes {format_size(limit)}"
            tree.leave_out(entry, f"{sizes}; use `keep: host`")


def _for_server(download: Download) -> list[Wanted]:
    outputs = download.outputs.files()
    if download.lease.work.keep == "host":
        outputs = [entry for entry in outputs if entry["path"] == "summary.json"]
    files = [Wanted(download, download.outputs, entry) for entry in outputs]
    if download.checkpoint.entries != download.saved:
        files += [Wanted(download, download.checkpoint, entry) for entry in download.checkpoint.files()]
    return files


def _lacks_a_required_result(download: Download) -> bool:
    return download.succeeded and bool(failure(download.lease.work.results, download.results.taken))
