"""`when`, `stop_when`, and cancelling one unit."""

import pytest

from runs.models import Attempt
from runs.scheduling.watching import Watcher
from runs.store import blobs, trees
from workers.protocol.orders import Stop

BRANCH = """
params: {tol: 0.1}
tasks:
  - {id: refine, run: refine, when: pre-fit.error > tol, sweep: {count: 2}}
  - {id: pre-fit, run: fit}
  - {id: polish, run: polish, sweep: {each: refine}}
  - {id: plot, run: plot, inputs: {all: polish}}
  - {id: report, run: report, after: plot}
"""
SWEEP = """
params: {limit: 100}
tasks:
  - {id: solve, run: solve, sweep: {grid: {dt: [1, 2]}}, stop_when: residual > limit * dt, retries: 2}
  - {id: plot, run: plot, sweep: {each: solve}, inputs: {one: solve}}
  - {id: merge, run: merge, inputs: {all: solve}}
"""
ALONE = """
params: {tol: 0.1}
tasks:
  - {id: solve, run: solve, stop_when: residual < tol, cache: true, %s}
  - {id: plot, run: plot, inputs: {field: solve}}
"""


@pytest.fixture
def host(fleet):
    return fleet.add(cpus=4, takes_results=True, watches_results=True)


def states(api, run):
    return {task["id"]: task["state"] for task in api.run(run)["tasks"]}


def unit_states(api, run, task):
    return [unit["state"] for unit in api.units(run, task)]


def check(api, first, second):
    return api.read(f"compare/?runs={first},{second}&check=true")["check"]


def progress(host, lease, text):
    """Starts its unit, and gives the orders to stop that follow."""
    host.start(lease)
    chunk = {"lease": lease.id, "index": lease.units[0].index, "stream": "progress", "offset": 0}
    host.report(chunks=[chunk | {"data": text.encode()}])
    Watcher()()
    return [order for order in host.orders() if isinstance(order, Stop)]


def cancel(api, run, task, index, **given):
    return api.call("POST", f"runs/{run}/tasks/{task}/units/{index}/cancel/", **given).json()


def test_a_false_when_skips_what_needs_the_task_but_not_what_only_comes_after(admin, host):
    run = admin.submit(BRANCH)
    assert [lease.task for lease in host.work(summary={"error": 0.05})] == ["pre-fit", "report"]
    assert admin.run(run)["state"] == "succeeded"
    assert admin.task(run, "refine")["message"] == (
        "`when: pre-fit.error > tol` is false, as pre-fit.error is 0.05 and tol is 0.1"
    )
    assert admin.task(run, "plot")["message"] == "it needs polish, which was skipped"
    assert unit_states(admin, run, "polish") == ["skipped", "skipped"]
    assert "would decide as before" in admin.call("POST", f"runs/{run}/retry/", expect=409).json()["detail"]
    assert "has no results" in admin.refusal(f"tasks: [{{id: refine, from_run: {run}}}]")


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        ({"eror": 1}, 'pre-fit.error has no value; did you mean "pre-fit.eror"?'),
        ({"error": float("nan")}, "pre-fit.error is NaN"),
        ({"error": "large"}, 'pre-fit.error is "large"'),
    ],
)
def test_a_when_with_no_answer_fails_the_run(admin, host, summary, message):
    run = admin.submit(BRANCH)
    host.work(summary=summary)
    assert admin.run(run)["state"] == "failed"
    assert message in admin.run(run)["message"]
    assert states(admin, run)["report"] == "skipped"


def test_a_retry_decides_what_a_failure_left_undecided(admin, host):
    run = admin.submit(BRANCH)
    host.work("failed")
    admin.call("POST", f"runs/{run}/retry/")
    host.work(summary={"error": 1})
    assert set(states(admin, run).values()) == {"succeeded"}


def test_reuse_decides_anew_and_a_check_tells_the_branches_apart(admin, host):
    first, second = admin.submit(BRANCH), admin.submit(BRANCH)
    host.work(summary={"error": 0.05})
    third = admin.submit(BRANCH, reuse=first, params={"tol": "0.01"})
    computed = {lease.task for lease in host.work(summary={"error": 0.05})}
    assert computed == {"refine", "polish", "plot", "report"}
    fourth = admin.submit(BRANCH, reuse=third)
    assert [lease.task for lease in host.work()] == ["report"]
    assert states(admin, fourth)["refine"] == "skipped"

    alike = check(admin, first, second)
    assert alike["result"] == "passed"
    assert "skipped in both runs" in " ".join(alike["reasons"])
    assert check(admin, first, third)["result"] == "failed"
    refusal = admin.call("POST", "bisections/", {"runs": [first, third]}, 400).json()["detail"]
    assert f"refine was skipped in run {first} alone" in refusal


