"""The list of runs, whole or of one group, and its export."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.db.models import Count, F, Max, OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from runs.core.states import FAILED, QUEUED, RUN_STATES, RUNNING, SUCCEEDED
from runs.errors import NotFound
from runs.models import Project, Run, RunValue, Task
from runs.pages.place import server_url
from runs.pages.responses import csv_download, page, paged, viewer
from runs.queries import search, why_waiting
from runs.results import sort_index

MOST_COLUMNS, OFFERED_COLUMNS, SUGGESTED_COLUMNS = 30, 200, 3
OFFERED_GROUPS = 100
RUNS_OFFERING_COLUMNS = 1000
EXPORT_BATCH = 200

VIEWS = {
    "": ("All", Q()),
    "mine": ("Mine", Q()),
    "agents": ("Agents'", Q(agent__isnull=False)),
    "active": ("Active", Q(state__in=(QUEUED, RUNNING))),
    "failed": ("Failed", Q(state=FAILED)),
    "starred": ("Starred", Q(starred=True)),
}
_SORTS = {
    "id": F("id"),
    "name": F("name"),
    "owner": F("owner__name"),
    "time": F("ended_at") - F("started_at"),
}


@dataclass
class RunRow:
    run: Run
    counts: dict[str, int]
    eta: float | None
    values: dict[str, Any]

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def done(self) -> int:
        return self.counts.get(SUCCEEDED, 0)


def unit_counts(tasks: Sequence[Task]) -> dict[str, int]:
    """A task whose units aren't written down yet counts as one."""
    counts: Counter[str] = Counter()
    for task in tasks:
        counts.update(task.counts if any(task.counts.values()) or task.total == 0 else {task.state: 1})
    return dict(counts)


def _matching(request: HttpRequest) -> QuerySet[Run]:
    view = request.GET.get("view", "")
    found = search.runs_matching(request.GET).filter(VIEWS.get(view, VIEWS[""])[1])
    return _sorted(
        found.filter(owner=viewer(request)) if view == "mine" else found, request.GET.get("sort", "")
    )


def _sorted(found: QuerySet[Run], sort: str) -> QuerySet[Run]:
    if not (key := sort.removeprefix("-")):
        return found
    indexed = RunValue.objects.filter(run=OuterRef("id"), key=key)
    by: list[Any] = (
        [_SORTS[key]] if key in _SORTS else [Subquery(indexed.values(f)) for f in ("number", "text")]
    )
    return found.order_by(*((e.asc if key == sort else e.desc)(nulls_last=True) for e in by), "-id")


def _rows(listed: Sequence[Run], columns: Sequence[str]) -> list[RunRow]:
    wanted = Task.objects.filter(run__in=[run.id for run in listed])
    tasks = list(wanted if columns else wanted.defer("summary", "stats"))
    outlooks = why_waiting.outlooks(tasks)
    by_run = defaultdict(list)
    for task in tasks:
        by_run[task.run_id].append(task)
    return [
        RunRow(run, unit_counts(own), why_waiting.run_eta(own, outlooks), _values(run, own, columns))
        for run in listed
        for own in [by_run[run.id]]
    ]


def _values(run: Run, tasks: Sequence[Task], columns: Sequence[str]) -> dict[str, Any]:
    found = {f"params.{name}": text for name, text in run.params.items()}
    wanted = set(columns)
    for task in tasks:
        if any(column.startswith(f"{task.name}.") for column in columns):
            found.update(pair for pair in sort_index.results_of(task) if pair[0] in wanted)
    return found


def _chosen_columns(request: HttpRequest) -> list[str]:
    return list(dict.fromkeys(filter(None, request.GET.getlist("column"))))[:MOST_COLUMNS]


def _keys(listed: Sequence[Run]) -> list[tuple[str, int]]:
    """The keys that these runs have, and how many different values each takes."""
    keys = RunValue.objects.filter(run__in=[run.id for run in listed]).values_list("key")
    ranked = keys.annotate(spread=Count("text", distinct=True)).order_by("-spread", "key")[:OFFERED_COLUMNS]
    return list(ranked)


