"""The statements that run for every unit or report, built once.

Building a query costs the ORM ten times what it costs the database to answer, and for a batch of
short units the ORM's bulk methods cost more than the units do. Anywhere else, use the plain ORM.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeVar

from django.db import connection, connections, models
from django.db.models.expressions import Combinable

from runs.models.fields import ExactJSON, storable, to_json

M = TypeVar("M", bound=models.Model)

_FIELDS: dict[type, type[models.Field]] = {int: models.BigIntegerField, str: models.TextField}
_KEYS_AT_ONCE = 32


class CannotPrepare(TypeError):
    """A bug: the query depends on an argument in a way that one fixed statement can't express."""


class _Placeholder(models.Expression):
    """Where an argument goes in the SQL."""

    def __init__(self, position: int, field: models.Field) -> None:
        super().__init__(field)
        self.position = position

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return "%s", [self]

    def __str__(self) -> NoReturn:
        raise CannotPrepare("this lookup rewrites its value in Python, so it needs the plain ORM")


class _Argument(Combinable):
    """Stands for an argument while a query is built.

    To the ORM it is an expression, like `F("column")`, so lookups and arithmetic on it become SQL. Python
    code that asks for its value is refused, since the answer would be fixed for every later call.
    """

    def __init__(self, position: int, kind: type) -> None:
        if kind not in _FIELDS:
            raise CannotPrepare(f"a prepared query takes int and str arguments, not {kind.__name__}")
        self._placeholder = _Placeholder(position, _FIELDS[kind]())

    def resolve_expression(self, *_: object, **__: object) -> _Placeholder:
        return self._placeholder

    def _refuse(self, *_: object) -> NoReturn:
        raise CannotPrepare(
            "an argument of a prepared query has no value while the query is built; "
            "work out the value first and pass that, or use the plain ORM"
        )

    __bool__ = __str__ = __format__ = __index__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse


class _Statement(NamedTuple):
    sql: str
    params: Sequence[Any]  # constants, and a `_Placeholder` wherever an argument goes
    converters: list[Any]  # for each column that needs it, how to turn the database's value into Python's


class Prepared:
    """A `values_list` query that is compiled once, at its first use.

    `build` gets a stand-in for each of `types`, and may use it wherever the ORM takes an `F()`. It runs only
    that once, so whatever else it reads, such as the time or a setting, is fixed from then on.
    """

    def __init__(self, build: Callable[..., models.QuerySet], *types: type) -> None:
        self._build = build
        self._types = types
        self._statement: _Statement | None = None

    def __call__(self, *arguments: Any, limit: int | None = None) -> list[Sequence[Any]]:
        # None is refused too: the ORM would ask for IS NULL, where this statement would match nothing.
        if len(arguments) != len(self._types) or not all(map(isinstance, arguments, self._types)):
            expected = ", ".join(kind.__name__ for kind in self._types)
            raise CannotPrepare(f"this prepared query takes ({expected}), not {arguments!r}")
        database = connections["default"]
        if self._statement is None:
            self._statement = self._compile(database)
        sql, params, converters = self._statement
        if limit is not None:
            sql = f"{sql} LIMIT {limit:d}"
        values = [arguments[param.position] if type(param) is _Placeholder else param for param in params]
        with database.cursor() as cursor:
            cursor.execute(sql, values)
            found = cursor.fetchall()
        if not converters:
            return found
        return self._converted(found, converters, database)

    def _compile(self, database: Any) -> _Statement:
        stand_ins = [_Argument(position, kind) for position, kind in enumerate(self._types)]
        compiler: Any = self._build(*stand_ins).query.get_compiler(connection=database)
        sql, params = compiler.as_sql()
        used = {param.position for param in params if isinstance(param, _Placeholder)}
        if len(used) < len(stand_ins):
            raise CannotPrepare(f"an argument of this prepared query doesn't reach its SQL: {sql}")
        converters = compiler.get_converters([column for column, _, _ in compiler.select])
        return _Statement(sql, params, list(converters.items()))

    def _converted(self, found: list[Any], converters: list[Any], database: Any) -> list[Sequence[Any]]:
        rows = [list(row) for row in found]
        for row in rows:
            for position, (functions, expression) in converters:
                if row[position] is not None:
                    for function in functions:
                        row[position] = function(row[position], expression, database)
        return list(rows)


class Repeated(Prepared):
    """For many distinct rows that seldom change. Each is converted once, so never alter its values."""

    _last: Mapping[Any, Sequence[Any]] = {}

    def _converted(self, found: list[Any], converters: list[Any], database: Any) -> list[Sequence[Any]]:
        last = self._last
        known = {row: last.get(row, ()) for row in found}
        new = [row for row, converted in known.items() if not converted]
        known.update(zip(new, super()._converted(new, converters, database), strict=True))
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


class _Row(models.Func):
    """A list of values, for `IN`."""

    template = "(%(expressions)s)"


@cache
def _by_key(model: type[models.Model], numbered: bool) -> Fetch:
    kind = int if numbered else str
    return Fetch(model, lambda manager, key: manager.filter(pk=key).order_by(), kind)


def get(model: type[M], key: int | str) -> M | None:
    if isinstance(key, int) and not 0 <= key < 2**63:
        return None
    return next(iter(_by_key(model, isinstance(key, int))(key)), None)


@cache
def _by_keys(model: type[models.Model], numbered: bool) -> Fetch:
    kind = int if numbered else str
    return Fetch(
        model, lambda manager, *keys: manager.filter(pk__in=_Row(*keys)).order_by(), *[kind] * _KEYS_AT_ONCE
    )


def get_each(model: type[M], keys: Sequence[int] | Sequence[str]) -> list[M]:
    """Those that exist, in no order."""
    if len(keys) == 1:
        return list(filter(None, [get(model, keys[0])]))
    found = []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        padding = [some[0]] * (_KEYS_AT_ONCE - len(some))  # so that one statement does for any number
        found += _by_keys(model, isinstance(some[0], int))(*some, *padding)
    return found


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
        if row.pk is not None:
            cursor.execute(sql, values_of(row, fields))
        elif connection.vendor == "sqlite":  # which has RETURNING only from 3.35 on
            cursor.execute(sql, values_of(row, fields))
            row.pk = cursor.lastrowid
        else:
            cursor.execute(f"{sql} RETURNING {row._meta.pk.column}", values_of(row, fields))
            row.pk = cursor.fetchall()[0][0]
    row._state.adding = False
    row._state.db = "default"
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
    named = [model._meta.get_field(name) for name in names]  # a foreign key may be `unit` or `unit_id`
    others = [field for field in model._meta.concrete_fields if field not in named and not field.primary_key]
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


def delete(model: type[models.Model], name: str, values: Sequence[int]) -> None:
    """The rows whose field of that name has one of the values. There is no cascade."""
    [column] = _columns(model, [name])
    with connection.cursor() as cursor:
        sql = f"DELETE FROM {model._meta.db_table} WHERE {column} = %s"
        cursor.executemany(sql, [(value,) for value in values])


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
