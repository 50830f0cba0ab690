"""A large sweep is compared in batches, which changes no answer. A long list of outputs is read once."""

import json
import random
import weakref

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from runs.comparison import pairing, results
from runs.queries import output_lists
from runs.store import blobs


def sweep(values, count=1):
    swept = {"id": "s", "run": "solve", "sweep": {"grid": {"mu": values}, "count": count}}
    return {"tasks": [{"id": "first", "run": "mesh"}, swept]}


@pytest.mark.parametrize(
    ("points", "count"),
    [([1, 2, 3, 4, 5, 6, 7], 1), ([1, 2, 3, 9, 7, 5, 4, 8], 1), ([1, 2, 3, 4], 3), ([3, 2, 1], 4)],
)
def test_batches_give_the_answers_that_one_reading_gives(admin, ran, monkeypatch, points, count):
    chance = random.Random(len(points))

    def run(values):
        return ran(
            lambda unit: {"same": 1, "noisy": chance.random(), "rare": chance.choice([1, 1, 1, 2])},
            sweep(values, count),
            result={
                "outputs": lambda unit: {"same.txt": "1", "link.txt": str(unit.point.get("mu") == "2")},
                "log": lambda unit: b"%d\n" % chance.randrange(2),
            },
        )

    runs = f"runs={run([1, 2, 3, 4, 5, 6, 7])},{run(points)}"
    questions = [f"compare/?{runs}&{more}" for more in ("check=true&outputs=true", "noise=true")]
    for more in (
        "patches=logs",
        "differences=true&limit=2",
        "format=csv",
        "format=markdown",
        "unit=4",
        "unit=0",
    ):
        questions.append(f"compare/units/?{runs}&{more}")

    def answers():
        return [admin.call("GET", question).getvalue() for question in questions]

    at_once = answers()
    monkeypatch.setattr(pairing, "BATCH", 3)
    assert answers() == at_once
    every, few, one = (json.loads(at_once[position]) for position in (2, 3, 6))
    assert one["units"][0]["indexes"] in [unit["indexes"] for unit in every["units"]]
    assert (len(few["units"]), few["counts"], few["agree"]) == (2, every["counts"], False)
    assert few["unlisted"] == len(every["units"]) - every["counts"]["units"]["identical"] - 2


def test_only_a_few_batches_of_results_are_ever_in_memory(admin, ran, monkeypatch):
    runs = [ran({"x": 1}, sweep(list(range(60))), result={"outputs": {"f": "1"}}) for _ in range(2)]
    alive = weakref.WeakValueDictionary()
    held = []
    make = results.Result

    def counted(*fields):
        result = alive[len(held)] = make(*fields)
        held.append(len(alive))
        return result

    monkeypatch.setattr(results, "Result", counted)
    monkeypatch.setattr(pairing, "BATCH", 5)
    monkeypatch.setattr(blobs, "CHUNK", 1000)
    asked = "?runs={},{}".format(*runs)
    assert admin.read(f"compare/units/{asked}&task=s&unit=30")["counts"]["units"]["identical"] == 1
    assert len(held) == 2
    reply = admin.call("GET", f"compare/units/{asked}")
    assert reply.streaming and len(json.loads(reply.getvalue())["units"]) == 61
    assert admin.read(f"compare/{asked}&check=true&outputs=true")["check"]["result"] == "passed"
    assert max(held) <= 40


def test_a_run_that_is_deleted_between_two_batches_gives_no_answer(admin, ran, monkeypatch):
    first, second = (ran({"x": 1}, sweep(list(range(6)))) for _ in range(2))
    read_batch = pairing._batch_from

    def delete_and_read(task, start):
        if start == 3 and task.run_id == second:
            admin.call("DELETE", f"runs/{second}/")
        return read_batch(task, start)

    monkeypatch.setattr(pairing, "BATCH", 3)
    monkeypatch.setattr(pairing, "_batch_from", delete_and_read)
    reply = admin.call("GET", f"compare/units/?runs={first},{second}&task=s", expect=404)
    assert b"deleted while it was being compared" in reply.getvalue()


def test_a_long_list_of_outputs_is_read_once_for_all_its_pages_and_files(admin, ran, monkeypatch):
    monkeypatch.setattr(output_lists, "LONG", 10)
    names = [f"{number:02}" for number in range(30)]
    outputs = f"runs/{ran(result={'outputs': dict.fromkeys(names, 'x')})}/tasks/a/units/0/outputs/"
    with CaptureQueriesContext(connection) as queries:
        pages = [admin.read(f"{outputs}?limit=10&cursor={start}") for start in (0, 10, 20)]
        assert admin.call("GET", f"{outputs}17").getvalue() == b"x"
    assert [entry["path"] for page in pages for entry in page["results"]] == names
    assert sum('"outputs"' in query["sql"] for query in queries) == 1
