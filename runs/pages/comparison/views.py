"""The comparison's pages. Whatever one shows is in its address."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from runs.comparison import options, outputs
from runs.comparison.code import PAGE_BUDGET, CodeDiff
from runs.comparison.overview import Study
from runs.core.comparison import display, environments, points
from runs.core.comparison.patch import FileChange
from runs.core.comparison.points import Pair
from runs.core.comparison.run_table import Options
from runs.core.comparison.values import AGREEING, MISSING, is_finite
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.core.summaries import as_float
from runs.core.sweeps.points import as_number, point_key
from runs.errors import NotFound
from runs.pages.comparison import cells, diffs, unit_files
from runs.pages.previews import spelled
from runs.pages.responses import page, paged
from runs.queries import lookup

SETTINGS = ("runs", "group", "baseline", "against", "rtol", "atol", "ignore", "differences", "sort")
CELLS_A_PAGE = 5000
LARGEST_SHOWN = 8
SWEEP_KEYS = 6
PLOTTED_POINTS = 5000
# What people came for stands first.
SECTION_ORDER = ("parameters", "summaries", "provenance", "environment", "cost")


class Scene:
    """A study, and the one run that the detailed views hold against its baseline."""

    def __init__(self, request: HttpRequest) -> None:
        self.request, self.problem = request, ""
        runs = options.chosen_runs(request.GET)
        try:
            self.study = Study(runs, options.options(request.GET))
        except Invalid as problem:  # a setting may be half typed, and the page must stay to mend it
            self.study, self.problem = Study(runs, Options()), str(problem)
        self.table = table = self.study.table
        against = whole(request.GET.get("against"))
        newest = max(table.others, key=lambda record: record.id, default=table.baseline)
        self.record = next((record for record in table.others if record.id == against), newest)
        self.other = self.study.runs[self.record.id]

    @cached_property
    def settings(self) -> str:
        kept = self.request.GET.copy()
        for name in set(kept) - set(SETTINGS):
            del kept[name]
        return kept.urlencode(safe=",")

    def named(self, pair: Pair) -> dict[str, Any]:
        """A point's page is addressed by a run's unit, so it stays the same when the baseline changes."""
        run = self.other if pair.other else self.study.baseline
        point = display.point_text(pair.either.point, pair.either.replicate)
        return {
            "pair": pair,
            "point": point,
            "address": f"task={pair.task}&unit={pair.either.index}&of={run.id}",
        }

    def render(self, tab: str, **context: Any) -> HttpResponse:
        study, table = self.study, self.table
        heads = [{"run": study.runs[record.id], "label": table.label(record)} for record in table.records]
        active = [f"run.{run.id}" for run in study.runs.values() if run.is_active]
        shared = {
            "scene": self,
            "tab": tab,
            "heads": heads,
            "baseline": study.baseline,
            "other": self.other,
            "topics": ",".join(active[:20]),
        }
        return page(self.request, f"comparison/{tab}.html", shared | context)

    @cached_property
    def diff(self) -> CodeDiff:
        return self.study.code(self.other)

    def changes(self, files: Iterable[FileChange], most_lines: int) -> dict[str, Any]:
        diff = self.diff
        shown = [diffs.of_change(*file, most_lines) for file in diff.within(PAGE_BUDGET, list(files))]
        if diff.workflow:
            shown.insert(0, diffs.of_hunks(self.other.file, diff.workflow, most_lines))
            shown[0].notes.append("the workflow as submitted")
        facts = environments.changes(self.table.baseline.facts, self.record.facts)
        return {"listings": shown, "file_count": len(diff.files), "facts": facts}


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    scene = Scene(request)
    study, table, both = scene.study, scene.table, [scene.table.baseline, scene.record]
    verdict = study.verdict()
    pairwise = study.verdict([scene.record]) if len(table.others) > 1 else verdict
    moved = pairwise.moved()
    ordered = sorted(table.columns[1:], key=lambda key: SECTION_ORDER.index(table.section_of[key]))
    keys = paged(request, ordered, min(max(CELLS_A_PAGE // len(table.records), 20), 500))
    return scene.render(
        "overview",
        verdict=verdict.sentences(),
        pairwise=pairwise.sentences() if len(table.others) > 1 else [],
        params=[cells.line(table, key, both) for _, key, _ in table.changes("parameters", both[1:])],
        moved=[cells.line(table, key, both) for _, key in moved[:LARGEST_SHOWN]],
        moved_count=len(moved),
        page=keys,
        lines=[cells.line(table, key, table.records) for key in keys],
        **scene.changes(scene.diff.files[:3], 16),
    )


@require_safe
def code(request: HttpRequest) -> HttpResponse:
    scene = Scene(request)
    files = paged(request, scene.diff.files, 20)
    return scene.render("code", page=files, **scene.changes(files, 600))


@require_safe
def sweeps(request: HttpRequest) -> HttpResponse:
    scene, asked = Scene(request), request.GET
    study = scene.study
    names = [name for name in study.task_names(scene.other) if name in study.swept]
    task = asked["task"] if asked.get("task") in names else next(iter(names), "")
    pairs = list(study.pairs(scene.other, [task]))
    counts = points.count(pair.status for pair in pairs)
    keys = _sweep_keys(pairs, asked.get("search", ""))
    plot = _plot(pairs, keys)
    if study.options.differences:
        pairs = [pair for pair in pairs if pair.status not in AGREEING]
    if asked.get("order") == "change":
        pairs.sort(key=lambda pair: -pair.distance)
    shown = paged(request, pairs, 100)
    return scene.render(
        "sweeps",
        tasks=names,
        task=task,
        counts=[(status, count) for status, count in counts.items() if count],
        keys=[key.partition(".")[2] for key in keys[:SWEEP_KEYS]],
        key_count=len(keys),
        plot=plot,
        page=shown,
        rows=[scene.named(pair) | {"cells": list(_point_cells(pair, keys[:SWEEP_KEYS]))} for pair in shown],
    )


def _sweep_keys(pairs: list[Pair], search: str) -> list[str]:
    """Those that moved come first."""
    moved: dict[str, bool] = {}
    for pair in pairs:
        for value in pair.values:
            moved[value.key] = moved.get(value.key) or (value.status not in AGREEING and all(pair.sides))
    return sorted(
        (key for key in moved if search.casefold() in key.casefold()), key=lambda key: not moved[key]
    )


def _point_cells(pair: Pair, keys: list[str]) -> Iterator[cells.Cell]:
    found = {value.key: value[1:] for value in pair.values}
    for key in keys:
        yield from cells.pair(*found.get(key, (MISSING, MISSING, AGREEING[0])))


def _plot(pairs: list[Pair], keys: list[str]) -> dict[str, Any] | None:
    """Each swept parameter and numeric key, as columns with a place for each point."""
    pairs = pairs[:: len(pairs) // PLOTTED_POINTS + 1]
    summaries = [{value.key: value for value in pair.values} for pair in pairs]
    results = []
    for key in keys[:20]:
        found = [own[key][1:3] if key in own else (None, None) for own in summaries]
        sides = [[_plotted(both[side]) for both in found] for side in (0, 1)]
        if any(number is not None for side in sides for number in side):
            results.append([key.partition(".")[2], *sides])
    params: list[list[Any]] = []
    for name in dict.fromkeys(name for pair in pairs for name in pair.either.point):
        texts = [pair.either.point.get(name, "") for pair in pairs]
        numbers = [_plotted(as_number(text)) for text in texts]
        params.append([name, texts if None in numbers else numbers])
    params.sort(key=lambda param: -len(set(param[1])))
    if not params or any(pair.either.replicate for pair in pairs):
        params.append(["replicate", [pair.either.replicate for pair in pairs]])
    labels = [display.point_text(pair.either.point, pair.either.replicate) for pair in pairs]
    return {"params": params, "results": results, "points": labels} if results else None


def _plotted(value: Any) -> float | None:
    return as_float(value) if is_finite(value) and is_finite(as_float(value)) else None


@require_safe
def output_list(request: HttpRequest) -> HttpResponse:
    scene, search = Scene(request), request.GET.get("search", "").casefold()
    study = scene.study
    names = study.task_names(scene.other)
    files = list(outputs.of_runs(study.baseline, scene.other, names, study.pairs(scene.other, names)))
    same = sum(file.same_bytes for file in files)
    listed = [
        file
        for file in files
        if search in f"{file.pair.task}/{file.path}".casefold()
        and not (study.options.differences and file.same_bytes)
    ]
    shown = paged(request, listed)  # only the files on this page are opened
    rows = [scene.named(file.pair) | {"file": file, "name": spelled(file.path)} for file in shown]
    return scene.render("outputs", page=shown, rows=rows, same=same, total=len(files))


@require_safe
def unit(request: HttpRequest) -> HttpResponse:
    scene, asked = Scene(request), request.GET
    study = scene.study
    run = study.runs.get(whole(asked.get("of")) or 0, study.baseline)
    own = lookup.unit(task := lookup.task(run, asked.get("task", "")), whole(asked.get("unit")) or 0)
    identity = point_key(own.point), own.replicate
    pair = next((p for p in study.pairs(scene.other, [task.name]) if p.either.identity == identity), None)
    if not pair:
        raise NotFound(
            f"Neither run {study.baseline.id} nor run {scene.other.id} has this point of {task.name}."
        )
    found = unit_files.UnitFiles((study.baseline, scene.other), pair)
    shown = paged(request, found.outputs(asked.get("path", "")), 10)
    largest = heapq.nlargest(100, pair.values, key=lambda value: value.distance)
    return scene.render(
        "unit",
        **scene.named(pair),
        values=[cells.Line("summaries", value.key, cells.pair(*value[1:])) for value in largest],
        unit=found,
        page=shown,
        views=[found.view(file) for file in shown],
    )
