"""The verdict and the check vouch only for what was compared."""

import math

import pytest

from runs.comparison import overview, shapes
from runs.core import summary_warnings
from runs.models import Attempt
from tests.comparison.test_api import doubled, sweep

TWO_TASKS = "tasks: [{id: mesh, run: x}, {id: solve, run: x}]"


def tolerant(values):
    return f"tasks: [{{id: s, run: solve, tolerate: 100%, sweep: {{grid: {{mu: {values}}}}}}}]"


def failing_at(mu):
    return {"outcome": lambda unit: "failed" if unit.point["mu"] == mu else "succeeded"}


@pytest.fixture
def check(compare):
    def result(*runs, **options):
        found = compare(*runs, check=True, **options)
        shapes.Comparison.model_validate(found)
        return found["check"]["result"], " ".join(found["check"]["reasons"])

    return result


@pytest.fixture
def with_summaries(admin, host):
    """A run of two tasks, whose summaries are these texts."""

    def run(**texts):
        number = admin.submit(TWO_TASKS)
        while leases := host.leases():
            for lease in leases:
                host.finish(lease, outputs={"summary.json": texts[lease.task]})
        return number

    return run


def test_a_check_that_meets_an_unreadable_summary_does_not_pass(with_summaries, compare, check):
    runs = [with_summaries(mesh='{"cells": 100}', solve=f"error {error} ???") for error in ("1e-3", "9e4")]
    found = compare(*runs)
    assert found["agree"] is None
    assert "The one result that could be compared is identical." in found["verdict"]
    result, reasons = check(*runs)
    assert result == "cannot_tell" and "unreadable, in whole or in part, for solve in both runs" in reasons
    assert check(*runs, outputs=True)[0] == "cannot_tell"
    assert check(*runs, ignore="solve")[0] == "passed"


def test_what_one_run_could_not_read_is_not_said_to_be_missing(with_summaries, compare, check):
    good, bad = (with_summaries(mesh="{}", solve=text) for text in ('{"error": 1}', "\0"))
    assert "missing" not in compare(good, bad)["verdict"]
    assert check(good, bad)[0] == check(bad, good)[0] == "cannot_tell"
    unit = compare(good, bad, route="compare/units/", task="solve")["units"][0]
    assert (unit["status"], unit["troubles"]) == ("unreadable", [None, "unreadable"])


@pytest.mark.parametrize(
    "warning",
    [
        "summary.json is not valid JSON (Extra data: line 1 column 1 (char 0)); the file itself is kept",
        "summary.json is nested more than 64 deep; the file itself is kept",
        "summary.json is over 1 MB (SIMWEB_MAX_SUMMARY), so it is kept only as a file",
        f"{summary_warnings.PARTLY_UNREADABLE}: e",
    ],
)
def test_a_stored_warning_marks_a_summary_as_unreadable_yet_a_move_still_fails(ran, check, warning):
    first, same, moved = ran({"x": 1}), ran({"x": 1}), ran({"x": 2})
    Attempt.objects.filter(lease__run=first).update(warnings=["another", warning])
    assert check(first, same)[0] == "cannot_tell"
    assert check(first, moved)[0] == "failed"


def test_a_check_that_compared_nothing_does_not_pass(ran, compare, check):
    bare = ran(None), ran(None)
    assert check(*bare)[0] == check(*bare, outputs=True)[0] == "cannot_tell"
    assert not compare(*bare, check=True)["agree"]  # which is all that an older client reads
    timed = ran({"t": 1}), ran({"t": 2})
    assert check(*timed, ignore="a.t") == (
        "cannot_tell",
        "It compared nothing: there is no result that counts.",
    )
    assert check(*timed, ignore="a")[0] == check(timed[0])[0] == "cannot_tell"
    assert check(timed[0], timed[0])[0] == "passed"


