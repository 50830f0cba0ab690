"""A task's page: for a sweep, its map, its plots and its table."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from django.db.models import Count, F, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, JsonResponse
from django.urls import reverse

from runs.core import replicates
from runs.core.comparison.display import ABSENT, point_text, with_margin
from runs.core.problems import Invalid
from runs.core.replicates import PointValues
from runs.core.states import STATES
from runs.core.wording import tally
from runs.models import Task, Unit
from runs.pages import sweep_points, unit_table
from runs.pages.place import find_task, task_path
from runs.pages.responses import csv_download, page, paged
from runs.queries import by_point, objects, why_waiting

MAP_CELLS = 600
SHOWN_POINTS = 50
DEFAULT_RESULTS, MOST_COLUMNS = 8, 40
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
    labels = keys.labels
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
        "headings": [(key, labels.get(key, key)) for key in columns],
        "offered": list(dict.fromkeys([*keys.params, *keys.results[: unit_table.MOST_KEYS], *columns])),
        "stats": [(key, f) for key, f in (found.stats or {}).items() if f"summary.{key}" in columns],
        "replicated": unit_table.replicates_of(found) > 1,
    }
    if context["replicated"]:
        context["by_point"] = _by_point(found, columns)
    try:
        context |= _table(request, found, keys)
    except Invalid as error:
        context["problem"] = str(error)
    return page(request, "sweep/task.html", context)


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
    return {"page": shown, "rows": list(unit_table.rows_at(found, list(shown)))}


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
    asked = request.GET.getlist("key")
    return JsonResponse(sweep_points.of(find_task(**address), asked, request.GET.get("where", "")))


def export(request: HttpRequest, **address: Any) -> HttpResponseBase:
    found = find_task(**address)
    wanted = unit_table.conditions(request.GET.get("where", ""), unit_table.keys_of(found))
    names = dict.fromkeys(unit_table.BUILT_IN)

    def noting_names() -> Iterator[unit_table.Values]:
        for row in unit_table.matching(found, _in_state(request, found), wanted):
            names.update(dict.fromkeys(row))
            yield row

    order = unit_table.indexes_in_order(noting_names(), request.GET.get("sort") or "index")
    lines = ([row.get(name) for name in names] for row in unit_table.rows_at(found, order))
    return csv_download(f"run-{found.run_id}-{found.name}.csv", chain([list(names)], lines))
