"""Browsing a list of files, and showing the start of one."""

import base64
import csv
import io
import json
import mimetypes
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any

from django.utils.safestring import SafeString
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from runs.core.sweeps.points import as_number
from runs.core.text import decode_text

READ_BYTES = 1 << 20
TEXT_CHARACTERS = 200_000
HIGHLIGHTED_CHARACTERS = 50_000
TABLE_ROWS, TABLE_COLUMNS, PLOTTED_ROWS = 100, 50, 10_000
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")


@dataclass
class Preview:
    kind: str  # image, table, text or binary
    cut: bool = False
    text: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    curves: list[list[Any]] = field(default_factory=list)  # the name and values of each numeric column


def spelled(path: str) -> str:
    """A name that isn't Unicode, in a form that an address and a page can carry."""
    return path.encode(errors="backslashreplace").decode()


def listing(entries: Iterable[Any], folder: str) -> list[dict[str, Any]]:
    """What lies directly in the folder: its folders, with their sizes, and then its files."""
    prefix = f"{folder}/" if folder else ""
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if (path := spelled(entry["path"])).startswith(prefix):
            name, deeper, _ = path.removeprefix(prefix).partition("/")
            item = found.setdefault(
                name, {"name": name, "path": prefix + name, "folder": bool(deeper), "size": 0}
            )
            item["size"] += entry.get("size", 0)
    return sorted(found.values(), key=lambda item: (not item["folder"], item["name"]))


def highlighted(text: str, language: str) -> str:
    if len(text) > HIGHLIGHTED_CHARACTERS:
        return text
    return SafeString(highlight(text, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True)))


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGES)


def preview(path: str, start: bytes, size: int) -> Preview:
    """From the file's first bytes."""
    cut = size > len(start)
    try:
        text = start.decode(errors="replace") if cut else decode_text(start)
    except UnicodeError:
        return Preview("binary")
    if "\0" in text:
        return Preview("binary")
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in (".csv", ".tsv"):
        with suppress(csv.Error, ValueError):
            return _table(text.rpartition("\n")[0] if cut else text, cut)
    if suffix == ".json" and len(text) < TEXT_CHARACTERS:
        with suppress(ValueError, RecursionError):
            return Preview("text", text=highlighted(_indented(text), "json"))
    return Preview("text", cut or len(text) > TEXT_CHARACTERS, text[:TEXT_CHARACTERS])


def of_peeked(path: str, start: bytes, size: int) -> dict[str, Any]:
    """The server has no copy of a running unit's image, so it travels within the page."""
    if is_image(path) and size == len(start):
        source = f"data:{mimetypes.guess_type(path)[0]};base64,{base64.b64encode(start).decode()}"
        return {"preview": Preview("image"), "source": source}
    return {"preview": preview(path, start, size)}


def _indented(text: str) -> str:
    """A file on one line gets line breaks, unless that would spell any of it differently."""
    value = json.loads(text)
    plain = text.strip() in (json.dumps(value), json.dumps(value, separators=(",", ":")))
    return json.dumps(value, indent=2, ensure_ascii=False)[: TEXT_CHARACTERS * 5] if plain else text


def _header_and_body(text: str) -> tuple[list[str], list[list[str]]]:
    """Programs put comments above a table, of which the last may be its header, or write no header at all."""
    lines = io.StringIO(text, newline="").readlines()
    comments = list(takewhile(lambda line: line.startswith("#"), lines))
    lines = lines[len(comments) :]
    separator = max("\t;,", key="".join(lines[:1]).count)
    first, *rest = islice(filter(None, csv.reader(lines, delimiter=separator)), PLOTTED_ROWS + 1)
    if all(as_number(cell) is None for cell in first):
        return first, rest
    named = next(csv.reader([line.lstrip("# ") for line in comments[-1:]], delimiter=separator), [])
    if len(named) == len(first):
        return named, [first, *rest]
    if any(as_number(cell) is None for cell in first):
        return first, rest
    return [f"column {n + 1}" for n in range(len(first))], [first, *rest]


def _table(text: str, cut: bool) -> Preview:
    header, body = _header_and_body(text)
    curves = []
    for column, name in enumerate(header[:TABLE_COLUMNS]):
        values = [as_number(row[column]) if column < len(row) else None for row in body]
        if 2 * values.count(None) < len(values):
            curves.append([name, values])
    return Preview(
        "table",
        cut or len(body) > TABLE_ROWS or len(header) > TABLE_COLUMNS,
        header=header[:TABLE_COLUMNS],
        rows=[row[:TABLE_COLUMNS] for row in body[:TABLE_ROWS]],
        curves=curves if len(body) > 1 else [],
    )
