"""The option by which simweb itself runs a part of a workflow, or takes tasks from earlier runs."""

import pytest

from runs import submit
from runs.bodies import Submission
from runs.core.problems import Invalid
from runs.core.reuse.plans import ChosenPoint, Part
from runs.store import blobs

STUDY = """
params: {n: 8}
tasks:
  - {id: mesh, run: "./mesh {{ n }}"}
  - {id: solve, run: ./solve, inputs: {mesh: mesh}, sweep: {grid: {re: [10, 20, 30]}, count: 2}}
  - {id: forces, run: ./forces, inputs: {flow: solve}, sweep: {each: solve}}
  - {id: plot, run: ./plot, inputs: {all: forces}}
"""
EVERY_TASK = ("mesh", "solve", "forces", "plot")


def work(host):
    """The units that it ran, by task."""
    ran = {}
    for lease in host.work(
        summary=lambda unit: {"seed": unit.seed}, log=lambda unit: b"seed %d\n" % unit.seed
    ):
        ran.setdefault(lease.task, []).extend(lease.units)
    return ran


def run_part(api, workflow=STUDY, params=None, **part):
    return submit.submit(Submission(workflow=workflow, params=params), api.identity, part=Part(**part)).id


@pytest.fixture
def first(admin, host):
    run = admin.submit(STUDY)
    work(host)
    return run


def test_taken_units_have_their_summaries_outputs_logs_and_maker_and_go_to_no_host(admin, host, first):
    second = run_part(admin, take=dict.fromkeys(EVERY_TASK, (first,)))
    third = run_part(admin, take=dict.fromkeys(EVERY_TASK, (first,)) | {"plot": ()})
    assert list(work(host)) == ["plot"]
    assert admin.run(second)["state"] == admin.run(third)["state"] == "succeeded"
    assert admin.task(second, "solve")["reused_from"] == [{"run": first, "units": 6}]
    assert admin.task(second, "plot")["summary"] == admin.task(first, "plot")["summary"]
    for path in ("log/", "outputs/summary.json"):
        old, new = (admin.call("GET", f"runs/{run}/tasks/forces/units/3/{path}") for run in (first, second))
        assert old.getvalue() == new.getvalue() != b""
    [attempt] = admin.units(second, "solve")[4]["attempts"]
    assert (attempt["host"], attempt["cached_from"]) == ("box", first)


def test_a_unit_taken_twice_over_names_the_run_that_computed_it(admin, host, first):
    second = run_part(admin, take={"mesh": [first]}, tasks=["mesh"])
    work(host)
    third = run_part(admin, take={"mesh": [second]}, tasks=["mesh"])
    assert not work(host)
    assert admin.task(third, "mesh")["reused_from"] == [{"run": first, "units": 1}]


def test_a_chosen_point_keeps_its_index_and_seed_up_and_down_through_each(admin, host, first):
    point = ChosenPoint(point={"re": "20"}, replicates=[1])
    trial = run_part(admin, take={"mesh": [first]}, tasks=["forces"], points={"forces": [point]})
    ran = work(host)
    assert {task: [unit.index for unit in units] for task, units in ran.items()} == {
        "solve": [3],
        "forces": [3],
    }
    assert admin.units(trial, "forces")[3]["summary"] == admin.units(first, "forces")[3]["summary"]
    assert admin.run(trial)["state"] == "succeeded"
    assert admin.task(trial, "plot")["state"] == "skipped"


def test_a_task_may_not_read_a_sweep_of_which_only_some_points_run(admin):
    with pytest.raises(Invalid, match="plot reads all of forces"):
        run_part(admin, points={"solve": [ChosenPoint(point={"re": "20"})]})


def test_each_unit_comes_from_the_first_run_that_has_it(admin, host, first):
    trial = run_part(admin, tasks=["solve"], points={"solve": [ChosenPoint(point={"re": "10"})]})
    work(host)
    last = run_part(admin, take={"mesh": [first], "solve": [trial, first]}, tasks=["solve"])
    assert not work(host)
    assert admin.task(last, "solve")["reused_from"] == [
        {"run": trial, "units": 2},
        {"run": first, "units": 4},
    ]


def test_a_unit_whose_stored_output_is_lost_is_computed_or_else_fails(admin, host, first):
    [output] = admin.read(f"runs/{first}/tasks/mesh/units/0/outputs/")["results"]
    blobs.verified_path(output["sha256"]).unlink()
    forbidden = run_part(admin, take={"mesh": [first]}, tasks=["mesh"], never_compute=["mesh"])
    assert not work(host)
    assert admin.run(forbidden)["state"] == "failed"
    assert "'summary.json' is missing" in admin.run(forbidden)["message"]
    run_part(admin, take={"mesh": [first]}, tasks=["mesh"])
    assert list(work(host)) == ["mesh"]


def test_outputs_kept_on_a_host_draw_their_reader_to_it(admin, fleet):
    workflow = "tasks: [{id: a, run: a, keep: host}, {id: b, run: b, inputs: {a: a}}]"
    holder = fleet.add("holder")
    earlier = admin.submit(workflow)
    work(holder)
    larger = fleet.add("larger", cpus=64)
    run_part(admin, workflow, take={"a": [earlier]})
    assert not larger.leases()
    assert list(work(holder)) == ["b"]


def test_a_taken_task_needs_no_host_that_suits_it_unless_a_unit_must_be_computed(admin, fleet):
    workflow = 'params: {n: 1}\ntasks: [{id: a, run: "a {{ n }}", resources: {cpus: 8}}]'
    host = fleet.add(cpus=8)
    earlier = admin.submit(workflow)
    work(host)
    host.capabilities["cpus"] = 1
    host.register()
    taken = run_part(admin, workflow, take={"a": [earlier]})
    changed = run_part(admin, workflow, params={"n": "2"}, take={"a": [earlier]})
    assert not work(host)
    assert [admin.run(run)["state"] for run in (taken, changed)] == ["succeeded", "failed"]


def test_the_earlier_run_is_needed_only_until_the_part_has_ended(admin, host, first):
    trial = run_part(admin, take={"mesh": [first]}, tasks=["mesh"])
    admin.call("DELETE", f"runs/{first}/", expect=409)
    work(host)
    admin.call("DELETE", f"runs/{first}/")
    assert admin.call("GET", f"runs/{trial}/tasks/mesh/units/0/log/").getvalue().startswith(b"seed")
