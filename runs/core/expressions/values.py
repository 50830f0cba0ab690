"""What an expression computes with: numbers, text, and true or false."""

import math
import re
import sys
from dataclasses import dataclass
from typing import Any

from runs.core.wording import quoted

Number = int | float

_WHOLE = re.compile(r"[-+]?[0-9]{1,300}")
_REAL = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)([ed][-+]?[0-9]+)?|inf(inity)?|nan)", re.IGNORECASE)
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ExpressionError(ValueError):
    """An expression can't be read, or has no value."""


class MissingValue(ExpressionError):
    def __init__(self, name: str, hint: str = "") -> None:
        super().__init__(f"{name} has no value{hint}")
        self.name = name


class NotANumber(ExpressionError):
    """A value is NaN."""


@dataclass(frozen=True)
class Operand:
    """A value, with the name that it came from. Parameters are text, so a name's text may hold a number."""

    value: Any
    name: str = ""

    def reading(self) -> Number | None:
        """The number that it holds, which may be NaN."""
        if type(self.value) in (int, float):
            number: Number = self.value
            return number
        if self.name and isinstance(self.value, str):
            return read_number(self.value)
        return None

    def number(self) -> Number:
        number = self.reading()
        if number is None:
            raise self.refusal("a number")
        if number != number:
            raise NotANumber(*self.refusal("a number").args)
        return number

    def truth(self) -> bool:
        if isinstance(self.value, bool):
            return self.value
        if self.name and isinstance(self.value, str) and self.value.lower() in _TRUTHS:
            return _TRUTHS[self.value.lower()]
        raise self.refusal("true or false")

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.refusal("text")
        return self.value

    def refusal(self, needed: str) -> ExpressionError:
        if self.name:
            return ExpressionError(f"{self.name} is {self.shown()}, where {needed} is needed")
        return ExpressionError(f"found {self.shown()} where {needed} is needed")

    def shown(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).lower()
        number = self.reading()
        if number is not None:
            return "NaN" if number != number else str(number)[:80]
        if isinstance(self.value, str):
            return quoted(self.value)
        if self.value is None:
            return "null"
        return "a list" if isinstance(self.value, list) else "a mapping"


def read_number(text: str) -> Number | None:
    """Whole numbers stay exact. Fortran's 1d-3 is a number too."""
    text = text.strip()
    if _WHOLE.fullmatch(text):
        return int(text)
    if _REAL.fullmatch(text):
        return float(text.lower().replace("d", "e"))
    return None


def computed(result: Number, operands: list[Number]) -> Number:
    """Raises ValueError for NaN, and OverflowError past a double's range, which also bounds the cost."""
    if result != result:
        raise ValueError
    was_infinite = any(abs(operand) == math.inf for operand in operands)
    if abs(result) > sys.float_info.max and not was_infinite:
        raise OverflowError
    return result
