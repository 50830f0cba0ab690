"""A run, from its submission to its end."""

import io
import tarfile

import pytest

from runs.store import blobs, trees
from runs.transitions import change

ONE = "tasks: [{id: a, run: solve}]"
STUDY = """
params: {dt: 1e-3}
tasks:
  - {id: prepare, run: prepare}
  - {id: simulate, run: simulate, inputs: {start: prepare}, sweep: {grid: {mu: [0.5, 1, 2]}}}
  - {id: merge, run: merge, inputs: {results: simulate}}
"""


def files_of(tree):
    return {entry["path"]: blobs.read(entry["sha256"]).decode() for entry in trees.entries(tree)}


def states(api, run):
    return {task["id"]: task["state"] for task in api.run(run)["tasks"]}


def failing(*indexes):
    return lambda unit: "failed" if unit.index in indexes else "succeeded"


def test_a_study_runs_in_order_and_the_merge_sees_every_unit(admin, fleet):
    host, run = fleet.add(cpus=4), admin.submit(STUDY)
    assert states(admin, run) == {"prepare": "queued", "simulate": "waiting", "merge": "waiting"}
    assert admin.task(run, "merge")["waiting_for"] == ["Waiting for simulate to finish."]
    host.finish(host.lease(), outputs={"x0": "1"})
    for lease in host.leases():
        assert files_of(lease.inputs["start"]) == {"x0": "1"}
        host.finish(lease, summary=lambda unit: {"peak": {"x.y": unit.index * 2}, "note": "a\rb"})
    merge = host.lease()
    given = files_of(merge.inputs["results"])
    assert list(given) == ["0/summary.json", "1/summary.json", "2/summary.json", "units.csv"]
    assert given["units.csv"].split("\n")[:2] == [
        r"index,replicate,params.dt,params.mu,summary.peak.x\.y,summary.note",
        '0,0,1e-3,0.5,0,"a\rb"',
    ]
    host.finish(merge, summary={"error": 1e-12})
    assert admin.run(run)["state"] == "succeeded"
    assert admin.task(run, "merge")["summary"] == {"error": 1e-12}
    assert admin.task(run, "simulate")["stats"] == {r"peak.x\.y": {"count": 3, "mean": 2, "min": 0, "max": 4}}


def test_an_input_can_be_one_folder_of_a_tasks_outputs(admin, fleet):
    host = fleet.add()
    admin.submit("tasks: [{id: a, run: a}, {id: b, run: b, inputs: {mesh: a.mesh}}]")
    host.finish(host.lease(), outputs={"mesh/nodes": "n", "meshes": "no", "other/x": "no"})
    assert files_of(host.lease().inputs["mesh"]) == {"nodes": "n"}


def test_an_input_folder_that_was_never_written_fails_its_reader(admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a}, {id: b, run: b, inputs: {mesh: a.mehs}}]")
    host.finish(host.lease(), outputs={"mesh/nodes": "n", "log": "l"})
    assert not host.leases()
    assert admin.run(run)["state"] == "failed"
    assert '"mehs" of a, which wrote no file in it (it wrote ' in admin.run(run)["message"]


def test_a_failure_skips_what_depends_on_it_and_names_its_cause(admin, fleet):
    host, run = fleet.add(), admin.submit(STUDY)
    host.finish(host.lease(), "failed", exit_code=139, log=b"step 1\nSegmentation fault\n")
    assert states(admin, run) == {"prepare": "failed", "simulate": "skipped", "merge": "skipped"}
    assert admin.run(run)["message"] == "Task prepare failed: exit code 139 (SIGSEGV)"
    assert admin.task(run, "simulate")["counts"] == {"skipped": 3}


def test_alike_failures_are_grouped(admin, fleet):
    host, run = fleet.add(), admin.submit("tasks: [{id: a, run: a, sweep: {count: 5}}]")
    host.work(
        "failed", log=lambda u: b"no such file\n" if u.index == 0 else b"diverged at t=%d.5\n" % u.index
    )
    groups = admin.read(f"runs/{run}/why/")["failures"]
    assert [(g["count"], g["index"], g["log_tail"]) for g in groups] == [
        (4, 1, "diverged at t=1.5\n"),
        (1, 0, "no such file\n"),
    ]


def test_retries_count_failures_but_not_preemptions(admin, fleet):
    host, run = fleet.add(), admin.submit("tasks: [{id: a, run: a, retries: 1}]")
    for number, outcome in enumerate(["preempted", "failed", "lost", "failed"]):
        lease = host.lease()
        assert lease.units[0].attempt == number
        host.finish(lease, outcome)
    assert admin.run(run)["state"] == "failed"


@pytest.mark.parametrize(
    ("tolerate", "state"), [("2", "succeeded"), ("1", "failed"), ("20%", "succeeded"), ("19%", "failed")]
)
def test_tolerated_failures_leave_the_task_succeeded(admin, fleet, tolerate, state):
    host = fleet.add()
    run = admin.submit(f"tasks: [{{id: a, run: a, sweep: {{count: 10}}, tolerate: {tolerate}}}]")
    host.work(failing(3, 4))
    assert admin.run(run)["state"] == state


