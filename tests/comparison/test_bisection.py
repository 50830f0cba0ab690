"""From two runs to the cause, through the API. tests/e2e/test_bisecting.py does so with real programs."""

import itertools
import random

import pytest

from runs.bisection.objects import WholeBisection
from runs.models import Delivery, Host, Identity, Run, Task, Unit
from tests.comparison.lab import ONE_TASK, Lab, blamed, settings_file, settings_in

BEFORE = {"deck": settings_file(a=1, b=1, c=1, d=1)}
AFTER = {"deck": settings_file(a=2, b=2, c=2, d=2)}
PREPARED = """
tasks:
  - {id: mesh, run: mesh}
  - {id: solve, run: solve, inputs: {mesh: mesh}, sweep: {grid: {n: [3, 1, 2]}}}
  - {id: plot, run: plot, inputs: {all: solve}}
"""


@pytest.fixture
def lab(admin, fleet):
    return Lab(admin, fleet)


def deck(unit):
    return settings_in(unit.files["deck"])


def drag_by_c(unit):
    return {"drag": 1 / 3 if deck(unit)["c"] == 1 else 0.88 / 3}


def two_runs(lab, program=drag_by_c, workflow=ONE_TASK):
    lab.program = program
    return lab.run(BEFORE, workflow), lab.run(AFTER, workflow)


def test_one_line_among_64_is_found_in_12_trials_and_in_half_the_rounds_on_four_slots(lab):
    lab.program = lambda unit: {"drag": settings_in(unit.files["f5"])["k2"] / 7}
    a, b = (
        lab.run({f"f{n}": settings_file(**{f"k{k}": value for k in range(8)}) for n in range(8)})
        for value in (1, 0.88)
    )
    alone = lab.bisect(a, b)
    assert (
        alone["message"]
        == "solve.drag fell by 12% because of one line, f5:5. The other 63 changes don't move it."
    )
    assert len(alone["trials"]) == lab.rounds <= 12

    lab.hosts[0].capabilities["cpus"] = 4
    lab.hosts[0].register()
    side_by_side = lab.bisect(a, b)
    assert side_by_side["causes"] == alone["causes"]
    assert lab.rounds <= len(alone["trials"]) / 2


def test_of_a_loop_that_no_longer_converges_a_result_is_followed_and_no_trial_repeats(lab):
    a, b = two_runs(lab, workflow="repeat: {until: solve.drag > 0.3, max: 1}\n" + ONE_TASK)
    assert [lab.api.run(run)["state"] for run in (a, b)] == ["succeeded", "failed"]
    found = lab.bisect(a, b)
    assert found["keys"] == ["solve.drag"]
    assert "+c = 2" in found["causes"][0]["patch"]
    assert {lab.api.run(trial)["loop"] for trial in found["trials"]} == {None}


def test_the_cause_comes_with_its_patch_and_the_run_can_be_made_without_it(lab):
    a, b = two_runs(lab)
    lab.api.call("PATCH", f"runs/{a}/", {"alias": "paper"})
    found = lab.bisect("@paper", b)
    assert WholeBisection.model_validate(found).model_dump().keys() == found.keys()
    [cause] = found["causes"]
    assert (cause["kind"], cause["name"], cause["share"]) == ("code", "deck", 1)
    assert " b = 2\n \n-c = 1\n+c = 2\n" in cause["patch"]
    assert lab.api.call("GET", f"bisections/{found['id']}/patch/").getvalue().decode() == cause["patch"]
    assert found["followed"] == [{"key": "solve.drag", "point": {}, "values": ["0.333333", "0.293333"]}]

    cured = lab.api.call("POST", f"bisections/{found['id']}/rerun/", expect=201).json()
    lab.work()
    assert deck(lab.ran[-1]) == {"a": 2, "b": 2, "c": 1, "d": 2}
    assert (cured["rerun_of"], cured["bisection"]) == (b, None)


