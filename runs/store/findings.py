"""What comparisons of files found, kept under the two files' hashes so that a second look is immediate.

A finding can always be made again. So backups leave them out, and cleanup removes those whose files are gone.
"""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Container, Iterator
from pathlib import Path

from django.conf import settings

from runs.store.storage import DRAFT, files_in
from simweb_formats.findings import UNREADABLE, Finding

# A reader may have failed only because the machine was short of time or memory.
RETRY_SECONDS = 600


def name_of(old: str, new: str, settings_hash: str) -> str:
    return f"{old}-{new}-{settings_hash}"


def _path(name: str) -> Path:
    return settings.DATA / "findings" / name[:2] / name


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def read(name: str) -> Finding | None:
    path = _path(name)
    try:
        sha256, _, content = path.read_bytes().partition(b"\n")
        if sha256 != _digest(content):
            return None
        finding = Finding.from_json(json.loads(content))
        if finding.basis == UNREADABLE and time.time() - path.stat().st_mtime > RETRY_SECONDS:
            return None
    except (OSError, ValueError, TypeError, KeyError):
        return None
    return finding


def keep(name: str, finding: Finding) -> None:
    """It isn't synced: its first line is the hash of the rest, so one that is damaged is made again."""
    path = _path(name)
    content = json.dumps(finding.to_json()).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=DRAFT, delete=False) as draft:
        draft.write(_digest(content) + b"\n" + content)
    os.replace(draft.name, path)


def unneeded(needed: Container[str], moment: float) -> Iterator[tuple[str, int]]:
    """The path and size of each from before `moment` that is about a file which isn't needed."""
    for folder in (settings.DATA / "findings").glob("??/"):
        for entry, status in files_in(folder):
            hashes = entry.name.split("-")[:2]
            if status.st_mtime < moment and not all(sha256 in needed for sha256 in hashes):
                yield entry.path, status.st_size
