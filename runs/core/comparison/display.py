"""Values and their changes as people read them, on the page, in a terminal and in Markdown."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from runs.core.comparison.values import IDENTICAL, MISSING, delta, is_finite, status
from runs.core.summaries import as_float
from workers.protocol.quantities import format_size, format_time

ABSENT = "–"
LONGEST = 60
_HASH = re.compile(r"(\w+:)?[0-9a-f]{40}([0-9a-f]{24})?")


def digits_for(values: Iterable[Any]) -> int:
    """The fewest significant digits, from six up, that tell these numbers apart."""
    floats = {value for value in values if type(value) is float and math.isfinite(value)}
    return next((n for n in range(6, 17) if len({f"{value:.{n}g}" for value in floats}) == len(floats)), 17)


def exact(value: Any) -> str:
    return ABSENT if value is MISSING else json.dumps(value, ensure_ascii=False)


def shown(value: Any, digits: int = 6) -> str:
    """A result. Text has its quotes, so that "1" can't pass for 1."""
    text = f"{value:.{digits}g}" if type(value) is float and math.isfinite(value) else exact(value)
    return _cut(text)


def fact(key: str, value: Any) -> str:
    """Anything but a result."""
    if value is MISSING or value is None:
        return ABSENT
    if key.startswith("cost:") and key.endswith(("seconds", "memory")):
        return format_time(value) if key.endswith("seconds") else format_size(value)
    if not isinstance(value, str) or not value:
        return shown(value)
    hashed = not key.startswith("params.") and _HASH.fullmatch(value)
    return value[: len(hashed[1] or "") + 10] if hashed else _cut(value)


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST else text[: LONGEST - 1] + "…"


def cells(section: str, key: str, values: Sequence[Any]) -> list[str]:
    if section != "summaries":
        return [fact(key, value) for value in values]
    digits = digits_for(values)
    return [shown(value, digits) for value in values]


def rounded(number: float) -> str:
    """To three significant digits."""
    short = float(f"{as_float(number):.3g}")
    return f"{short:,.0f}" if 1000 <= abs(short) < 1e7 else f"{short:.3g}"


def signed(number: float) -> str:
    return ("−" if number < 0 else "+") + rounded(abs(number))


def change(baseline: Any, other: Any) -> str:
    """Such as "+1.2%", "× 180" or "÷ 40". Empty where no ratio makes sense."""
    moved = delta(baseline, other)
    if not moved or not moved["absolute"] or moved["relative"] is None or not is_finite(moved["relative"]):
        return ""
    ratio = as_float(other) / as_float(baseline)
    if ratio >= 2:
        return f"× {rounded(ratio)}"
    return f"÷ {rounded(1 / ratio)}" if 0 < ratio <= 0.5 else f"{signed(100 * moved['relative'])}%"


def movement(baseline: Any, other: Any) -> str:
    digits = digits_for([baseline, other])
    return change(baseline, other) or f"{shown(baseline, digits)} → {shown(other, digits)}"


def point_text(point: Mapping[str, str], replicate: int = 0) -> str:
    parts = [f"{name}={text}" for name, text in point.items()]
    return ", ".join([*parts, f"replicate {replicate}"] if replicate else parts)


def restored(value: Any, kind: str) -> Any:
    """A value of the API's, as it was before strict JSON spelled it."""
    return (
        MISSING if kind == "missing" else float(value) if kind == "number" and type(value) is str else value
    )


def heading(comparison: Mapping[str, Any]) -> list[str]:
    return [
        f"run {row['run']}" + (f" ({label})" if label else "")
        for row, label in zip(comparison["rows"], comparison["labels"], strict=True)
    ]


def grid(comparison: Mapping[str, Any]) -> Iterator[tuple[str, list[list[str]]]]:
    """The API's comparison turned on its side: each section, with a line for each of its keys."""
    rows = list(zip(comparison["rows"], comparison["kinds"], strict=True))
    first = [row["run"] for row, _ in rows].index(comparison["baseline"])
    for section, keys in comparison["sections"].items():
        lines = []
        for key in keys:
            values = [restored(row[key], kinds[key]) for row, kinds in rows]
            texts = cells(section, key, values)
            if section in ("summaries", "cost"):
                texts = [_with_delta(values[first], *pair) for pair in zip(values, texts, strict=True)]
            lines.append([key, *texts])
        if lines := [line for line in lines if line[0] != "run"]:
            yield section, lines


def _with_delta(baseline: Any, value: Any, text: str) -> str:
    if status(baseline, value) == IDENTICAL or not (moved := delta(baseline, value)):
        return text
    return f"{text} ({change(baseline, value) or signed(moved['absolute'] or 0)})"


def markdown(comparison: Mapping[str, Any]) -> str:
    def line(texts: Iterable[str]) -> str:
        return f"| {' | '.join(texts)} |"

    names = heading(comparison)
    lines = [_escaped(comparison["verdict"]), "", line(["", *map(_escaped, names)])]
    lines.append(line(["---", *["---:"] * len(names)]))
    for section, rows in grid(comparison):
        lines.append(line([f"**{section.capitalize()}**", *[""] * len(names)]))
        lines += [line(map(_escaped, row)) for row in rows]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    plain = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)
