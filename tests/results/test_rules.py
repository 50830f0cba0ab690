"""`results` in a workflow, and how what was taken joins a summary."""

import pytest

from runs.core.problems import Invalid
from runs.core.summary_warnings import mean_unreadable
from runs.core.taken_results import join
from runs.core.workflow import parse
from workers.protocol.results import Rule, Taken


def rule(text):
    return parse(f"tasks:\n- id: t\n  run: x\n  results:\n    e: {text}").tasks[0].work.results["e"]


def test_a_rule_is_read_as_written():
    assert rule("{file: $SIMWEB_OUT/./a.csv, column: 2, take: mean, skip: 12.5%, required: true}") == Rule(
        file="a.csv", column=2, take="mean", skip_percent=12.5, required=True
    )
    assert rule(r"{pattern: 'e = (\d{1,3}) ', skip: 3}") == Rule(pattern=r"e = (\d{1,3}) ", skip=3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Press", "must say where its value is"),
        ("{take: mean}", "needs one of"),
        ("{column: a, pattern: (a)}", "but has pattern and column"),
        ("{pattern: 'e=.*'}", "needs a group"),
        ("{pattern: '(a)(b)'}", "has 2 groups"),
        ("{pattern: '(a'}", "no regular expression"),
        ("{column: 0}", "counted from 1"),
        ("{field: u}", 'needs the "file"'),
        ("{column: a, take: average}", "expected last, first"),
        ("{column: a, skip: 100%}", "below 100%"),
        ("{column: a, skip: 0.5}", "whole number"),
        ("{column: a, file: ../a}", "must lie inside"),
        ("{column: a, file: 'a{{ index }}'}", "no placeholders"),
        ("{colum: a}", 'did you mean "column"'),
    ],
)
def test_a_bad_rule_is_refused_at_its_line(text, cause):
    with pytest.raises(Invalid) as refusal:
        rule(text)
    assert [problem.line for problem in refusal.value.problems if cause in problem.message] == [5]


def test_a_clash_with_the_written_summary_leaves_that_value_and_fails_a_check():
    rules = dict.fromkeys(["e", "same", "new"], Rule(column="e"))
    taken = dict.fromkeys(rules, Taken(value="2"))
    summary, warnings = join({"e": 1, "same": 2}, rules, taken)
    assert summary == {"e": 1, "same": 2, "new": 2}
    assert len(warnings) == 1 and "summary.json has that key too" in warnings[0]
    assert mean_unreadable(warnings)


def test_a_result_that_its_host_did_not_take_is_missing():
    summary, warnings = join(None, {"e": Rule(column="e")}, {})
    assert summary is None and mean_unreadable(warnings)
