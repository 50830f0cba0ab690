"""Downloads that go on from where they broke off."""

import hashlib
import re
from collections.abc import Callable, Iterator
from itertools import chain

from django.http import HttpResponse, HttpResponseBase
from rest_framework.request import Request

from runs.api.base import user_content
from runs.store import blobs

TAR = "application/x-tar"
# Only a range that runs to the end is served: nothing less could be checked against the file's hash.
_REST = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")
_PREFIX = re.compile(r"([0-9]{1,18}) ([0-9a-f]{64})")


def stored_file(
    request: Request, sha256: str, content_type: str, name: str = "", *, download: bool = False
) -> HttpResponseBase:
    size = blobs.verified_path(sha256).stat().st_size
    tag = f'"{sha256}"'
    start = _range_start(request, tag, size)
    if start and start >= size:
        return HttpResponse(status=416, headers={"Content-Range": f"bytes */{size}"})
    chunks = blobs.stream(sha256, start)
    response = user_content(chunks, content_type, name, size=size - start, download=download)
    response["ETag"] = tag
    if start:
        response.status_code = 206
        response["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
    return response


def _range_start(request: Request, tag: str, size: int) -> int:
    asked = _REST.fullmatch(request.headers.get("Range", ""))
    if not asked or request.headers.get("If-Range", tag) != tag:
        return 0
    if asked[2] and int(asked[2]) < size - 1:
        return 0
    return int(asked[1])


def archive(request: Request, make: Callable[[], Iterator[bytes]], name: str = "") -> HttpResponseBase:
    """A tar is made anew for each request, so the client proves by a hash that it has this one's start."""
    rest = None
    held = _PREFIX.fullmatch(request.headers.get("Resume-After", ""))
    if held:
        rest = _after(make(), int(held[1]), held[2])
    response = user_content(rest or make(), TAR, name, download=True)
    if held and rest:
        response["Resumed-After"] = held[1]
    return response


def _after(chunks: Iterator[bytes], size: int, sha256: str) -> Iterator[bytes] | None:
    """What follows the first `size` bytes, if those have that hash."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk[:size])
        if len(chunk) >= size:
            return chain([chunk[size:]], chunks) if digest.hexdigest() == sha256 else None
        size -= len(chunk)
    return None
