"""Replicated runs, through the API and the pages."""

import math
import random

import pytest

from runs.comparison import shapes


def melt(count=6, points="[1, 2, 3, 4]", more=""):
    sweep = f"{{grid: {{t: {points}}}, count: {count}}}"
    return f"tasks: [{{id: melt, run: x, tolerate: 100%, sweep: {sweep}}}{more}]"


def measured(shift=0.0, **fixed):
    def summary(unit):
        draw = random.Random(unit.seed)
        return {"pressure": draw.gauss(5 + shift, 0.05), "energy": draw.gauss(-4, 0.01), **fixed}

    return summary


@pytest.fixture
def checked(compare):
    def result(*runs, **options):
        found = compare(*runs, **{"check": True, "noise": True} | options)
        shapes.Comparison.model_validate(found)
        return found

    return result


def test_another_seed_reads_as_noise_and_passes_only_a_check_that_allows_for_it(ran, checked):
    runs = ran(measured(), melt()), ran(measured(), melt(), seed=7)
    found = checked(*runs)
    assert (found["noise"]["verdict"], found["check"]["result"], found["agree"]) == (
        "consistent",
        "passed",
        True,
    )
    assert "in the seed. All 2 results are within noise, where a shift of " in found["verdict"]
    assert "points moved" not in found["verdict"]
    strict = checked(*runs, noise=False)
    assert strict["check"]["result"] == "failed" and "--noise" in strict["check"]["reasons"][-1]


def test_a_shift_fails_the_check_with_its_size(ran, checked, browse):
    runs = ran(measured(), melt()), ran(measured(0.3), melt(), seed=7)
    found = checked(*runs)
    assert (found["noise"]["verdict"], found["check"]["result"]) == ("changed", "failed")
    pressure = next(key for key in found["noise"]["keys"] if key["key"] == "melt.pressure")
    assert pressure["shift"]["absolute"] == pytest.approx(0.3, abs=0.05)
    assert "at all 4 points; melt.energy is within noise" in found["verdict"]
    assert "melt.pressure rose by 0." in browse(f"/compare/?runs={runs[0]},{runs[1]}")


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_replicates_can_not_tell_and_say_how_many_would(ran, checked, count):
    found = checked(ran(measured(), melt(count, "[1]")), ran(measured(), melt(count, "[1]"), seed=7))
    assert (found["noise"]["verdict"], found["check"]["result"]) == ("too_few", "cannot_tell")
    assert f"{found['noise']['replicates_needed']} " in " ".join(found["check"]["reasons"])


def test_further_replicates_are_evidence_and_a_further_point_is_a_difference(ran, checked):
    baseline = ran(measured(), melt())
    assert checked(baseline, ran(measured(), melt(9), seed=7))["check"]["result"] == "passed"
    assert checked(baseline, ran(measured(), melt(9)))["check"]["result"] == "passed"
    assert (
        checked(baseline, ran(measured(), melt(6, "[1, 2, 3, 4, 5]"), seed=7))["check"]["result"] == "failed"
    )


@pytest.mark.parametrize("odd", [math.nan, math.inf, "diverged", None])
def test_a_replicate_that_gave_no_number_is_never_left_out_in_silence(ran, checked, odd):
    def summary(unit):
        return measured()(unit) | ({"pressure": odd} if unit.index == 3 else {})

    found = checked(ran(measured(), melt()), ran(summary, melt(), seed=7))
    assert found["check"]["result"] == "failed" and found["noise"]["unjudged"] == ["melt.pressure"]
    assert found["noise"]["verdict"] != "consistent"


def test_a_replicate_that_failed_in_one_run_fails_the_check(ran, checked):
    failing = {"outcome": lambda unit: "failed" if unit.index == 3 else "succeeded"}
    found = checked(ran(measured(), melt()), ran(measured(), melt(), seed=7, result=failing))
    assert found["check"]["result"] == "failed" and found["noise"]["verdict"] == "too_few"


def test_noise_excuses_no_change_in_a_result_that_has_none(ran, checked):
    found = checked(ran(measured(atoms=256), melt()), ran(measured(atoms=255), melt(), seed=7))
    assert found["check"]["result"] == "failed" and "melt.atoms fell by 1 at all 4" in found["verdict"]


def test_noise_excuses_no_change_in_a_task_without_replicates(ran, checked):
    workflow = melt(more=", {id: mesh, run: x}")

    def summary(cells):
        return lambda unit: measured()(unit) if unit.point else {"cells": cells}

    found = checked(ran(summary(10), workflow), ran(summary(11), workflow, seed=7))
    assert found["check"]["result"] == "failed" and "mesh.cells, +10%" in found["verdict"]


@pytest.mark.parametrize("alpha", ["0", "5", "nan", "five"])
def test_an_alpha_that_is_no_chance_is_refused(ran, compare, alpha):
    assert "alpha is the chance of a false alarm" in compare(ran({}), ran({}), alpha=alpha)["detail"]


def test_a_rerun_keeps_a_seed_that_was_given(ran, admin, host):
    seeds = []
    first = ran(lambda unit: seeds.append(unit.seed), seed=7)
    for body in ({}, {"seed": 8}):
        admin.call("POST", f"runs/{first}/rerun/", body, expect=201)
        (lease,) = host.leases()
        seeds.append(lease.units[0].seed)
        host.finish(lease)
    assert seeds[0] == seeds[1] != seeds[2]


def test_each_point_has_the_mean_and_interval_of_its_successful_replicates(ran, admin, browse):
    failing = {"outcome": lambda unit: "failed" if unit.replicate == 3 else "succeeded"}
    run = ran(lambda unit: {"y": unit.replicate}, melt(4, "[1, 2]"), result=failing)
    first, second = admin.get(f"/api/v1/runs/{run}/tasks/melt/points/").json()["results"]
    assert (first["point"], first["units"], second["point"]) == ({"t": "1"}, 4, {"t": "2"})
    assert first["keys"]["y"] == pytest.approx(
        {"n": 3, "mean": 1, "sd": 1, "low": -1.484138, "high": 3.484138}
    )
    assert 'deviation 1">1.0 ± 2.5 ' in browse(f"/runs/{run}/tasks/melt/")


def test_a_further_replicate_that_gives_nan_is_not_passed_over(ran, checked):
    def summary(unit):
        return measured()(unit) | {"drift": math.nan if unit.replicate == 7 else 0.5}

    found = checked(ran(summary, melt(6)), ran(summary, melt(8), seed=7))
    assert (found["check"]["result"], found["noise"]["verdict"]) == ("cannot_tell", "too_few")
    assert "no finite number for melt.drift" in found["verdict"]
    assert "agrees in every unit" not in found["verdict"]


def test_a_pages_alpha_goes_with_it_and_a_bad_one_is_set_aside(ran, browse):
    runs = f"{ran({'x': 1})},{ran({'x': 2})}"
    assert f"/compare/outputs/?runs={runs}&amp;alpha=0.01" in browse(f"/compare/?runs={runs}&alpha=0.01")
    assert "shown without that setting" in browse(f"/compare/?runs={runs}&alpha=7")
