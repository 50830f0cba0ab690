"""`--reuse` and `--from`."""

import random

import pytest

from tests.reuse.studies import results, work

STUDY = """
params: {n: 8, colour: red, gain: 1}
tasks:
  - {id: mesh, run: "mesh.py {{ n }}"}
  - {id: solve, run: solve.py, inputs: {mesh: mesh}, sweep: {grid: {re: [10, 20]}, count: 2}}
  - {id: forces, run: forces.py, inputs: {flow: solve}, sweep: {each: solve}}
  - {id: mean, run: mean.py, inputs: {all: forces}}
  - {id: plot, run: plot.py, inputs: {mean: mean}}
"""
FILES = {
    "mesh.py": "",
    "solve.py": "",
    "forces.py": "print(os.environ['SIMWEB_PARAM_gain'])",
    "mean.py": "",
    "plot.py": "print(os.environ['SIMWEB_PARAM_colour'])",
}
ALL = {"mesh": 1, "solve": 4, "forces": 4, "mean": 1, "plot": 1}
AFTER_SOLVE = {"forces": 4, "mean": 1, "plot": 1}


@pytest.fixture
def first(admin, host):
    run = admin.submit(STUDY, FILES)
    assert work(host) == ALL
    return run


def forecast(api, workflow, files, **fields):
    """How many units a dry run expects to compute."""
    sources = [{"name": "source", "snapshot": api.snapshot(files)}]
    estimate = api.call("POST", "estimate/", {"workflow": workflow, "sources": sources, **fields}).json()
    rest = {task["id"]: task["units"] - task["reused"] for task in estimate["tasks"]}
    return {task: units for task, units in rest.items() if units}


@pytest.mark.parametrize(
    ("edit", "fields", "computed"),
    [
        (("", ""), {}, {}),
        (("", ""), {"from": "plot"}, {"plot": 1}),
        (("", ""), {"from_task": ["forces"]}, AFTER_SOLVE),
        (("", ""), {"params": {"colour": "blue"}}, {"plot": 1}),
        (("", ""), {"params": {"gain": 2}}, AFTER_SOLVE),
        (("", ""), {"params": {"n": 9}}, ALL),
        (("", ""), {"seed": 5}, ALL),
        (("[10, 20]", "[5, 10, 20]"), {}, {"solve": 2, "forces": 2, "mean": 1, "plot": 1}),
        (("[10, 20]", "[10]"), {}, {"mean": 1, "plot": 1}),
        (("run: plot.py", "run: plot.py, outputs: [a.png]"), {}, {"plot": 1}),
        (("{mean: mean}", "{mean: mesh}"), {}, {"plot": 1}),
    ],
)
def test_only_what_must_be_is_computed_as_a_dry_run_foretells(admin, host, first, edit, fields, computed):
    workflow = STUDY.replace(*edit)
    assert forecast(admin, workflow, FILES, reuse=first, **fields) == computed
    run = admin.submit(workflow, FILES, reuse=first, **fields)
    assert work(host) == computed
    assert admin.run(run)["state"] == "succeeded"


def test_a_failed_run_goes_on_with_mended_code_and_says_which_code_made_what(admin, host):
    failed = admin.submit(STUDY, FILES)
    work(host, fails=lambda task, unit: task == "solve" and unit.index == 2)
    mended = admin.submit(STUDY, FILES | {"solve.py": "mended"}, reuse=failed)
    assert work(host) == {"solve": 1, "forces": 1, "mean": 1, "plot": 1}
    makers = [unit["attempts"][0]["cached_from"] for unit in admin.units(mended, "solve")]
    assert makers == [failed, failed, None, failed]
    [note] = admin.run(mended)["notes"]
    assert "though solve.py changed since" in note["message"]
    assert admin.task(mended, "solve")["not_reused"] == [
        {"reason": "the earlier run has no result for it", "units": 1}
    ]


def test_a_comparison_says_whose_code_made_reused_units_and_blames_no_chance(admin, host, first):
    reusing = admin.submit(STUDY, FILES | {"solve.py": "other"}, reuse=first)
    afresh = admin.call("POST", f"runs/{reusing}/rerun/", {}).json()["id"]
    assert work(host) == ALL
    verdict = admin.read(f"compare/?runs={reusing},{afresh}")["verdict"]
    assert "in the code or parameters that made mesh" in verdict
    assert f"were made by the code and parameters of run {first}, not by its own" in verdict
    assert "deterministic" not in verdict


