"""PDF, through pypdf: the same objects, whatever their numbers, compression and dates."""

import hashlib
from collections import deque
from typing import Any

import pypdf
from pypdf.generic import ArrayObject, DictionaryObject, IndirectObject, StreamObject

from simweb_formats import errors
from simweb_formats.comparers.source import Source
from simweb_formats.findings import Tally
from simweb_formats.tolerances import FieldTolerances

_STAMPS = {"/CreationDate", "/ModDate", "/LastModified", "/Metadata"}
_OF_STORAGE = {"/Length", "/Filter", "/DecodeParms"}
# Other filters are for pictures, and pypdf runs a program to undo one of them.
_LOSSLESS = {"/FlateDecode", "/LZWDecode", "/ASCII85Decode", "/ASCIIHexDecode", "/RunLengthDecode"}


def compare(old: Source, new: Source, tolerances: FieldTolerances) -> Tally:
    with errors.blaming(errors.BASELINE):
        old_whole, old_pages = _digests(old.path)
    with errors.blaming(errors.OTHER):
        new_whole, new_pages = _digests(new.path)
    tally = Tally()
    if old_whole == new_whole:
        return tally
    pages = enumerate(zip(old_pages, new_pages, strict=False), 1)
    changed = [number for number, (before, after) in pages if before != after]
    if len(old_pages) != len(new_pages):
        tally.differences.append(f"{len(old_pages):,} → {len(new_pages):,} pages")
    elif changed:
        tally.differences.append(
            f"{len(changed):,} of {len(old_pages):,} pages differ, from page {changed[0]}"
        )
    else:
        tally.differences.append("its pages are the same, but not its properties")
    tally.notes.append("tolerances don't apply to a PDF")
    return tally


def _digests(path: str) -> tuple[str, list[str]]:
    with pypdf.PdfReader(path) as reader:
        whole = _digest([reader.trailer["/Root"], reader.trailer.get("/Info")], set())
        return whole, [_digest([page], {"/Parent", "/Annots"}) for page in reader.pages]


def _digest(roots: list[Any], left_out: set[str]) -> str:
    digest = hashlib.sha256()
    seen: dict[int, int] = {}  # objects are numbered in the order in which they are met
    waiting = deque(roots)
    while waiting:
        item = waiting.popleft()
        if isinstance(item, IndirectObject):
            if item.idnum in seen:
                digest.update(b"object %d;" % seen[item.idnum])
                continue
            seen[item.idnum] = len(seen)
            item = item.get_object()
        if isinstance(item, DictionaryObject):
            keys = set(item) - _STAMPS - left_out
            if isinstance(item, StreamObject):
                filters: Any = item["/Filter"] if "/Filter" in item else []  # noqa: SIM401
                is_lossless = _LOSSLESS.issuperset(filters if isinstance(filters, list) else [filters])
                digest.update(hashlib.sha256(item.get_data() if is_lossless else item._data).digest())
                if is_lossless:
                    keys -= _OF_STORAGE
            digest.update(ascii(sorted(keys)).encode())
            waiting.extend(item.raw_get(key) for key in sorted(keys))
        elif isinstance(item, ArrayObject):
            digest.update(b"array %d;" % len(item))
            waiting.extend(item)
        else:
            digest.update(ascii(item).encode() + b";")
    return digest.hexdigest()
