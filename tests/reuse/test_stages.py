"""`each` with further axes, and `by`."""

import csv

import pytest

from runs.store import blobs
from runs.transitions import change
from tests.reuse.studies import result, results, work

STUDY = """
params: {colour: red}
tasks:
  - {id: equil, run: equil, sweep: {grid: {t: [1, 2]}, count: 2}}
  - {id: shear, run: "shear {{ rate }}", sweep: {each: equil, grid: {rate: [0.1, 1]}}, inputs: {state: equil}}
  - {id: mean, run: "mean {{ t }}", sweep: {each: shear, by: [t, rate]}, inputs: {seeds: shear}}
  - {id: plot, run: "plot {{ colour }}", inputs: {means: mean}}
"""
TOLERANT = STUDY.replace("run: equil,", "run: equil, tolerate: 3,")


def places(admin, run, task):
    return [(*unit["point"].values(), unit["replicate"]) for unit in admin.units(run, task)]


def states(admin, run, task):
    return [unit["state"] for unit in admin.units(run, task)]


def orders(host, fails=lambda task, unit: False):
    """Run all there is. Gives each task's units as its host got them."""
    given = {}
    while leases := host.leases():
        for lease in leases:
            given.setdefault(lease.task, {}).update({unit.index: unit for unit in lease.units})
            host.finish(
                lease,
                lambda unit, task=lease.task: "failed" if fails(task, unit) else "succeeded",
                summary=lambda unit, lease=lease: result(lease, unit),
                outputs=lambda unit, task=lease.task: {"from.txt": f"{task} {unit.index}"},
            )
    return given


def read(entries):
    return {entry["path"]: blobs.read(entry["sha256"]).decode() for entry in entries}


def table(entries):
    return list(csv.DictReader(read(entries)["units.csv"].splitlines()))


def forecast(admin, workflow, **fields):
    tasks = admin.call("POST", "estimate/", {"workflow": workflow, **fields}).json()["tasks"]
    return {task["id"]: task["units"] - task["reused"] for task in tasks if task["units"] > task["reused"]}


@pytest.mark.parametrize("budget", [4000, 3])
def test_further_axes_multiply_each_unit_and_by_gathers_them_again(admin, host, monkeypatch, budget):
    monkeypatch.setattr(change, "ROW_BUDGET", budget)
    run = admin.submit(STUDY)
    for _ in range(6):
        host.schedule()
    given = orders(host)
    assert admin.run(run)["state"] == "succeeded"
    assert places(admin, run, "shear") == [
        (t, r, seed) for t in "12" for seed in (0, 1) for r in ("0.1", "1")
    ]
    starts = [read(given["shear"][index].inputs["state"])["from.txt"] for index in range(8)]
    assert starts == [f"equil {index // 2}" for index in range(8)]
    assert places(admin, run, "mean") == [(t, rate, 0) for t in "12" for rate in ("0.1", "1")]
    seeds = given["mean"][3].inputs["seeds"]
    assert [read(seeds)[f"{number}/from.txt"] for number in (0, 1)] == ["shear 5", "shear 7"]
    assert [list(row.values())[:5] for row in table(seeds)] == [
        ["0", "0", "red", "2", "1"],
        ["1", "1", "red", "2", "1"],
    ]


def test_units_start_as_soon_as_their_twin_has_succeeded(admin, host):
    run = admin.submit(STUDY)
    host.finish(host.leases()[0], indexes=[0], close=False)
    ready = [index for index, state in enumerate(states(admin, run, "shear")) if state != "waiting"]
    assert ready == [0, 1]


def test_replicates_of_replicates_have_their_own_numbers_and_seeds(admin, host):
    run = admin.submit(STUDY.replace("[0.1, 1]}", "[1, 2, 1.0]}, count: 2"))
    given = orders(host)
    assert len({unit.seed for unit in given["shear"].values()}) == 24
    assert places(admin, run, "mean") == [(t, rate, 0) for t in "12" for rate in "12"]
    assert [row["replicate"] for row in table(given["mean"][0].inputs["seeds"])] == list("01234567")
    assert [row["replicate"] for row in table(given["mean"][1].inputs["seeds"])] == list("0123")


def test_a_group_lacks_its_failed_units_and_is_skipped_if_none_is_left(admin, host):
    run = admin.submit(TOLERANT)
    given = orders(host, lambda task, unit: task == "equil" and unit.index != 3)
    assert states(admin, run, "mean") == ["skipped", "skipped", "succeeded", "succeeded"]
    assert [row["index"] for row in table(given["mean"][2].inputs["seeds"])] == ["1"]
    assert admin.task(run, "mean")["warning"] == "its inputs lack 6 of the 8 units of shear"
    assert admin.run(run)["state"] == "succeeded"
    admin.call("POST", f"runs/{run}/retry/", expect=409)


