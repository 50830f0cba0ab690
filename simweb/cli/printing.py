"""Plain text for people, and JSON for scripts. No library draws it, to keep start-up short."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from runs.core import csv_writer
from workers.protocol.quantities import format_size, format_time


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def note(message: str) -> None:
    """Beside the result, not part of it."""
    print(message, file=sys.stderr, flush=True)


def cell(value: object) -> str:
    """One line, with nothing in it that a terminal would act on."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    return ascii(character).strip("'")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Columns that hold nothing are left out."""
    lines = [[cell(value) for value in row] for row in rows]
    if not lines and empty:
        note(empty)
        return
    used = [column for column in range(len(headers)) if any(line[column] for line in lines)]
    lines.insert(0, [cell(header) for header in headers])
    widths = {column: max(len(line[column]) for line in lines) for column in used}
    for line in lines:
        print("  ".join(line[column].ljust(width) for column, width in widths.items()).rstrip())


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    sys.stdout.writelines(csv_writer.lines(rows))


def assignments(values: Mapping[str, Any] | None, most: int = 8) -> str:
    items = list((values or {}).items())
    text = " ".join(f"{name}={shortened(cell(value), 40)}" for name, value in items[:most])
    if len(items) > most:
        text += f" and {len(items) - most:,} more"
    return text


def shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return text[: most - 3] + "..."


def moment(iso: str | None) -> str:
    if not iso:
        return ""
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def duration(timed: Mapping[str, Any]) -> str:
    """From `started_at` until `ended_at`, or until now."""
    if not timed.get("started_at"):
        return ""
    end = datetime.fromisoformat(timed["ended_at"]) if timed.get("ended_at") else datetime.now(UTC)
    return format_time(max((end - datetime.fromisoformat(timed["started_at"])).total_seconds(), 0))


def size(amount: float | None) -> str:
    return format_size(amount) if amount else ""


def span(seconds: float | None) -> str:
    return "" if seconds is None else format_time(seconds)
