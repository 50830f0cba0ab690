"""The routes that workers call. `workers.protocol` describes them, so the public schema leaves them out."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import cast

from django.conf import settings
from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api import files
from runs.api.access import Bearer, IsHost
from runs.api.base import View, user_content
from runs.errors import Forbidden, NotFound
from runs.hosts import lifecycle, reports
from runs.models import Host, Lease, Token
from runs.store import archives, trees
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


def _own_files(order: dict) -> Iterator[str]:
    for unit in order["units"]:
        for entries in (unit.get("checkpoint", ()), *unit.get("inputs", {}).values()):
            yield from (entry["sha256"] for entry in entries if "sha256" in entry)


class LeaseBlobs(HostView):
    def post(self, request: Request, lease: str) -> HttpResponseBase:
        held = Lease.objects.filter(id=lease, host=self.host).exclude(state=Lease.CLOSED)
        if not (text := held.values_list("order", flat=True).first()):
            raise NotFound("This host has no such lease.")
        order, wanted = json.loads(text), self.body(files.Hashes).sha256
        named = [*order.get("sources", {}).values(), *order.get("inputs", {}).values()]
        foreign = set(wanted).difference(named, _own_files(order))
        for tree in named:
            foreign -= _hashes_in(tree) if foreign else set()
        if foreign:
            raise Forbidden(f"The file {min(foreign)[:64]} is not part of this lease.")
        return user_content(archives.stream_tar(archives.by_hash(wanted)), files.TAR)