def test_a_task_that_the_parameters_rule_out_needs_neither_a_host_nor_its_table(admin, host):
    workflow = """
    params: {gpu: no}
    tasks:
      - {id: list, run: list}
      - {id: train, run: train, when: gpu, resources: {gpus: 1}, sweep: {from: list/units.csv}}
    """
    assert "GPU" in admin.refusal(workflow, params={"gpu": "yes"})
    run = admin.submit(workflow)
    host.work()
    assert states(admin, run) == {"list": "succeeded", "train": "skipped"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("when: toll > 1", 'unknown name "toll"; did you mean "tol"?'),
        ("when: fitt.error > 1", 'unknown task "fitt"; did you mean "fit"?'),
        ("when: scan.error > 1", '"scan" is a sweep'),
        ("when: last.x > 1", "its own results"),
        ("when: tol + 1", "never true or false"),
        ("when: tol > 1, sweep: {grid: {tol: [1, 2]}}", 'the swept "tol"'),
        ("stop_when: fit.error > 1", "not those of fit"),
        ("stop_when: u > 1, results: {u: {file: f.h5, field: u}}", "no live value"),
        ("stop_when: tol > 1, results: {tol: {column: tol}}", "both a parameter and a result"),
        ("on_stop: succeed", 'needs a "stop_when"'),
    ],
)
def test_what_can_never_work_is_refused_at_submission(admin, keys, message):
    others = "{id: fit, run: a}, {id: scan, run: a, sweep: {count: 2}}"
    refusal = admin.refusal(f"{{params: {{tol: 1}}, tasks: [{others}, {{id: last, run: a, {keys}}}]}}")
    assert message in refusal


def test_a_stopped_unit_keeps_its_outputs_and_never_passes_for_a_finished_one(admin, host):
    run = admin.submit(SWEEP)
    diverging, sound = host.leases()
    lines = '{"residual": 1}\n{"residual": 150}\n{"residual": 2}\n{"residual": 9e9'
    assert progress(host, sound, lines) == []
    [order] = [stop for stop in progress(host, diverging, lines) if stop.lease == diverging.id]
    assert order.indexes == [0]
    host.finish(diverging, "cancelled", summary={"energy": 1e9}, outputs={"field": "half"})
    host.finish(sound, summary={"energy": 1}, outputs={"field": "whole"})
    later = host.work()

    reason = "`stop_when: residual > limit * dt` held, as residual is 150, limit is 100 and dt is 1"
    stopped = admin.units(run, "solve")[0]
    assert (stopped["state"], stopped["stop_reason"]) == ("stopped", reason)
    assert admin.outcomes(run, "solve") == ["stopped"]
    assert admin.call("GET", f"runs/{run}/tasks/solve/units/0/outputs/field").getvalue() == b"half"
    assert admin.run(run)["state"] == "succeeded"
    assert admin.run(run)["message"] == "Stopped before finishing: 1 unit of solve."
    assert admin.task(run, "solve")["stats"]["energy"]["max"] == 1
    assert unit_states(admin, run, "plot") == ["skipped", "succeeded"]
    [merge] = [lease for lease in later if lease.task == "merge"]
    given = {entry["path"]: entry for entry in trees.entries(merge.inputs["all"])}
    assert "0/field" not in given
    assert len(blobs.read(given["units.csv"]["sha256"]).splitlines()) == 2
    assert "lacks 1 unit of solve" in admin.task(run, "merge")["warning"]
    admin.call("POST", f"runs/{run}/retry/", expect=409)

    again = admin.submit(SWEEP, reuse=run)
    computed = [(lease.task, lease.units[0].index) for lease in host.work(summary={"energy": 1})]
    assert sorted(computed) == [("merge", 0), ("plot", 0), ("solve", 0)]
    assert check(admin, run, again)["result"] == "failed"


@pytest.mark.parametrize(
    ("value", "state", "next_state"),
    [("0.01", "succeeded", "succeeded"), ("nan", "stopped", "skipped"), ('"low"', "failed", "skipped")],
)
def test_only_a_condition_that_held_makes_a_stop_a_success(admin, host, value, state, next_state):
    run = admin.submit(ALONE % "on_stop: succeed, retries: 1")
    lease = host.lease()
    assert progress(host, lease, f'{{"residual": {value}}}\n')
    host.finish(lease, "cancelled", exit_code=143, summary={"energy": 1})
    host.work()
    assert admin.outcomes(run, "solve") == [state]
    assert states(admin, run)["plot"] == next_state
    assert (admin.task(run, "solve")["summary"] is None) == (state == "stopped")


