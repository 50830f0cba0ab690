import math
import os
import threading
from concurrent.futures import CancelledError, as_completed

import numpy
import pytest

import simweb
from simweb.client.calls import packing, runner
from simweb.client.calls.runs import Caller
from simweb.client.snapshot.selection import select
from simweb.client.snapshot.tree import scan
from simweb.client.snapshot.upload import upload
from tests.client.repositories import write


@pytest.fixture
def client(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(stack.folder / "cache"))
    monkeypatch.chdir(tmp_path)
    with simweb.Client(stack.url, stack.token) as connected:
        yield connected


@pytest.fixture
def requests(client, monkeypatch):
    made, request = [], client.transport.request

    def counted(method, path, *args, **options):
        made.append(f"{method} {path.split('/')[0]}/{'missing' if 'missing' in path else ''}")
        return request(method, path, *args, **options)

    monkeypatch.setattr(client.transport, "request", counted)
    return made


def shell(script, **keys):
    return {"tasks": [{"id": "a", "shell": script, **keys}]}


def test_a_workflow_built_in_python_gives_frames_logs_and_files(client, capsys):
    script = """printf 'é\\n'; echo "{\\"y\\": $SIMWEB_PARAM_x}" > $SIMWEB_OUT/summary.json"""
    client.progress = True
    run = client.submit(shell(script, sweep={"grid": {"x": [*numpy.array([0.1, 2]), "NaN"]}}))
    assert "".join(client.follow(run, "a", 2)) == "é\n"
    client.wait(run, check=True)
    assert "3/3 succeeded" in capsys.readouterr().err
    frame = client.units_frame(run, "a")
    assert list(frame["summary.y"][:2]) == list(frame["params.x"][:2]) == [0.1, 2] and math.isnan(
        frame["summary.y"][2]
    )
    assert client.read_output(run, "a", "summary.json", 1) == b'{"y": 2.0}\n'
    assert client.log(run, "a", offset=-1) == b"\n"


def test_runs_compare_as_a_frame_and_diff_as_a_patch(client, tmp_path):
    runs = []
    for value in (1, 2):
        write(tmp_path, {"summary.json": f'{{"y": {value}}}\n'})
        runs.append(client.wait(client.submit(shell("cp summary.json $SIMWEB_OUT"))))
    assert client.compare_frame(runs)["a.y"].to_dict() == {runs[0]["id"]: 1, runs[1]["id"]: 2}
    assert '+{"y": 2}' in client.diff(*runs)["patch"]


def test_failures_raise_clear_exceptions(client, stack):
    with pytest.raises(simweb.Invalid, match="memroy") as refusal:
        client.submit(shell("true", resources={"memroy": "1GB"}))
    assert refusal.value.errors[0]["line"]
    with pytest.raises(simweb.RunFailed) as failure:
        client.wait(client.submit(shell("exit 3")), check=True)
    assert failure.value.run["state"] == "failed"
    with pytest.raises(simweb.Refused, match="simweb login"):
        simweb.Client(stack.url, "wrong").me()


def test_lists_are_read_across_pages(client):
    run = client.submit(shell("sleep 600", sweep={"count": 1100}))
    try:
        assert [unit["index"] for unit in client.units(run, "a")] == list(range(1100))
        assert len(client.units(run, "a", limit=1001)) == 1001
    finally:
        client.wait(client.cancel(run))


def test_only_missing_content_is_sent_and_small_files_go_together(client, requests, tmp_path):
    write(tmp_path, {f"f{n}": os.urandom(20) for n in range(300)} | {"large": os.urandom(3_000_000)})
    client.prepare(shell("true"))
    # Beside the files, each change sends the list of their times.
    assert (requests.count("PUT blobs/"), requests.count("POST blobs/")) == (2, 1)
    requests.clear()
    client.prepare(shell("true"))
    assert requests == ["GET me/", "GET snapshots/", "POST blobs/missing"]
    write(tmp_path, {"f0": os.urandom(20)})
    client.prepare(shell("true"))
    assert (requests.count("PUT blobs/"), requests.count("POST blobs/")) == (2, 0)


