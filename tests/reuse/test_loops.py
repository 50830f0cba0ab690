"""`repeat`. In these loops each round halves the error that it reads from the round before."""

import json

import pytest

from runs import looping
from runs.models import Delivery, Identity, Run
from runs.store import blobs, trees

LOOP = """
name: halve
params: {tol: 0.2, rounds: 10}
repeat: {until: fit.error < tol, max: "{{ rounds }}"}
tasks:
  - {id: draw, sweep: {count: 2}, run: draw}
  - {id: fit, inputs: {points: draw, last: previous.fit}, run: "fit {{ round }}"}
"""


def files(tree):
    return {entry["path"]: blobs.read(entry["sha256"]) for entry in trees.entries(tree)}


def summary(lease):
    if lease.task != "fit":
        return {"x": 1}
    last = files(lease.inputs["last"])
    return {"error": json.loads(last["summary.json"])["error"] / 2 if last else 1.0}


def work(host, fails=lambda lease: False, stop=lambda lease: False):
    """Gives the leases that it was sent."""
    done = []
    while leases := host.leases():
        for lease in leases:
            done.append(lease)
            host.finish(lease, "failed" if fails(lease) else "succeeded", summary=summary(lease))
            if stop(lease):
                return done
    return done


def fitting(number):
    return lambda lease: lease.task == "fit" and lease.params["round"] == str(number)


def rounds(api, run):
    return api.read(f"runs/{run}/rounds/")["rounds"]


def errors(api, run):
    return [one["results"].get("fit.error") for one in rounds(api, run)]


def latest(api, run):
    return api.read(f"runs/{run}/wait/?timeout=0")


def rerun(api, run, **changes):
    return api.call("POST", f"runs/{run}/rerun/", changes).json()


@pytest.fixture
def ended(admin, host):
    """The runs of a loop that has converged."""
    first = admin.submit(LOOP)
    work(host)
    return [one["run"] for one in rounds(admin, first)]


def test_rounds_follow_each_other_until_the_condition_holds(admin, host):
    Identity.objects.filter(name="admin").update(webhook_url="https://example.org/hook")
    first = admin.submit(LOOP, priority=-5)
    leases = work(host)
    assert errors(admin, first) == [1, 0.5, 0.25, 0.125]
    runs = [admin.run(one["run"]) for one in rounds(admin, first)]
    assert [(run["round"], run["params"]["round"]) for run in runs] == [(n, str(n)) for n in range(4)]
    assert {(run["state"], run["group"], run["loop"], run["priority"]) for run in runs} == {
        ("succeeded", f"halve-loop-{first}", first, -5)
    }
    last = latest(admin, first)
    assert last["id"] == runs[-1]["id"]
    assert last["message"] == "fit.error < tol holds after 4 rounds: fit.error is 0.125 and tol is 0.2"
    assert last["built_on"] == [{"run": runs[2]["id"], "kind": "round"}]
    assert list(Delivery.objects.values_list("run", flat=True)) == [last["id"]]
    seeds = [unit.seed for lease in leases for unit in lease.units]
    assert len(set(seeds)) == len(seeds) == 12


def test_a_task_that_is_not_given_the_round_has_one_seed_and_so_can_be_cached(admin, host):
    admin.submit("repeat: {max: 3}\ntasks: [{id: build, run: make, cache: {params: []}}]")
    leases = work(host)
    assert len(leases) == 3
    assert len({json.dumps([lease.params, lease.units[0].seed]) for lease in leases}) == 1


def test_a_parameter_can_be_derived_from_the_round_and_a_chain_never_repeats_a_seed(admin, host):
    text = """
    repeat: {max: 3}
    derive: {n: 16 * 2 ** round}
    tasks: [{id: md, run: "md {{ n }}", inputs: {last: previous.md}, cache: {params: []}}]
    """
    admin.submit(text)
    leases = work(host)
    assert [(lease.params | lease.units[0].point)["n"] for lease in leases] == ["16", "32", "64"]
    assert len({lease.units[0].seed for lease in leases}) == 3


