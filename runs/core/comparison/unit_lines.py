"""The API's comparison of units as a table: for a terminal, for Markdown and for a spreadsheet."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runs.core.comparison import display

Document = Mapping[str, Any]


def heading(runs: Sequence[int]) -> list[str]:
    return ["Status", "Result", "Point", f"Run {runs[0]} (baseline)", f"Run {runs[1]}", "Change"]


def _troubles(unit: Document) -> Sequence[str]:
    return [trouble or "" for trouble in unit.get("troubles") or (None, None)]  # an older server gives none


def _needs_own_line(unit: Document) -> bool:
    return None in unit["states"] or any(_troubles(unit))


def _has_results(unit: Document) -> bool:
    return set(unit["states"]) == {"succeeded"}


def lines(comparison: Document) -> Iterator[list[str]]:
    """A point that didn't succeed in both runs is one line, without what it left behind."""
    runs = comparison["runs"]
    for unit in comparison["units"]:
        point = display.point_text(unit["point"], unit["replicate"])
        if _needs_own_line(unit):
            status = display.status_text(unit["status"], runs, _troubles(unit))
            states = [state or display.ABSENT for state in unit["states"]]
            yield [status, unit["task"], point, *states, ""]
        if not _has_results(unit):
            continue
        for value in unit["values"]:
            both = list(map(display.restored, value["values"], value["kinds"]))
            texts = display.cells("summaries", value["key"], both)
            yield [
                display.status_text(value["status"], runs),
                value["key"],
                point,
                *texts,
                display.change(*both),
            ]
        for file in unit["outputs"]:
            name = f"{unit['task']}/{file['path']}"
            hashes = [display.fact("", sha256) for sha256 in file["sha256"]]
            yield [display.status_text(file["status"], runs), name, point, *hashes, file["detail"]]


def markdown(comparison: Document) -> Iterator[str]:
    return display.markdown_lines(heading(comparison["runs"]), lines(comparison))


def records(comparison: Document) -> Iterator[list[Any]]:
    """With exact values, and a column for each swept parameter. The first is the header."""
    runs = comparison["runs"]
    params = list(dict.fromkeys(name for unit in comparison["units"] for name in unit["point"]))
    place_names = ["task", *(f"params.{name}" for name in params), "replicate"]
    yield [
        *place_names,
        "key",
        "status",
        f"run {runs[0]}",
        f"run {runs[1]}",
        "absolute",
        "relative",
        "detail",
    ]
    for unit in comparison["units"]:
        place = [unit["task"], *(unit["point"].get(name) for name in params), unit["replicate"]]
        if _needs_own_line(unit):
            detail = display.status_text(unit["status"], runs, _troubles(unit))
            yield [*place, "state", unit["status"], *unit["states"], None, None, detail]
        for value in unit["values"]:
            delta = value["delta"] or {}
            changes = [delta.get("absolute"), delta.get("relative")]
            yield [*place, value["key"], value["status"], *value["values"], *changes, None]
        for file in unit["outputs"]:
            name = f"{unit['task']}/{file['path']}"
            yield [*place, name, file["status"], *file["sha256"], None, None, file["detail"]]