def test_a_flipped_field_fails_a_check_of_outputs_and_is_told_of_by_any_other(ran, check):
    def run(sign, summary):
        return ran(summary, result={"outputs": {"u.csv": f"x,u\n0,{sign}1\n1,{sign}2\n"}})

    result, reasons = check(run("", None), run("-", None))
    assert result == "cannot_tell" and "only with --outputs" in reasons
    plain, again, flipped = (run(sign, {"norm": 5}) for sign in ("", "", "-"))
    result, reasons = check(plain, flipped)
    assert result == "passed" and "did not cover the outputs, 1 of which disagree" in reasons
    assert check(plain, again, outputs=True) == ("passed", "It compared 1 result and 1 output.")
    result, reasons = check(plain, again, flipped, outputs=True)
    assert result == "failed" and f"1 of 1 output differs in run {flipped} (a/u.csv)" in reasons


def test_an_output_that_only_one_run_has_fails_a_check_of_outputs(ran, check):
    runs = ran({"x": 1}, result={"outputs": {"f": "1"}}), ran({"x": 1})
    assert check(*runs, outputs=True) == ("failed", f"1 output is missing from run {runs[1]} (a/f).")


def test_the_verdict_tells_of_outputs_at_any_tolerance_and_beside_moved_results(ran, compare):
    runs = [ran({"x": n}, result={"outputs": {"blob": b"\0\1" * n}}) for n in (1, 2)]
    for options in ({}, {"rtol": "1e-9"}, {"atol": 5}):
        verdict = compare(*runs, **options)["verdict"]
        assert "1 of 1 output differs (a/blob)" in verdict and "compared only by hash" in verdict
    assert "Outputs were not compared." in compare(*runs, ran({"x": 1}))["verdict"]


def test_a_point_that_failed_in_both_runs_is_called_that(ran, compare, check):
    runs = [ran(doubled, tolerant("[1, 2]"), result=failing_at("2")) for _ in range(2)]
    found = compare(*runs)
    assert "In s, 1 of 2 points agrees." in found["verdict"]
    assert found["left_out"] == ["Not compared: 1 point of s (failed in both runs)."]
    unit = compare(*runs, route="compare/units/", differences=True)["units"][0]
    assert (unit["status"], [value["status"] for value in unit["values"]]) == ("failed", ["failed"])
    result, reasons = check(*runs)
    assert result == "passed" and "failed in both runs" in reasons  # the workflow tolerates it


def test_what_a_failed_point_left_behind_neither_moves_nor_agrees(ran, compare, check):
    good = ran(doubled, tolerant("[1, 2]"))
    bad = ran(lambda unit: {"y": 2 if unit.index == 0 else 99}, tolerant("[1, 2]"), result=failing_at("2"))
    verdict = compare(good, bad)["verdict"]
    assert "moved" not in verdict and f"1 point of s (failed in run {bad})" in verdict
    assert check(good, bad)[0] == "failed"
    failed = [ran({"x": 1}, result={"outcome": "failed"}) for _ in range(2)]
    assert "No results were compared." in compare(*failed)["verdict"] and check(*failed)[0] == "failed"


def test_a_new_point_that_failed_is_called_that(ran, compare):
    first, longer = ran(doubled, tolerant("[1]")), ran(doubled, tolerant("[1, 2]"), result=failing_at("2"))
    assert f"1 point is only in run {longer} (1 failed)" in compare(first, longer)["verdict"]


def test_queued_points_are_unfinished_and_not_different(admin, ran, compare, check):
    done, queued = ran(doubled, sweep("[1, 2]")), admin.submit(sweep("[1, 2]"))
    [counts] = [found["counts"] for found in compare(done, queued)["sweeps"]]
    assert (counts["different"], counts["unfinished"]) == (0, 2)
    assert check(done, queued)[0] == "cannot_tell"


def test_the_points_of_a_sweep_that_is_not_known_yet_are_unfinished(admin, ran, compare):
    workflow = "tasks: [{id: a, run: x}, {id: s, run: x, sweep: {from: a/t.csv}}]"
    done = ran({"y": 1}, workflow, result={"outputs": {"t.csv": "mu\n1\n2\n"}})
    verdict = compare(done, admin.submit(workflow))["verdict"]
    assert "2 points of s (unfinished" in verdict and "only in run" not in verdict


