"""Edits to a source's files, and what a run's record of that source then says."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from runs.core.problems import Invalid
from simweb_formats import decoding
from workers.protocol.file_times import FileTimes, folders_of
from workers.protocol.files import Entry

LARGEST_EDITED = 10**6
# `make` must see an edited file as newer than all others, even where times are kept to two seconds.
_LATER_NANOSECONDS = 2 * 10**9
_BYTE_ORDER_MARK = "\ufeff".encode()


class Spelling(NamedTuple):
    """How a file's text is written as bytes. An edit keeps it, so that only the edited lines differ."""

    encoding: str = "utf-8"
    line_end: str = "\n"

    def encode(self, path: str, text: str) -> bytes:
        try:
            return text.replace("\n", self.line_end).encode(self.encoding)
        except UnicodeEncodeError as error:
            character = ascii(error.object[error.start])
            raise Invalid(f"{path} is in {self.encoding}, which has no {character}") from None


def check_size(path: str, size: int) -> None:
    if size > LARGEST_EDITED:
        raise Invalid(f"{path} can't be edited here, as it is over {LARGEST_EDITED:,} bytes")


def editable(path: str, content: bytes) -> tuple[str, Spelling]:
    """Its text, with plain line ends. Raises Invalid unless that text would give the same bytes again."""
    try:
        decoded = decoding.decode_text(content)
    except UnicodeError:
        decoded = None
    if not decoded or b"\0" in content:
        raise Invalid(f"{path} can't be edited here, as it isn't text in UTF-8 or Windows-1252")
    encoding = "utf-8-sig" if content.startswith(_BYTE_ORDER_MARK) else decoded.assumed or "utf-8"
    spelling = Spelling(encoding, "\r\n" if "\r\n" in decoded.text else "\n")
    text = decoded.text.replace("\r\n", "\n")
    if "\r" in text or spelling.encode(path, text) != content:
        raise Invalid(f"{path} can't be edited here, as it mixes kinds of line end, which would be lost")
    return text, spelling


def times_after(times: FileTimes, before: Mapping[str, Entry], after: Mapping[str, Entry]) -> FileTimes:
    """The clock isn't asked, so that the same edits make the same submission."""
    later = max([*times.files, *times.folders.values()], default=0) + _LATER_NANOSECONDS
    earlier = dict(zip(before, times.files, strict=True))
    files = [earlier[path] if entry == before.get(path) else later for path, entry in after.items()]
    return FileTimes(files, dict.fromkeys(folders_of(list(after)), later) | times.folders)


def origin_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """The source as it came from a working tree, however many reruns have edited it since."""
    keys = ("snapshot", "changed_files", "diff_sha256", "version")
    return record.get("edited_from") or {key: record.get(key) for key in keys}


def record_after(
    record: Mapping[str, Any], original: Mapping[str, Entry], edited: Mapping[str, Entry]
) -> dict[str, Any]:
    """What `simweb submit` would record of a working tree with those edits, but for its snapshot."""
    origin = origin_of(record)
    touched = {path for path in {*original, *edited} if original.get(path) != edited.get(path)}
    after = {**record, **origin, "edited_from": origin if touched else None}
    if not touched or not record.get("commit"):
        return after
    uncommitted = set(origin["changed_files"] or ())
    changed = sorted(uncommitted | touched)
    states = [[path, edited.get(path) or record.get("submodules", {}).get(path)] for path in changed]
    after["changed_files"] = changed
    after["diff_sha256"] = hashlib.sha256(json.dumps(states, sort_keys=True).encode()).hexdigest()
    touches_the_commit = any(path in original and path not in uncommitted for path in touched)
    if touches_the_commit and origin["version"]:
        after["version"] = origin["version"].removesuffix("-dirty") + "-dirty"
    return after
