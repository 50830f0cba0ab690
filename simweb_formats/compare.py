"""Compares two files whose bytes differ, with the comparer for their format. Call it through child.py."""

import os
from contextlib import ExitStack
from typing import Any

from simweb_formats import errors, findings, kinds
from simweb_formats.comparers import archives, columns, documents, fields
from simweb_formats.comparers.source import Source
from simweb_formats.errors import Unreadable, Unsupported
from simweb_formats.findings import Finding, Tally
from simweb_formats.tolerances import FieldTolerances

_TEXTS = {"text", "json", "openfoam"}


def compare_as_json(
    old: str, new: str, name: str, scratch: str, tolerances: dict[str, Any]
) -> dict[str, Any]:
    return compare(old, new, name, scratch, FieldTolerances.from_json(tolerances)).to_json()


def compare(old: str, new: str, name: str, scratch: str, tolerances: FieldTolerances) -> Finding:
    """`old` and `new` are paths, and `name` is what both files are called."""
    try:
        return _tally(Source(old, name, scratch), Source(new, name, scratch), tolerances).finding()
    except Unsupported as error:
        return findings.by_hash(str(error))
    except Exception as error:
        return findings.by_hash(errors.reason(error), findings.UNREADABLE)


def _tally(old: Source, new: Source, tolerances: FieldTolerances) -> Tally:
    if "compressed" in (old.kind, new.kind):
        with ExitStack() as unpacked:
            with errors.blaming(errors.BASELINE):
                old = unpacked.enter_context(archives.decompressed(old))
            with errors.blaming(errors.OTHER):
                new = unpacked.enter_context(archives.decompressed(new))
            return _tally(old, new, tolerances)
    with errors.blaming(errors.BASELINE):
        _require_promised_format(old)
    with errors.blaming(errors.OTHER):
        _require_promised_format(new)
    tally = _by_kind(old, new, tolerances)
    tally.format = tally.format or old.kind
    return tally


def _by_kind(old: Source, new: Source, tolerances: FieldTolerances) -> Tally:
    both = {old.kind, new.kind}
    if both <= kinds.OF_ARRAYS:
        try:
            return fields.compare(old, new, tolerances)
        except Unsupported:
            # Not every file of OpenFOAM's or VTK's holds fields.
            if not (both <= {"openfoam", "vtk"} and _is_text(old) and _is_text(new)):
                raise
        tally = columns.compare(old, new, tolerances)
        tally.format = tally.format or "text"
        return tally
    if both == {"json"}:
        return documents.compare(old, new, tolerances)
    if both <= _TEXTS:
        return columns.compare(old, new, tolerances)
    if both <= {"zip", "tar"}:
        return archives.compare(old, new, tolerances, _tally)
    if both == {"pdf"}:
        from simweb_formats.comparers import pdf  # pypdf is slow to import

        return pdf.compare(old, new, tolerances)
    if both == {"binary"}:
        raise Unsupported("its format is unknown")
    raise Unreadable(f"the two are of different formats, {old.kind} and {new.kind}")


def _is_text(source: Source) -> bool:
    with open(source.path, "rb") as file:
        return not any(b"\0" in chunk for chunk in iter(lambda: file.read(1 << 20), b""))


def _require_promised_format(source: Source) -> None:
    promised = kinds.PROMISED.get(os.path.splitext(source.name)[1].lower())
    if promised and not source.size:
        raise Unreadable("it is empty")
    if promised and source.kind in ("binary", "text"):
        raise Unreadable(f"it is damaged, or is not {promised}")
