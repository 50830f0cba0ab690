"""A sweep's units as rows of named values, filtered and sorted.

Points and summaries are stored as exact JSON text, so a question about them reads every unit, as a stream.
"""

import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from django.db.models import Max, QuerySet

from runs.core import summaries
from runs.core.problems import Invalid
from runs.core.states import STATES, SUCCEEDED
from runs.core.sweeps.points import as_number
from runs.core.wording import suggestion
from runs.models import Task, Unit
from workers.protocol.quantities import parse_size, parse_time

Values = dict[str, Any]

SAMPLED_UNITS = 50
MOST_KEYS = 500
ROWS_A_QUERY = 500
BUILT_IN = ("index", "replicate", "state", "seconds", "peak_memory")
_CONDITION = re.compile(r'\s*("[^"]*"|[^\s<>=!]+)\s*(<=|>=|!=|==?|<|>)\s*("[^"]*"|[^\s<>=,]+),?')
_QUANTITIES: dict[str, Callable[[str], float]] = {"seconds": parse_time, "peak_memory": parse_size}
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Keys(NamedTuple):
    """As in `units.csv`: `params.NAME` and `summary.KEY`."""

    params: list[str]
    results: list[str]
    numeric: list[str]  # of the results
    swept: list[str]  # of the parameters; the others are derived from these

    @property
    def all(self) -> list[str]:
        return [*self.params, *self.results, *BUILT_IN]

    @property
    def labels(self) -> dict[str, str]:
        """Each key's heading: its short name, unless another key has that too."""
        uses = Counter(map(short, self.all))
        return {key: short(key) if uses[short(key)] == 1 else key for key in self.all}


class Condition(NamedTuple):
    key: str
    compare: Callable[[Any, Any], bool]
    text: str
    number: float | None
    is_quoted: bool

    def holds(self, row: Values) -> bool:
        if self.key not in row:
            return False
        value = row[self.key]
        is_order = self.compare not in (operator.eq, operator.ne)
        if self.is_quoted and isinstance(value, str) and not is_order:
            return self.compare(value, self.text)
        own = number_in(value)
        if own is not None and self.number is not None:
            return self.compare(own, self.number)
        return not is_order and self.compare(_spelling(value), self.text)


def _spelling(value: Any) -> str:
    strict = summaries.strict(value)
    return strict if isinstance(strict, str) else json.dumps(strict)


def number_in(value: Any) -> float | None:
    """NaN counts as no number: it is neither larger nor smaller than anything."""
    if isinstance(value, str):
        return as_number(value)
    return value if summaries.is_number(value) and value == value else None


def rows(task: Task, units: QuerySet[Unit]) -> Iterator[Values]:
    spec = task.spec
    for *fixed, point, summary in units.values_list(*BUILT_IN, "point", "summary").iterator(500):
        row = {key: value for key, value in zip(BUILT_IN, fixed, strict=True) if value is not None}
        row.update((f"params.{name}", text) for name, text in spec.varying(point).items())
        row.update(summaries.leaves(summary, "summary."))
        yield row


def rows_at(task: Task, indexes: Sequence[int]) -> Iterator[Values]:
    """In that order."""
    for start in range(0, len(indexes), ROWS_A_QUERY):
        batch = indexes[start : start + ROWS_A_QUERY]
        by_index = {row["index"]: row for row in rows(task, task.units.filter(index__in=batch))}
        yield from (by_index[index] for index in batch if index in by_index)


def replicates_of(task: Task) -> int:
    """The most that a point has."""
    spec = task.spec
    if spec.stems_from or spec.from_run:  # it has those of the earlier task too
        highest: int | None = task.units.aggregate(highest=Max("replicate"))["highest"]
        return (highest or 0) + 1
    return spec.sweep.count if spec.sweep else 1


def keys_of(task: Task) -> Keys:
    """Of a sweep under way, as far as its first results tell."""
    first = task.units.values_list("point", flat=True)[:1]
    params = [f"params.{name}" for point in first for name in task.spec.varying(point)]
    swept = [f"params.{name}" for point in first for name in point]
    is_numeric: dict[str, bool] = {}
    for summary in (
        task.units.filter(state=SUCCEEDED).values_list("summary", flat=True)[:SAMPLED_UNITS].iterator(5)
    ):
        for key, value in summaries.leaves(summary, "summary."):
            is_numeric[key] = is_numeric.get(key) or summaries.is_number(value)
        if len(is_numeric) > MOST_KEYS:
            break
    is_numeric |= {f"summary.{key}": True for key in task.stats or {}}
    named = [key for key in is_numeric if key.isprintable()]  # an address can't carry the others
    return Keys(params, named, [key for key in named if is_numeric[key]], swept)


def conditions(text: str, keys: Keys) -> list[Condition]:
    """From text such as `mu>1 solver=rk4`."""
    if _CONDITION.sub("", text).strip():
        example = keys.params[0].removeprefix("params.") if keys.params else "seconds"
        raise Invalid(f"Write conditions such as {example}>1, with spaces between. They take = != < <= > >=.")
    return [_condition(_key(name, keys), sign, wanted) for name, sign, wanted in _CONDITION.findall(text)]


def _key(written: str, keys: Keys) -> str:
    name = written.strip('"')
    if name in keys.all:
        return name
    meant = [key for key in keys.all if short(key) == name]
    if not meant:
        raise Invalid(f'There is no column "{name}"{suggestion(name, list(keys.labels.values()))}')
    if len(meant) > 1:
        raise Invalid(f'"{name}" is both a parameter and a result. Write {" or ".join(meant)}.')
    return meant[0]


def _condition(key: str, sign: str, written: str) -> Condition:
    """Refuses one that no unit could meet, which would look like an answer."""
    text = written.strip('"')
    number = as_number(text)
    if number is None and key in _QUANTITIES:
        try:
            number = _QUANTITIES[key](text)
        except ValueError as error:
            raise Invalid(f"{key}: {error}") from None
    if number is None and (sign[0] in "<>" or key in ("index", "replicate")):
        raise Invalid(f'{short(key)}{sign} needs a number, and "{text}" is none.')
    if key == "state" and text not in STATES:
        raise Invalid(f'"{text}" is not a state{suggestion(text, STATES)}')
    return Condition(key, _OPERATORS[sign], text, number, is_quoted=text != written)


def short(key: str) -> str:
    return key.partition(".")[2] or key


def matching(task: Task, units: QuerySet[Unit], wanted: Sequence[Condition]) -> Iterator[Values]:
    return (row for row in rows(task, units) if all(condition.holds(row) for condition in wanted))


def indexes_in_order(found: Iterable[Values], sort: str) -> list[int]:
    """Numbers, then text; units without the value come last in both directions."""
    key = sort.removeprefix("-")
    numbers, texts, missing = [], [], []
    for row in found:
        if (number := number_in(row.get(key))) is not None:
            numbers.append((number, row["index"]))
        elif key in row:
            texts.append((_spelling(row[key])[:100], row["index"]))
        else:
            missing.append(row["index"])
    descending = key != sort
    ranked = [*sorted(numbers, key=lambda p: p[0], reverse=descending), *sorted(texts, reverse=descending)]
    return [index for _, index in ranked] + missing
