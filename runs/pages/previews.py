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
from itertools import islice
from typing import Any

from django.utils.safestring import SafeString
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from runs.core.sweeps import as_number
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


def _table(text: str, cut: bool) -> Preview:
    separator = max("\t;,", key=text.partition("\n")[0].count)
    rows = filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=separator))
    header, *body = islice(rows, PLOTTED_ROWS + 1)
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
