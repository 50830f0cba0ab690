"""Summaries are kept exactly, and compare as equal only when they are."""

import csv
import io
import json
import math
from fractions import Fraction

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from runs.core.comparison import display
from runs.core.comparison.values import AGREEING, IDENTICAL, MISSING, Tolerance, delta, distance, status
from runs.core.summaries import leaves, strict

TRICKY = [
    0,
    0.0,
    -0.0,
    1,
    1.0,
    True,
    False,
    None,
    "",
    "1",
    "NaN",
    math.nan,
    math.inf,
    2**53 + 1,
    2.0**53,
    10**400,
]
names = st.text(st.characters(), max_size=4) | st.sampled_from(["a", "a.b", "a\\", "b", "items"])
scalars = st.sampled_from(TRICKY) | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=5,
)
# Through text once, since two halves of a surrogate pair that meet in JSON are one character.
summaries = st.dictionaries(names, json_values, max_size=4).map(lambda value: json.loads(json.dumps(value)))
with_server = settings(
    derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck)
)


def meaning(value):
    """An independent account of equality: numbers as exact fractions, and all else by type."""
    if isinstance(value, dict):
        return "object", frozenset((key, meaning(item)) for key, item in value.items())
    if isinstance(value, list):
        return "array", tuple(map(meaning, value))
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return "number", Fraction(value)
    return type(value).__name__, repr(value)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(json_values, json_values)
def test_two_values_are_equal_only_when_they_are(a, b):
    assert (status(a, b) in AGREEING) == (meaning(a) == meaning(b))
    assert status(a, a) == IDENTICAL


@pytest.mark.parametrize("a", TRICKY, ids=lambda value: repr(value)[:20])
def test_lookalikes_are_told_apart_and_can_be_shown(a):
    for b in [*TRICKY, 5e-324, -1.7e308, 1.7e308]:
        assert (status(a, b) == IDENTICAL) == (meaning(a) == meaning(b))
        assert distance(a, b) == distance(b, a) and display.movement(a, b) and display.movement(b, a)
        assert status(a, b, Tolerance(rtol=1e-30)) == status(a, b)
    assert (status(MISSING, a), status(a, MISSING)) == ("added", "removed")


@with_server
@given(summaries, summaries)
@example({"a": {"b": 1}}, {"a.b": 1})
@example({"x": math.nan, "y": None}, {"x": "NaN"})
def test_any_summary_survives_storage_and_the_api(ran, compare, browse, a, b):
    runs = ran(a), ran(b)
    found = compare(*runs)
    for summary, row, kinds in zip((a, b), found["rows"], found["kinds"], strict=True):
        served = {key: row[key] for key in found["sections"]["summaries"] if kinds[key] != "missing"}
        assert json.dumps(served, sort_keys=True) == json.dumps(
            strict(dict(leaves(summary, "a."))), sort_keys=True
        )
    assert found["agree"] == (meaning(a) == meaning(b)) == compare(*runs, route="compare/units/")["agree"]
    browse(f"/compare/?runs={runs[0]},{runs[1]}")


@with_server
@given(st.builds(str.__add__, st.sampled_from(["=", "+", "-", "@", "\t", "\r", " ="]), st.text(max_size=6)))
@example('=HYPERLINK("x")')
@example("-2+3")
def test_text_in_a_csv_export_never_becomes_a_formula(ran, admin, text):
    run = ran({"text": text, "number": -1.5}, params={"dt": text.replace("\0", "")})
    export = admin.call("GET", f"compare/?runs={run}&format=csv").getvalue().decode()
    [row] = csv.DictReader(io.StringIO(export, newline=""))
    assert row["a.number"] == "-1.5" and row["a.text"].removeprefix("'") == text
    for cell in row.values():
        if cell.lstrip(" ").startswith(tuple("=+-@\t\r")):
            assert math.isfinite(float(cell))


@pytest.mark.parametrize(
    ("a", "b", "tolerance", "expected"),
    [
        (100, 101, Tolerance(rtol=0.01), "within_tolerance"),
        (100, 101.1, Tolerance(rtol=0.01), "different"),
        (100, 101.1, Tolerance(rtol=0.01, atol=0.2), "within_tolerance"),
        (0.0, 1e-12, Tolerance(rtol=0.5), "different"),
        (1.0, math.nan, Tolerance(atol=1e300), "different"),
        (math.inf, 1.0, Tolerance(rtol=1), "different"),
        (1.7e308, -1.7e308, Tolerance(rtol=1.5), "different"),
        (2**60, 2**60 + 2, Tolerance(atol=1), "different"),
        ([1.0, {"x": 2.0}], [1.0, {"x": 2.001}], Tolerance(rtol=0.01), "within_tolerance"),
        ([1.0], [1.0, 1.0], Tolerance(rtol=1), "different"),
        (True, False, Tolerance(atol=5), "different"),
    ],
)
def test_a_tolerance_is_atol_plus_rtol_of_the_baseline(a, b, tolerance, expected):
    assert status(a, b, tolerance) == expected


def test_changes_read_truthfully():
    changes = [display.movement(*pair) for pair in [(1, 180), (8.0, 0.002), (200, 199), (0, 3), (2, -2)]]
    assert changes == ["× 180", "÷ 4,000", "−0.5%", "0 → 3", "−200%"]
    assert display.cells("summaries", "", [1.00000001, 1.00000002, 1e-12, "1", None, MISSING]) == [
        *("1.00000001", "1.00000002", "1e-12", '"1"', "null", "–")
    ]
    assert delta(2**60, 2**60 + 1)["absolute"] == 1 and delta(0, 1)["relative"] is None
