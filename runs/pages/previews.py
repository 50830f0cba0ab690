"""Browsing a list of files, and showing the start of one."""

import csv
import io
import json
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

from runs.comparison import arrays
from runs.core import summaries
from runs.core.problems import Invalid
from runs.core.wording import counted
from runs.store import blobs
from simweb_formats import decoding, kinds, numbers, tables
from workers.protocol.files import Entry

READ_BYTES = 1 << 20
TEXT_CHARACTERS = 200_000
HIGHLIGHTED_CHARACTERS = 50_000
TABLE_ROWS, TABLE_COLUMNS, PLOTTED_ROWS = 100, 50, 10_000
LARGEST_PLOTTED = 32 * 1024**2  # a page waits while the table is read
TABLES = (*tables.SUFFIXES, ".dat", ".xy", ".xvg")
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")


@dataclass
class Preview:
    kind: str  # image, table, text or binary
    cut: bool = False
    text: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    curves: list[list[Any]] = field(default_factory=list)  # the name and values of each numeric column
    plotted_rows: list[int] = field(default_factory=list)  # their numbers, where some are left out
    plot_note: str = ""
    doubt: str = ""  # about its decimal mark
    has_arrays: bool = False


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
        text = decoding.as_text(io.BytesIO(start)).read() if cut else decoding.decode_text(start).text
    except UnicodeError:
        return Preview("binary")
    if "\0" in text:
        return Preview("binary")
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in TABLES:
        with suppress(csv.Error):
            if table := _table(path, text.rpartition("\n")[0] if cut else text, cut):
                return table
    if suffix == ".json" and len(text) < TEXT_CHARACTERS:
        with suppress(ValueError, RecursionError):
            return Preview("text", text=highlighted(_indented(text), "json"))
    return Preview("text", cut or len(text) > TEXT_CHARACTERS, text[:TEXT_CHARACTERS])


def _indented(text: str) -> str:
    """A file on one line gets line breaks, unless that would spell any of it differently."""
    value = json.loads(text)
    plain = text.strip() in (json.dumps(value), json.dumps(value, separators=(",", ":")))
    return json.dumps(value, indent=2, ensure_ascii=False)[: TEXT_CHARACTERS * 5] if plain else text


def _table(path: str, text: str, cut: bool) -> Preview | None:
    table = tables.Table(io.StringIO(text, newline=None), path)
    if not (table.is_regular and table.names):
        return None
    body = list(islice(table.rows, PLOTTED_ROWS + 1))
    curves = []
    for column, name in enumerate(table.names[:TABLE_COLUMNS]):
        values = [numbers.parse(row[column]) if column < len(row) else None for row in body[:PLOTTED_ROWS]]
        if 2 * values.count(None) < len(values):
            curves.append([name, summaries.strict(values)])
    shown = Preview(
        "table",
        cut or len(body) > TABLE_ROWS or len(table.names) > TABLE_COLUMNS,
        header=table.names[:TABLE_COLUMNS],
        rows=[row[:TABLE_COLUMNS] for row in body[:TABLE_ROWS]],
        curves=curves if len(body) > 1 else [],
        doubt=table.marks.doubt,
    )
    if cut or len(body) > PLOTTED_ROWS or len(table.names) > TABLE_COLUMNS:
        rows = counted(min(len(body), PLOTTED_ROWS), "row")
        shown.plot_note = (
            f"The plot has only the first {rows} of the first {counted(len(shown.header), 'column')}."
        )
    return shown


def of_stored(entry: Entry) -> Preview:
    """Raises NotFound."""
    path = entry["path"]
    if is_image(path):
        blobs.read(entry["sha256"], 0)
        return Preview("image")
    start = blobs.read(entry["sha256"], READ_BYTES)
    shown = preview(path, start, entry["size"])
    shown.has_arrays = kinds.kind_of(start[: kinds.HEAD_BYTES], path) in kinds.OF_ARRAYS
    if shown.curves and shown.plot_note and entry["size"] <= LARGEST_PLOTTED:
        with suppress(Invalid):
            whole = arrays.table_curves([entry], [], TABLE_COLUMNS - 1)
            shown.curves = summaries.strict(whole["curves"][0])
            shown.plotted_rows = whole["rows"]
            shown.plot_note = plot_note(whole)
    return shown


def plot_note(drawn: dict[str, Any]) -> str:
    """What the curves of `arrays.table_curves` leave out."""
    notes = []
    if len(drawn["rows"]) < drawn["row_count"]:
        notes.append(f"All {drawn['row_count']:,} rows are covered, by the extremes of each stretch.")
    if drawn["left_out"]:
        notes.append(f"Not plotted: {counted(drawn['left_out'], 'more column')}.")
    return " ".join(notes)
