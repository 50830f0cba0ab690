"""The operators and functions of expressions."""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass

from runs.core.expressions.values import ExpressionError, Number, Operand, computed


def _power(base: Number, exponent: Number) -> Number:
    # This overflows at once where the exact power would take long.
    estimate = math.pow(base, exponent)
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        return int(base**exponent)
    return estimate


def _round(number: Number, digits: Number | None = None) -> Number:
    if digits is None:
        return round(number)
    if digits != int(digits) or abs(digits) > sys.float_info.max_10_exp:
        raise ValueError
    return round(number, int(digits))


@dataclass(frozen=True)
class Function:
    compute: Callable[..., Number]
    least: int = 1  # arguments
    most: int | None = 1


ARITHMETIC: dict[str, Callable[..., Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "^": _power,
}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OF_ONE_NUMBER = [
    "sqrt",
    "exp",
    "log",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "tanh",
    "radians",
    "degrees",
    "floor",
    "ceil",
]
FUNCTIONS = {
    "abs": Function(abs),
    "min": Function(min, 2, None),
    "max": Function(max, 2, None),
    "round": Function(_round, 1, 2),
    "int": Function(int),
    "atan2": Function(math.atan2, 2, 2),
    **{name: Function(getattr(math, name)) for name in _OF_ONE_NUMBER},
}
# The only functions that take NaN.
TESTS: dict[str, Callable[[Number], bool]] = {
    "isnan": lambda number: number != number,
    "isfinite": lambda number: abs(number) < math.inf,
}
CONSTANTS = {"pi": math.pi}


def calculate(compute: Callable[..., Number], operands: list[Operand], written: str) -> Operand:
    numbers = [operand.number() for operand in operands]
    try:
        return Operand(computed(compute(*numbers), numbers))
    except ZeroDivisionError:
        raise ExpressionError(f"{written} divides by zero") from None
    except OverflowError:
        raise ExpressionError(f"{written} is too large for a number") from None
    except ValueError:
        given = " and ".join(operand.shown() for operand in operands)
        raise ExpressionError(f"{written} is not defined for {given}") from None


def compare(sign: str, left: Operand, right: Operand) -> bool:
    if sign in _ORDERINGS:
        return bool(_ORDERINGS[sign](left.number(), right.number()))
    return _are_equal(left, right) == (sign == "==")


def _are_equal(left: Operand, right: Operand) -> bool:
    """Values of different kinds are an error, since "unequal" would hide a slip."""
    sides = (left, right)
    if any(isinstance(side.value, bool) for side in sides):
        return left.truth() == right.truth()
    is_quoted = any(isinstance(side.value, str) and not side.name for side in sides)
    if not is_quoted and any(side.reading() is not None for side in sides):
        return left.number() == right.number()
    return left.text() == right.text()
