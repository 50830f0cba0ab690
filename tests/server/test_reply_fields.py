"""A run's fields stand in three places, which must agree.

`runs.queries.objects` builds a reply, `runs.queries.shapes` describes it in the API's schema, and
`simweb.client.records` types it for the client, which can't import the server's modules.
"""

import typing
from datetime import datetime
from types import UnionType

import pytest
from pydantic import BaseModel

from runs.queries import shapes
from simweb.client import records

SHARED = [name for name, record in vars(records).items() if typing.is_typeddict(record)]


def in_json(annotation):
    """The kinds of JSON value that a type allows. The client leaves some objects' insides untyped."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (UnionType, typing.Union):
        return frozenset().union(*map(in_json, arguments))
    if origin is list:
        return frozenset({("array", in_json(arguments[0]))})
    if origin is dict or typing.is_typeddict(annotation) or issubclass(annotation, BaseModel):
        return frozenset({"object"})
    return frozenset({str if annotation is datetime else annotation})


@pytest.fixture
def replies(admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a}]", files={"a.py": ""})
    host.work(summary={"x": 1})
    [unit] = admin.units(run, "a")
    return {
        "Run": admin.run(run),
        "RecordedSource": admin.run(run)["sources"][0],
        "Task": admin.task(run, "a"),
        "Unit": unit,
        "Attempt": admin.read(f"runs/{run}/tasks/a/units/0/")["attempts"][0],
        "Host": admin.read("hosts/")["results"][0],
        "Event": admin.read("events/")["results"][0],
        "Why": admin.read(f"runs/{run}/why/"),
    }


@pytest.mark.parametrize("name", SHARED)
def test_the_client_has_the_schemas_fields_with_the_same_types(name):
    client = {field: in_json(kind) for field, kind in typing.get_type_hints(getattr(records, name)).items()}
    schema = {field: in_json(info.annotation) for field, info in getattr(shapes, name).model_fields.items()}
    assert client == schema


def test_a_reply_has_exactly_the_schemas_fields(replies):
    assert {"Run", "Task", "Unit"} <= set(SHARED) <= set(replies)
    for name, reply in replies.items():
        shape = getattr(shapes, name)
        assert set(reply) == set(shape.model_fields), name
        shape.model_validate(reply)
