"""Pages cost the same number of queries, and stay small, however much there is."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from runs.models import Run, RunValue, Task, Unit, prepared
from runs.models.fields import to_json

MOST_BYTES = 400_000


def costs(web, paths):
    found = {}
    for path in paths:
        with CaptureQueriesContext(connection) as queries:
            response = web.get(path)
        assert response.status_code == 200 and len(response.content) < MOST_BYTES, path
        found[path] = len(queries)
    return found


def sizes(usual, full):
    return pytest.mark.parametrize(
        "size", [usual, pytest.param(full, marks=[pytest.mark.slow, pytest.mark.timeout(900)])]
    )


@sizes(2000, 50_000)
def test_many_runs(web, admin, fleet, size):
    host = fleet.add()
    workflow = "{params: {n: 0}, tasks: [{id: t, run: 'true'}]}"
    admin.submit(workflow, group="g")
    host.work(summary={"y": 1})
    paths = ["/", "/?sort=-params.n&column=t.y", "/?search=n&page=30", "/groups/", "/groups/g/?column=t.y"]
    few = costs(web, paths)

    run, task = Run.objects.values().get(), Task.objects.values().get() | {"id": None, "succeeded": 0}
    ids = range(run["id"] + 1, run["id"] + size)
    Run.objects.bulk_create(Run(**run | {"id": n}) for n in ids)
    Task.objects.bulk_create(Task(**task | {"run_id": n}) for n in ids)
    prepared.insert(RunValue, ("run", "key", "number", "text"), [(n, "params.n", n % 1999, "") for n in ids])
    assert costs(web, paths) == few
    assert web.get(paths[1]).context["rows"][0].run.id % 1999 == 1998
    assert web.get("/runs/export/").getvalue().count(b"\n") == 1 + size
    Task.objects.filter(succeeded=0)._raw_delete("default")  # the closing check would count each one's units


@sizes(6000, 100_000)
def test_a_large_sweep(web, admin, fleet, size):
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {grid: {n: [0, 1]}}}]")
    host.work(summary={"y": 0})
    sweep = f"/runs/{run}/tasks/s/"
    paths = [
        f"/runs/{run}/",
        sweep,
        sweep + "?page=99",
        sweep + "?sort=-summary.y&where=n>0",
        sweep + "points/",
    ]
    few = costs(web, paths)

    task = Task.objects.get()
    added = [
        (task.id, n, "succeeded", to_json({"n": str(n)}), to_json({"y": n % 4001})) for n in range(2, size)
    ]
    prepared.insert(Unit, ("task", "index", "state", "point", "summary"), added)
    Task.objects.update(total=size, succeeded=size)
    assert costs(web, paths) == few
    assert web.get(paths[3]).context["rows"][0]["index"] == 4000
    points = web.get(sweep + "points/").json()
    sampled = len(points["columns"]["index"]) - len(points["beyond_sample"])
    assert (points["total"], sampled) == (size, 5000)

    Unit.objects.filter(index__gte=2)._raw_delete("default")
    Task.objects.update(total=2, succeeded=2)


def test_a_summary_of_12000_keys(web, admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: one, run: 'true'}, {id: s, run: 'true', sweep: {count: 3}}]", group="g")
    host.work(summary={f"k{n}": n for n in range(12_000)})
    tasks = f"/runs/{run}/tasks/"
    costs(
        web, ["/", "/groups/g/", f"/runs/{run}/", tasks + "one/units/0/", tasks + "s/", tasks + "s/points/"]
    )
    assert ">11999<" in web.get("/", {"column": "one.k11999"}).text
    assert len(web.get(tasks + "s/", {"column": "summary.k11999", "where": "k11999>5"}).context["rows"]) == 3
