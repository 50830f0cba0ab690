"""Derived values, lists and maps, as units, reuse, the cache, comparisons and pages meet them."""

import csv
import re
import time

import pytest

from runs.bisection.case import Case
from runs.models import Bisection, Identity
from tests.comparison.lab import Lab, blamed
from tests.reuse.studies import results, work
from tests.reuse.test_cache_params import computed
from tests.reuse.test_stages import forecast, orders, table

STUDY = """
params: {end: 4, sizes: [1, 2, 4], colour: red}
derive: {steps: "min(n * end, 8)", cores: 1 + n // 4, twice: 2 * end}
tasks:
  - {id: mesh, run: mesh, sweep: {grid: {n: "{{ sizes }}"}}, resources: {cpus: "{{ cores }}"}}
  - {id: solve, run: "solve {{ steps }}", sweep: {each: mesh}}
"""
GATHER = "  - {id: mean, run: mean, sweep: {each: solve, by: [steps]}, inputs: {alike: solve}}\n"


@pytest.fixture
def host(fleet):
    return fleet.add(cpus=2)


def test_units_get_their_own_values_which_are_no_part_of_their_points(admin, host):
    run = admin.submit(STUDY + GATHER)
    given = orders(host)
    assert given["solve"][0].point == {"n": "1", "steps": "4", "cores": "1"}
    assert [row["params.n"] for row in table(given["mean"][1].inputs["alike"])] == ["2", "4"]
    assert [row["params.cores"] for row in table(given["mean"][1].inputs["alike"])] == ["1", "2"]
    unit = admin.units(run, "solve")[2]
    assert (unit["point"], unit["derived"]) == ({"n": "4"}, {"steps": "8", "cores": "2"})
    assert unit["params"]["twice"] == "8"
    again = admin.call("POST", f"runs/{run}/rerun/", {"params": {"end": 1}}).json()
    other = orders(host)["solve"][0]
    assert (again["params"]["twice"], other.point["steps"]) == ("2", "1")
    assert other.seed == given["solve"][0].seed


def test_resources_and_by_go_by_values_that_the_units_are_not_given(admin, host):
    workflow = STUDY.replace("run: mesh,", "run: mesh, cache: {params: []},") + GATHER.replace(
        "solve", "mesh"
    )
    run = admin.submit(workflow, params={"sizes": [4]})
    lease = host.lease()
    assert (lease.grant.cpus, lease.units[0].point) == (2, {"n": "4"})
    assert admin.units(run, "mean")[0]["point"] == {"steps": "8"}


def test_reuse_computes_only_the_units_whose_value_changed_and_is_read(admin, host):
    first = admin.submit(STUDY)
    work(host)
    assert forecast(admin, STUDY, reuse=first, params={"end": 5}) == {"solve": 1}
    second = admin.submit(STUDY, reuse=first, params={"end": 5})
    assert work(host) == {"solve": 1}
    fresh = admin.submit(STUDY, params={"end": 5})
    work(host)
    assert results(admin, second)["solve"] == results(admin, fresh)["solve"]
    # The second run took `mesh` past the change, which matters once `mesh` reads that value.
    admin.submit(STUDY.replace("run: mesh", "run: 'mesh {{ steps }}'"), reuse=second, params={"end": 5})
    assert work(host) == {"mesh": 1, "solve": 1}


def test_the_cache_counts_a_derived_value_and_not_what_it_comes_from(admin, host):
    workflow = STUDY.replace("sweep: {each: mesh}", "sweep: {each: mesh}, cache: {params: []}")
    assert computed(admin, host, workflow, {"a": ""})["solve"] == 3
    assert computed(admin, host, workflow, {"a": ""}, params={"end": 5})["solve"] == 1
    assert computed(admin, host, workflow.replace(", 8)", ", 9)"), {"a": ""})["solve"] == 1


def test_an_earlier_runs_units_keep_their_derived_values(admin, host):
    first = admin.submit(STUDY)
    work(host)
    run = admin.submit(f"tasks:\n  - {{id: solve, from_run: {first}}}\n{GATHER}")
    work(host)
    assert [unit["point"] for unit in admin.units(run, "mean")] == [{"steps": "4"}, {"steps": "8"}]


@pytest.mark.parametrize(("rows", "message"), [("n\n2\n", ""), ("n\n2\n0\n", "divides by zero (with n=0)")])
def test_values_are_derived_from_a_table_that_a_task_writes(admin, host, rows, message):
    tasks = '[{id: plan, run: plan}, {id: solve, run: "solve {{ dt }}", sweep: {from: plan/n.csv}}]'
    run = admin.submit(f"derive: {{dt: 1 / n}}\ntasks: {tasks}")
    leases = host.work(outputs={"n.csv": rows})
    assert message in admin.task(run, "solve")["message"]
    assert [lease.units[0].point for lease in leases[1:]] == ([] if message else [{"n": "2", "dt": "0.5"}])


def test_a_bisection_blames_what_a_value_is_derived_from_and_runs_only_one_group(admin, fleet):
    def program(unit):
        if unit.task == "solve":
            return {
                "finish": {"summary": {"work": int(unit.params["steps"])}, "started_at": time.time() - 60}
            }
        return {"drag": int(unit.params["steps"])} if unit.task == "mean" else {}

    lab = Lab(admin, fleet)
    lab.add_host(cpus=2)
    lab.program = program
    workflow = STUDY + GATHER.replace("[steps]", "[n]")
    a = lab.run({"deck": ""}, workflow)
    b = lab.run({"deck": ""}, workflow, params={"end": 5, "colour": "blue"})
    found = lab.bisect(a, b, keys=["mean.drag"])
    assert [change["name"] for change in found["changes"]] == ["end", "colour"]
    assert blamed(found) == ["end (4 → 5)"]
    assert {unit.params["n"] for unit in lab.ran} == {"1"}
    assert not any("solve" in spared for spared in Case(Bisection.objects.get(id=found["id"])).plan.levels)


def test_tables_and_comparisons_show_derived_values(admin, host, client):
    runs = [admin.submit(STUDY, params={"end": end}) for end in (4, 5)]
    work(host)
    client.force_login(Identity.objects.get(name=admin.run(runs[0])["owner"]))
    rows = csv.DictReader(client.get(f"/runs/{runs[1]}/tasks/solve/export/").getvalue().decode().splitlines())
    assert [row["params.steps"] for row in rows] == ["5", "8", "8"]
    page = client.get(f"/compare/unit/?runs={runs[0]},{runs[1]}&task=solve&unit=0").content.decode()
    assert re.search(r"params\.steps\D+4\D+5\b", re.sub("<.*?>", " ", page.replace("<wbr>", "")))


def test_a_list_is_found_however_it_is_spaced(admin):
    admin.submit(STUDY)
    run = admin.submit(STUDY, params={"sizes": [1, 2]})
    for words in ("sizes=[1,2]", "sizes=[1, 2] red"):
        assert [found["id"] for found in admin.read(f"runs/?search={words}")["results"]] == [run]