def test_a_rerun_from_a_task_reuses_its_own_run_and_passes_over_the_cache(admin, host):
    run = admin.submit("tasks: [{id: a, run: a}, {id: b, run: b, after: [a], cache: true}]")
    work(host)
    again = admin.call("POST", f"runs/{run}/rerun/", {"from": "b"}).json()
    assert again["built_on"] == [{"run": run, "kind": "reuse"}]
    assert work(host) == {"b": 1}


def test_a_task_runs_anew_after_one_that_it_only_waits_for(admin, host):
    workflow = 'params: {n: 1}\ntasks: [{id: a, run: "a {{ n }}"}, {id: b, run: b, after: [a]}]'
    run = admin.submit(workflow)
    work(host)
    admin.submit(workflow, reuse=run, params={"n": 2})
    assert work(host) == {"a": 1, "b": 1}


def test_a_parameter_counts_against_the_run_that_computed_the_unit(admin, host):
    before = "params: {n: 1}\ntasks: [{id: a, run: a}]"
    run = admin.submit(before)
    work(host)
    second = admin.submit(before, reuse=run, params={"n": 2})
    assert not work(host)
    assert "no sign of reading n" in admin.run(second)["notes"][0]["message"]
    admin.submit(before.replace("run: a", 'run: "a {{ n }}"'), reuse=second, params={"n": 2})
    assert work(host) == {"a": 1}


def test_mistakes_are_refused_with_what_to_do(admin, first):
    assert "--from needs --reuse" in admin.refusal(STUDY, from_task="plot")
    assert 'did you mean "plot"' in admin.refusal(STUDY, reuse=first, from_task="plto")
    assert "There is no run 999" in admin.refusal(STUDY, 404, reuse=999)
    assert "No run is named @x" in admin.refusal(STUDY, 404, reuse="@x")
    assert "none of this workflow's tasks" in admin.refusal("tasks: [{id: z, run: z}]", reuse=first)


def test_only_a_run_that_made_a_reused_unit_is_kept_from_deletion(admin, host, first):
    second = admin.submit(STUDY, FILES, reuse=first, from_task="plot")
    work(host)
    third = admin.submit(STUDY, FILES, reuse=second, from_task="plot")
    work(host)
    admin.call("DELETE", f"runs/{second}/")
    assert f"in use by run {third}" in admin.call("DELETE", f"runs/{first}/", expect=409).json()["detail"]


@pytest.mark.parametrize("seed", range(5))
def test_a_run_that_reuses_gives_what_a_run_from_scratch_gives(admin, host, seed):
    """A chain of runs, each of which reuses the last, with failures and changes of all but the code."""
    chance = random.Random(seed)
    study = STUDY.replace("run: solve.py", chance.choice(["run: solve.py", 'run: "solve.py {{ index }}"']))
    files = FILES
    values = {"n": 8, "colour": "red", "gain": 1}
    last = None
    for step in range(4):
        grid = chance.sample([10, 20, 30], chance.randint(1, 3))
        workflow = study.replace("[10, 20]", str(grid)).replace("count: 2", f"count: {chance.randint(1, 2)}")
        values = values | {chance.choice(["n", "colour", "colour", "gain"]): chance.randint(1, 2)}
        fields = {"params": values, "seed": int(chance.random() < 0.1)}
        reuse = {"reuse": last} if last else {}
        if last and chance.random() < 0.3:
            edited = chance.choice(["forces", "mean", "plot"])
            files = files | {f"{edited}.py": f"{FILES[f'{edited}.py']} # {step}"}
            reuse["from_task"] = edited
        if chance.random() < 0.4:
            reuse = {"reuse": admin.submit(workflow, files, **fields, **reuse)}
            work(host, fails=lambda task, unit: chance.random() < 0.3)
        last = admin.submit(workflow, files, **fields, **reuse)
        scratch = admin.submit(workflow, files, **fields)
        work(host)
        assert results(admin, last) == results(admin, scratch)