def test_a_nan_at_one_point_hides_no_move_at_the_others(ran, compare, check):
    def run(shift):
        return ran(lambda unit: {"y": unit.index + shift if unit.index else math.nan}, sweep("[1, 2, 3]"))

    first, same, shifted = run(0), run(0), run(1)
    verdict = compare(first, shifted)["verdict"]
    assert "1 of 1 result moved; the largest is s.y at mu=2, × 2. In s, 2 of 3 points moved." in verdict
    assert check(first, shifted)[0] == "failed"
    assert compare(first, same)["left_out"] == ["NaN in both runs counts as agreeing (s.y at 1 point)."]


def test_only_shared_points_can_move(ran, compare, monkeypatch):
    runs = ran(doubled, sweep("[1, 2]")), ran(doubled, sweep("[1, 2, 10]"))
    found = compare(*runs)
    assert found["left_out"] == ["The table's statistics of s are over different points in each run."]
    assert found["verdict"].count(
        "The one result in common is identical. "
        f"In s, the 2 shared points agree and 1 point is only in run {runs[1]}."
    )
    monkeypatch.setattr(overview, "ALIGNED_UNITS", 1)
    found = compare(*runs)
    assert "moved" not in found["verdict"] and found["agree"] is None


def test_an_ignore_that_matches_nothing_gets_a_hint(ran, compare):
    runs = [ran({"seconds": n, "x": 1}, result={"outputs": {"t.txt": "1"}}) for n in (1, 2)]
    assert (
        'Nothing matches "a.second" in ignore; did you mean "a.seconds"?'
        in compare(*runs, ignore="a.second")["left_out"]
    )
    assert "Nothing matches" not in compare(*runs, ignore="cost,*.seconds,a/t.txt,params.dt")["verdict"]


def test_runs_with_different_uncommitted_edits_get_labels_that_name_the_file(admin, compare):
    def submit(text, **source):
        snapshot = admin.snapshot({"solver.py": text, "a.md": "", "b.md": ""})
        return admin.submit(
            "tasks: [{id: a, run: x}]", sources=[{"name": "source", "snapshot": snapshot, **source}]
        )

    clean = submit("0", commit="8394eba" + "0" * 33)
    edited = [
        submit(text, commit="8394eba" + "0" * 33, changed_files=["a.md", "b.md", "solver.py"])
        for text in "121"
    ]
    found = compare(clean, *edited)
    assert found["labels"] == ["8394eba", *(f"8394eba + solver.py and 2 more, version {n}" for n in "121")]
    assert "code (3 versions, in solver.py)" in found["verdict"]
    assert compare(submit("1"), submit("2"))["labels"] == ["solver.py, version 1", "solver.py, version 2"]


def test_a_task_that_only_one_run_has_is_named_and_its_files_count(ran, compare, check):
    first = ran(None, TWO_TASKS, result={"outputs": {"f": "1"}})
    second = ran(None, "tasks: [{id: mesh, run: x}]", result={"outputs": {"f": "1"}})
    assert f"Not compared: solve (only in run {first})." in compare(first, second)["left_out"]
    assert check(first, second, outputs=True) == (
        "failed",
        f"1 output is missing from run {second} (solve/f).",
    )


def test_a_glance_opens_only_so_many_files_and_says_so(ran, compare, check, monkeypatch):
    monkeypatch.setattr(overview, "GLANCED_FILES", 1)
    runs = [
        ran(None, result={"outputs": {"a.csv": f"t,x\n0,1.0{n}\n", "b.csv": f"t,x\n0,{n}\n"}}) for n in (1, 2)
    ]
    found = compare(*runs, rtol=0.1)
    assert (
        "1 output with other bytes is yet to be compared (a/b.csv)" in found["verdict"]
        and not found["pending"]
    )
    assert check(*runs, rtol=0.1, outputs=True)[0] == "failed"
