"""The language of `derive`, `when`, `stop_when` and `until`. docs/expressions.md describes it.

    expression = parse("fit.error < 2 * tol")
    expression.names                                    # ("fit.error", "tol")
    expression.check(params=["tol"], tasks=["fit"])     # at submission
    expression.holds({"tol": "0.1"} | result_values({"error": 0.05}, task="fit"))

Whatever goes wrong raises ExpressionError, whose message is for the user.
"""

from runs.core.expressions.expression import Expression, parse, result_values
from runs.core.expressions.values import ExpressionError, MissingValue, NotANumber

__all__ = ["Expression", "ExpressionError", "MissingValue", "NotANumber", "parse", "result_values"]
