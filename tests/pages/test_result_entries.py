"""The `results` entry that a page gives for a selection, as a workflow then reads it."""

import pytest

from runs.core import workflow
from runs.pages import result_entry

OUTPUT = "it's [1].csv"


@pytest.fixture
def ask(web, admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a}]")
    log = b"start\nit's {{ x }}: 2.5\nE = 3\n"
    host.work(summary={"e": 1}, log=log, outputs={OUTPUT: "t,null\n0,1\n1,3\n", "n.txt": "\nn = 4\n"})
    return lambda **query: web.get(f"/runs/{run}/tasks/a/units/0/result-entry/", query).json()


def rule_in_a_workflow(answer):
    entry = f"{answer['name']}: {answer['choices'][0]['rule']}"
    parsed = workflow.parse(f"tasks:\n  - id: a\n    run: a\n    results: {{{entry}}}\n")
    return parsed.tasks[0].work.results[answer["name"]]


def test_an_entry_can_be_pasted_into_a_workflow_whatever_the_text_holds(ask):
    answer = ask(offset=6, before="it's {{ x }}: 2", after=".5")
    assert answer["choices"][0]["value"] == "2.5"
    assert rule_in_a_workflow(answer).pattern == r"it's\s+\{\{\s+x\s+\}\}:\s*(\S+)"
    rule = rule_in_a_workflow(ask(file=OUTPUT, column=1))
    assert (rule.file, rule.column) == ("it's [[]1].csv", "null")
    assert ask(file="n.txt", line=2, before="n = ", after="4")["choices"][0]["value"] == "4"


def test_the_suggested_name_is_not_one_that_the_task_has(ask):
    assert ask(offset=24, before="E = ", after="3")["name"] == "e_2"


def test_a_selection_that_cannot_be_checked_gets_a_reason_and_no_entry(ask, monkeypatch):
    assert "written over" in ask(offset=24, before="E = ", after="4")["problem"]
    assert "no column 3" in ask(file=OUTPUT, column=2)["problem"]
    assert "no output" in ask(file="other", column=0)["problem"]
    monkeypatch.setattr(result_entry, "LARGEST_CHECKED", 10)
    assert "at most 10 B" in ask(offset=24, before="E = ", after="3")["problem"]
