"""A task's page: for a sweep, its map, its plots and its table."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from django.db.models import Count, F, Max, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, JsonResponse
from django.urls import reverse

from runs.core import replicates, summaries
from runs.core.comparison.display import ABSENT, point_text, with_margin
from runs.core.problems import Invalid
from runs.core.replicates import PointValues
from runs.core.states import STATES, SUCCEEDED
from runs.core.wording import tally
from runs.models import Task, Unit
from runs.pages import unit_table
from runs.pages.place import find_task, task_path
from runs.pages.responses import csv_download, page, paged
from runs.queries import by_point, objects, why_waiting

MAP_CELLS = 600
SHOWN_POINTS = 50
DEFAULT_RESULTS, MOST_COLUMNS = 8, 40
PLOTTED_UNITS, PLOTTED_KEYS = 5000, 12
_MOST_TELLING_FIRST = (
    "failed",
    "running",
    "queued",
    "waiting",
    "stopped",
    "cancelled",
    "skipped",
    "succeeded",
)


def _in_state(request: HttpRequest, found: Task) -> QuerySet[Unit]:
    state = request.GET.get("state")
    return found.units.filter(state=state) if state in STATES else found.units.all()


def task(request: HttpRequest, **address: Any) -> HttpResponse:
    found = find_task(**address)
    if not found.swept and found.units.exists():
        return HttpResponseRedirect(reverse("unit", args=[found.run_id, found.name, 0]))
    keys = unit_table.keys_of(found)
    chosen = request.GET.getlist("column") or keys.params + keys.results[:DEFAULT_RESULTS]
    columns = list(dict.fromkeys(filter(None, chosen)))[:MOST_COLUMNS]
    context = {
        "run": found.run,
        "task": found,
        "path": task_path(found),
        "outlook": why_waiting.outlooks(objects.tasks_of(found.run)).get(found.id),
        "cell_size": (size := math.ceil((found.total or 1) / MAP_CELLS)),
        "cells": _map(found, size),
        "states": [
            (state, count)
            for state, count in found.counts.items()
            if count or state == request.GET.get("state")
        ],
        "columns": columns,
        "headings": [(key, unit_table.short(key)) for key in columns],
        "offered": list(dict.fromkeys([*keys.params, *keys.results[: unit_table.MOST_KEYS], *columns])),
        "stats": [(key, f) for key, f in (found.stats or {}).items() if f"summary.{key}" in columns],
        "replicated": _replicates(found) > 1,
    }
    if context["replicated"]:
        context["by_point"] = _by_point(found, columns)
    try:
        context |= _table(request, found, keys)
    except Invalid as error:
        context["problem"] = str(error)
    return page(request, "sweep/task.html", context)


def _replicates(found: Task) -> int:
    """The most that a point has."""
    spec = found.spec
    if spec.stems_from or spec.from_run:  # it has those of the earlier task too
        highest: int | None = found.units.aggregate(highest=Max("replicate"))["highest"]
        return (highest or 0) + 1
    return spec.sweep.count if spec.sweep else 1


def _by_point(found: Task, columns: list[str]) -> dict[str, Any]:
    """The first points' means and intervals, in the chosen columns."""
    points = by_point.points_of(found, most=SHOWN_POINTS)
    keys = [key.removeprefix("summary.") for key in columns if key.startswith("summary.")]
    keys = [key for key in keys if any(key in point.values for point in points)]
    rows = [
        {"point": point_text(point.point), "cells": [_estimate_cell(point, key) for key in keys]}
        for point in points
    ]
    return {"keys": keys, "rows": rows, "total": found.units.filter(replicate=0).count()}


def _estimate_cell(point: PointValues, key: str) -> dict[str, Any]:
    if key not in point.values:
        return {"text": ABSENT}
    estimate = replicates.estimate(point.values[key])
    return {
        "text": with_margin(estimate.mean, estimate.margin or 0),
        "n": estimate.n,
        "sd": "" if estimate.sd is None else f"{estimate.sd:.3g}",
        "is_short": estimate.n < point.units,
    }