def test_trials_are_the_askers_runs_out_of_the_list_until_a_cleanup(lab, api_for, settings, tmp_path):
    settings.DATA = tmp_path
    a, b = two_runs(lab)
    lab.api = api_for("ada")
    Identity.objects.update(webhook_url="http://localhost/hook")
    going = lab.step(lab.start(a, b, priority=-5))
    lab.work()
    assert lab.api.call("POST", "cleanup/", {"older_than": 0}).json()["runs"] == []
    assert "bisection" in api_for("admin").call("DELETE", f"runs/{a}/", expect=409).json()["detail"]

    found = lab.finish(going)
    assert [run["id"] for run in lab.api.read("runs/")["results"]] == [b, a]
    trials = lab.api.read(f"runs/?bisection={found['id']}")["results"]
    assert sorted(run["id"] for run in trials) == found["trials"]
    assert {(run["owner"], run["priority"]) for run in trials} == {("ada", -5)}
    assert not Delivery.objects.exists()
    assert lab.api.call("POST", "cleanup/", {"trials": True}).json()["runs"] == found["trials"]
    assert lab.api.read(f"bisections/{found['id']}/") == found


def test_independent_causes_get_their_shares_and_a_joint_one_is_named_together(lab):
    def program(unit):
        values = deck(unit)
        return {"drag": 1 / 7 + values["a"] + 3 * (values["b"] == values["d"] == 2)}

    found = lab.bisect(*two_runs(lab, program))
    assert blamed(found) == ["deck:3", "deck:7", "deck:1"]
    assert [cause["share"] for cause in found["causes"]] == pytest.approx([0.75, 0.25])
    assert "75% of the difference" in found["message"]
    patch = lab.api.call("GET", f"bisections/{found['id']}/patch/").getvalue()
    assert patch.count(b"diff --git") == 1 and patch.count(b" = 1\n") == 3


def test_a_default_and_an_override_are_each_one_parameter_and_the_seed_is_a_suspect(lab):
    text = "params:\n  dt: %s\n  n: 1\n  m: 1\ntasks: [{id: solve, run: solve %s}]\n"
    lab.program = lambda unit: {"e": float(unit.params["dt"]) / 7, "s": unit.seed, "w": len(unit.command)}
    a = lab.run(BEFORE, text % (0.1, ""))
    b = lab.run(BEFORE, text % (0.2, "--fast"), params={"n": 2}, seed=5)
    labels = [change["label"] for change in lab.start(a, b, 200, dry_run=True)["changes"]]
    assert labels == ["dt (0.1 → 0.2)", "n (1 → 2)", "seed (0 → 5)", "workflow.yaml:5"]
    assert not Run.objects.exclude(bisection=None).exists()
    for key, expected in {
        "e": ("param", "dt"),
        "s": ("param", "seed"),
        "w": ("workflow", "workflow.yaml"),
    }.items():
        [cause] = lab.bisect(a, b, keys=[f"solve.{key}"])["causes"]
        assert (cause["kind"], cause["name"]) == expected


def test_a_crash_is_told_from_a_mix_that_fails_in_another_way(lab):
    def program(unit):
        values = deck(unit)
        if values["a"] != values["b"]:
            return {"finish": {"outcome": "failed", "exit_code": 2}}
        return {"finish": {"outcome": "failed", "exit_code": 139}} if values["d"] == 2 else {"drag": 1}

    found = lab.bisect(*two_runs(lab, program))
    assert blamed(found) == ["deck:7"]
    assert found["message"].startswith("solve failed (exit code 139 (SIGSEGV)) because of one line")


@pytest.mark.parametrize("draws", [itertools.count(), itertools.cycle([0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 1])])
def test_no_line_is_blamed_for_chance_even_where_the_ends_come_out_again(lab, draws):
    found = lab.bisect(*two_runs(lab, lambda unit: {"drag": next(draws)}))
    assert [cause["kind"] for cause in found["causes"]] == ["chance"]
    assert (found["state"], found["suspects"]) == ("succeeded", [])


def test_an_answer_under_a_wide_tolerance_is_repeated_as_one_with_few_values_is(lab):
    runs = [1.000123, 1.060123]
    lucky = [1.01234, 1.05234, 1.01345, 1.05345, 1.01456, 1.01567, 1.05456]
    draws = itertools.chain(runs, lucky, itertools.repeat(1.05678))
    found = lab.bisect(*two_runs(lab, lambda unit: {"drag": next(draws)}), rtol="5%")
    assert [cause["kind"] for cause in found["causes"]] == ["chance"]


