"""A prepared query gives the ORM's rows for every argument, or is refused."""

from typing import NamedTuple

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from runs.models import Event, RunValue, prepared

KINDS = ["run.started", "run.failed", "task.failed", "100%", "1000", "a_b", "axb", "Run.X", ""]


@pytest.fixture
def events(db):
    for number, kind in enumerate(KINDS):
        Event.objects.create(kind=kind, run=number, message="")


def query(condition):
    return lambda *arguments: (
        Event.objects.filter(condition(*arguments)).order_by("id").values_list("kind", "at")
    )


@pytest.mark.parametrize("lookup", ["exact", "gt", "startswith", "contains", "endswith", "icontains"])
def test_a_lookup_on_text_gives_the_orms_rows(events, lookup):
    build = query(lambda text: Q(**{f"kind__{lookup}": text}))
    find = prepared.Prepared(build, str)
    for text in ("run.", "failed", "100%", "a_b", "", "run.started"):
        assert list(map(tuple, find(text))) == list(build(text))


@pytest.mark.parametrize(
    "condition",
    [
        lambda low, high: Q(run__gte=low, run__lt=high),
        lambda low, high: Q(run__gte=low + 1, run__lt=2 * high - low),
        lambda low, high: Q(run__in=[low, high]),
        lambda low, high: Q(run__range=(low, high)) & ~Q(run=low),
    ],
)
def test_arithmetic_on_arguments_gives_the_orms_rows(events, condition):
    build = query(condition)
    find = prepared.Prepared(build, int, int)
    for low, high in ((0, 3), (2, 5), (4, 8)):
        assert list(map(tuple, find(low, high))) == list(build(low, high)) != []


@pytest.mark.parametrize(
    ("condition", "argument"),
    [
        (lambda text: Q(kind=f"run.{text}"), "failed"),
        (lambda text: Q(kind=str(text)), "1000"),
        (lambda text: Q(kind=text) if text else Q(), ""),
        (lambda text: Q() if text == "all" else Q(kind=text), "all"),
        (lambda text: Q() if text in {"all"} else Q(kind=text), "all"),
        (lambda text: Q(kind="1000"), "unused"),
        (lambda number: Q(run=max(number, 2)), 1),
        (lambda number: Q(run__in=range(number)), 3),
    ],
)
def test_a_query_that_needs_an_arguments_value_to_be_built_is_refused(events, condition, argument):
    with pytest.raises(prepared.CannotPrepare):
        prepared.Prepared(query(condition), type(argument))(argument)


def test_a_lookup_is_refused_on_the_database_for_which_the_orm_rewrites_its_value(events):
    find = prepared.Prepared(query(lambda text: Q(kind__iexact=text)), str)
    if connection.vendor == "sqlite":
        with pytest.raises(prepared.CannotPrepare):
            find("run.x")
    else:
        assert [kind for kind, _ in find("run.x")] == ["Run.X"]


@pytest.mark.parametrize("arguments", [(None,), ("1",), (), (1, 2)])
def test_arguments_other_than_the_declared_ones_are_refused(events, arguments):
    with pytest.raises(prepared.CannotPrepare, match=r"takes \(int\)"):
        prepared.Prepared(query(lambda run: Q(run=run)), int)(*arguments)


def test_a_record_updates_the_row_that_its_where_fields_choose(events):
    class Reworded(NamedTuple):
        message: str
        where_run: int
        where_kind: str

    assert prepared.update_each(Event, [Reworded("new", 0, KINDS[0]), Reworded("stale", 1, "other")]) == 1
    assert list(Event.objects.exclude(message="").values_list("run", "message")) == [(0, "new")]


def test_a_record_with_a_where_field_out_of_place_is_refused(events):
    class Misordered(NamedTuple):
        where_run: int
        message: str

    with pytest.raises(TypeError, match="must end with"):
        prepared.update_each(Event, [Misordered(0, "new")])


@pytest.mark.parametrize("key", ["run", "run_id"])
def test_an_insert_names_a_foreign_keys_column_once(admin, key):
    """SQLite lets a second mention pass, and PostgreSQL refuses it."""
    run = admin.submit("tasks: [{id: a, run: a}]")
    with CaptureQueriesContext(connection) as queries:
        prepared.insert(RunValue, (key, "key"), [(run, "x")])
    assert queries[0]["sql"].count('"run_id"') == 1
    assert RunValue.objects.get(key="x").run_id == run
