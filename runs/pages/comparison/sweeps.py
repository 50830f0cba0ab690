"""The Sweeps tab: one task's points in two runs, as a table and a plot."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from runs.core import replicates
from runs.core.comparison import display
from runs.core.comparison.points import Pair, Result, Value
from runs.core.comparison.values import AGREEING, IDENTICAL, MISSING, is_finite
from runs.core.states import SUCCEEDED
from runs.core.summaries import as_float
from runs.core.sweeps.points import as_number
from runs.pages.comparison import cells
from runs.pages.comparison.scene import Scene
from runs.pages.responses import paged

SHOWN_KEYS = 6
PLOTTED_KEYS = 20
PLOTTED_POINTS = 5000
POINTS_A_PAGE = 100


@require_safe
def sweeps(request: HttpRequest) -> HttpResponse:
    scene = Scene(request)
    study = scene.study
    names = [name for name in study.task_names(scene.other) if name in study.swept]
    task = request.GET.get("task", "")
    if task not in names:
        task = next(iter(names), "")
    pairs = list(study.pairs(scene.other, [task]))
    standings = Counter(tuple(scene.standing(pair).items()) for pair in pairs)
    keys = _keys(pairs, request.GET.get("search", ""))
    shown_keys = keys[:SHOWN_KEYS]
    plot = _plot(pairs, keys)
    has_results = any(pair.values for pair in pairs)
    replicated = any(pair.either.replicate for pair in pairs)
    if study.options.differences:
        pairs = [pair for pair in pairs if pair.status not in AGREEING]
    if request.GET.get("order") == "change":
        pairs.sort(key=lambda pair: -pair.distance)
    shown = paged(request, pairs, POINTS_A_PAGE)
    return scene.render(
        "sweeps",
        tasks=names,
        task=task,
        counts=[(dict(standing), count) for standing, count in standings.most_common()],
        has_results=has_results,
        replicated=replicated,
        keys=[key.partition(".")[2] for key in shown_keys],
        key_count=len(keys),
        plot=plot,
        page=shown,
        rows=[scene.named(pair) | {"cells": list(_cells(pair, shown_keys))} for pair in shown],
        export=scene.units_export(task=task, outputs="false"),
    )


def _keys(pairs: list[Pair], search: str) -> list[str]:
    """Those that moved come first."""
    keys: dict[str, None] = {}
    moved = set()
    for pair in pairs:
        for value in pair.values:
            keys[value.key] = None
            if pair.is_comparable and value.status not in AGREEING:
                moved.add(value.key)
    found = [key for key in keys if search.casefold() in key.casefold()]
    return sorted(found, key=lambda key: key not in moved)


def _cells(pair: Pair, keys: list[str]) -> Iterator[cells.Cell]:
    found = {value.key: value for value in pair.values}
    for key in keys:
        value = found.get(key, Value(key, MISSING, MISSING, IDENTICAL))
        yield from cells.pair(value.baseline, value.other, value.status)


def _plot(pairs: list[Pair], keys: list[str]) -> dict[str, Any] | None:
    """Each swept parameter and numeric key, as columns with a place for each point."""
    step = len(pairs) // PLOTTED_POINTS + 1
    total = len(pairs)
    if step > 1:
        kept = set(range(0, total, step)) | _extremes(pairs, set(keys[:PLOTTED_KEYS]))
        pairs = [pairs[position] for position in sorted(kept)]
    summaries = [{value.key: value for value in pair.values} for pair in pairs]
    results = []
    for key in keys[:PLOTTED_KEYS]:
        before = []
        after = []
        for pair, summary in zip(pairs, summaries, strict=True):
            value = summary.get(key, Value(key, MISSING, MISSING, IDENTICAL))
            before.append(_result(pair.baseline, value.baseline))
            after.append(_result(pair.other, value.other))
        if any(number is not None for number in before + after):
            results.append([key.partition(".")[2], before, after])
    if not results:
        return None
    labels = [display.point_text(pair.either.point, pair.either.replicate) for pair in pairs]
    most_replicates = min(1 + max(pair.either.replicate for pair in pairs), len(pairs))
    return {
        "params": _params(pairs),
        "results": results,
        "points": labels,
        "note": f"{len(pairs):,} of {total:,} units: one in every {step}, and the extremes."
        if step > 1
        else "",
        # The extremes would bias a mean of what is drawn.
        "student": replicates.student_factors(most_replicates) if step == 1 else [],
    }


def _extremes(pairs: list[Pair], keys: set[str]) -> set[int]:
    """The positions of the pairs in which a key, or its change, is least or greatest."""
    least: dict[tuple[str, int], tuple[float, int]] = {}
    greatest: dict[tuple[str, int], tuple[float, int]] = {}
    for position, pair in enumerate(pairs):
        for value in (value for value in pair.values if value.key in keys):
            before = _result(pair.baseline, value.baseline)
            after = _result(pair.other, value.other)
            change = None if before is None or after is None else after - before
            for side, number in enumerate((before, after, change)):
                if number is not None:
                    curve = (value.key, side)
                    found = (number, position)
                    least[curve] = min(least.get(curve, found), found)
                    greatest[curve] = max(greatest.get(curve, found), found)
    return {position for _, position in (*least.values(), *greatest.values())}


def _params(pairs: list[Pair]) -> list[list[Any]]:
    """The one with the most values comes first."""
    params: list[list[Any]] = []
    for name in dict.fromkeys(name for pair in pairs for name in pair.either.point):
        texts = [pair.either.point.get(name, "") for pair in pairs]
        numbers = [_plotted(as_number(text)) for text in texts]
        params.append([name, texts if None in numbers else numbers])
    params.sort(key=lambda param: -len(set(param[1])))
    if not params or any(pair.either.replicate for pair in pairs):
        params.append(["replicate", [pair.either.replicate for pair in pairs]])
    return params


def _result(unit: Result | None, value: Any) -> float | None:
    """What a unit that didn't succeed left behind isn't plotted."""
    if unit and unit.state == SUCCEEDED:
        return _plotted(value)
    return None


def _plotted(value: Any) -> float | None:
    if is_finite(value) and is_finite(as_float(value)):
        return as_float(value)
    return None
