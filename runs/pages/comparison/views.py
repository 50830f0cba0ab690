"""The comparison's pages. Whatever one shows is in its address."""

import heapq
from collections.abc import Sequence

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from runs.comparison import outputs
from runs.comparison.outputs import Output
from runs.core.comparison import check
from runs.core.comparison.points import Pair
from runs.core.comparison.values import AGREEING, DIFFERENT, IDENTICAL
from runs.core.comparison.verdict.whole import verdict_of
from runs.core.query_numbers import whole
from runs.core.sweeps.points import point_key
from runs.errors import NotFound
from runs.models import Run
from runs.pages.comparison import cause, cells, noise, unit_files
from runs.pages.comparison.scene import Scene
from runs.pages.previews import spelled
from runs.pages.responses import paged
from runs.queries import lookup

CELLS_A_PAGE = 5000
LARGEST_SHOWN = 8
# What people came for stands first.
SECTION_ORDER = ("parameters", "summaries", "provenance", "environment", "cost")


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    scene = Scene(request)
    table = scene.table
    evidence = scene.study.evidence()
    verdict = verdict_of(evidence)
    checks = []
    if evidence.records and evidence.by_point:
        checks.append(check.check(evidence, outputs=False, noise=evidence.has_noise_findings))
    if checks and any(tally.files for tally in evidence.outputs.values()):
        checks.append(check.check(evidence, outputs=True, noise=evidence.has_noise_findings))
    pairwise = None
    if len(table.others) > 1:
        evidence = scene.study.evidence([scene.record])
        pairwise = verdict_of(evidence)
    noisy = noise.rows(evidence.noise.get(scene.record.id))
    both = [table.baseline, scene.record]
    ordered = sorted(table.columns[1:], key=lambda key: SECTION_ORDER.index(table.section_of[key]))
    keys = paged(request, ordered, min(max(CELLS_A_PAGE // len(table.records), 20), 500))
    return scene.render(
        "overview",
        verdict=verdict,
        checks=checks,
        allows_for_noise=evidence.has_noise_findings,
        pending=evidence.pending,
        pairwise=pairwise,
        params=[cells.line(table, key, both) for key in table.changed_keys("parameters", scene.record)],
        moved=[cells.of_move(move) for move in evidence.unjudged_moves[:LARGEST_SHOWN]],
        moved_count=len(evidence.unjudged_moves),
        noisy=noisy[: 2 * LARGEST_SHOWN],
        noisy_count=len(noisy),
        compared_count=len(evidence.compared_keys),
        moved_files=[file for tally in evidence.outputs.values() for file in tally.largest(LARGEST_SHOWN)],
        page=keys,
        lines=[cells.line(table, key, table.records) for key in keys],
        **cause.context(scene, evidence),
    )


@require_safe
def code(request: HttpRequest) -> HttpResponse:
    scene = Scene(request)
    files = paged(request, scene.diff.files, 20)
    return scene.render("code", page=files, **scene.changes(files, 600))


@require_safe
def output_list(request: HttpRequest) -> HttpResponse:
    scene = Scene(request)
    study = scene.study
    names = study.task_names(scene.other)
    files = list(outputs.of_runs(study.baseline, scene.other, study.pairs(scene.other, names)))
    search = request.GET.get("search", "").casefold()
    listed = [file for file in files if search in f"{file.pair.task}/{file.path}".casefold()]
    if study.options.differences:
        outputs.settle(listed, outputs.PAGE_SECONDS)
        listed = [file for file in listed if _may_differ(file)]
    shown = paged(request, listed)
    outputs.settle(shown, outputs.PAGE_SECONDS)
    return scene.render(
        "outputs",
        page=shown,
        rows=[scene.named(file.pair) | {"file": file, "name": spelled(file.path)} for file in shown],
        same=sum(file.same_bytes for file in files if file.pair.is_comparable),
        total=len(files),
        export=scene.units_export(values="false"),
    )


def _may_differ(file: Output) -> bool:
    return not file.pair.is_comparable or file.status not in AGREEING


def _derived(runs: Sequence[Run], pair: Pair) -> list[cells.Line]:
    """The values that each run derived for this point."""
    before, after = (
        lookup.task(run, pair.task).spec.derived(side.point) if side else {}
        for run, side in zip(runs, pair.sides, strict=True)
    )
    lines = []
    for name in before | after:
        status = IDENTICAL if before.get(name) == after.get(name) else DIFFERENT
        lines.append(
            cells.Line("parameters", f"params.{name}", cells.texts(before.get(name), after.get(name), status))
        )
    return lines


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
    outputs.settle(shown, outputs.PAGE_SECONDS)
    largest = heapq.nlargest(100, pair.values, key=lambda value: value.distance)
    return scene.render(
        "unit",
        **scene.named(pair),
        values=[cells.Line("summaries", value.key, cells.pair(*value[1:])) for value in largest],
        derived=_derived(found.runs, pair),
        unit=found,
        page=shown,
        views=[found.view(file) for file in shown],
    )