def test_a_success_by_stopping_is_never_cached_and_is_reused_only_under_the_same_rule(admin, host):
    workflow = (ALONE % "on_stop: succeed").replace("cache: true", "cache: {params: []}")
    run = admin.submit(workflow)
    lease = host.lease()
    progress(host, lease, '{"residual": 0}\n')
    host.finish(lease, "cancelled", exit_code=143)
    host.work()
    assert "stopped early" in admin.task(run, "solve")["warning"]
    assert not Attempt.objects.exclude(cache_key="").exists()
    admin.submit(workflow, reuse=run)
    assert host.work() == []
    admin.submit(workflow, reuse=run, params={"tol": "0.001"})
    assert host.work()[0].task == "solve"


def test_a_stop_that_loses_an_output_is_no_success(admin, host):
    run = admin.submit(ALONE % "on_stop: succeed")
    lease = host.lease()
    progress(host, lease, '{"residual": 0}\n')
    host.finish(lease, "cancelled", exit_code=143, lacks_outputs=True)
    assert unit_states(admin, run, "solve") == ["stopped"]


def test_live_results_stop_a_unit_on_a_host_that_sends_them(admin, fleet):
    workflow = ALONE % "results: {residual: {column: r}}"
    fleet.add("old", takes_results=True)
    assert "too old to give `stop_when`" in admin.refusal(workflow)
    host = fleet.add(takes_results=True, watches_results=True)
    run = admin.submit(workflow)
    lease = host.lease()
    results = {"residual": {"value": "0.05"}}
    host.report({"kind": "plotted", "lease": lease.id, "index": 0, "curves": {}, "results": results})
    assert progress(host, lease, "")
    host.finish(lease, "cancelled", results=results)
    assert admin.units(run, "solve")[0]["summary"] == {"residual": 0.05}
    assert admin.task(run, "plot")["message"] == "it needs solve, which was stopped before it finished"


def test_a_value_that_is_never_reported_gives_a_warning(admin, host):
    run = admin.submit(ALONE % "retries: 0")
    lease = host.lease()
    assert not progress(host, lease, '{"residuals": 0}\n')
    host.finish(lease)
    assert 'did you mean "residuals"?' in admin.task(run, "solve")["warning"]


def test_a_unit_that_finishes_before_the_stop_arrives_has_succeeded(admin, host):
    run = admin.submit(ALONE % "retries: 0")
    lease = host.lease()
    assert progress(host, lease, '{"residual": 0}\n')
    host.finish(lease)
    [unit] = admin.units(run, "solve")
    assert (unit["state"], unit["stop_reason"]) == ("succeeded", "")


@pytest.mark.parametrize("moment", ["queued", "leased", "running", "lost", "preempted"])
def test_a_unit_can_be_cancelled_at_any_moment_and_retried(admin, fleet, host, moment):
    run = admin.submit(SWEEP.rpartition("  - {id: merge")[0])
    if moment == "queued":
        assert cancel(admin, run, "solve", 0)["state"] == "stopped"
    else:
        lease, other = host.leases()
        host.finish(other)
        if moment != "leased":
            host.start(lease)
        cancel(admin, run, "solve", 0)
        if moment == "leased":
            host.report({"kind": "closed", "lease": lease.id})
        elif moment == "lost":
            fleet.silence(host, 3600)
            host.finish(lease, "cancelled")
        else:
            host.finish(lease, "preempted" if moment == "preempted" else "cancelled")
    host.work()
    assert admin.run(run)["state"] == "succeeded"
    assert unit_states(admin, run, "solve") == ["stopped", "succeeded"]
    assert unit_states(admin, run, "plot") == ["skipped", "succeeded"]
    assert "unit 0: cancelled by admin" in admin.task(run, "solve")["message"]

    admin.call("POST", f"runs/{run}/retry/")
    assert [lease.task for lease in host.work()] == ["solve", "plot"]
    assert cancel(admin, run, "solve", 0)["state"] == "succeeded"
    assert admin.run(run)["message"] == admin.task(run, "plot")["warning"] == ""


def test_a_waiting_unit_can_be_cancelled_but_not_by_anyone(admin, api_for, host):
    run = admin.submit(SWEEP)
    cancel(api_for("eve"), run, "plot", 1, expect=403)
    cancel(admin, run, "plot", 2, expect=404)
    assert cancel(admin, run, "plot", 1)["state"] == "stopped"
    host.work()
    assert unit_states(admin, run, "plot") == ["succeeded", "stopped"]


def test_a_mean_over_replicates_says_that_it_lacks_the_stopped_ones(admin, host):
    run = admin.submit("""
    tasks:
      - {id: solve, run: solve, sweep: {grid: {dt: [1, 2]}, count: 2}}
      - {id: mean, run: mean, sweep: {each: solve, by: [dt]}, inputs: {all: solve}}
    """)
    for index in (0, 1, 2):
        cancel(admin, run, "solve", index)
    host.work()
    assert unit_states(admin, run, "mean") == ["skipped", "succeeded"]
    assert admin.task(run, "mean")["warning"] == "its inputs lack 3 of the 4 units of solve"
