from typing import Any

from django.http import HttpResponseBase
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api import resuming
from runs.api.base import BYTES, PAGING, View, route
from runs.api.resuming import TAR
from runs.bodies import Body
from runs.core.problems import Invalid
from runs.errors import NotFound
from runs.models import Snapshot
from runs.queries import shapes
from runs.store import archives, arrivals, blobs, trees, uploads
from workers.protocol.files import Entry

RAW = "application/octet-stream"
ANNOTATED: dict[str, Any] = {"annotated": bool}


class Hashes(Body):
    sha256: list[str]


class Manifest(Body):
    files: list[dict[str, Any]] = Field(description="Each is {path, sha256, executable} or {path, link}.")


def _entry(given: dict[str, Any]) -> Entry:
    path, link, sha256 = given.get("path"), given.get("link"), given.get("sha256")
    if isinstance(path, str) and isinstance(link, str) and sha256 is None:
        return {"path": path, "link": link}
    if isinstance(path, str) and isinstance(sha256, str) and link is None:
        return {"path": path, "sha256": sha256, "executable": bool(given.get("executable"))}
    raise Invalid(f"each file needs a path, and either a sha256 or a link: {str(given)[:200]}")


def _snapshot(snapshot: Snapshot, status: int = 200, **more: Any) -> Response:
    fields = {"id": snapshot.id, "file_count": snapshot.file_count, "size": snapshot.size}
    return Response(fields | more, status)


def _find(snapshot: str) -> Snapshot:
    if not (found := snapshot.isalnum() and trees.claim_snapshot(snapshot)):
        raise NotFound("The server has no such snapshot.")
    return found


def is_annotated(request: Request) -> bool:
    return request.query_params.get("annotated", "").lower() in ("1", "true")


class MissingBlobs(View):
    only_reads = True

    @route("missing_blobs", "Which of these does the server lack?", {200: shapes.Missing}, Hashes)
    def post(self, request: Request) -> HttpResponseBase:
        missing = blobs.missing(self.body(Hashes).sha256)
        if partial := uploads.partial(missing):
            return Response({"missing": missing, "partial": partial})
        return Response({"missing": missing})


class BlobUpload(View):
    @route("put_blob", "Upload content under its hash", {201: shapes.Stored}, {RAW: BYTES})
    def put(self, request: Request, sha256: str) -> HttpResponseBase:
        blobs.name_of(sha256)
        offset = request.headers.get("Upload-Offset", "0")
        if not offset.isdecimal() or len(offset) > 18:
            raise Invalid(f'Upload-Offset must be a number of bytes, not "{offset[:40]}"')

        def begin() -> uploads.Upload:
            blobs.check_upload(int(offset) + self.length)
            blobs.require_room(self.length)
            return uploads.Upload(sha256, int(offset))

        with self.receive(begin) as upload:
            upload.store()
        return Response({"stored": 1}, 201)


class Blob(BlobUpload):
    @route("get_blob", "Content, by its hash", {(200, RAW): BYTES})
    def get(self, request: Request, sha256: str) -> HttpResponseBase:
        return resuming.stored_file(request, sha256, RAW)


class Blobs(View):
    @route("put_blobs", "Upload every file of a tar", {201: shapes.Stored}, {TAR: BYTES})
    def post(self, request: Request) -> HttpResponseBase:
        with self.receive(arrivals.Spool) as spool:
            return Response({"stored": archives.store_members(spool.file)}, 201)


class BlobArchive(View):
    only_reads = True

    @route("get_blobs", "A tar of content, named by hash", {(200, TAR): BYTES}, Hashes, query=ANNOTATED)
    def post(self, request: Request) -> HttpResponseBase:
        entries = archives.by_hash(self.body(Hashes).sha256)
        annotated = is_annotated(request)
        for entry in entries:
            is_stored = blobs.is_stored(entry["sha256"])  # which also refuses what is no hash
            if not is_stored and not annotated:
                raise Invalid(f"the server has no file with the hash {entry['sha256']}")
        if not annotated:
            blobs.require_sound(entries)
        return resuming.archive(request, lambda: archives.stream_tar(entries, annotated=annotated))


class Snapshots(View):
    @route(
        "make_snapshot",
        "Make a snapshot from uploaded content, or from a tar or zip",
        {201: shapes.NewSnapshot},
        {"application/json": Manifest, TAR: BYTES, "application/zip": BYTES},
    )
    def post(self, request: Request) -> HttpResponseBase:
        if "json" in request.content_type:
            files = [_entry(given) for given in self.body(Manifest).files]
            return _snapshot(trees.make_snapshot(files), 201, left_out=[], times=None)
        archives.check_archive_size(self.length)
        with self.receive(lambda: arrivals.Spool(archives.check_archive_size)) as spool:
            unpacked = archives.make_snapshot(spool.file)
        left_out = [{"path": path, "reason": "secret"} for path in unpacked.secrets]
        return _snapshot(unpacked.snapshot, 201, left_out=left_out, times=unpacked.times)


class OneSnapshot(View):
    @route("get_snapshot", "A snapshot's size", {200: shapes.Snapshot})
    def get(self, request: Request, snapshot: str) -> HttpResponseBase:
        found = _find(snapshot)
        # A client asks this before it uploads. Told that the snapshot is absent, it sends what is lacking.
        if fault := trees.first_fault(found.id):
            raise NotFound(f"{fault} Uploading the snapshot again mends it.")
        return _snapshot(found)


class SnapshotFiles(View):
    @route("list_snapshot_files", "A snapshot's files", {200: shapes.page_of(shapes.File)}, query=PAGING)
    def get(self, request: Request, snapshot: str) -> HttpResponseBase:
        if not snapshot.isalnum() or not Snapshot.objects.filter(id=snapshot).exists():
            raise NotFound("The server has no such snapshot.")
        return self.slice(trees.entries(snapshot))
