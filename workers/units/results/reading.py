"""Reads one result. This runs in a child process, as a pattern or a file can take any time or memory."""

import io
import json
import math
import os
from typing import IO, Any

from simweb_formats import decoding, errors
from simweb_formats.errors import Unreadable
from simweb_formats.series import columns, lines, patterns, values
from simweb_formats.series.values import Series
from workers.protocol.results import came_with_the_code, is_match, no_match, several_match
from workers.units.folders import matches, open_inside

CURVE_POINTS = 400


def read(rule: dict[str, Any], places: dict[str, Any], growing: bool) -> dict[str, Any]:
    """Takes the fields of a `Rule` and of `Places`, and gives those of a `Taken`, and perhaps a `curve`."""
    found: dict[str, Any] = {}
    name = ""
    try:
        if not rule["file"] and not growing:
            _check_log(rule, places)
        name, file = _open(rule["file"], places)
        with file:
            value = _take(rule, name, file, growing or places["was_stopped"], found)
        found["value"] = json.dumps(value)
    except Exception as error:
        found["problem"] = errors.reason(error)
        if name:
            found["problem"] = f"in {name}, {found['problem']}"
    return found


def _check_log(rule: dict[str, Any], places: dict[str, Any]) -> None:
    if places["log_lacks_end"]:
        raise Unreadable("the end of the log was lost")
    if places["log_lacks_start"] and rule["take"] != "last":
        advice = "take it from a file that holds all values"
        raise Unreadable(
            f"the unit went on from a checkpoint, so its log has only the later values; {advice}"
        )


def _take(rule: dict[str, Any], name: str, file: IO[bytes], growing: bool, found: dict[str, Any]) -> Any:
    selection = (rule["take"], rule["skip"], rule["skip_percent"])
    if rule["field"]:
        from simweb_formats.series import fields  # NumPy is slow to import

        return fields.take_from(f"/proc/self/fd/{file.fileno()}", name, rule["field"], *selection)
    text = decoding.as_text(io.BufferedReader(file))  # type: ignore[type-var]
    if rule["pattern"]:
        series = patterns.read(lines.clean(text, growing), rule["pattern"])
    else:
        series = columns.read(lines.clean(text, growing), rule["column"])
    if not series.values and series.gap_at is None and (rule["take"] != "count" or rule["required"]):
        raise Unreadable("nothing matches its pattern")
    if curve := _curve(series, values.how_many_skipped(len(series.values), *selection[1:])):
        found["curve"] = curve
    return values.take_from(series, *selection)


def _open(glob: str, places: dict[str, Any]) -> tuple[str, IO[bytes]]:
    if not glob:
        if not os.path.exists(places["log"]):  # an empty log has no file
            return "the log", open(os.devnull, "rb", buffering=0)
        return "the log", open(places["log"], "rb", buffering=0)
    if copy := places["copies"].get(glob):
        if copy["problem"]:
            raise Unreadable(copy["problem"])
        return copy["name"], open(copy["path"], "rb", buffering=0)
    return _open_own(glob, places)


def _open_own(glob: str, places: dict[str, Any]) -> tuple[str, IO[bytes]]:
    home = os.path.realpath(places["home"])
    problem = no_match(glob)
    for folder in places["folders"]:
        found = []
        for path, info in sorted(matches(folder, glob)):
            if not is_match(glob, path):  # it lies in a folder that matches
                continue
            if _was_laid_out(info, places["started_at"]):
                problem = came_with_the_code(path)
            else:
                found.append(path)
        if len(found) > 1:
            raise Unreadable(several_match(glob, found))
        if found:
            real = os.path.realpath(f"{folder}/{found[0]}")
            if not real.startswith(f"{home}/"):
                raise Unreadable(f"{found[0]} is a link that leads out of the unit's folder")
            return found[0], open_inside(home, real[len(home) + 1 :])
    raise Unreadable(problem)


def _was_laid_out(info: os.stat_result, started_at: float) -> bool:
    """A snapshot's files are made before the unit starts, and then given an earlier time."""
    return info.st_mtime + 0.05 < info.st_ctime <= started_at


def _curve(series: Series, skipped: int) -> dict[str, Any] | None:
    count = len(series.values)
    if count < 2:
        return None
    every_y = list(map(_finite, series.values))
    shown = _telling_positions(every_y)
    y = [every_y[position] for position in shown]
    if all(value is None for value in y):
        return None
    curve: dict[str, Any] = {"y": y, "sampled": len(shown) < count}
    x: Any = range(1, count + 1)
    if series.x and math.isfinite(series.x[0]) and math.isfinite(series.x[-1]):
        x = series.x
        curve["against"] = series.against
    curve["x"] = [x[position] for position in shown]
    if 0 < skipped < count:
        curve["skipped_until"] = x[skipped]
    return curve


def _telling_positions(y: list[float | None]) -> list[int]:
    """Of each stretch, its extremes and its first gap, so that no spike or NaN is hidden."""
    if len(y) <= CURVE_POINTS:
        return list(range(len(y)))
    step = math.ceil(2 * len(y) / CURVE_POINTS)
    kept = {0, len(y) - 1}
    for start in range(0, len(y), step):
        stretch = y[start : start + step]
        finite = [value for value in stretch if value is not None]
        if finite:
            kept.add(start + stretch.index(min(finite)))
            kept.add(start + stretch.index(max(finite)))
        if len(finite) < len(stretch):
            kept.add(start + stretch.index(None))
    return sorted(kept)


def _finite(value: values.Value) -> float | None:
    if isinstance(value, int | float) and math.isfinite(value):
        return value
    return None