def test_another_hosts_library_is_named_and_no_line_is_blamed(lab):
    lab.add_host("old", {"libraries": {"/lib/libblas.so.3": "a" * 64}})
    lab.add_host("new", {"libraries": {"/lib/libblas.so.3": "b" * 64}})
    lab.program = lambda unit: {"drag": 1 / 3 if unit.host == "old" else 1 / 7}
    a = lab.run(BEFORE, reserve="old")
    b = lab.run(AFTER, reserve="new")
    found = lab.bisect(a, b)
    assert [(cause["kind"], cause["name"]) for cause in found["causes"]] == [("environment", "libblas.so")]
    assert "on old, where libblas.so differs" in found["message"]
    assert found["caveats"] == []


def test_trials_that_change_their_host_midway_say_so(lab):
    started = lab.step(lab.start(*two_runs(lab)))
    lab.work()
    Host.objects.update(removed=True)
    lab.hosts.clear()
    lab.add_host("spare")
    found = lab.finish(started)
    assert any("ran on box and spare" in caveat for caveat in found["caveats"])


def test_an_upgrade_since_the_first_run_takes_its_share_beside_a_line(lab):
    host = lab.add_host(facts={"programs": {"/bin/solver": "a" * 64}})
    lab.program = lambda unit: {"drag": deck(unit)["c"] / 3 + ("b" in host.facts["programs"]["/bin/solver"])}
    a = lab.run(BEFORE)
    host.facts = {"programs": {"/bin/solver": "b" * 64}}
    found = lab.bisect(a, lab.run(AFTER))
    assert [(cause["kind"], cause["name"]) for cause in found["causes"]] == [
        ("code", "deck"),
        ("environment", "solver"),
    ]
    assert [cause["share"] for cause in found["causes"]] == pytest.approx([0.25, 0.75])
    [caveat] = found["caveats"]
    assert caveat.startswith(f"No trial gave run {a}'s result again")


def prepared(mesh_of, drag_of):
    def program(unit):
        if unit.task == "mesh":
            return {"finish": {"outputs": {"mesh": str(mesh_of(unit))}}}
        if unit.task == "plot":
            return {"plots": 1}
        return {"drag": 1 / 3 if unit.params["n"] == "1" else drag_of(unit)}

    return program


def timed_runs(lab, program):
    """The mesh took 100 seconds, and each point n."""
    runs = two_runs(lab, program, PREPARED)
    Task.objects.filter(name="mesh").update(measured_seconds=100)
    for unit in Unit.objects.filter(task__name="solve"):
        Unit.objects.filter(id=unit.id).update(seconds=int(unit.point["n"]))
    return runs


@pytest.mark.parametrize("mesh_of", [lambda unit: "fine", lambda unit: f"made by run {unit.run}"])
def test_only_the_cheapest_point_that_moved_runs_and_the_preparation_is_taken(lab, mesh_of):
    found = lab.bisect(*timed_runs(lab, prepared(mesh_of, lambda unit: drag_by_c(unit)["drag"])))
    assert blamed(found) == ["deck:5"]
    assert {(unit.task, unit.params["n"]) for unit in lab.ran} == {("solve", "2")}
    assert found["expected_seconds"] == 2 * found["expected_trials"]
    assert "n=2" in found["caveats"][0] and "mesh was taken" in found["caveats"][1]


def test_a_preparation_that_carries_the_cause_is_run_after_all(lab):
    program = prepared(lambda unit: deck(unit)["b"], lambda unit: float(unit.inputs["mesh"]) / 7)
    found = lab.bisect(*timed_runs(lab, program))
    assert blamed(found) == ["deck:3"]
    assert not any("taken" in caveat for caveat in found["caveats"])


def test_a_preparation_is_not_taken_from_trials_that_only_borrowed_it(lab):
    lab.add_host(cpus=4)
    program = prepared(lambda unit: deck(unit)["b"], lambda unit: float(unit.inputs["mesh"]) / 7)
    found = lab.bisect(*timed_runs(lab, program))
    assert blamed(found) == ["deck:3"]
    assert found["message"].endswith("The other 3 changes don't move it.")


