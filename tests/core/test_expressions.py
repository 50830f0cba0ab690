import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runs.core.expressions import ExpressionError, MissingValue, parse, result_values

FIT = {"error": 0.05, "errors": {"max": 2}, "wall-time": 3, "p0.5": 4, "ok": True, "bad": math.nan}
FIT |= {"far": math.inf, "none": None, "all": [1, 2], "status": "done"}
VALUES = {"n": "64", "lambda": "1d-1", "solver": "cg", "fine": "Yes", "version": "1.10", "order": "2"}
VALUES |= result_values(FIT, "fit") | result_values({"error": 1}, "pre-fit")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0.5 / n", "0.0078125"),
        ("n / 2", "32.0"),
        ("n // 2 - 1 - 1", "30"),
        ("n-1", "63"),
        ("n-1.5", "62.5"),
        ("-2 ** 2", "-4"),
        ("2 * 2^3^2", "1024"),
        ("2 ** -1", "0.5"),
        ("3 ** 40", "12157665459056928801"),
        ("lambda * 10", "1.0"),
        ("max(1, sqrt(n), order) + round(2.567, 1)", "10.6"),
        ("round(cos(pi))", "-1"),
        ("version", "1.10"),
        ("'a' if not fine else solver", "cg"),
        ("pre-fit.error-fit.errors.max", "-1"),
        ("fit.`wall-time` + fit.`p0.5`", "7"),
        ("0 < fit.error < 0.01", "false"),
        ("n == 64.0 and solver != 'lu' and fit.ok and fine == true", "true"),
        ("version == '1.1'", "false"),
        ("isnan(fit.bad) or fit.bad > 1", "true"),
        ("fit.far > 1e6 and not isfinite(fit.far)", "true"),
        ("fit.absent > 1 or fit.ok", "true"),
        ("false and fit.absent > 1", "false"),
    ],
)
def test_an_expression_has_its_value(text, value):
    assert parse(text).as_parameter(VALUES) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fit.eror > 1", 'fit.eror has no value; did you mean "fit.error"?'),
        ("fit.absent > 1 or false", "fit.absent has no value"),
        ("fit.bad > 1", "fit.bad is NaN, where a number is needed"),
        ("fit.bad != 1", "fit.bad is NaN"),
        ("fit.none > 1", "fit.none is null"),
        ("fit.all == 1", "fit.all is a list"),
        ("fit.status == 1", 'fit.status is "done", where a number is needed'),
        ("fit.ok > 0", "fit.ok is true, where a number is needed"),
        ("n", "n is 64, where true or false is needed"),
        ("'a' * 9 == 'b'", 'found "a" where a number is needed'),
        ("1 / (n - 64) > 1", "divides by zero"),
        ("sqrt(-n) > 1", "sqrt(-n) is not defined for -64"),
        ("(-8) ** 0.5 > 1", "is not defined for -8 and 0.5"),
        ("fit.far - fit.far > 1", "is not defined"),
        ("9 ** 9 ** 9 > 1", "too large"),
        ("1e308 * 10 > 1", "too large"),
        ("round(1, -10 ** 9) > 1", "is not defined"),
        ("n = 64", 'write "=="'),
        ("fine && fine", 'write "and"'),
        ("{{ n }} > 1", "no braces"),
        ("n > 0,5", "decimal mark"),
        ("n >", "ends too early"),
        ("sqr(n) > 1", 'did you mean "sqrt"?'),
        ("min(n) > 1", "at least 2 arguments"),
        ("__import__('os')", "unknown function"),
        ("n.__class__ == 1", "has no value"),
        ("-" * 200 + "1", "nested more than 100 deep"),
        ("1 + " * 300 + "1", "limit of 1,000 characters"),
    ],
)
def test_what_has_no_answer_is_an_error_and_never_false(text, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        parse(text).holds(VALUES)


def test_an_expression_tells_what_it_reads():
    expression = parse("abs(fit.error) < n or pre-fit.error > n")
    assert expression.names == ("fit.error", "n", "pre-fit.error")
    assert expression.tasks == ["fit", "pre-fit"]
    assert expression.account(VALUES) == "fit.error is 0.05, n is 64 and pre-fit.error is 1"
    with pytest.raises(MissingValue):
        expression.holds({})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stesp > 1", 'unknown name "stesp"; did you mean "steps"?'),
        ("fitt.error > 1", 'unknown task "fitt"; did you mean "fit"?'),
        ("fit > 1", "name one of its results"),
        ("steps-fit.error > 1", "put spaces around the minus"),
        ("fit.ok == True", 'did you mean "true"?'),
    ],
)
def test_unknown_names_are_refused_before_anything_runs(text, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        parse(text).check(["steps"], ["fit"])


PIECES = [
    *VALUES,
    *[
        "+",
        "-",
        "*",
        "/",
        "//",
        "%",
        "**",
        "<",
        "==",
        "(",
        ")",
        ",",
        "and",
        "or",
        "not",
        "if",
        "else",
        "0",
        "9",
        "1e308",
        "'a'",
        "true",
        "round(",
        "min(",
        "log(",
    ],
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_any_text_gives_a_value_or_a_message(pieces):
    try:
        value = parse(" ".join(pieces)).as_parameter(VALUES)
    except ExpressionError as error:
        value = str(error)
    assert value not in ("", "nan", "inf")
