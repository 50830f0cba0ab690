"""Reuse, the cache, loops and checks, each with decisions, stages and parameters that have parts."""

import random

import pytest
from django.test import Client

from runs.models import Attempt
from tests.reuse.studies import results, work
from tests.server.test_decisions import cancel, check, progress, states, unit_states


@pytest.fixture
def host(fleet):
    return fleet.add(cpus=4, takes_results=True, watches_results=True)


def notes(api, run):
    return {note["kind"]: note["message"] for note in api.run(run)["notes"]}


def test_a_check_does_not_pass_a_task_of_which_every_unit_was_stopped(admin, host):
    text = "tasks: [{id: mesh, run: mesh}, {id: solve, run: solve, sweep: {count: 2}, inputs: {m: mesh}}]"
    runs = [admin.submit(text) for _ in range(4)]
    for run, indexes in zip(runs, [(0, 1), (0, 1), (0,), (0,)], strict=True):
        for index in indexes:
            cancel(admin, run, "solve", index)
    host.work(summary={"cells": 8})
    none_finished = check(admin, *runs[:2])
    assert none_finished["result"] == "cannot_tell"
    assert "solve" in none_finished["reasons"][0]
    assert check(admin, *runs[2:])["result"] == "passed"


@pytest.mark.parametrize("handed_on", ["md", "pack"])
def test_a_loop_does_not_start_afresh_after_a_round_that_was_stopped(admin, host, handed_on):
    first = admin.submit(f"""
    repeat: {{max: 3}}
    tasks:
      - {{id: md, run: md, inputs: {{last: previous.{handed_on}}}}}
      - {{id: pack, run: pack, inputs: {{state: md}}}}
    """)
    cancel(admin, first, "md", 0)
    assert host.work() == []
    assert admin.run(first)["state"] == "failed"
    assert f"previous.{handed_on}" in admin.run(first)["message"]
    admin.call("POST", f"runs/{first}/retry/")
    assert len(host.work()) == 6


def test_until_never_holds_of_what_a_stopped_unit_left(admin, host):
    run = admin.submit("repeat: {until: fit.e < 1, max: 3}\ntasks: [{id: fit, run: fit, stop_when: r > 9}]")
    lease = host.lease()
    progress(host, lease, '{"r": 10}\n')
    host.finish(lease, "cancelled", summary={"e": 0})
    assert host.work() == []
    assert admin.run(run)["state"] == "failed"


def test_a_part_of_a_parameter_counts_where_it_was_filled_in_at_submission(admin, host):
    text = """
    params: {decks: {solve: ./a.in}}
    tasks: [{id: solve, run: solve, templates: ["{{ decks.solve }}"]}]
    """
    files = {"a.in": "", "b.in": ""}
    first = admin.submit(text, files)
    work(host)
    admin.submit(text, files, reuse=first, params={"decks": "{solve: ./b.in}"})
    assert work(host) == {"solve": 1}


GOAL = "params: {end: 50}\ntasks: [{id: md, run: md, cache: {params: []}, %s}]"
UNTIL_THE_END = GOAL % "stop_when: t > end, on_stop: succeed"


def test_a_unit_that_ran_to_its_end_is_not_taken_where_stopping_is_now_the_goal(admin, host):
    first = admin.submit(GOAL % "retries: 0")
    work(host)
    admin.submit(UNTIL_THE_END, reuse=first)
    assert work(host) == {"md": 1}
    admin.submit(UNTIL_THE_END)
    admin.submit(UNTIL_THE_END, params={"end": "10"})
    work(host)
    plain, goal, same_goal, nearer_goal = Attempt.objects.order_by("lease__run").values_list("cache_key")
    assert goal == same_goal
    assert len({plain, goal, nearer_goal}) == 3