def test_nothing_is_gathered_from_a_task_that_failed_until_a_retry_completes_it(admin, host):
    run = admin.submit(STUDY)
    assert work(host, lambda task, unit: task == "equil" and unit.index == 2) == {"equil": 4, "shear": 6}
    assert states(admin, run, "mean") == ["skipped"] * 4
    admin.call("POST", f"runs/{run}/retry/")
    assert work(host) == {"equil": 1, "shear": 2, "mean": 4, "plot": 1}
    fresh = admin.submit(STUDY)
    work(host)
    assert results(admin, run) == results(admin, fresh)


@pytest.mark.parametrize(
    ("edit", "computed"),
    [
        (("red", "blue"), {"plot": 1}),
        (("[0.1, 1]", "[0.1, 0.5, 1]"), {"shear": 4, "mean": 2, "plot": 1}),
        (("t: [1, 2]", "t: [0, 1, 2]"), {"equil": 2, "shear": 4, "mean": 2, "plot": 1}),
        (("count: 2", "count: 3"), {"equil": 2, "shear": 4, "mean": 4, "plot": 1}),
        (("count: 2", "count: 1"), {"mean": 4, "plot": 1}),
        (("by: [t, rate]", "by: [t]"), {"mean": 2, "plot": 1}),
    ],
)
def test_reuse_computes_only_what_it_must_and_gives_what_a_fresh_run_does(admin, host, edit, computed):
    first = admin.submit(STUDY)
    work(host)
    edited = STUDY.replace(*edit)
    assert forecast(admin, edited, reuse=first) == computed
    second = admin.submit(edited, reuse=first)
    assert work(host) == computed
    third = admin.submit(edited.replace("{colour:", "{other: 1, colour:"), reuse=second)
    assert work(host) == {}
    fresh = admin.submit(edited)
    work(host)
    assert results(admin, second) == results(admin, third) == results(admin, fresh)


def test_a_group_that_reads_a_changed_parameter_from_its_table_runs_anew(admin, host):
    workflow = STUDY.replace("mean {{ t }}", "mean params.colour")
    first = admin.submit(workflow)
    work(host)
    admin.submit(workflow, reuse=first, params={"colour": "blue"})
    assert work(host) == {"mean": 4, "plot": 1}


def test_stages_start_from_an_earlier_runs_task(admin, host):
    whole = admin.submit(TOLERANT)
    work(host, lambda task, unit: task == "equil" and unit.index == 0)
    for name, computed in (("equil", {"shear": 6, "mean": 4}), ("shear", {"mean": 4})):
        lines = [
            f"  - {{id: {name}, from_run: {whole}}}" if f"id: {name}" in line else line
            for line in STUDY.split("\n")
        ]
        workflow = "\n".join(line for line in lines if name == "equil" or "id: equil" not in line)
        run = admin.submit(workflow)
        assert work(host) == computed | {"plot": 1}
        assert results(admin, run)["mean"] == results(admin, whole)["mean"]
        assert "mean" not in forecast(admin, workflow, reuse=run)


def test_a_table_that_a_task_writes_multiplies_too(admin, host):
    workflow = STUDY.replace("grid: {rate: [0.1, 1]}", "from: plan/rates.csv") + "  - {id: plan, run: plan}\n"
    run = admin.submit(workflow)
    host.work(outputs={"rates.csv": "rate\n5\n6\n7\n"})
    assert places(admin, run, "mean") == [(t, rate, 0) for t in "12" for rate in "567"]
    run = admin.submit(workflow)
    host.work(outputs={"rates.csv": "rate,t\n5,1\n"})
    assert '"t" comes from equil already' in admin.task(run, "shear")["message"]


def test_groups_multiply_and_are_followed(admin, host):
    last = "  - {id: check, run: check, sweep: {each: mean, count: 2}, inputs: {mean: mean}}\n"
    run = admin.submit(TOLERANT.replace("by: [t, rate]", "by: t, grid: {order: [1, 2]}") + last)
    given = orders(host, lambda task, unit: task == "equil" and unit.index < 2)
    assert states(admin, run, "check") == ["skipped"] * 4 + ["succeeded"] * 4
    assert given["mean"][2].inputs == given["mean"][3].inputs
    assert read(given["check"][6].inputs["mean"])["from.txt"] == "mean 3"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("[t, rate]", "[t, rat]"), 'shear does not sweep "rat"; did you mean "rate"?'),
        (("[t, rate]", "[t, colour]"), 'does not sweep "colour"; expected t or rate'),
        (("each: shear, ", ""), 'name it with "each"'),
        (("{rate: [0.1, 1]}", "{rate: [1], t: [3]}"), '"t" comes from equil already'),
        (("[t, rate]", "[rate]"), 'unknown placeholder "{{ t }}"'),
        (("[0.1, 1]}", "[0.1, 1]}, count: 4000000"), "the sweep of shear has 32,000,000 units"),
    ],
)
def test_mistakes_are_refused_at_submission(admin, edit, message):
    assert message in admin.refusal(STUDY.replace(*edit))
