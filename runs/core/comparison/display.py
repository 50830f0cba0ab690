"""Values and their changes as people read them, on the page, in a terminal and in Markdown."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from runs.core.comparison.values import (
    ADDED,
    IDENTICAL,
    MISSING,
    REMOVED,
    Tolerance,
    delta,
    is_finite,
    status,
)
from runs.core.summaries import as_float
from workers.protocol.quantities import format_size, format_time

ABSENT = "–"
LONGEST = 60
SHORT_HASH = 10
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
    hashed = _HASH.fullmatch(value)
    if hashed and not key.startswith("params."):
        algorithm = hashed[1] or ""
        return value[: len(algorithm) + SHORT_HASH]
    return _cut(value)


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


def with_margin(value: float, margin: float) -> str:
    """The margin to two digits, or one if that is 3 or more, and the value to the same place."""
    if not (math.isfinite(value) and math.isfinite(margin)) or margin <= abs(value) * 1e-9:
        return f"{value:.6g}"
    place = math.floor(math.log10(margin))
    if margin < 3 * 10**place:
        place -= 1
    if -6 <= place <= 3:
        decimals = max(-place, 0)
        return f"{round(value, -place):z,.{decimals}f} ± {round(margin, -place):,.{decimals}f}"
    exponent = math.floor(math.log10(max(abs(value), margin)))
    decimals = exponent - place
    return f"({value / 10**exponent:z.{decimals}f} ± {margin / 10**exponent:.{decimals}f})e{exponent}"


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
    if 0 < ratio <= 0.5:
        return f"÷ {rounded(1 / ratio)}"
    return f"{signed(100 * moved['relative'])}%"


def movement(baseline: Any, other: Any) -> str:
    digits = digits_for([baseline, other])
    return change(baseline, other) or f"{shown(baseline, digits)} → {shown(other, digits)}"


def point_text(point: Mapping[str, str], replicate: int = 0) -> str:
    parts = [f"{name}={text}" for name, text in point.items()]
    return ", ".join([*parts, f"replicate {replicate}"] if replicate else parts)


def tolerance_text(tolerance: Tolerance) -> str:
    parts = []
    if tolerance.rtol:
        parts.append(f"{100 * tolerance.rtol:.6g}%")
    if tolerance.atol:
        parts.append(f"{tolerance.atol:g}")
    return " + ".join(parts) or "0"


def in_runs(runs: Sequence[int]) -> str:
    """One or both of two."""
    return "in both runs" if len(runs) == 2 else f"in run {runs[0]}"


def status_text(status: str, runs: Sequence[int], troubles: Sequence[str] = ("", "")) -> str:
    """Such as "within tolerance", "only in run 7" or "failed in both runs". The baseline comes first."""
    runs_by_trouble: dict[str, list[int]] = {}
    for run, trouble in zip(runs, troubles, strict=True):
        if trouble:
            runs_by_trouble.setdefault(trouble, []).append(run)
    if status in (ADDED, REMOVED):
        run = runs[1] if status == ADDED else runs[0]
        return ", ".join([f"only in run {run}", *runs_by_trouble])
    notes = [f"{trouble} {in_runs(own)}" for trouble, own in runs_by_trouble.items()]
    return ", ".join(notes) or status.replace("_", " ")


def restored(value: Any, kind: str) -> Any:
    """A value of the API's, as it was before strict JSON spelled it."""
    if kind == "missing":
        return MISSING
    if kind == "number" and type(value) is str:
        return float(value)
    return value


def heading(comparison: Mapping[str, Any]) -> list[str]:
    rows = comparison["rows"]
    aliases = comparison.get("aliases") or [None] * len(rows)  # an older server gives none
    names = []
    for row, label, alias in zip(rows, comparison["labels"], aliases, strict=True):
        name = f"run {row['run']}"
        if alias:
            name += f" @{alias}"
        notes = [label] if label else []
        if row["run"] == comparison["baseline"] and len(rows) > 1:
            notes.insert(0, "baseline")
        if notes:
            name += f" ({', '.join(notes)})"
        names.append(name)
    return names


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
    names = heading(comparison)
    lines = [_escaped(comparison["verdict"]), "", _line(["", *map(_escaped, names)])]
    lines.append(_line(["---", *["---:"] * len(names)]))
    for section, rows in grid(comparison):
        lines.append(_line([f"**{section.capitalize()}**", *[""] * len(names)]))
        lines += [_line(map(_escaped, row)) for row in rows]
    return "\n".join(lines) + "\n"


def markdown_table(names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(markdown_lines(names, rows))


def markdown_lines(names: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield _line(map(_escaped, names)) + "\n"
    yield _line(["---"] * len(names)) + "\n"
    for row in rows:
        yield _line(map(_escaped, row)) + "\n"


def _line(texts: Iterable[str]) -> str:
    return f"| {' | '.join(texts)} |"


def _escaped(text: str) -> str:
    plain = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)
