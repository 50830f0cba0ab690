"""The routes that workers call. `workers.protocol` describes them, so the public schema leaves them out."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import cast

from django.conf import settings
from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs import result_cache
from runs.api import files
from runs.api.access import Bearer, IsHost
from runs.api.base import View, user_content
from runs.errors import Damaged, Forbidden, NotFound
from runs.hosts import lifecycle, reports
from runs.models import Attempt, Host, Lease, Token
from runs.secrets import giving
from runs.store import archives, blobs, trees
from runs.store.logs import Log
from workers.protocol.files import Entry
from workers.protocol.reports import REPORT_BYTES, Hello, Report


class HostView(View):
    authentication_classes = [Bearer]
    permission_classes = [IsHost]
    throttle_classes = []
    schema = None

    @property
    def token(self) -> Token:
        return cast(Token, self.request.auth)

    @property
    def host(self) -> Host:
        return cast(Host, self.token.host)


class Register(HostView):
    def post(self, request: Request) -> HttpResponseBase:
        return Response(lifecycle.register(self.token, self.body(Hello)).model_dump())


class Reports(HostView):
    def post(self, request: Request) -> HttpResponseBase:
        report = self.body(Report, limit=max(16 * REPORT_BYTES, settings.DATA_UPLOAD_MAX_MEMORY_SIZE))
        return Response(reports.receive(self.host, report).model_dump())


class MissingBlobs(HostView, files.MissingBlobs):
    schema = None


class BlobUpload(HostView, files.BlobUpload):
    schema = None


@lru_cache(maxsize=8)
def _hashes_in(tree: str) -> frozenset[str]:
    return frozenset(entry["sha256"] for entry in trees.entries(tree) if "sha256" in entry)


def _own_files(order: dict) -> Iterator[Entry]:
    for unit in order["units"]:
        for entries in (unit.get("checkpoint", ()), *unit.get("inputs", {}).values()):
            yield from (entry for entry in entries if "sha256" in entry)
        for kept in unit.get("kept", {}).values():
            yield from kept.get("files", {}).values()
            if kept.get("log"):
                yield kept["log"]


def _store_kept_logs(wanted: list[str], order: dict) -> None:
    """Hosts fetch by hash, so a log that one must read again is copied among the blobs, until a cleanup."""
    offered = (kept for unit in order["units"] for kept in unit.get("kept", {}).values() if kept.get("log"))
    attempts = {kept["log"]["sha256"]: kept["attempt"] for kept in offered}
    for sha256 in blobs.missing(attempts.keys() & wanted):
        if attempt := Attempt.objects.select_related("lease").filter(id=attempts[sha256]).first():
            log = Log.of(attempt, attempt.lease.run_id).checked()
            blobs.put(log.chunks(0, log.size), sha256)


def _require_sound(wanted: list[str], host: Host, entries: Iterable[Entry]) -> None:
    """The refusal becomes the unit's message, so it names the file as its user knows it."""
    faults = {sha256: fault for sha256 in wanted if (fault := blobs.fault(sha256))}
    if not faults:
        return
    result_cache.withdraw(host.id, faults)
    for entry in entries:
        if reason := faults.get(entry.get("sha256", "")):
            if reason == "missing":
                reason = "missing (as it is for an output under `keep: host`: run that task again)"
            raise Damaged(repr(entry["path"]), reason)
    sha256, fault = faults.popitem()
    raise Damaged(f"the snapshot's file times ({sha256})", fault)  # all else is in a list of files


class LeaseSecrets(HostView):
    def post(self, request: Request, lease: str) -> HttpResponseBase:
        if not (held := Lease.objects.filter(id=lease, host=self.host).exclude(state=Lease.CLOSED).first()):
            raise NotFound("This host has no such lease.")
        return Response({"secrets": giving.values_for(held)}, headers={"Cache-Control": "no-store"})


class LeaseBlobs(HostView):
    def post(self, request: Request, lease: str) -> HttpResponseBase:
        held = Lease.objects.filter(id=lease, host=self.host).exclude(state=Lease.CLOSED)
        if not (text := held.values_list("order", flat=True).first()):
            raise NotFound("This host has no such lease.")
        order, wanted = json.loads(text), self.body(files.Hashes).sha256
        named = [*order.get("sources", {}).values(), *order.get("inputs", {}).values()]
        times = [tree.get("times") for tree in order.get("working_trees", {}).values()]
        foreign = set(wanted).difference(named, times, (entry["sha256"] for entry in _own_files(order)))
        for tree in named:
            foreign -= _hashes_in(tree) if foreign else set()
        if foreign:
            raise Forbidden(f"The file {min(foreign)[:64]} is not part of this lease.")
        _store_kept_logs(wanted, order)
        _require_sound(wanted, self.host, chain(_own_files(order), *map(trees.entries, named)))
        start = self.number("start") or 0  # of the first file, whose download broke off
        return user_content(archives.stream_tar(archives.by_hash(wanted), start=start), files.TAR)
