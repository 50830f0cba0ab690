"""The statements that run for every unit or report, built once.

Building a query costs the ORM ten times what it costs the database to answer, and for a batch of
short units the ORM's bulk methods cost more than the units do.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

from django.db import connection, connections, models

from runs.models.fields import ExactJSON, storable, to_json

M = TypeVar("M", bound=models.Model)


class Prepared:
    """A `values_list` query that is compiled once. `build` gets a stand-in for each argument's type."""

    def __init__(self, build: Callable[..., models.QuerySet], *types: type) -> None:
        self._build = build
        self._marks = [2_000_000_001 + i if kind is int else f"mark{i}" for i, kind in enumerate(types)]
        self._compiled: tuple[str, Sequence[Any], list[Any]] | None = None

    def __call__(self, *arguments: Any, limit: int | None = None) -> list[Sequence[Any]]:
        database = connections["default"]
        if self._compiled is None:
            compiler = self._build(*self._marks).query.get_compiler(connection=database)
            sql, params = compiler.as_sql()
            converters = compiler.get_converters([column for column, _, _ in compiler.select])  # type: ignore[attr-defined, unused-ignore]
            self._compiled = sql, params, list(converters.items())
        sql, params, converting = self._compiled
        values = dict(zip(self._marks, arguments, strict=True))
        with database.cursor() as cursor:
            cursor.execute(
                sql if limit is None else f"{sql} LIMIT {limit:d}", [values.get(p, p) for p in params]
            )
            found = cursor.fetchall()
        return self._converted(found, converting, database) if converting else found

    def _converted(self, found: list[Any], converting: list[Any], database: Any) -> list[Sequence[Any]]:
        rows = [list(row) for row in found]
        for row in rows:
            for position, (functions, expression) in converting:
                if row[position] is not None:
                    for function in functions:
                        row[position] = function(row[position], expression, database)
        return list(rows)


class Repeated(Prepared):
    """For many distinct rows that seldom change. Each is converted once, so never alter its values."""

    _last: Mapping[Any, Sequence[Any]] = {}

    def _converted(self, found: list[Any], converting: list[Any], database: Any) -> list[Sequence[Any]]:
        last = self._last
        known = {row: last.get(row, ()) for row in found}
        new = [row for row, converted in known.items() if not converted]
        known.update(zip(new, super()._converted(new, converting, database), strict=True))
        self._last = known
        return list(known.values())


class Fetch(Prepared):
    """The same for whole model instances, less the `deferred` fields."""

    def __init__(
        self,
        model: type[models.Model],
        narrow: Callable[..., models.QuerySet],
        *types: type,
        deferred: Sequence[str] = (),
    ) -> None:
        self._model = model
        self._names = [f.attname for f in model._meta.concrete_fields if f.name not in deferred]
        super().__init__(
            lambda *marks: narrow(model._default_manager, *marks).values_list(*self._names), *types
        )

    def __call__(self, *arguments: Any, limit: int | None = None) -> list[Any]:
        found = super().__call__(*arguments, limit=limit)
        return [self._model.from_db("default", self._names, row) for row in found]


@cache
def _by_key(model: type[models.Model], numbered: bool) -> Fetch:
    return Fetch(model, lambda manager, key: manager.filter(pk=key).order_by(), int if numbered else str)


def get(model: type[M], key: int | str) -> M | None:
    if isinstance(key, int) and not 0 <= key < 2**63:
        return None
    return next(iter(_by_key(model, isinstance(key, int))(key)), None)


def timestamp(moment: datetime | None) -> object:
    """As the database takes it."""
    return connection.ops.adapt_datetimefield_value(moment)


def values_of(row: models.Model, fields: Sequence[models.Field]) -> list[Any]:
    """As the database takes them."""
    values = []
    for field in fields:
        value = getattr(row, field.attname)
        if isinstance(field, ExactJSON):
            value = to_json(value)
        elif isinstance(value, str):
            value = storable(value)
        elif isinstance(value, datetime):
            value = timestamp(value)
        values.append(value)
    return values


def create(row: M) -> M:
    """Insert a row whose key is known, or is given by the database."""
    fields = [f for f in row._meta.concrete_fields if not (f.primary_key and row.pk is None)]
    sql, _ = _insert(type(row), tuple(field.name for field in fields))
    with connection.cursor() as cursor:
        cursor.execute(f"{sql} RETURNING {row._meta.pk.column}", values_of(row, fields))
        row.pk = cursor.fetchall()[0][0]
    row._state.adding, row._state.db = False, "default"
    return row


def move_free_units(task_id: int, old: str, new: str) -> int:
    with connection.cursor() as cursor:
        sql = "UPDATE runs_unit SET state = %s WHERE task_id = %s AND state = %s AND lease_id IS NULL"
        cursor.execute(sql, [new, task_id, old])
        return cursor.rowcount


def _columns(model: type[models.Model], names: Sequence[str]) -> list[str]:
    return [connection.ops.quote_name(model._meta.get_field(name).column) for name in names]  # type: ignore[union-attr, arg-type]


@cache
def _insert(model: type[models.Model], names: tuple[str, ...]) -> tuple[str, tuple[Any, ...]]:
    others = [f for f in model._meta.concrete_fields if f.name not in names and not f.primary_key]
    columns = _columns(model, [*names, *(field.name for field in others)])
    marks = ", ".join(["%s"] * len(columns))
    sql = f"INSERT INTO {model._meta.db_table} ({', '.join(columns)}) VALUES ({marks})"
    return sql, tuple(field.get_db_prep_save(field.get_default(), connection) for field in others)


@cache
def _update(model: type[models.Model], names: tuple[str, ...], where: tuple[str, ...]) -> str:
    assignments = ", ".join(f"{column} = %s" for column in _columns(model, names))
    conditions = " AND ".join(f"{column} = %s" for column in _columns(model, where))
    return f"UPDATE {model._meta.db_table} SET {assignments} WHERE {conditions}"


def insert(model: type[models.Model], names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> None:
    """Rows hold database values for the named fields. Other fields get their defaults."""
    if rows:
        sql, defaults = _insert(model, names)
        with connection.cursor() as cursor:
            cursor.executemany(sql, [row + defaults for row in rows])


def update(
    model: type[models.Model], names: tuple[str, ...], where: tuple[str, ...], rows: Sequence[tuple[Any, ...]]
) -> int:
    """Rows hold database values for `names`, then for `where`. Returns how many matched."""
    if not rows:
        return 0
    with connection.cursor() as cursor:
        cursor.executemany(_update(model, names, where), rows)
        return cursor.rowcount


def insert_each(model: type[models.Model], records: Sequence[NamedTuple]) -> None:
    """`insert`, for records of one class whose fields are named after the model's."""
    if records:
        insert(model, records[0]._fields, records)


def update_each(model: type[models.Model], records: Sequence[NamedTuple]) -> int:
    """`update`, for records of one class whose fields are named after the model's.

    The last fields are named `where_NAME`, and choose the row. Returns how many rows matched.
    """
    if not records:
        return 0
    names, where = _split_fields(records[0]._fields)
    return update(model, names, where, records)


@cache
def _split_fields(fields: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    names = tuple(name for name in fields if not name.startswith("where_"))
    where = fields[len(names) :]
    if not where or fields[: len(names)] != names:
        raise TypeError(f"a record for an update must end with its where_ fields, unlike {fields}")
    return names, tuple(name.removeprefix("where_") for name in where)
