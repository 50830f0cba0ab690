"""JSON. A field is a path of keys, and gathers the values at that path from every item of a list."""

import json
from collections import defaultdict
from typing import Any

from simweb_formats.comparers import cells, text
from simweb_formats.comparers.meter import Locate, Meter
from simweb_formats.comparers.source import Source
from simweb_formats.findings import ADDED, DIFFERENT, REMOVED, Field, Tally
from simweb_formats.tolerances import Allowance, FieldTolerances

_ROOT = "value"
Index = tuple[int, ...]


def compare(old: Source, new: Source, tolerances: FieldTolerances) -> Tally:
    try:
        walk = _Walk(tolerances)
        walk.visit(_load(old), _load(new), "", ())
    except (ValueError, RecursionError) as error:
        tally = text.compare(old, new, tolerances)
        tally.format = "text"
        tally.notes.append(f"compared as text, as it is not valid JSON ({str(error)[:100]})")
        return tally
    return walk.tally()


def _load(source: Source) -> Any:
    with source.open_text() as file:
        return json.load(file, object_pairs_hook=_mapping, parse_float=_number)


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("it repeats a key")
    return mapping


def _number(written: str) -> float | str:
    number = float(written)
    if 0 < abs(number) < float("inf") or cells.value(written) is not None:
        return number
    return written


class _Walk:
    def __init__(self, tolerances: FieldTolerances) -> None:
        self.tolerances = tolerances
        self.allowances: dict[str, Allowance | None] = {}
        self.meters: dict[str, Meter] = {}
        self.reshaped: dict[str, Field] = {}
        self.pairs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        self.places: defaultdict[str, list[Index]] = defaultdict(list)

    def visit(self, old: Any, new: Any, path: str, index: Index) -> None:
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                inner = f"{path}.{key}" if path else key
                if key in old and key in new:
                    self.visit(old[key], new[key], inner, index)
                else:
                    self._reshape(Field(inner, REMOVED if key in old else ADDED))
        elif isinstance(old, list) and isinstance(new, list):
            if len(old) != len(new):
                self._reshape(Field(path or _ROOT, DIFFERENT, change=f"length {len(old):,} → {len(new):,}"))
                return
            for at, (before, after) in enumerate(zip(old, new, strict=True)):
                self.visit(before, after, path, (*index, at))
        else:
            self._leaf(old, new, path or _ROOT, index)

    def tally(self) -> Tally:
        for name, pairs in self.pairs.items():
            cells.add_pairs(self.meters[name], pairs, _among(self.places[name]))
        measured = [meter.field() for meter in self.meters.values()]
        ignored = [name for name, allowance in self.allowances.items() if allowance is None]
        return Tally([*self.reshaped.values(), *measured], ignored)

    def _allowance(self, name: str) -> Allowance | None:
        if name not in self.allowances:
            self.allowances[name] = self.tolerances.of(name)
        return self.allowances[name]

    def _reshape(self, field: Field) -> None:
        if self._allowance(field.name) is not None:
            self.reshaped.setdefault(field.name, field)

    def _leaf(self, old: Any, new: Any, name: str, index: Index) -> None:
        allowance = self._allowance(name)
        if allowance is None:
            return
        if name not in self.meters:
            self.meters[name] = Meter(name, allowance)
        if _is_number(old) and _is_number(new):
            self.pairs[name].append((old, new))
            self.places[name].append(index)
        elif type(old) is type(new) and old == new:
            self.meters[name].add_same(1)
        else:
            self.meters[name].add_unlike(_written(old), _written(new), _among([index]), 0)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**64)


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _among(places: list[Index]) -> Locate:
    return lambda position: str(list(places[position])) if places[position] else ""
