"""A workflow's `tolerances`."""

import pytest

from runs.core.comparison.tolerances import Rule, Tolerances
from runs.core.comparison.values import EXACT, Tolerance
from runs.core.problems import Invalid
from runs.core.workflow import parse

TIGHT = Tolerance(rtol=1e-9)
LOOSE = Tolerance(rtol=1e-4, atol=1e-12)
RULES = (
    Rule("*", TIGHT),
    Rule("solve/field.h5", LOOSE),
    Rule("solve/field.h5:time", None),
    Rule("*.seconds", None),
)


def workflow(tolerances, task=""):
    return f"tolerances: {tolerances}\ntasks: [{{id: a, run: solve, {task}}}]"


def test_the_last_match_counts_for_keys_files_and_fields():
    tolerances = Tolerances(RULES)
    keys = ["solve.error", "solve.seconds", "solve.seconds:mean", "solve.seconds_left"]
    assert [tolerances.of_key(key) for key in keys] == [TIGHT, None, None, TIGHT]
    file = tolerances.of_file("solve", "field.h5")
    assert [file.of_field(name) for name in ("u", "time", "time/step", "timer")] == [LOOSE, None, None, LOOSE]
    assert tolerances.of_file("solve", "other.h5").of_field("time") == TIGHT
    assert Tolerances(RULES[::-1]).of_file("solve", "field.h5").of_field("time") == TIGHT


def test_options_override_the_numbers_and_leave_what_is_ignored():
    tolerances = Tolerances(RULES, override=EXACT, ignore=("solve.error",))
    assert [tolerances.of_key(key) for key in ("solve.x", "solve.seconds", "solve.error")] == [
        EXACT,
        None,
        None,
    ]
    assert tolerances.of_file("solve", "field.h5").of_field("u") == EXACT


def test_a_later_rule_brings_back_part_of_what_was_ignored():
    tolerances = Tolerances((Rule("*", None), Rule("solve/f.h5:u", LOOSE)))
    assert tolerances.ignores_task("mesh") and not tolerances.ignores_task("solve")
    file = tolerances.of_file("solve", "f.h5")
    assert (file.ignored, file.of_field("u"), file.of_field("p")) == (False, LOOSE, None)
    assert tolerances.of_file("solve", "g.h5").ignored


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("{rtol: 1e-6}", '"*": {rtol: 1e-6}'),
        ("{a.x: 1e-6}", "takes {rtol: X}"),
        ("{a.x: ignored}", "or ignore"),
        ("{a.x: {rtoll: 1}}", 'did you mean "rtol"'),
        ("{a.x: {rtol: -1}}", "at least 0"),
        ("{a.x: {atol: 1%}}", "at least 0"),
        ("{a.x: {atol: nan}}", "at least 0"),
        ("{a.x: {rtol: }}", "takes {rtol: X}"),
        ("[a.x]", "must be a mapping"),
    ],
)
def test_a_tolerance_that_is_not_one_is_refused_at_its_line(written, words):
    with pytest.raises(Invalid) as refusal:
        parse(workflow(written))
    problem = refusal.value.problems[0]
    assert problem.line == 1 and words in problem.message


def test_each_key_is_held_to_its_own_tolerance_at_every_point(ran, compare):
    text = workflow('{"*": {rtol: 1e-9}, a.e: {rtol: 5%}, "*.seconds": ignore}', "sweep: {grid: {n: [1, 2]}}")
    first = ran({"e": 1.0, "m": 1.0, "seconds": 1}, text)
    close = ran({"e": 1.04, "m": 1 + 1e-12, "seconds": 9}, text)
    far = ran({"e": 1.04, "m": 1.04, "seconds": 9}, text)
    found = compare(first, close, check=True, differences=True)
    assert found["check"]["result"] == "passed" and not found["sections"]["summaries"]
    assert "All 2 results are within their tolerances." in found["verdict"]
    assert found["left_out"] == ["Ignored: 1 result (a.seconds)."]
    assert compare(first, close, route="compare/units/")["agree"]
    assert "1 of 2 results moved by more than 1e-07%; the largest is a.m" in compare(first, far)["verdict"]
    assert compare(first, far, rtol="5%")["agree"]
    strict = compare(first, close, rtol=0)
    assert "2 of 2 results moved" in strict["verdict"] and "overrides the workflow's" in strict["verdict"]


def test_the_tolerances_of_the_run_that_is_held_against_the_baseline_count(ran, compare):
    strict = ran({"x": 1.0}, workflow("{}"))
    lenient = ran({"x": 1.01}, workflow("{a.x: {rtol: 2%}}"))
    found = compare(strict, lenient)
    assert (
        found["agree"]
        and f"The tolerances of run {lenient} count, and the baseline's differ" in found["verdict"]
    )
    assert not compare(lenient, strict)["agree"]
    third = ran({"x": 1.01}, workflow("{}"))
    assert [row.get("a.x") for row in compare(strict, lenient, third)["statuses"]] == [
        None,
        "within_tolerance",
        "different",
    ]


def test_a_pattern_that_matches_nothing_gets_a_hint(ran, compare):
    runs = [ran({"error": 1}, workflow("{a.eror: {rtol: 1}}")) for _ in range(2)]
    assert 'Nothing matches "a.eror" in tolerances; did you mean "a.error"?' in compare(*runs)["verdict"]


def test_a_files_columns_have_tolerances_and_the_verdict_names_the_largest_move(ran, compare):
    text = workflow('{a/t.csv: {rtol: 1%}, "a/t.csv:time": ignore}')
    tables = [
        "x,u,time\n1,1,5\n2,4,6\n",
        "x,u,time\n1,1.001,7\n2,4,9\n",
        "x,u,time\n1,1,7\n2,5.00000012345,9\n",
    ]
    first, close, far = (ran(None, text, result={"outputs": {"t.csv": table}}) for table in tables)
    found = compare(first, close, check=True, outputs=True)
    assert found["check"]["result"] == "passed" and "a/t.csv:time" in found["verdict"]
    assert "(a/t.csv): u went from 4 to 5 at " in compare(first, far)["verdict"]
