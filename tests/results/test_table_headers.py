"""Sweep tables without a header, with bad ones, with legends, and in other encodings."""

import pytest

from runs.core.problems import Invalid
from runs.core.sweeps.points import points_of
from runs.core.workflow import Context, decode, parse

LEGEND = b",Factors,\nrun,a,b\n1,-1,1\n2,1,-1\n\n\nFactor,Low,High\na,10 V,20 V\n"


def workflow(data, options=""):
    text = f"tasks: [{{id: t, sweep: {{table: t.csv, {options}}}, run: 'true'}}]"
    return parse(text, context=Context(files=["t.csv"], read=lambda _: data))


def points(data, options=""):
    sweep = workflow(data, options).tasks[0].sweep
    return [point for point, _ in points_of(sweep, lambda _: data, max_units=100)]


def problems(data, options=""):
    with pytest.raises(Invalid) as refusal:
        workflow(data, options)
    return [f"{problem.line}: {problem.message}" for problem in refusal.value.problems]


@pytest.mark.parametrize(
    "data",
    [b"0.1 0.2\n0.3 0.4\n", b"# from a fit, by hand\n  0.1   0.2\n\n0.3 0.4", b"0,1;0,2\r\n0,3;0,4\r\n"],
)
def test_a_list_of_columns_names_those_of_a_bare_table(data):
    assert points(data, "columns: [a, b]") == [{"a": "0.1", "b": "0.2"}, {"a": "0.3", "b": "0.4"}]


def test_a_bare_table_is_refused_with_the_way_to_name_it():
    assert "columns: [NAME, NAME]" in problems(b"0.1 0.2\n0.3 0.4\n")[0]
    assert problems(b"1 2 3\n", "columns: [a, b]") == ['1: this row has 3 cells, but "columns" names 2']


def test_a_header_never_becomes_a_unit_of_a_bare_table():
    assert 'give "header_row: 1"' in problems(b"x (m),y\n1,2\n", "columns: [a, b]")[0]
    assert points(b"x (m),y\n1,2\n", "columns: [a, b], header_row: 1") == [{"a": "1", "b": "2"}]


def test_all_bad_headers_are_named_at_once():
    found = problems(b"Run Order,min delay,font size,a,a\n1,2,3,4,5\n")
    assert [message.split('"')[1] for message in found] == ["Run Order", "min delay", "font size", "a"]


def test_a_legend_is_refused_until_last_row_leaves_it_out():
    (problem,) = problems(LEGEND, "header_row: 2")
    assert problem.startswith("7: this row looks like the start of a legend") and "last_row: 4" in problem
    assert [point["run"] for point in points(LEGEND, "header_row: 2, last_row: 4")] == ["1", "2"]


def test_simwebs_own_table_of_units_gives_its_parameters():
    data = b'index,replicate,params.mu,params.grid,summary.e\n0,0,0.1,"64,32",5\n1,1,0.1,"64,32",\n'
    assert points(data) == [{"mu": "0.1", "grid": "64,32"}] * 2
    assert points(data, "columns: {summary.e: e}")[0] == {"mu": "0.1", "grid": "64,32", "e": "5"}
    assert points(b"index,replicate,state,params.flag\n0,0,succeeded,'-O2\n") == [{"flag": "-O2"}]


def test_an_assumed_encoding_is_noted_with_a_sample():
    data = "metal,k\nмедь,401\n".encode("cp1251")
    (note,) = workflow(data).notes
    assert (note.kind, note.file) == ("assumed_encoding", "t.csv")
    assert all(words in note.message for words in ("windows-1252", "ìåäü,401", '"encoding"'))
    assert points(data, "encoding: cp1251") == [{"metal": "медь", "k": "401"}]
    assert workflow(data, "encoding: cp1251").notes == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_with_no_note(encoding):
    data = "metal,unit\nмедь,µΩ\n".encode(encoding)
    assert points(data) == [{"metal": "медь", "unit": "µΩ"}]
    assert workflow(data).notes == []


def test_a_workflows_assumed_encoding_is_noted_too():
    data = "tasks: [{id: t, run: echo медь}]".encode("cp1251")
    (note,) = parse(decode(data), context=Context(files=["workflow.yaml"], read=lambda _: data)).notes
    assert "windows-1252" in note.message and "ìåäü" in note.message
