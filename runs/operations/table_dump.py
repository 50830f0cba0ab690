"""A table as JSON lines that either database can load: its columns, and then a line for each row."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import IO, Any

from django.db import connection
from django.db.models import Model

BATCH = 500


def _quoted(name: str) -> str:
    return connection.ops.quote_name(name)


def _moment(value: datetime) -> str:
    return value.replace(tzinfo=value.tzinfo or UTC).isoformat()


def dump(model: type[Model]) -> Iterator[bytes]:
    columns = [str(field.column) for field in model._meta.concrete_fields]
    yield json.dumps({"columns": columns, "last_id": _last_id(model)}).encode() + b"\n"
    with connection.chunked_cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(map(_quoted, columns))} FROM {_quoted(model._meta.db_table)}")
        while rows := cursor.fetchmany(BATCH):
            for row in rows:
                yield json.dumps(row, separators=(",", ":"), default=_moment).encode() + b"\n"


def load(model: type[Model], lines: IO[bytes]) -> None:
    head, table = json.loads(next(lines)), _quoted(model._meta.db_table)
    kinds = {field.column: field.get_internal_type() for field in model._meta.concrete_fields}
    columns = head["columns"]
    marks = ", ".join(["%s"] * len(columns))
    sql = f"INSERT INTO {table} ({', '.join(map(_quoted, columns))}) VALUES ({marks})"
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {table}")  # rows that a migration made
        while rows := [json.loads(line) for line in islice(lines, BATCH)]:
            cursor.executemany(
                sql,
                [[_stored(kinds[c], value) for c, value in zip(columns, row, strict=True)] for row in rows],
            )
    if head["last_id"]:
        _set_last_id(model, head["last_id"])


def _stored(kind: str, value: Any) -> Any:
    if value is not None and kind == "DateTimeField":
        return connection.ops.adapt_datetimefield_value(datetime.fromisoformat(value))
    if isinstance(value, str) and connection.vendor == "postgresql":
        return value.replace("\0", "\ufffd")  # which only SQLite can hold
    return value


def _last_id(model: type[Model]) -> int | None:
    """The last one given out, which may be that of a deleted row. No id is ever used twice."""
    if not model._meta.auto_field:
        return None
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            sql = "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id'))"
        else:
            sql = "SELECT max(seq) FROM sqlite_sequence WHERE name = %s"
        cursor.execute(sql, [model._meta.db_table])
        # SQLite has 0 for an empty table that a migration rebuilt.
        return cursor.fetchone()[0] or None


def _set_last_id(model: type[Model], last: int) -> None:
    table = model._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last])
        else:
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
            cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, last])
