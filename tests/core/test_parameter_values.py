"""`derive`, and parameters that are lists or maps."""

import pytest

from runs.core.problems import Invalid
from runs.core.workflow import parse
from workers.protocol import placeholders

SIMPLE = "tasks: [{id: a, run: a}]"


def refusal(text, **overrides):
    with pytest.raises(Invalid) as caught:
        parse(text, overrides=overrides)
    return str(caught.value)


def test_derived_values_join_the_parameters_in_any_order_and_follow_overrides():
    text = "params: {n: 64, m: {x: [2]}}\nderive: {steps: round(m.x.0 / dt), dt: 0.5 / n}\n" + SIMPLE
    assert parse(text).params == {"n": "64", "m": '{"x": [2]}', "dt": "0.0078125", "steps": "256"}
    assert parse(text, overrides={"n": "1"}).params["steps"] == "4"
    assert parse(text).tasks[0].derivation is None
    assert '"dt" is derived' in refusal(text, dt="1")


def test_what_uses_a_swept_parameter_is_derived_for_each_unit_that_has_all_it_needs():
    text = """
    params: {n: 1, end: 2}
    derive: {dt: 1 / n, steps: round(end / dt), work: steps * k, twice: 2 * end}
    tasks:
      - {id: a, run: a, sweep: {grid: {n: [4]}}}
      - {id: b, run: a, sweep: {each: a, grid: {k: [3]}}}
      - {id: c, run: a, sweep: {grid: {dt: [0.5]}}}
      - {id: d, run: "a {{ steps }}", sweep: {each: a}, cache: {params: []}}
    """
    a, b, c, d = parse(text).tasks
    assert a.derived({"n": "4"}) == {"dt": "0.25", "steps": "8"}
    assert b.derived({"n": "4", "k": "3"})["work"] == "24"
    assert c.derived({"dt": "0.5"}) == {"steps": "4"}
    assert d.derived({"n": "4"}) == {"steps": "8"}


@pytest.mark.parametrize(
    ("derive", "task", "message"),
    [
        ("{a: b, b: a}", "run: '{{ a }}'", "derived from each other"),
        ("{n: 1}", "run: a", "both a parameter and derived"),
        ("{a: non + 1}", "run: a", 'unknown name "non"; did you mean "none"?'),
        ("{a: min(n, 2)}", "run: a", "put a formula that holds a comma in quotes"),
        ("{a: index}", "run: a", 'unknown name "index"'),
        ("{a: t.error}", "run: a", "can't use a task's result"),
        ("{a: 1 / (n - 1)}", "run: a", "divides by zero (with n=1)"),
        ("{a: 1 / k}", "run: a, sweep: {grid: {k: [1, 0]}}", "divides by zero (with k=0)"),
        ("{a: m.y}", "run: a", "m.y has no value"),
        ("{a: 2 * m}", "run: a", "where a number is needed"),
        ("{a: '{{ n }}'}", "run: a", "with no braces"),
        ("{a: k}", "run: '{{ a }}'", "it is derived from k, which this task lacks"),
        ("{a: k - 1}", "run: a, sweep: {grid: {k: [1]}}, resources: {cpus: '{{ a }}'}", "cpus"),
        ("{}", "run: 'a {{ m.y }}'", 'm has no part "y"; it is {"x": 1}'),
        ("{}", "run: a, resources: {cpus: '{{ n.0 }}'}", 'n has no part "0"'),
        ("{}", "run: 'a {{ k.2 }}', sweep: {grid: {k: [[1, 2]]}}", 'k has no part "2"'),
        ("{}", "run: a, sweep: {grid: {k: '{{ none }}'}}", "has no values"),
        ("{}", "run: a, sweep: {grid: {k: [{a:1}]}}", "space after the colon"),
    ],
)
def test_mistakes_are_refused_with_their_cause(derive, task, message):
    text = f"params: {{n: 1, m: {{x: 1}}, none: []}}\nderive: {derive}\ntasks: [{{id: t, {task}}}]"
    assert message in refusal(text)


def test_lists_and_maps_are_json_with_numbers_as_written():
    text = "params: {v: [1.10, 1e-3, .5, +2, 3., 007, no, true, ~, '4', é, {a: [b c]}]}\n" + SIMPLE
    stored = parse(text).params["v"]
    assert stored == '[1.10, 1e-3, 0.5, 2, 3.0, "007", "no", true, null, "4", "é", {"a": ["b c"]}]'
    assert parse(text, overrides={"v": stored}).params["v"] == stored
    assert placeholders.fill("{{ v.0 }} {{ v.11.a.0 }} {{ v.11.a }}", {"v": stored}) == '1.10 b c ["b c"]'


def test_an_override_is_yaml_only_where_the_default_is_a_list_or_map():
    text = "params: {v: [1], m: {a: 1}, s: x}\n" + SIMPLE
    given = {"v": '[2,"a","\\ud83d\\ude00"]', "m": "{b: $(rm)}", "s": "[2,a]"}
    assert parse(text, overrides=given).params == {"v": '[2, "a", "😀"]', "m": '{"b": "$(rm)"}', "s": "[2,a]"}
    for wrong in ("2", "1, 2", "{a: 1}", "[1", "", "[1], other: 2"):
        assert "expected a list" in refusal(text, v=wrong)


def test_an_axis_takes_the_items_of_a_list_and_may_hold_lists():
    grid = """{a: "{{ v }}", b: ["{{ v }}"], c: "{{ s }}", d: "{{ m.x }}", e: [[1, "{{ m.x.0 }}"], {k: x}]}"""
    params = "{v: [1.0, x], s: '[1, 2]', m: {x: [3]}}"
    text = f"params: {params}\ntasks: [{{id: a, run: a, sweep: {{grid: {grid}}}}}]"
    assert parse(text).tasks[0].sweep.grid == {
        "a": ["1.0", "x"],
        "b": ['[1.0, "x"]'],
        "c": ["[1, 2]"],
        "d": ["3"],
        "e": ["[1, 3]", '{"k": "x"}'],
    }
