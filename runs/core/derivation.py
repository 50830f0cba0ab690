"""Derived parameters that use a swept one, and so are worked out for each unit.

They are no part of a unit's point. Otherwise a change of a parameter that they use would change its seed,
and leave it without a partner in comparisons.
"""

from collections.abc import Collection, Iterator, Mapping

from runs.core import expressions
from runs.core.expressions import Expression, ExpressionError
from runs.core.expressions.operations import CONSTANTS
from runs.core.problems import Invalid
from runs.core.wording import listed
from workers.protocol.message import Message


class Derivation(Message):
    """Tasks store it as JSON, so a field is never renamed or dropped, and a new one has a default."""

    formulas: dict[str, str]  # each after those that it uses
    params: dict[str, str] = {}  # those of the run that they use
    given: list[str] | None = None  # the only values that units get, under `cache.params`

    def names(self, swept: Collection[str]) -> list[str]:
        """Of the values that are derived for a unit with these swept parameters."""
        return [name for name, _ in self.steps(swept)]

    def values(self, point: Mapping[str, str]) -> dict[str, str]:
        """Raises Invalid."""
        known = self.params | dict(point)
        found = {}
        for name, formula in self.steps(point):
            known[name] = found[name] = work_out(name, formula, known)
        return found

    def given_values(self, point: Mapping[str, str]) -> dict[str, str]:
        found = self.values(point)
        return {name: text for name, text in found.items() if self.given is None or name in self.given}

    def steps(self, swept: Collection[str]) -> Iterator[tuple[str, Expression]]:
        """The formulas that use one of these parameters, and none that is missing."""
        varying = set(swept)
        for name, text in self.formulas.items():
            formula = expressions.parse(text)
            used = uses(formula)
            if name in swept or varying.isdisjoint(used):
                continue
            if not missing(formula, {*varying, *self.params}):
                varying.add(name)
                yield name, formula


def uses(formula: Expression) -> list[str]:
    """The parameters that it names, whole or by a part."""
    return list(dict.fromkeys(name.partition(".")[0] for name in formula.names))


def missing(formula: Expression, known: Collection[str]) -> list[str]:
    return [name for name in uses(formula) if name not in known and name not in CONSTANTS]


def work_out(name: str, formula: Expression, params: Mapping[str, str]) -> str:
    known = formula.with_parts(params)
    values = {used: known[used] for used in formula.names if used in known}
    try:
        return formula.as_parameter(values)
    except ExpressionError as error:
        read = listed(f"{used}={text[:40]}" for used, text in values.items())
        raise Invalid(f"derive.{name}: {error}" + (f" (with {read})" if read else "")) from None
