"""A task that stands for a task of an earlier run."""

import pytest

from runs.store import blobs, trees
from tests.reuse.studies import work

STATES = """
params: {steps: 100}
tasks: [{id: equil, run: "equil {{ steps }}", sweep: {grid: {t: [1, 2]}, count: 2}, tolerate: 1}]
"""
SHEAR = """
params: {states: "@states", steps: 5}
tasks:
  - {id: equil, from_run: "{{ states }}"}
  - {id: shear, run: "shear {{ t }}", sweep: {each: equil}, inputs: {state: equil}}
  - {id: survey, run: survey, inputs: {all: equil}}
"""


def equilibrate(api, host, fails=lambda task, unit: False, **fields):
    run = api.submit(STATES, **fields)
    work(host, fails)
    api.call("PATCH", f"runs/{run}/", {"alias": "states"})
    return run


@pytest.fixture
def states(admin, host):
    return equilibrate(admin, host)


def test_it_has_that_tasks_units_points_and_parameters_and_computes_nothing(admin, host, states):
    run = admin.submit(SHEAR, seed=9)
    assert work(host) == {"shear": 4, "survey": 1}
    assert admin.run(run)["state"] == "succeeded"
    keys = ("index", "replicate", "params", "summary")
    ours, theirs = ([[unit[key] for key in keys] for unit in admin.units(r, "equil")] for r in (run, states))
    assert ours == theirs
    tree = admin.read(f"runs/{run}/tasks/survey/units/0/")["attempts"][0]["inputs"]["all"]
    [table] = [entry for entry in trees.entries(tree) if entry["path"] == "units.csv"]
    assert blobs.read(table["sha256"]).decode().splitlines()[1].startswith("0,0,100,1,")


def test_lineage_shows_both_ways_and_nothing_pulls_the_earlier_run_away(admin, host, states):
    run = admin.submit(SHEAR, group="shear")
    work(host)
    assert admin.run(run)["built_on"] == [{"run": states, "kind": "from_run"}]
    assert admin.run(states)["used_by"] == [{"run": run, "kind": "from_run"}]
    assert admin.task(run, "equil")["from_run"] == {"run": states, "task": "equil"}
    admin.call("PATCH", f"runs/{states}/", {"alias": None, "group": "old"})
    admin.call("DELETE", f"runs/{states}/", expect=409)
    spared = admin.call("POST", "cleanup/", {"group": "old"}).json()
    assert (spared["runs"], spared["built_on"]) == ([], [states])
    for dry_run in (True, False):
        both = admin.call("POST", "cleanup/", {"older_than": "0s", "dry_run": dry_run}).json()
        assert both["runs"] == [states, run]


def test_a_rerun_stands_on_the_same_run_and_a_comparison_names_another(admin, host, states):
    run = admin.submit(SHEAR)
    newer = equilibrate(admin, host, params={"steps": 200})
    same = admin.call("POST", f"runs/{run}/rerun/", {}).json()
    moved = admin.call("POST", f"runs/{run}/rerun/", {"params": {"states": "@states"}}).json()
    assert [again["built_on"][0]["run"] for again in (same, moved)] == [states, newer]
    work(host)
    verdict = admin.read(f"compare/?runs={run},{moved['id']}")["verdict"]
    assert f"in the input equil (equil of run {states} → equil of run {newer})" in verdict
    assert "deterministic" not in verdict
    verdict = admin.read(f"compare/?runs={run},{same['id']}")["verdict"]
    assert f"In each run equil stands for equil of run {states}" in verdict


def test_what_follows_it_is_reused_only_while_the_states_are_the_same(admin, host, states):
    run = admin.submit(SHEAR)
    work(host)
    admin.submit(SHEAR, reuse=run, params={"states": states})
    assert not work(host)
    equilibrate(admin, host, params={"steps": 200})
    admin.submit(SHEAR, reuse=run)
    assert work(host) == {"shear": 4, "survey": 1}


def test_a_failure_that_the_earlier_task_tolerated_is_skipped_and_noted(admin, host):
    equilibrate(admin, host, fails=lambda task, unit: unit.index == 1)
    run = admin.submit(SHEAR)
    assert work(host) == {"shear": 3, "survey": 1}
    assert admin.task(run, "equil")["counts"] == {"succeeded": 3, "skipped": 1}
    assert "1 of the 4 units of equil have no result" in admin.run(run)["notes"][0]["message"]


def test_a_lost_output_fails_it_by_name(admin, host, states):
    [output] = admin.read(f"runs/{states}/tasks/equil/units/2/outputs/")["results"]
    blobs.verified_path(output["sha256"]).unlink()
    run = admin.submit(SHEAR)
    assert "survey" not in work(host)
    assert f"unit 2 can't be taken from run {states}: The server's copy of" in admin.run(run)["message"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("{id: equil, from_run: 999}", "workflow.yaml:1: from_run: There is no run 999"),
        ("{id: equil, from_run: '@state'}", 'did you mean "@states"'),
        ("{id: equil, from_run: last}", '"last" is not a run\'s number'),
        ("{id: equi, from_run: '@states'}", 'did you mean "equil"'),
        ("{id: equil, from_run: {task: equil}}", "from_run needs a run"),
        ("{id: equil, from_run: '@states', run: x}", 'computes nothing, so it takes no "run"'),
        (
            "{id: e, from_run: {run: '@states', task: equil}}, {id: s, run: '{{ tt }}', sweep: {each: e}}",
            '"t"',
        ),
    ],
)
def test_mistakes_are_refused_with_their_line(admin, states, task, message):
    assert message in admin.refusal(f"tasks: [{task}]")


def test_a_task_that_has_not_succeeded_is_refused(admin, host):
    run = admin.submit(STATES)
    assert f"first: simweb wait {run}" in admin.refusal(SHEAR, params={"states": run})
    work(host, fails=lambda task, unit: True)
    assert f"first: simweb retry {run}" in admin.refusal(SHEAR, params={"states": run})
