"""Zip and tar archives, member by member, and compressed files. Members' times and owners don't count."""

import bz2
import filecmp
import gzip
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

from simweb_formats import errors
from simweb_formats.comparers.source import Source
from simweb_formats.errors import Unreadable, Unsupported
from simweb_formats.findings import ADDED, DIFFERENT, REMOVED, Field, Tally
from simweb_formats.tolerances import FieldTolerances

MOST_UNPACKED = 4 * 1024**3
MOST_DEPTH = 4
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f": gzip.open, b"B": bz2.open, b"\xfd": lzma.open}

Compare = Callable[[Source, Source, FieldTolerances], Tally]
# How to open a file. For a link or the like it is a description, as that is never followed.
Member = Callable[[], IO[bytes] | None] | str


@contextmanager
def decompressed(source: Source) -> Iterator[Source]:
    if source.kind != "compressed":
        yield source
        return
    with open(source.path, "rb") as file:
        opener = _DECOMPRESSORS[file.read(1)]
    stem, suffix = os.path.splitext(source.name)
    name = stem if suffix.lower() in (".gz", ".bz2", ".xz") else source.name
    with _unpacked(partial(opener, source.path), name, source) as inner:
        yield inner


def compare(old: Source, new: Source, tolerances: FieldTolerances, compare_files: Compare) -> Tally:
    tally = Tally()
    with ExitStack() as opened:
        with errors.blaming(errors.BASELINE):
            before = _members(old, opened)
        with errors.blaming(errors.OTHER):
            after = _members(new, opened)
        for name in before | after:
            if tolerances.of(name) is None and not tolerances.reach_into_members:
                tally.ignored.append(name)
            elif name not in before or name not in after:
                tally.fields.append(Field(name, REMOVED if name in before else ADDED))
            elif isinstance(before[name], str) or isinstance(after[name], str):
                if before[name] != after[name]:
                    tally.fields.append(Field(name, DIFFERENT, change="its kind or its link changed"))
            else:
                with _unpacked(before[name], name, old) as first, _unpacked(after[name], name, new) as second:
                    _add_member(tally, first, second, tolerances.within(name), compare_files)
    return tally


def _add_member(
    tally: Tally, old: Source, new: Source, tolerances: FieldTolerances, compare: Compare
) -> None:
    filecmp.clear_cache()
    if filecmp.cmp(old.path, new.path, shallow=False):
        return
    try:
        inner = compare(old, new, tolerances)
    except Exception as error:
        tally.fields.append(Field(old.name, DIFFERENT, change=errors.reason(error), checked=False))
        return
    tally.fields += [replace(field, name=f"{old.name}:{field.name}") for field in inner.fields]
    tally.ignored += [f"{old.name}:{name}" for name in inner.ignored]
    if inner.differences:
        tally.fields.append(Field(old.name, DIFFERENT, change=", ".join(inner.differences)))


def _members(source: Source, opened: ExitStack) -> dict[str, Member]:
    found: list[tuple[str, Member]] = []
    if source.kind == "tar":
        tar = opened.enter_context(tarfile.open(source.path, "r:"))  # noqa: SIM115
        for entry in tar:
            if entry.isfile():
                found.append((entry.name, partial(tar.extractfile, entry)))
            elif not entry.isdir():
                found.append((entry.name, f"{entry.type!r} {entry.linkname}"))
    else:
        archive = opened.enter_context(zipfile.ZipFile(source.path))
        found = [(one.filename, partial(archive.open, one)) for one in archive.infolist() if not one.is_dir()]
    members = dict(found)
    if len(members) < len(found):
        raise Unreadable("it has two members of one name")
    return members


@contextmanager
def _unpacked(opener: Any, name: str, around: Source) -> Iterator[Source]:
    """The copy gets a name of our own, so a member's name never becomes a path."""
    if around.depth >= MOST_DEPTH:
        raise Unsupported(f"it holds archives more than {MOST_DEPTH} deep")
    room = min(MOST_UNPACKED, shutil.disk_usage(around.scratch).free // 4)
    with tempfile.NamedTemporaryFile(dir=around.scratch) as copy:
        with opener() as packed:
            while chunk := packed.read(1 << 20):
                copy.write(chunk)
                if copy.tell() > room:
                    raise Unreadable(f"it unpacks to more than {room >> 20:,} MiB")
        copy.flush()
        yield Source(copy.name, name, around.scratch, around.depth + 1)