def test_on_failure_stop_ends_the_other_units(admin, fleet):
    host = fleet.add(cpus=2)
    run = admin.submit("tasks: [{id: a, run: a, sweep: {count: 5}, on_failure: stop}]")
    first, second = host.leases()
    host.start(second)
    host.finish(first, "failed")
    assert [(order.kind, order.lease) for order in host.orders()] == [("stop", second.id)]
    host.finish(second, "cancelled")
    assert admin.run(run)["state"] == "failed"
    assert admin.task(run, "a")["counts"] == {"failed": 1, "cancelled": 4}


def test_a_cancelled_run_ends_once_its_processes_have(admin, fleet):
    host, run = fleet.add(), admin.submit(STUDY)
    host.start(lease := host.lease())
    assert admin.call("POST", f"runs/{run}/cancel/").json()["state"] == "running"
    assert [order.outcome for order in host.orders()] == ["cancelled"]
    host.finish(lease, "cancelled", exit_code=0)
    assert admin.run(run)["state"] == "cancelled"
    assert set(states(admin, run).values()) == {"cancelled"}


def test_cancelling_a_lease_that_never_arrived_starts_nothing(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    lease = host.lease()
    admin.call("POST", f"runs/{run}/cancel/")
    host.report({"kind": "closed", "lease": lease.id})
    assert admin.run(run)["state"] == "cancelled"
    assert admin.outcomes(run, "a") == []


def test_retry_runs_only_what_did_not_succeed(admin, fleet):
    host, run = fleet.add(), admin.submit(STUDY)
    host.work(failing(1))
    admin.call("POST", f"runs/{run}/retry/")
    again = [(lease.task, unit.index, unit.attempt) for lease in host.work() for unit in lease.units]
    assert again == [("simulate", 1, 1), ("merge", 0, 0)]
    assert (admin.run(run)["state"], admin.run(run)["message"]) == ("succeeded", "")
    assert "nothing to retry" in admin.call("POST", f"runs/{run}/retry/", expect=409).json()["detail"]


def test_retry_never_changes_what_a_kept_result_was_made_from(admin, fleet):
    host, run = fleet.add(), admin.submit(STUDY.replace("run: simulate", "run: simulate, tolerate: 1"))
    host.work(failing(1))
    assert "stale" in admin.call("POST", f"runs/{run}/retry/", expect=409).json()["detail"]


EACH = """
tasks:
  - {id: a, run: a, sweep: {grid: {n: [1, 2, 3]}}, tolerate: %d}
  - {id: b, run: b, sweep: {each: a}, inputs: {own: a}}
  - {id: c, run: c, inputs: {all: b}}
"""


def test_each_starts_a_unit_as_soon_as_its_twin_ends(admin, fleet):
    host, run = fleet.add(cpus=3), admin.submit(EACH % 1)
    first, second, third = sorted(host.leases(), key=lambda lease: lease.units[0].index)
    host.finish(second, outputs={"x": "two"})
    [unit] = (twin := host.lease()).units
    assert (twin.task, unit.index, unit.point) == ("b", 1, {"n": "2"})
    assert [entry["path"] for entry in unit.inputs["own"]] == ["x"]
    host.finish(first, "failed")
    host.finish(twin)
    host.finish(third)
    host.work()
    assert admin.task(run, "b")["counts"] == {"succeeded": 2, "skipped": 1}
    assert admin.run(run)["state"] == "succeeded"


def test_a_merge_never_runs_on_part_of_an_each_whose_sweep_failed(admin, fleet):
    host, run = fleet.add(), admin.submit(EACH % 0)
    while leases := host.leases():
        host.finish(leases[0], failing(2) if leases[0].task == "a" else "succeeded")
    assert states(admin, run) == {"a": "failed", "b": "skipped", "c": "skipped"}
    admin.call("POST", f"runs/{run}/retry/")
    assert [(lease.task, len(lease.units)) for lease in host.work()] == [("a", 1), ("b", 1), ("c", 1)]
    assert admin.run(run)["state"] == "succeeded"


FROM = "tasks: [{id: a, run: a}, {id: b, run: b, sweep: {from: a/points.csv}}]"


def test_a_sweep_can_come_from_an_earlier_tasks_table(admin, fleet):
    host, run = fleet.add(), admin.submit(FROM)
    assert admin.task(run, "b")["total"] is None
    host.finish(host.lease(), outputs={"points.csv": "k\n3\n1e-3\n"})
    assert [unit["params"] for unit in admin.units(run, "b")] == [{"k": "3"}, {"k": "1e-3"}]


def test_a_missing_table_fails_the_task_and_says_what_was_written(admin, fleet):
    host, run = fleet.add(), admin.submit(FROM)
    host.finish(host.lease(), outputs={"point.csv": "k\n3\n"})
    assert "points.csv is not among the outputs of a; it wrote point.csv" in admin.run(run)["message"]


def test_a_table_that_lacks_a_column_fails_the_task_before_any_unit_starts(admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a}, {id: b, run: 'b {{ mu }}', sweep: {from: a/points.csv}}]")
    host.finish(host.lease(), outputs={"points.csv": "Mu\n3\n"})
    assert 'a/points.csv has no column "mu"; did you mean "Mu"?' in admin.run(run)["message"]
    assert not host.leases()


