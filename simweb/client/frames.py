"""Units and comparisons as flat records, and as pandas DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from runs.core.summaries import is_number, leaves
from simweb.client.errors import Invalid
from simweb.client.records import Document, Unit

_NON_FINITE = ("NaN", "Infinity", "-Infinity")


def unit_records(units: Iterable[Unit]) -> tuple[list[str], list[Document]]:
    """The columns, named as in `units.csv`, and a record for each unit."""
    records = [
        {"index": unit["index"], "replicate": unit["replicate"], "state": unit["state"]}
        | {f"params.{name}": value for name, value in unit["params"].items()}
        | dict(leaves(unit["summary"], "summary."))
        for unit in units
    ]
    columns = dict.fromkeys(["index", "replicate", "state", *(name for record in records for name in record)])
    return sorted(columns, key=lambda name: name.startswith("summary.")), records


def group_records(units: Mapping[tuple[int, str], list[Unit]]) -> tuple[list[str], list[Document]]:
    """The same for the units of many tasks, which are given by their run and name."""
    columns, records = unit_records(unit for own in units.values() for unit in own)
    places = [{"run": run, "task": task} for (run, task), own in units.items() for _ in own]
    return ["run", "task", *columns], [place | record for place, record in zip(places, records, strict=True)]


def point_records(points: Iterable[Document]) -> tuple[list[str], list[Document]]:
    """The columns, and a record for each point and result. A point with no result has one all the same."""
    records = []
    names: dict[str, None] = {}
    for point in points:
        params = {f"params.{name}": value for name, value in point["point"].items()}
        names |= dict.fromkeys(params)
        estimates = point["keys"] or {None: {"n": 0}}
        records += [params | {"key": key} | estimate for key, estimate in estimates.items()]
    return [*names, "key", "n", "mean", "sd", "low", "high"], records


def frame(columns: Sequence[str], records: Sequence[Document], index: str) -> Any:
    """Columns of parameters, and of numbers with NaNs or infinities among them, become numeric."""
    try:
        import pandas
    except ImportError:
        raise Invalid("DataFrames need pandas: pip install 'simweb[pandas]'") from None
    data = {}
    for name in columns:
        values = [record.get(name) for record in records]
        if all(value is None or is_number(value) or value in _NON_FINITE for value in values):
            values = [float(value) if isinstance(value, str) else value for value in values]
        data[name] = pandas.Series(values)
        if name.startswith("params.") and "" not in values:
            with suppress(ValueError, TypeError):
                data[name] = pandas.Series([None if text is None else _number(text) for text in values])
    return pandas.DataFrame(data).set_index(index)


def _number(text: Any) -> float:
    # Python's own parser, as pandas's fast one can be a digit off.
    if "_" in str(text):
        raise ValueError(text)
    return int(text) if str(text).lstrip("+-").isdecimal() else float(text)