def test_a_sweep_that_is_not_run_again_is_a_suspect_if_only_its_results_differ(lab):
    lab.add_host(takes_results=True)
    workflow = """
    tasks:
      - id: measure
        run: measure
        restartable: false
        sweep: {grid: {n: [1, 2]}}
        results: {height: {pattern: 'height (.+)'}}
      - {id: fit, run: fit, inputs: {points: measure}}
    """

    def program(unit):
        if unit.task == "measure":
            return {"finish": {"results": {"height": {"value": str(deck(unit)["b"] / 8)}}}}
        return {"slope": 1 / 3 if "0.125" in unit.inputs["units.csv"] else 1 / 7}

    found = lab.bisect(*two_runs(lab, program, workflow), keys=["fit.slope"])
    assert [(cause["kind"], cause["name"]) for cause in found["causes"]] == [("input", "measure")]


def test_the_seed_is_a_suspect_of_a_failure_even_under_noise(lab):
    lab.program = lambda unit: {"drag": 1}
    a = lab.run(BEFORE)
    safe = lab.ran[-1].seed
    crash = {"finish": {"outcome": "failed", "exit_code": 139}}
    lab.program = lambda unit: {"drag": 1} if unit.seed == safe else crash
    assert blamed(lab.bisect(a, lab.run(AFTER, seed=5), noise=True)) == ["seed (0 → 5)"]


def test_trials_do_not_wait_for_a_host_that_is_drained(lab):
    a, b = two_runs(lab)
    Host.objects.update(draining=True)
    lab.add_host("spare")
    assert blamed(lab.bisect(a, b)) == ["deck:5"]


def test_a_task_that_is_not_restartable_is_repeated_only_when_told(lab):
    program = prepared(lambda unit: deck(unit)["b"], lambda unit: float(unit.inputs["mesh"]) / 7)
    a, b = two_runs(lab, program, PREPARED.replace("run: mesh", "run: mesh, restartable: false"))
    found = lab.bisect(a, b)
    assert [(cause["kind"], cause["name"]) for cause in found["causes"]] == [("input", "mesh")]
    assert found["message"].endswith("don't move it directly, but may be why those outputs differ.")
    assert {unit.task for unit in lab.ran} == {"solve"}
    assert "--repeat-unrestartable" in lab.start(a, b, 409, keys=["mesh/mesh"])["detail"]
    assert blamed(lab.bisect(a, b, repeat_unrestartable=True)) == ["deck:3"]


def test_a_name_that_has_moved_to_another_run_is_a_cause(lab):
    lab.program = prepared(lambda unit: unit.run, lambda unit: float(unit.inputs["mesh"]) / 7)
    workflow = PREPARED.replace("run: mesh", "from_run: '@mesh'")
    runs = []
    for files in (BEFORE, AFTER):
        mesh = lab.run({}, "tasks: [{id: mesh, run: mesh}]")
        lab.api.call("PATCH", f"runs/{mesh}/", {"alias": "mesh"})
        runs.append(lab.run(files, workflow))
    [cause] = lab.bisect(*runs)["causes"]
    assert (cause["kind"], cause["name"]) == ("input", "@mesh")


def test_a_build_is_taken_from_an_earlier_trial_with_the_same_files(lab):
    workflow = PREPARED.replace("run: solve", "run: 'solve {{ p }} {{ q }}'") + "params: {p: 1, q: 1}"
    lab.program = prepared(
        lambda unit: deck(unit)["a"], lambda unit: float(unit.inputs["mesh"]) / 7 + int(unit.params["q"])
    )
    a = lab.run(BEFORE, workflow)
    b = lab.run({"deck": settings_file(a=2, b=1, c=1, d=1)}, workflow, params={"p": 2, "q": 2})
    found = lab.bisect(a, b)
    assert blamed(found) == ["q (1 → 2)", "deck:1"]
    mixed = {step["run"] for step in found["steps"] if step["purpose"] == "search"} - set(found["trials"][:2])
    assert {unit.task for unit in lab.ran if unit.run in mixed} == {"solve"}