def test_a_large_sweep_is_written_in_parts_and_survives_a_cancel_between_them(admin, fleet, monkeypatch):
    monkeypatch.setattr(change, "ROW_BUDGET", 7)
    host, run = fleet.add(), admin.submit(EACH.replace("grid: {n: [1, 2, 3]}", "count: 30") % 0)
    assert (admin.task(run, "a")["total"], admin.task(run, "a")["counts"]) == (30, {"waiting": 7})
    assert admin.call("POST", f"runs/{run}/cancel/").json()["state"] == "cancelled"
    admin.call("POST", f"runs/{run}/retry/")
    host.work()
    assert [unit["replicate"] for unit in admin.units(run, "b")] == list(range(30))
    assert admin.run(run)["state"] == "succeeded"


def test_rerun_makes_a_new_run_from_the_same_snapshot(admin, fleet):
    first = admin.submit(STUDY, files={"solver.py": "1"}, group="g")
    second = admin.call("POST", f"runs/{first}/rerun/", {"params": {"dt": "0.5"}}, 201).json()
    assert second["sources"] == admin.run(first)["sources"]
    assert (second["params"], second["group"], second["rerun_of"]) == ({"dt": "0.5"}, "g", first)


def test_only_an_ended_run_can_be_deleted_and_its_trail_stays(admin, fleet):
    host, run = fleet.add(), admin.submit(STUDY)
    admin.call("DELETE", f"runs/{run}/", expect=409)
    host.work(log=b"x")
    admin.call("DELETE", f"runs/{run}/", expect=204)
    admin.call("GET", f"runs/{run}/", expect=404)
    assert admin.read(f"events/?run={run}")["results"][0]["kind"] == "run.deleted"


def test_outputs_are_listed_served_sandboxed_and_archived(admin, fleet):
    host, run = fleet.add(), admin.submit("tasks: [{id: a, run: a, sweep: {count: 2}}]")
    host.work(outputs={"plots/a b.html": "<script>", "caf\udce9": "odd"})
    base = f"runs/{run}/tasks/a/"
    assert [e["path"] for e in admin.read(f"{base}units/1/outputs/")["results"]] == [
        "caf\udce9",
        "plots/a b.html",
    ]
    page = admin.call("GET", f"{base}units/1/outputs/plots/a%20b.html")
    assert (page.getvalue(), page["Content-Security-Policy"].split(";")[0]) == (b"<script>", "sandbox")
    assert admin.call("GET", f"{base}units/1/outputs/caf%E9").getvalue() == b"odd"
    with tarfile.open(fileobj=io.BytesIO(admin.call("GET", f"{base}outputs/").getvalue())) as archive:
        assert archive.extractfile("0/plots/a b.html").read() == b"<script>"
        assert archive.getnames()[-1] == "units.csv"


def test_a_log_is_served_exactly_from_any_offset(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    path = f"runs/{run}/tasks/a/units/0/log/"
    assert admin.call("GET", path)["X-Log-Complete"] == "false"
    host.finish(host.lease(), log=b"\xff\xfe\x00\r\x1b[31m<b>")
    assert admin.call("GET", path).getvalue() == b"\xff\xfe\x00\r\x1b[31m<b>"
    tail = admin.call("GET", f"{path}?offset=-3&limit=2")
    assert (tail.getvalue(), tail["X-Log-Offset"], tail["X-Log-Complete"]) == (b"<b", "9", "true")
    admin.call("GET", f"{path}?attempt=1", expect=404)


def test_a_retry_drops_a_checkpoint_that_was_made_from_other_inputs(admin, fleet):
    host, run = fleet.add(), admin.submit(STUDY.replace("run: simulate", "run: simulate, tolerate: 1"))
    while (lease := host.lease()).task != "merge":
        host.finish(lease, failing(1))
    host.finish(lease, "failed", checkpoint={"partial": "2 of 3"})
    admin.call("POST", f"runs/{run}/retry/")
    assert [(lease.task, lease.units[0].checkpoint) for lease in host.work()] == [
        ("simulate", []),
        ("merge", []),
    ]


def test_after_a_retry_a_unit_whose_twin_had_succeeded_starts_at_once(admin, fleet):
    host, run = fleet.add(), admin.submit(EACH % 0)
    host.finish(host.lease())
    admin.call("POST", f"runs/{run}/cancel/")
    admin.call("POST", f"runs/{run}/retry/")
    assert admin.task(run, "b")["counts"] == {"queued": 1, "waiting": 2}