def test_files_that_change_after_hashing_are_sent_as_they_then_are(client, tmp_path):
    write(tmp_path, {"small": os.urandom(9), "gone": os.urandom(9), "large": os.urandom(3_000_000)})
    tree = scan(select(tmp_path))
    write(tmp_path, {"small": os.urandom(9), "large": os.urandom(2_500_000)})
    (tmp_path / "gone").unlink()
    assert upload(client.transport, tree) == scan(select(tmp_path)).id


def test_a_unit_sees_the_files_as_they_were_at_submission(client, tmp_path):
    odd = os.fsdecode(b"new\nline \xe9")
    write(tmp_path, {"code/go": '#!/bin/sh\ncat link "$1"/*\n', f"code/{odd}": "then ", "lib/x": "lib"})
    (tmp_path / "code/go").chmod(0o755)
    (tmp_path / "code/link").symlink_to(odd)
    workflow = {"tasks": [{"id": "a", "run": "./go {{ sources.lib }}"}]}
    run = client.submit(workflow, sources={"source": "code", "lib": "lib"})
    write(tmp_path, {f"code/{odd}": "now "})
    assert client.log(client.wait(run, check=True), "a") == b"then lib"


def test_map_carries_closures_and_shows_parameters_and_results(client, tmp_path):
    scale = numpy.array([1.0, 2.0])
    points = [{"x": 1, "label": "a b"}, {"x": 0.5, "label": ""}, {"x": 1, "label": "a b"}]
    results = client.map(lambda x, label: {"v": scale * x, "s": {label}}, points, group=tmp_path.name)
    assert [(list(r["v"]), r["s"]) for r in results] == [
        ([1, 2], {"a b"}),
        ([0.5, 1], {""}),
        ([1, 2], {"a b"}),
    ]
    unit = client.units(client.runs(group=tmp_path.name)[0], "call")[1]
    assert (unit["point"], unit["summary"]) == ({"x": "0.5", "label": ""}, {"v": [0.5, 1]})
    assert client.map(abs, range(-5, 0), chunksize=2) == [5, 4, 3, 2, 1] and client.map(abs, []) == []


def test_a_function_from_the_users_own_module_runs_from_the_snapshot(client, tmp_path, monkeypatch):
    write(tmp_path, {"src/runner.py": "def where(_):\n    return __file__\n"})
    monkeypatch.syspath_prepend(tmp_path / "src")
    (place,) = client.map(__import__("runner").where, [0])
    assert place.endswith("src/runner.py") and not place.startswith(str(tmp_path))


def test_a_large_array_is_left_out_of_the_summary_without_being_copied(tmp_path):
    class Huge:
        shape = (10**5, 10**5)

        def tolist(self):
            raise MemoryError

    runner.summarise({"field": Huge(), "row": numpy.ones(2)}, tmp_path / "summary.json")
    assert (tmp_path / "summary.json").read_text() == '{"row": [1.0, 1.0]}'


def test_an_exception_comes_back_with_its_remote_traceback(client):
    def reciprocal(x):
        return 1 / x

    with pytest.raises(ZeroDivisionError) as raised:
        client.map(reciprocal, [1, 0, 2])
    assert "in reciprocal" in str(raised.value.__cause__)
    with pytest.raises(simweb.Invalid, match="An argument can't be sent"):
        client.map(reciprocal, [threading.Lock()])


def test_another_version_of_python_is_refused(client, monkeypatch):
    pack = packing.pack
    monkeypatch.setattr(packing, "pack", lambda *args: pack(*args[:2], args[2] | {"version": "3.0"}))
    with pytest.raises(simweb.Refused, match=r"pickled by Python 3\.0"):
        client.map(abs, [1])