def test_units_that_finished_under_another_stop_when_are_taken_with_a_note(admin, host):
    text = GOAL % "stop_when: t > end"
    first = admin.submit(text)
    work(host)
    same = admin.submit(text, reuse=first)
    stricter = admin.submit(text, reuse=first, params={"end": "10"})
    assert not work(host)
    assert "reused_other_stop" not in notes(admin, same)
    assert "--from md" in notes(admin, stricter)["reused_other_stop"]


def test_a_task_runs_anew_after_one_that_it_waits_for_through_a_skipped_task(admin, host):
    text = """
    params: {n: 1}
    tasks:
      - {id: solve, run: "solve {{ n }}"}
      - {id: refine, run: refine, after: solve, when: n > 9}
      - {id: report, run: report, after: refine}
    """
    first = admin.submit(text)
    work(host)
    admin.submit(text, reuse=first)
    assert not work(host)
    admin.submit(text, reuse=first, params={"n": "2"})
    assert work(host) == {"solve": 1, "report": 1}


def test_a_column_of_units_csv_counts_though_cache_params_leaves_it_out(admin, host):
    text = """
    params: {area: 1, title: a}
    tasks:
      - {id: solve, run: solve, sweep: {count: 2}}
      - {id: mean, run: mean.py, inputs: {all: solve}, cache: {params: []}}
    """
    files = {"mean.py": "row['params.area']"}
    first = admin.submit(text, files)
    work(host)
    admin.submit(text, files, reuse=first, params={"title": "b"})
    assert not work(host)
    admin.submit(text, files, reuse=first, params={"area": "2"})
    assert work(host) == {"mean": 1}


def test_a_file_that_makes_every_parameter_count_is_named(admin, host):
    text = "params: {title: a}\ntasks: [{id: solve, run: solve}]"
    files = {"ruff.toml": "# SIMWEB_PARAM_<name> keeps its case"}
    first = admin.submit(text, files)
    work(host)
    admin.submit(text, files, reuse=first, params={"title": "b"})
    assert not work(host)
    run = admin.submit(text, {"lib/env.py": "f'SIMWEB_PARAM_{name}'"}, reuse=first, params={"title": "b"})
    assert work(host) == {"solve": 1}
    assert "lib/env.py" in notes(admin, run)["reads_every_param"]


PARTS = """
params: {mesh: {nx: 64, tol: 0.5}}
repeat: {until: fit.error < mesh.tol, max: 2}
tasks:
  - {id: fit, run: fit}
  - {id: fine, run: fine, when: mesh.nx > 100, resources: {gpus: 1}}
  - {id: coarse, run: coarse, when: mesh.nx < 100 and fit.error > 0}
"""


def test_when_and_until_read_parts_of_a_parameter(admin, host):
    run = admin.submit(PARTS)
    host.work(summary={"error": 0.1})
    assert states(admin, run) == {"fit": "succeeded", "fine": "skipped", "coarse": "succeeded"}
    assert admin.run(run)["message"].endswith("fit.error is 0.1 and mesh.tol is 0.5")
    assert 'mesh has no part "nz"' in admin.refusal(PARTS.replace("mesh.nx", "mesh.nz"))
    assert "both a part of the parameter" in admin.refusal(PARTS.replace("id: coarse", "id: mesh"))
    swept = PARTS.replace("run: fine", "run: fine, sweep: {grid: {mesh: [{nx: 1}]}}")
    assert 'the swept "mesh"' in admin.refusal(swept)


def test_stop_when_reads_parts_and_values_derived_for_each_unit(admin, host):
    run = admin.submit("""
    params: {limits: {r: 100}}
    derive: {cells: cell.0 * cell.1}
    tasks:
      - id: solve
        run: solve
        sweep: {grid: {cell: [[1, 1], [2, 1]]}}
        stop_when: r > limits.r * cells and cell.1 == 1
        cache: {params: []}
    """)
    small, large = host.leases()
    assert not progress(host, large, '{"r": 150}\n')
    assert progress(host, small, '{"r": 150}\n')
    host.finish(small, "cancelled")
    host.finish(large)
    assert unit_states(admin, run, "solve") == ["stopped", "succeeded"]
    assert not admin.task(run, "solve")["warning"]


