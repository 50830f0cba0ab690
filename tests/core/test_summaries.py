import json
import math
import statistics

from hypothesis import given, settings
from hypothesis import strategies as st

from runs.core import summaries

keys = st.text("a.\\", max_size=3)
nested = st.recursive(st.integers(), lambda inner: st.dictionaries(keys, inner, min_size=1), max_leaves=12)


def count_leaves(value):
    return sum(map(count_leaves, value.values())) if isinstance(value, dict) else 1


@settings(derandomize=True)
@given(st.dictionaries(keys, nested))
def test_each_nested_leaf_has_a_key_of_its_own(summary):
    assert len(dict(summaries.leaves(summary))) == count_leaves(summary)


@settings(derandomize=True)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_the_mean_is_exact(values):
    assert summaries.Statistics({"x": value} for value in values).result()["x"]["mean"] == statistics.mean(
        values
    )


def test_one_nan_shows_in_the_statistics_and_booleans_are_not_numbers():
    found = summaries.Statistics(
        [{"x": 1, "y": math.inf, "ok": True}, {"x": math.nan, "y": 1}, None]
    ).result()
    assert json.dumps(found) == json.dumps(
        {
            "x": {"count": 2, "mean": math.nan, "min": math.nan, "max": math.nan},
            "y": {"count": 2, "mean": math.inf, "min": 1, "max": math.inf},
        }
    )


def test_a_number_beyond_a_double_never_turns_into_zero_or_infinity():
    summary, warnings = summaries.parse(b'\xef\xbb\xbf{"tiny": 1e-400, "huge": 1e400, "zero": 0.0e5}')
    assert (summary, len(warnings)) == ({"tiny": "1e-400", "huge": "1e400", "zero": 0.0}, 2)


def test_a_summary_that_is_not_an_object_is_the_result():
    assert summaries.parse(b"[1, 2]") == ({"result": [1, 2]}, [])
