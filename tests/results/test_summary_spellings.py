"""Summaries as solvers print them."""

import json
import math
import random

import pytest

from runs.core import summaries
from runs.core.summary_warnings import mean_unreadable


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (".5000", 0.5),
        ("0.1000D-02", 0.001),
        ("1.0000-120", 1e-120),
        ("+007", 7),
        ("5.", 5.0),
        ("Inf", math.inf),
        ("-1.#INF", -math.inf),
        ("nan", math.nan),
        ("NA", math.nan),
        ("T", True),
        ("None", None),
        ("'text'", "text"),
        ("[1., .5,]", [1.0, 0.5]),
        ("1 # a remark\n", 1),
    ],
)
def test_a_value_is_read_as_its_language_writes_it(text, value):
    summary, warnings = summaries.parse(f'{{"e": {text}, "ok": 1.5,}}'.encode())
    assert json.dumps(summary) == json.dumps({"e": value, "ok": 1.5})
    assert warnings == []


@pytest.mark.parametrize(
    "text", ["****", "1,5", "1 500", "1.5 s", "", "[1, ****]", "[1 2]", "0.5.1", r'"C:\data"']
)
def test_what_cannot_be_read_is_quoted_and_the_rest_is_kept(text):
    summary, warnings = summaries.parse(f'{{"a": {{"b": 1}}, "e": {text}, "ok": 1.5}}'.encode())
    assert summary == {"a": {"b": 1}, "ok": 1.5}
    assert mean_unreadable(warnings)
    assert f'"e"is{text or "empty"};'.replace(" ", "") in warnings[0].replace(" ", "")


def test_a_summary_that_is_cut_anywhere_gives_no_wrong_value_and_says_so():
    whole = {"steps": 1234, "inner": {"e": 1.25e-10, "name": "a, b"}, "list": [10, 20], "last": 99}
    text = json.dumps(whole)
    for length in range(len(text)):
        summary, warnings = summaries.parse(text[:length].encode())
        assert mean_unreadable(warnings), text[:length]
        read = {key: value for key, value in summaries.leaves(summary) if value != {}}
        assert read.items() <= dict(summaries.leaves(whole)).items(), text[:length]
    assert summaries.parse(text[:-1].encode())[0].keys() == {"steps", "inner", "list"}


def test_no_jumble_of_tokens_makes_reading_raise_or_hang():
    chance = random.Random(1)
    tokens = [*"{{}}[]::,,\"' \n#", '"a"', '"b":', "1", ".5", "**", "x", "\xff"]
    for _ in range(3000):
        data = "".join(["{", *chance.choices(tokens, k=chance.randint(0, 12))]).encode("latin-1")
        summary, warnings = summaries.parse(data)
        assert summary is not None or mean_unreadable(warnings)


def test_objects_appended_to_one_another_are_one_summary():
    assert summaries.parse(b'{"a": 1}\n{"b": 2}\n') == ({"a": 1, "b": 2}, [])


def test_a_fortran_number_beyond_a_double_stays_text():
    summary, warnings = summaries.parse(b'{"e": 1.0D-400}')
    assert summary == {"e": "1.0D-400"} and "beyond the range" in warnings[0]


def test_rs_array_of_one_number_counts_as_that_number():
    assert summaries.Statistics([{"err": [2]}, {"err": [4]}]).result()["err"]["mean"] == 3
    assert dict(summaries.leaves({"err": [2], "pair": [1, 2]})) == {"err": 2, "pair": [1, 2]}