def test_a_field_of_an_output_is_followed_under_the_tolerance(lab):
    def program(unit):
        values = deck(unit)
        table = f"u,p\n{values['a']},{values['d'] + 1e-9 * values['b']}\n"
        return {"finish": {"outputs": {"field.csv": table}}}

    a, b = two_runs(lab, program)
    assert blamed(lab.bisect(a, b, keys=["solve/field.csv:p"], rtol="1e-6")) == ["deck:7"]
    assert lab.start(a, b, 200, dry_run=True)["keys"] == ["solve/field.csv"]
    assert "no field" in lab.start(a, b, 400, keys=["solve/field.csv:q"])["detail"]


def test_under_noise_a_shift_is_traced_and_scatter_alone_is_chance(lab):
    chance = random.Random(1)
    workflow = "tasks: [{id: solve, run: solve, sweep: {count: 6}}]"
    a, b = two_runs(lab, lambda unit: {"drag": chance.gauss(deck(unit)["c"], 0.05)}, workflow)
    assert blamed(lab.bisect(a, b, noise=True)) == ["deck:5"]
    harmless = lab.run({"deck": settings_file(a=2, b=2, c=1, d=2)}, workflow)
    found = lab.bisect(a, harmless, noise=True)
    assert ([cause["kind"] for cause in found["causes"]], found["trials"]) == (["chance"], [])


@pytest.mark.parametrize("later_effect", [0, -1])
def test_a_shift_that_only_the_first_seeds_show_is_chance(lab, later_effect):
    seeds = {}

    def program(unit):
        is_early = seeds.setdefault(unit.seed, len(seeds)) < 6
        shift = (deck(unit)["c"] - 1) * (1 if is_early else later_effect)
        return {"drag": random.Random(unit.seed).gauss(1 + shift, 0.05)}

    workflow = "tasks: [{id: solve, run: solve, sweep: {count: 6}}]"
    found = lab.bisect(*two_runs(lab, program, workflow), noise=True)
    assert [cause["kind"] for cause in found["causes"]] == ["chance"]
    assert "with new seeds" in found["message"]


def test_at_its_limit_it_says_how_far_it_narrowed(lab):
    found = lab.bisect(*two_runs(lab, lambda unit: {"drag": deck(unit)["a"] / 7}), max_trials=3)
    assert (found["state"], found["causes"], found["suspects"]) == ("failed", [], [0, 1])
    assert len(found["trials"]) == 3 and "deck:1 and deck:3" in found["message"]


def test_cancelling_stops_its_trials(lab):
    going = lab.step(lab.start(*two_runs(lab)))
    cancelled = lab.api.call("POST", f"bisections/{going['id']}/cancel/").json()
    assert cancelled["state"] == lab.api.run(going["trials"][0])["state"] == "cancelled"
    assert lab.step(going)["trials"] == going["trials"]


def test_a_question_without_an_answer_is_refused_with_the_reason(lab):
    a, b = two_runs(lab)
    queued = lab.api.submit(ONE_TASK)
    assert "two different runs" in lab.start(a, a, 400)["detail"]
    assert "still queued" in lab.start(a, queued, 409)["detail"]
    assert 'did you mean "solve.drag"' in lab.start(a, b, 400, keys=["solve.drg"])["detail"]
    assert "nothing to find the cause of" in lab.start(a, b, 400, rtol="50%")["detail"]
    assert "too few replicates" in lab.start(a, b, 400, noise=True)["detail"]
    assert "rtol" in lab.start(a, b, 400, rtol=-1)["detail"]
    assert "no run 99" in lab.start(a, 99, 404)["detail"]


def test_a_result_that_a_run_only_reused_is_not_followed(lab):
    a, culprit = two_runs(lab)
    b = lab.run(BEFORE | {"notes": "new"}, reuse=culprit)
    refusal = lab.api.call("POST", "bisections/", {"runs": [a, b]}, expect=409).json()["detail"]
    assert f"took units of solve from run {culprit}" in refusal


def test_an_answer_that_chance_could_have_given_says_how_little_it_was_repeated(lab):
    lab.program = lambda unit: {"count": settings_in(unit.files["f5"])["k2"]}
    a, b = (
        lab.run({f"f{n}": settings_file(**{f"k{k}": value for k in range(8)}) for n in range(8)})
        for value in (1, 2)
    )
    assert "repeated only once" in " ".join(lab.bisect(a, b)["caveats"])
