"""The value of an expression's tree. Each node is visited at most once."""

import math
from collections.abc import Mapping
from typing import Any

from lark.visitors import Interpreter

from runs.core.expressions.operations import ARITHMETIC, CONSTANTS, FUNCTIONS, TESTS, calculate, compare
from runs.core.expressions.syntax import name_of
from runs.core.expressions.values import ExpressionError, MissingValue, Operand, read_number
from runs.core.wording import nearest


class Evaluation(Interpreter[Any, Operand]):
    """Each method is named after a rule of the grammar."""

    def __init__(self, source: str, values: Mapping[str, Any]) -> None:
        self.source = source
        self.values = values

    def number(self, node: Any) -> Operand:
        number = read_number(node.children[0])
        if number == math.inf:
            raise ExpressionError(f"{self._written(node)} is too large for a number")
        return Operand(number)

    def text(self, node: Any) -> Operand:
        return Operand(node.children[0][1:-1])

    def true(self, node: Any) -> Operand:
        return Operand(True)

    def false(self, node: Any) -> Operand:
        return Operand(False)

    def name(self, node: Any) -> Operand:
        name = name_of(node.children[0])
        if name in self.values:
            return Operand(self.values[name], name)
        if name in CONSTANTS:
            return Operand(CONSTANTS[name])
        close = nearest(name, self.values)
        raise MissingValue(name, f'; did you mean "{close}"?' if close else "")

    def call(self, node: Any) -> Operand:
        name, *arguments = node.children
        operands = [self.visit(argument) for argument in arguments]
        if name in FUNCTIONS:
            return calculate(FUNCTIONS[name].compute, operands, self._written(node))
        number = operands[0].reading()
        if number is None:
            raise operands[0].refusal("a number")
        return Operand(TESTS[name](number))

    def signed(self, node: Any) -> Operand:
        sign, operand = node.children
        number = self.visit(operand).number()
        return Operand(-number if sign == "-" else number)

    def sum(self, node: Any) -> Operand:
        first, *rest = node.children
        result = self.visit(first)
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            result = calculate(ARITHMETIC[sign], [result, self.visit(operand)], self._written(node))
        return result

    product = sum
    power = sum

    def comparison(self, node: Any) -> Operand:
        first, *rest = node.children
        left = self.visit(first)
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            right = self.visit(operand)
            if not compare(sign, left, right):
                return Operand(False)
            left = right
        return Operand(True)

    def opposite(self, node: Any) -> Operand:
        return Operand(not self.visit(node.children[0]).truth())

    def both(self, node: Any) -> Operand:
        return self._settled_by(False, node)

    def either(self, node: Any) -> Operand:
        return self._settled_by(True, node)

    def choice(self, node: Any) -> Operand:
        if_true, condition, if_false = node.children
        return self.visit(if_true if self.visit(condition).truth() else if_false)

    def _settled_by(self, decisive: bool, node: Any) -> Operand:
        """A missing value is no error where another part settles the answer, whatever that value is."""
        missing = None
        for child in node.children:
            try:
                if self.visit(child).truth() == decisive:
                    return Operand(decisive)
            except MissingValue as error:
                missing = missing or error
        if missing:
            raise missing
        return Operand(not decisive)

    def _written(self, node: Any) -> str:
        return self.source[node.meta.start_pos : node.meta.end_pos]