def _telling_columns(keys: list[tuple[str, int]]) -> list[str]:
    varied = sorted((key for key, spread in keys if spread > 1), key=lambda key: ":" in key)
    params = [key for key in varied if key.startswith("params.")]
    return params[:SUGGESTED_COLUMNS] + [key for key in varied if key not in params][:SUGGESTED_COLUMNS]


def _listing(request: HttpRequest, found: QuerySet[Run], *, suggest: bool = False) -> dict[str, Any]:
    shown = paged(request, found)
    keys = _keys(list(shown))
    unchosen = suggest and "column" not in request.GET
    columns = _chosen_columns(request) or (_telling_columns(keys) if unchosen else [])
    elsewhere = RunValue.objects.filter(run__in=found.order_by("-id").values("id")[:RUNS_OFFERING_COLUMNS])
    offered = {*columns, *(key for key, _ in keys)}
    offered.update(elsewhere.values_list("key", flat=True).distinct().order_by("key")[:OFFERED_COLUMNS])
    return {
        "page": shown,
        "rows": _rows(list(shown), columns),
        "columns": columns,
        "offered": sorted(offered, key=lambda key: (not key.startswith("params."), key)),
        "views": {name: label for name, (label, _) in VIEWS.items()},
        "chosen_group": request.GET.get("group"),
        "view": request.GET.get("view", ""),
        "projects": Project.objects.values_list("name", flat=True),
        "narrowed": [
            (name, request.GET[name]) for name in ("tag", "owner", "agent", "state") if request.GET.get(name)
        ],
    }


def _groups() -> QuerySet[Run, Any]:
    return Run.objects.exclude(group="").values("group").annotate(latest=Max("id")).order_by("-latest")


def runs(request: HttpRequest) -> HttpResponse:
    context = _listing(request, _matching(request))
    if not context["rows"] and not Run.objects.exists():
        return page(request, "runs/first.html", {"server": server_url(request)})
    recent = [request.GET.get("group"), *(row["group"] for row in _groups()[:OFFERED_GROUPS])]
    return page(request, "runs/list.html", context | {"groups": sorted(set(filter(None, recent)))})


def group(request: HttpRequest, name: str) -> HttpResponse:
    counts = dict(Run.objects.filter(group=name).values_list("state").annotate(Count("id")).order_by())
    if not counts:
        raise NotFound(f'No run is in the group "{name}".')
    context = _listing(request, _matching(request).filter(group=name), suggest=True)
    return page(
        request, "runs/list.html", context | {"group": name, "counts": counts, "total": sum(counts.values())}
    )


def groups(request: HttpRequest) -> HttpResponse:
    by_state = {state: Count("id", filter=Q(state=state)) for state in RUN_STATES}
    shown = paged(request, _groups().annotate(total=Count("id"), at=Max("submitted_at"), **by_state))
    rows = [row | {"counts": {state: row[state] for state in RUN_STATES}} for row in shown]
    return page(request, "runs/groups.html", {"page": shown, "rows": rows})


def export(request: HttpRequest) -> HttpResponseBase:
    return csv_download("runs.csv", _exported(_matching(request), _chosen_columns(request)))


def _exported(found: QuerySet[Run], columns: list[str]) -> Iterator[list[Any]]:
    """Every match, with all its parameters and the chosen results."""
    params = RunValue.objects.filter(run__in=found.values("id").order_by(), key__startswith="params.")
    keys = list(dict.fromkeys([*params.values_list("key", flat=True).distinct().order_by("key"), *columns]))
    fixed = ["run", "name", "state", "group", "project", "owner", "agent", "tags", "note"]
    yield [*fixed, "submitted_at", "started_at", "ended_at", *keys]
    matches = found.iterator(EXPORT_BATCH)
    while batch := list(islice(matches, EXPORT_BATCH)):
        by_run = defaultdict(list)
        for task in Task.objects.filter(run__in=batch) if columns else ():
            by_run[task.run_id].append(task)
        for run in batch:
            known = _values(run, by_run[run.id], columns)
            names = [who and who.name for who in (run.project, run.owner, run.agent)]
            times = [at and at.isoformat() for at in (run.submitted_at, run.started_at, run.ended_at)]
            yield [run.id, run.name, run.state, run.group, *names, ", ".join(run.tags), run.note, *times] + [
                known.get(key) for key in keys
            ]
