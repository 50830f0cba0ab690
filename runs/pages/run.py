"""A run's own pages."""

import shlex
from itertools import islice
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header

from runs.core import summaries, yaml_tree
from runs.core.states import FAILED, QUEUED, WAITING
from runs.models import Event, Run, Snapshot, Task
from runs.pages import graph, previews, timeline
from runs.pages.code.files import prefix_of
from runs.pages.code.lines import Lines
from runs.pages.place import Place
from runs.pages.responses import page, paged, viewer
from runs.pages.run_list import unit_counts
from runs.queries import lookup, loops, objects, why_waiting
from runs.results import failures
from runs.reuse import lineage
from runs.scheduling import run_priority

SHOWN_FAILURES, SHOWN_REASONS, SHOWN_RESULTS, SHOWN_RANGES, SHOWN_PATHS = 5, 10, 30, 6, 200


def render_tab(request: HttpRequest, run: Run, tab: str, **extra: Any) -> HttpResponse:
    alike = Run.objects.filter(name=run.name, group=run.group, bisection=None, id__lt=run.id)
    original = Run.objects.filter(id=run.rerun_of or 0).values_list("id", flat=True).first()
    context = {
        "run": run,
        "tab": tab,
        "may_change": run.can_be_changed_by(viewer(request)),
        "original": original,
        "is_edited": any(source.get("edited_from") for source in run.sources),
        "set_priority": run_priority.set_by(run, viewer(request)),
        "previous": original or alike.values_list("id", flat=True).first(),
    }
    return page(request, f"run/{tab}.html", context | extra)


def overview(request: HttpRequest, run: int) -> HttpResponse:
    found = lookup.run(run)
    tasks = objects.tasks_of(found)
    stuck = [task for task in tasks if task.queued and not task.running]
    outlooks = why_waiting.outlooks(tasks, whole_queue=bool(stuck))
    if found.state == QUEUED and not stuck:
        stuck = [task for task in tasks if task.state in (QUEUED, WAITING)][:1]
    leaves = (leaf for task in tasks for leaf in summaries.leaves(task.summary, f"{task.name}."))
    results = list(islice(leaves, SHOWN_RESULTS + 1))
    return render_tab(
        request,
        found,
        "overview",
        tasks=[(task, outlooks.get(task.id)) for task in tasks],
        counts=unit_counts(tasks),
        eta=why_waiting.run_eta(tasks, outlooks),
        waiting=[(task, outlooks[task.id]) for task in stuck[:SHOWN_REASONS] if task.id in outlooks],
        graph=graph.lay_out(tasks, {task.name: task.depends_on for task in tasks}),
        timeline=timeline.of_run(found),
        params=found.params,
        lineage=lineage.of([found.id])[found.id],
        go_on=shlex.join(["simweb", "submit", found.file, *_overrides(found), "--reuse", str(found.id)]),
        results=results[:SHOWN_RESULTS],
        more_results=len(results) > SHOWN_RESULTS,
        ranges=[(task, list(islice(task.stats.items(), SHOWN_RANGES))) for task in tasks if task.stats],
        **_causes(found, tasks),
        **_only_log(found, tasks),
    )


def _overrides(run: Run) -> list[str]:
    """As flags. Without them, a new submission would have other parameters, and reuse less."""
    flags = [word for name, text in run.overrides.items() for word in ("-p", f"{name}={text}")]
    if run.seed_override is not None:
        flags += ["--seed", run.seed_override]
    return flags


def _causes(run: Run, tasks: list[Task]) -> dict[str, Any]:
    groups = failures.grouped(run, tasks)
    told = {failure.task.id for failure in groups}
    return {
        "failures": groups[:SHOWN_FAILURES],
        "examined": failures.EXAMINED if sum(task.failed for task in tasks) > failures.EXAMINED else None,
        "warned": [task for task in tasks if task.warning][:SHOWN_FAILURES],
        "more_failures": groups[SHOWN_FAILURES:],
        "unstarted": [task for task in tasks if task.state == FAILED and task.id not in told][
            :SHOWN_FAILURES
        ],
    }


def _only_log(run: Run, tasks: list[Task]) -> dict[str, Any]:
    """A run of a single unit shows its log without another click."""
    if len(tasks) > 1 or tasks[0].total != 1 or not (unit := tasks[0].units.first()):
        return {}
    place = Place(run, tasks[0], unit, lookup.attempt(unit))
    return {"only": place}


def rounds(request: HttpRequest, run: int) -> HttpResponse:
    found = lookup.run(run)
    loop = loops.document(found)
    latest = loop["rounds"][-1]
    return render_tab(request, found, "rounds", loop=loop, latest=latest, columns=loop["keys"][:SHOWN_RANGES])


def provenance(request: HttpRequest, run: int) -> HttpResponse:
    found = lookup.run(run)
    snapshots = Snapshot.objects.in_bulk([source["snapshot"] for source in found.sources])
    sources = [
        source
        | {"stored": snapshots.get(source["snapshot"]), "prefix": prefix_of(found.sources, source["name"])}
        for source in found.sources
    ]
    hosts = found.leases.values_list("host__name", flat=True).distinct().order_by("host__name")
    tasks = objects.tasks_of(found)
    makers = lineage.other_makers([found], {found.id: tasks})[found.id]
    makers |= {task.name: [task.spec.from_run.run] for task in tasks if task.spec.from_run}
    return render_tab(
        request, found, "provenance", sources=sources, hosts=hosts, makers=makers, most=SHOWN_PATHS
    )


def workflow(request: HttpRequest, run: int) -> HttpResponse:
    found = lookup.run(run)
    if "download" in request.GET:
        disposition = content_disposition_header(True, found.file.rpartition("/")[2]) or "attachment"
        return HttpResponse(
            found.text, "text/yaml; charset=utf-8", headers={"Content-Disposition": disposition}
        )
    specs = [
        task.spec.model_dump(exclude_defaults=True, exclude={"line"}) for task in objects.tasks_of(found)
    ]
    resolved = yaml_tree.dump({"params": found.params, "tasks": specs})
    return render_tab(
        request,
        found,
        "workflow",
        lines=Lines(request, "workflow.yaml", found.text),
        resolved=previews.highlighted(resolved, "yaml"),
    )


def events(request: HttpRequest, run: int) -> HttpResponse:
    return render_tab(request, lookup.run(run), "events", page=paged(request, Event.objects.filter(run=run)))
