"""`cache.params`, and what a dry run expects of the cache."""

import pytest

from tests.comparison.test_cache import Lab

STUDY = """
params: {n: 8, dt: 1, colour: red}
tasks:
  - id: solve
    run: "solve.py {{ dt }}"
    sweep: {grid: {re: [10, 20]}}
    cache: {params: [n], files: [solve.py]}
  - {id: mean, run: mean.py, inputs: {all: solve}, cache: {params: [], files: [mean.py]}}
  - {id: plot, run: "plot.py {{ colour }}", inputs: {mean: mean}}
"""
FILES = {"solve.py": "", "mean.py": "", "plot.py": ""}


def computed(admin, host, workflow, files, **fields):
    admin.submit(workflow, files, **fields)
    units = {}
    while leases := host.leases():
        for lease in leases:
            fresh = Lab(admin, host).work(lease, "fingerprint", "succeeded")
            units[lease.task] = units.get(lease.task, 0) + len(fresh)
    return units


@pytest.mark.parametrize(
    ("edit", "files", "params", "solves", "reason"),
    [
        (("", ""), {"plot.py": "other"}, {"colour": "blue"}, 0, ""),
        (("", ""), {}, {"n": 9}, 2, "the parameter n changed"),
        (("", ""), {}, {"dt": 2}, 2, "the parameter dt changed"),
        (("", ""), {"solve.py": "other", "plot.py": "other"}, {}, 2, ", solve.py changed"),
        (("solve.py {{", "solve.py -v {{"), {}, {}, 2, "its `run` changed"),
        (("[10, 20]", "[5, 10, 20]"), {}, {}, 1, "no result"),
    ],
)
def test_a_dry_run_foretells_what_the_cache_serves(admin, host, edit, files, params, solves, reason):
    computed(admin, host, STUDY, FILES)
    workflow = STUDY.replace(*edit)
    sources = [{"name": "source", "snapshot": admin.snapshot(FILES | files)}]
    body = {"workflow": workflow, "sources": sources, "params": params}
    solve, mean, _ = admin.call("POST", "estimate/", body).json()["tasks"]
    assert solve["units"] - solve["reused"] == solves
    assert all(reason in group["reason"] for group in solve["not_reused"])
    assert mean["reused"] == (not solves)
    units = computed(admin, host, workflow, FILES | files, params=params)
    assert units["solve"] == solves
    assert not (mean["reused"] and units["mean"])


@pytest.mark.parametrize(
    ("task", "given"),
    [
        ("run: a", set()),
        ("run: a, env: {A: '{{ a }}'}", {"a"}),
        ("run: a, templates: [deck.in]", {"b"}),
        ("shell: echo $SIMWEB_PARAM_c", {"c"}),
        ("call: 'lib/sim.py:run'", {"a", "c"}),
        ("call: 'lib.sim:run'", {"a", "c"}),
    ],
)
def test_a_unit_is_given_only_the_listed_parameters_and_those_that_its_task_names(admin, host, task, given):
    workflow = f"params: {{a: 1, b: 2, c: 3, d: 4}}\ntasks: [{{id: t, cache: {{params: [d]}}, {task}}}]"
    run = admin.submit(workflow, {"deck.in": "{{ b }}", "lib/sim.py": "def run(a, c=0): pass"})
    lease = host.lease()
    assert set(lease.params) == set(lease.provenance["params"]) == given | {"d"}
    assert admin.units(run, "t")[0]["params"] == lease.params


def test_a_withheld_parameter_that_the_code_reads_is_noted(admin):
    run = admin.submit(STUDY, FILES | {"solve.py": "os.environ.get('SIMWEB_PARAM_colour', 'red')"})
    assert "solve is not given colour" in admin.run(run)["notes"][0]["message"]
    assert not admin.run(admin.submit(STUDY, FILES))["notes"]


def test_an_unknown_parameter_is_refused(admin):
    assert 'did you mean "colour"' in admin.refusal(STUDY.replace("[n]", "[color]"))