def test_groups_of_outputs_that_a_host_keeps_are_read_there(admin, fleet):
    text = """
    tasks:
      - {id: solve, run: solve, sweep: {grid: {dt: [1, 2]}, count: 2}, keep: host}
      - {id: mean, run: mean, sweep: {each: solve, by: [dt]}, inputs: {all: solve}}
    """
    holder = fleet.add("holder")
    first = admin.submit(text)
    assert work(holder) == {"solve": 4, "mean": 2}
    larger = fleet.add("larger", cpus=64)
    admin.submit(text, reuse=first, from_task=["mean"])
    assert not larger.leases()
    assert work(holder) == {"mean": 2}


@pytest.mark.parametrize(("axes", "replicates"), [("grid: {rate: [1, 2]}", 3), ("count: 2", 6)])
def test_the_page_of_a_stage_gives_each_point_all_its_replicates(admin, host, monkeypatch, axes, replicates):
    monkeypatch.setattr("runs.pages.sweep.SHOWN_POINTS", 1)
    run = admin.submit(f"""
    tasks:
      - {{id: equil, run: equil, sweep: {{grid: {{t: [1, 2]}}, count: 3}}}}
      - {{id: shear, run: shear, sweep: {{each: equil, {axes}}}}}
    """)
    work(host)
    browser = Client()
    browser.force_login(admin.identity)
    table = browser.get(f"/runs/{run}/tasks/shear/").context["by_point"]
    assert [row["cells"][0]["n"] for row in table["rows"]] == [replicates]
    assert table["total"] == admin.task(run, "shear")["counts"]["succeeded"] // replicates
    assert len(browser.get(f"/runs/{run}/tasks/shear/points/").json()["student"]) == replicates + 1


STAGES = """
params: {states: 0, rates: [1], strain: 4, look: {title: a, refine: 0}}
derive: {steps: strain // rate, fast: rate > 1}
tasks:
  - {id: equil, from_run: "{{ states }}"}
  - id: shear
    sweep: {each: equil, grid: {rate: "{{ rates }}"}}
    inputs: {state: equil}
    run: shear {{ steps }}
  - {id: mean, run: mean, sweep: {each: shear, by: [%s]}, inputs: {all: shear}}
  - {id: refine, run: refine, inputs: {all: mean}, when: look.refine > 0}
  - {id: plot, run: "plot {{ look.title }}", inputs: {all: mean}, after: refine}
"""


@pytest.mark.parametrize("seed", range(2))
def test_a_study_in_stages_that_reuses_gives_what_it_gives_from_scratch(admin, host, seed):
    chance = random.Random(seed)
    equilibrate = "tasks: [{id: equil, run: equil, sweep: {grid: {t: [1]}, count: %d}}]"
    states = [admin.submit(equilibrate % count) for count in (1, 2)]
    work(host)
    choices = {
        "states": states,
        "rates": ["[1]", "[3, 1]", "[1, 4, 3]"],
        "strain": [4, 5],
        "look": ["{title: a, refine: 1}", "{title: b, refine: 0}"],
        "by": ["rate", "fast", "t, steps"],
    }
    chosen = {name: chance.choice(values) for name, values in choices.items()}
    reuse = {}
    for _ in range(3):
        name = chance.choice(list(choices))
        chosen[name] = chance.choice([value for value in choices[name] if value != chosen[name]])
        params = {name: str(value) for name, value in chosen.items() if name != "by"}
        run = admin.submit(STAGES % chosen["by"], params=params, **reuse)
        scratch = admin.submit(STAGES % chosen["by"], params=params) if reuse else run
        work(host)
        assert admin.run(run)["state"] == "succeeded"
        assert results(admin, run) == results(admin, scratch)
        reuse = {"reuse": run}