def test_without_until_all_rounds_run_and_a_sweep_is_handed_on_whole(admin, host):
    text = "repeat: {max: 2}\ntasks: [{id: md, sweep: {count: 2}, inputs: {last: previous.md}, run: md}]"
    first = admin.submit(text, group="mine")
    leases = work(host)
    assert files(leases[0].inputs["last"]) == {}
    assert set(files(leases[-1].inputs["last"])) == {"0/summary.json", "1/summary.json", "units.csv"}
    last = latest(admin, first)
    assert (last["state"], last["round"], last["group"]) == ("succeeded", 1, "mine")
    assert rounds(admin, first)[1]["results"] == {"md.x:mean": 1}


def test_a_task_that_was_skipped_hands_on_an_empty_folder_with_a_note(admin, host):
    text = """
    repeat: {max: 3}
    tasks:
      - {id: start, when: round == 0, sweep: {count: 2}, run: start}
      - {id: use, inputs: {last: previous.start}, run: use}
    """
    first = admin.submit(text)
    given = [len(files(lease.inputs["last"])) for lease in work(host) if lease.task == "use"]
    assert given == [0, 3, 0]
    last = latest(admin, first)
    assert last["state"] == "succeeded"
    assert [note["kind"] for note in last["notes"]] == ["previous_partial"]


def test_reaching_max_fails_and_a_rerun_can_go_on_from_there_without_computing_again(admin, host):
    first = admin.submit(LOOP, params={"rounds": 2})
    work(host)
    last = latest(admin, first)
    assert (last["state"], last["round"]) == ("failed", 1)
    assert "doesn't hold after 2 rounds" in last["message"]
    further = rerun(admin, last["id"], reuse=last["id"], params={"rounds": 9})
    assert "later_round" in [note["kind"] for note in further["notes"]]
    assert further["group"] == f"halve-loop-{further['id']}"
    assert {lease.params["round"] for lease in work(host)} == {"2", "3"}
    assert errors(admin, further["id"]) == [1, 0.5, 0.25, 0.125]
    assert latest(admin, further["id"])["state"] == "succeeded"
    assert latest(admin, first)["id"] == last["id"]


@pytest.mark.parametrize(("given", "cause"), [({"eror": 0}, "fit.error"), ({"error": "NaN"}, "NaN")])
def test_a_result_that_cannot_be_judged_fails_the_loop(admin, host, given, cause):
    first = admin.submit(LOOP)
    host.work(summary=given)
    last = latest(admin, first)
    assert (last["id"], last["state"]) == (first, "failed")
    assert "`until` can't be judged" in last["message"] and cause in last["message"]


def test_a_failed_round_stops_the_loop_and_a_retry_of_any_round_lets_it_go_on(admin, host):
    first = admin.submit(LOOP)
    work(host, fails=fitting(1))
    assert [one["state"] for one in rounds(admin, first)] == ["succeeded", "failed"]
    assert admin.call("POST", f"runs/{first}/retry/").json()["round"] == 1
    work(host)
    assert errors(admin, first) == [1, 0.5, 0.25, 0.125]


def test_mended_code_goes_on_from_the_round_that_failed(admin, host):
    first = admin.submit(LOOP, {"fit": "old"})
    work(host, fails=fitting(2))
    mended = admin.submit(LOOP, {"fit": "new"}, reuse=latest(admin, first)["id"])
    computed = [(lease.task, lease.params["round"]) for lease in work(host)]
    assert set(computed) == {("fit", "2"), ("draw", "3"), ("fit", "3")}
    assert [one["loop"] for one in rounds(admin, mended)] == [first, first, mended, mended]
    assert errors(admin, mended) == [1, 0.5, 0.25, 0.125]


def test_units_of_another_round_are_not_reused(admin, host, ended):
    again = rerun(admin, ended[1], reuse=ended[2], once=True)["id"]
    work(host)
    assert [task["reused_from"] for task in admin.run(again)["tasks"]] == [[], []]
    assert admin.task(again, "fit")["summary"] == {"error": 0.5}