def _table(request: HttpRequest, found: Task, keys: unit_table.Keys) -> dict[str, Any]:
    units, sort = _in_state(request, found), request.GET.get("sort") or "index"
    wanted = unit_table.conditions(request.GET.get("where", ""), keys)
    if wanted or sort.removeprefix("-") != "index":
        order: Any = unit_table.indexes_in_order(unit_table.matching(found, units, wanted), sort)
    else:
        order = units.order_by(sort).values_list("index", flat=True)
    shown = paged(request, order)
    by_index = {
        row["index"]: row for row in unit_table.rows(found, found.units.filter(index__in=list(shown)))
    }
    return {"page": shown, "rows": [by_index[index] for index in shown if index in by_index]}


def _map(found: Task, size: int) -> list[dict[str, str]]:
    """A cell for each unit or, in a large sweep, for each stretch of units, in its most telling state."""
    cells: dict[int, dict[str, int]] = defaultdict(dict)
    tallies = found.units.annotate(cell=F("index") / size).values_list("cell", "state").annotate(Count("id"))
    for cell, state, count in tallies.order_by("cell"):
        cells[cell][state] = count
    return [_cell(cell * size, size, counts) for cell, counts in cells.items()]


def _cell(first: int, size: int, counts: dict[str, int]) -> dict[str, str]:
    state = next(state for state in _MOST_TELLING_FIRST if state in counts)
    if size == 1:
        return {"state": state, "title": f"Unit {first}: {state}", "link": f"units/{first}/"}
    last = first + sum(counts.values()) - 1
    title = f"Units {first:,} to {last:,}: {tally(counts)}"
    return {"state": state, "title": title, "link": f"?where=index>={first}+index<={last}#units"}


def points(request: HttpRequest, **address: Any) -> HttpResponse:
    """What the plots draw: the swept parameters and the asked-for keys of the successful units that match."""
    found = find_task(**address)
    keys = unit_table.keys_of(found)
    asked = [key for key in request.GET.getlist("key") if key in keys.all][:PLOTTED_KEYS]
    names = list(dict.fromkeys(["index", *keys.params, *asked, *keys.numeric[:4], "seconds"]))
    wanted = unit_table.conditions(request.GET.get("where", ""), keys)
    kept, total = _sample(found, wanted, names)
    return JsonResponse(
        {
            "params": keys.swept,  # from which a plot picks its axes; derived values can be chosen too
            "results": keys.numeric[: unit_table.MOST_KEYS],
            "columns": {name: [row[i] for row in kept] for i, name in enumerate(names)},
            "total": total,
            "student": replicates.student_factors(min(_replicates(found), PLOTTED_UNITS)),
        }
    )


def _sample(found: Task, wanted: list[unit_table.Condition], names: list[str]) -> tuple[list[list[Any]], int]:
    """A scattered sample that stays much the same as units arrive. Every nth would follow the grid."""
    total = 0

    def ranked() -> Iterator[tuple[int, list[Any]]]:
        nonlocal total
        for row in unit_table.matching(found, found.units.filter(state=SUCCEEDED), wanted):
            total += 1
            yield row["index"] * 2654435761 % 2**32, [_plottable(name, row.get(name)) for name in names]

    return sorted(
        (values for _, values in heapq.nsmallest(PLOTTED_UNITS, ranked())), key=lambda v: v[0]
    ), total


def _plottable(name: str, value: Any) -> Any:
    """One unit's "diverged" must not turn a result's axis into a list of words."""
    if summaries.is_number(value):
        return value if math.isfinite(summaries.as_float(value)) else None
    return value[:100] if isinstance(value, str) and not name.startswith("summary.") else None


def export(request: HttpRequest, **address: Any) -> HttpResponseBase:
    found = find_task(**address)
    units = _in_state(request, found)
    wanted = unit_table.conditions(request.GET.get("where", ""), unit_table.keys_of(found))
    names = dict.fromkeys(unit_table.BUILT_IN)
    for row in unit_table.matching(found, units, wanted):
        names.update(row)
    lines = ([row.get(name) for name in names] for row in unit_table.matching(found, units, wanted))
    return csv_download(f"run-{found.run_id}-{found.name}.csv", chain([list(names)], lines))