def test_the_results_of_someone_elses_run_are_never_unpickled(client):
    run = client.wait(Caller(client).call(abs, ((1,), {})))
    with pytest.raises(simweb.Refused, match="not unpickled"):
        Caller(client).results(run)


def test_the_executor_gives_results_crashes_and_cancellations(client):
    with client.executor() as executor:
        futures = [executor.submit(pow, 2, n) for n in range(3)]
        crash = executor.submit(os._exit, 9)
        endless = executor.submit(lambda: threading.Event().wait())
        assert sorted(future.result() for future in as_completed(futures)) == [1, 2, 4]
        assert isinstance(crash.exception(), simweb.RunFailed)
        assert endless.cancel()
    with pytest.raises(CancelledError):
        endless.result()
    assert client.status(endless.run)["state"] == "cancelled" and len(client.runs(group=executor.group)) == 5
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_an_executors_call_takes_no_new_python_and_three_requests(client, requests):
    def parent(x):
        return x, os.getppid(), os.environ["MODE"]

    with client.executor(sources={}, env={"MODE": "fast"}) as executor:
        first = executor.submit(parent, 1).result()
        requests.clear()
        assert executor.submit(parent, 2).result() == (2, first[1], "fast")
        assert requests == ["POST runs/", "GET runs/", "GET runs/"]
        assert executor.submit(len, "x" * 10_000).result() == 10_000


def test_an_executor_follows_more_calls_than_it_has_long_polls(client, monkeypatch):
    monkeypatch.setattr("simweb.client.calls.executor.MOST_AWAITED", 1)
    with client.executor(sources={}) as executor:
        assert list(executor.map(abs, [-1, -2, -3])) == [1, 2, 3]


def test_map_can_return_each_calls_exception_beside_the_good_results(client):
    def risky(x):
        if x == "crash":
            os._exit(9)
        return 1 / x

    results = client.map(risky, [1, 2, 0, 4, "crash"], chunksize=2, return_exceptions=True)
    assert [results[0], results[1], results[3]] == [1, 0.5, 0.25]
    assert isinstance(results[2], ZeroDivisionError) and "in risky" in str(results[2].__cause__)
    assert isinstance(results[4], simweb.RunFailed) and "Unit 2" in str(results[4])


def test_a_tolerated_failure_never_shortens_maps_results(client):
    with pytest.raises(ZeroDivisionError):
        client.map(lambda x: 1 / x, [0, 1], tolerate=1)


def test_calls_take_task_keys_and_a_group_is_one_frame(client, tmp_path):
    def read(x):
        return {"y": 2 * x, "data": os.environ["SIMWEB_DATA_TABLES"]}

    keys = {"data": {"TABLES": str(tmp_path)}, "restartable": False, "group": tmp_path.name}
    client.map(read, [1, 2], max_parallel=1, **keys)
    with client.executor(**keys) as executor:
        executor.submit(read, 3)
    frame = client.group_frame(tmp_path.name)
    assert frame[["index", "params.x", "summary.y"]].values.tolist() == [[0, 1, 2], [1, 2, 4], [0, 3, 6]]
    assert set(frame["summary.data"]) == {str(tmp_path)} and frame["run"].nunique() == 2
    mapped = int(frame["run"][0])
    assert client.workflow(mapped)["resolved"]["tasks"][0]["restartable"] is False
    first, second = (unit["attempts"][0] for unit in client.units(mapped, "call"))
    assert first["ended_at"] <= second["started_at"]
    with pytest.raises(simweb.NotFound, match="they have call"):
        client.group_frame(tmp_path.name, "solve")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"retrys": 1}, 'did you mean "retries"'),
        ({"sweep": {}}, "the points are the sweep"),
        ({"keep": "host"}, "must come back"),
        ({"max_parallel": 2}, "Use map"),
    ],
)
def test_a_key_that_calls_cant_honour_is_refused(client, keys, cause):
    with pytest.raises(simweb.Invalid, match=cause):
        client.executor(**keys)