@pytest.mark.parametrize("between_rounds", [False, True])
def test_cancelling_the_first_run_stops_the_loop_and_a_retry_resumes_it(admin, host, between_rounds):
    first = admin.submit(LOOP)
    work(host, stop=fitting(1 if between_rounds else 0))
    if not between_rounds:
        looping.advance_due()
    assert latest(admin, first)["state"] in ("queued", "running")
    cancelled = admin.call("POST", f"runs/{first}/cancel/").json()
    assert (cancelled["round"], cancelled["state"]) == (1, "cancelled")
    assert work(host) == []
    admin.call("POST", f"runs/{first}/retry/")
    work(host)
    assert errors(admin, first) == [1, 0.5, 0.25, 0.125]


def test_a_crash_or_a_second_scheduler_neither_loses_a_round_nor_makes_it_twice(admin, host, monkeypatch):
    first = admin.submit(LOOP)
    work(host, stop=fitting(0))
    stale = Run.objects.get(id=first)

    def crash(*_):
        raise SystemExit

    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(looping, "conclude", crash)  # after the next run is written, and before the commit
        looping.advance_due()
    assert Run.objects.count() == 1 and admin.run(first)["state"] == "running"
    looping.advance_due()
    looping._advance(stale)
    assert [one["round"] for one in rounds(admin, first)] == [0, 1]


def test_a_round_that_cannot_be_submitted_fails_the_loop_until_it_is_retried(admin, api_for, host):
    first = api_for("ada").submit(LOOP)
    work(host, stop=fitting(0))
    Identity.objects.filter(name="ada").update(is_active=False)
    assert work(host) == []
    assert "ada may no longer submit runs" in admin.run(first)["message"]
    Identity.objects.update(is_active=True)
    admin.call("POST", f"runs/{first}/retry/")
    work(host)
    assert (latest(admin, first)["round"], latest(admin, first)["owner"]) == (3, "ada")


def test_a_round_can_be_run_again_alone_and_agrees(admin, host, ended):
    again = rerun(admin, ended[1], once=True, cache=False)
    assert {lease.run for lease in work(host)} == {again["id"]}
    assert (again["round"], again["loop"], again["group"]) == (1, None, None)
    assert admin.read(f"compare/?runs={ended[1]},{again['id']}&check=1")["check"]["result"] == "passed"
    assert latest(admin, again["id"])["id"] == again["id"]


def test_a_comparison_names_the_round_before_and_a_bisection_will_not_guess(admin, host, ended):
    twin = rerun(admin, ended[0])["id"]
    work(host)
    before, last = [one["run"] for one in rounds(admin, twin)][-2:]
    verdict = admin.read(f"compare/?runs={ended[-1]},{last}")["verdict"]
    assert f"the inputs from the round before (run {ended[-2]} → run {before})" in verdict
    refusal = admin.call("POST", "bisections/", {"runs": [ended[-1], last]}, 400).json()
    assert "don't go on from the same round" in refusal["detail"]


def test_rounds_are_deleted_from_the_last_and_cleanup_takes_a_whole_loop(admin, ended):
    admin.call("DELETE", f"runs/{ended[1]}/", expect=409)
    admin.call("DELETE", f"runs/{ended[-1]}/")
    loop = admin.read(f"runs/{ended[0]}/rounds/")
    assert (loop["state"], loop["message"]) == ("cancelled", "The rounds after round 2 have been deleted")
    admin.call("POST", f"runs/{ended[0]}/retry/", expect=409)
    cleaned = admin.call("POST", "cleanup/", {"group": f"halve-loop-{ended[0]}"}).json()
    assert cleaned["runs"] == ended[:-1]


def test_a_unit_is_replayed_with_what_the_round_before_gave(admin, ended):
    given = admin.read(f"runs/{ended[1]}/tasks/fit/units/0/replay/")["inputs"]["last"]
    assert [json.loads(blobs.read(entry["sha256"])) for entry in given] == [{"error": 1}]
