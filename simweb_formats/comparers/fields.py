"""Files of named arrays: HDF5, NetCDF, NumPy, VTK, OpenFOAM and images."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simweb_formats import child, errors
from simweb_formats.arrays import Array, Index, Region, open_arrays
from simweb_formats.comparers import meshes
from simweb_formats.comparers.meter import Locate, Meter
from simweb_formats.comparers.source import Source
from simweb_formats.findings import ADDED, CLOSE, DIFFERENT, IDENTICAL, REMOVED, Field, Tally
from simweb_formats.tolerances import EXACT, Allowance, FieldTolerances

# By NetCDF's conventions, tools stamp these with the time at which they ran.
_NETCDF_STAMPS = (":history", ":date_created", ":date_modified", ":date_issued", ":creation_date")


class Sides(NamedTuple):
    old: dict[str, Array]
    new: dict[str, Array]
    renumbered: bool  # the new mesh was, and is now in the old one's order


@contextmanager
def open_both(old: Source, new: Source, tolerances: FieldTolerances) -> Iterator[Sides]:
    with ExitStack() as opened:
        with errors.blaming(errors.BASELINE):
            before = opened.enter_context(open_arrays(old.path, old.name))
        with errors.blaming(errors.OTHER):
            after = opened.enter_context(open_arrays(new.path, new.name))
        reordered = meshes.in_same_order(before, after, tolerances.of("points") or EXACT)
        yield Sides(before, reordered or after, bool(reordered))


def compare(old: Source, new: Source, tolerances: FieldTolerances) -> Tally:
    tally = Tally()
    with open_both(old, new, tolerances) as sides:
        if sides.renumbered:
            tally.notes.append("the mesh is renumbered")
        total = sum(array.size for array in sides.old.values())
        done = 0

        def advance(values: int) -> None:
            nonlocal done
            done += values
            child.report_progress(done / total)

        for name in sides.old | sides.new:
            allowance = tolerances.of(name)
            if old.kind == "netcdf" and name in _NETCDF_STAMPS:
                continue
            if allowance is None:
                tally.ignored.append(name)
            elif name not in sides.new:
                tally.fields.append(Field(name, REMOVED))
            elif name not in sides.old:
                tally.fields.append(Field(name, ADDED))
            else:
                tally.fields.append(_field(sides.old[name], sides.new[name], allowance, advance))
    return tally


def _field(old: Array, new: Array, allowance: Allowance, advance: Callable[[int], None]) -> Field:
    if old.elsewhere or new.elsewhere:
        why = "its data is in another file, which is never opened"
        return Field(old.name, DIFFERENT, change=why, checked=False)
    changes = []
    if old.type_name != new.type_name:
        changes.append(f"type {old.type_name} → {new.type_name}")
    if old.shape != new.shape:
        changes.append(f"shape {old.shape_text} → {new.shape_text}")
    elif old.axes != new.axes and old.axes and new.axes:
        changes.append(f"axes {', '.join(old.axes)} → {', '.join(new.axes)}")
        return Field(old.name, DIFFERENT, change=", ".join(changes))
    if old.shape != new.shape or old.is_numeric != new.is_numeric:
        return Field(old.name, DIFFERENT, change=", ".join(changes))
    try:
        field = _measured(old, new, EXACT if old.is_exact else allowance, advance)
    except Exception as error:
        return Field(old.name, DIFFERENT, change=errors.reason(error), checked=False)
    field.change = ", ".join(changes)
    if changes and field.status == IDENTICAL:
        field.status = CLOSE
    return field


def _measured(old: Array, new: Array, allowance: Allowance, advance: Callable[[int], None]) -> Field:
    meter = Meter(old.name, allowance)
    indexes: dict[str, Index] = {}
    for region in _regions(old, new):
        before = old.read(region).ravel()
        after = new.read(region).ravel()
        locate = _locator(old, region, indexes)
        if not old.is_numeric:
            _add_others(meter, before, after, locate)
        elif old.fills or new.fills:
            _add_with_gaps(meter, before, after, old.is_fill(before), new.is_fill(after), locate)
        else:
            meter.add(before, after, locate)
        advance(before.size)
    field = meter.field()
    field.index = list(indexes.get(field.place, ()))
    return field


def _regions(old: Array, new: Array) -> Iterator[Region]:
    """Blocks that suit the chunks of both, unless those would be too large for memory."""
    if old.chunks and new.chunks:
        both = tuple(map(max, old.chunks, new.chunks))
        if np.prod(both, dtype=float) * old.dtype.itemsize <= 64 * 1024**2:
            return replace(old, chunks=both).regions()
    return (old if old.chunks else new).regions()


def _locator(array: Array, region: Region, indexes: dict[str, Index]) -> Locate:
    """It notes in `indexes` the index of each place that it names."""

    def locate(position: int) -> str:
        within = np.unravel_index(position, [part.stop - part.start for part in region])
        index = tuple(part.start + int(at) for part, at in zip(region, within, strict=True))
        place = array.place(index)
        indexes[place] = index
        return place

    return locate


def _add_with_gaps(
    meter: Meter, old: np.ndarray, new: np.ndarray, old_gaps: np.ndarray, new_gaps: np.ndarray, locate: Locate
) -> None:
    """A fill is no number: it agrees with any other fill, and would swamp the norms."""
    either = old_gaps | new_gaps
    if not either.any():
        meter.add(old, new, locate)
        return
    unlike = np.flatnonzero(old_gaps != new_gaps)
    meter.add_same(int(either.sum()) - unlike.size)
    if unlike.size:
        at = int(unlike[0])
        values = ("no value", new[at]) if old_gaps[at] else (old[at], "no value")
        meter.add_unlike(values[0], values[1], locate, at, unlike.size)
    kept = np.flatnonzero(~either)
    meter.add(old[kept], new[kept], lambda position: locate(int(kept[position])))


def _add_others(meter: Meter, old: np.ndarray, new: np.ndarray, locate: Locate) -> None:
    """Texts, dates, and rows of varying length."""
    if old.dtype == new.dtype and not old.dtype.hasobject and old.tobytes() == new.tobytes():
        meter.add_same(old.size)
        return
    for position, (before, after) in enumerate(zip(old, new, strict=True)):
        if _is_row_of_numbers(before) and _is_row_of_numbers(after) and before.shape == after.shape:
            meter.add(before.ravel(), after.ravel(), _always(locate, position))
        elif _plain(before) == _plain(after):
            meter.add_same(1)
        else:
            meter.add_unlike(before, after, locate, position)


def _always(locate: Locate, position: int) -> Locate:
    return lambda _: locate(position)


def _is_row_of_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
