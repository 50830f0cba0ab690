"""Workers against the real server."""

import os
import signal

import pytest

from tests.stack import Stack, is_alive, until
from tests.workers.example_plugin import EXAMPLE, install


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Stack("--no-worker") as stack:
        env = install(tmp_path_factory.mktemp("plugin"))
        stack.start_lab = lambda: stack.add_worker(
            "lab", "--cpus", "2", "--container-runtime", "none", env=env
        )
        stack.start_lab()
        yield stack


def ended(fleet, run):
    run = fleet.get(f"runs/{run['id']}/wait/", timeout=50)
    assert run["state"] == "succeeded", fleet.get(f"runs/{run['id']}/why/")
    return {task["id"]: task for task in run["tasks"]}


def log(fleet, run, task):
    return fleet.http.get(f"runs/{run['id']}/tasks/{task}/units/0/log/").text


def test_the_example_plugin_counts_computes_merges_and_feeds_a_command(fleet):
    run = fleet.submit((EXAMPLE / "walks.yaml").read_text())
    assert ended(fleet, run)["walk"]["summary"] == {
        "walkers": 4500,
        "mean_square": pytest.approx(100, rel=0.1),
    }
    outputs = fleet.get(f"runs/{run['id']}/tasks/pack/units/0/outputs/")["results"]
    assert [output["path"] for output in outputs] == ["archive/files.tar.gz"]


def test_calls_pass_small_large_and_host_kept_files_along(fleet):
    code = (
        "def make(n: int, out): (out / 'f').write_bytes(b'x' * n); return {'n': n}\n"
        "def copy(made, out): (out / 'g').write_bytes((made / 'f').read_bytes())\n"
        "def add(copies): return sum(len(path.read_bytes()) for path in copies.glob('*/g'))\n"
    )
    tasks = [
        {"id": "make", "call": "m.py:make", "sweep": {"grid": {"n": [1, 30_000, 3_000_000]}}},
        {
            "id": "copy",
            "call": "m.py:copy",
            "sweep": {"each": "make"},
            "inputs": {"made": "make"},
            "keep": "host",
        },
        {"id": "add", "call": "m.py:add", "inputs": {"copies": "copy"}},
    ]
    assert ended(fleet, fleet.submit({"tasks": tasks}, {"m.py": code}))["add"]["summary"] == {
        "result": 3_030_001
    }


def test_a_unit_goes_on_from_its_checkpoint_after_a_time_limit(fleet):
    script = 'cat "$SIMWEB_CHECKPOINT/c" || { echo saved > "$SIMWEB_CHECKPOINT/c"; sleep 600; }'
    run = fleet.submit(
        {"tasks": [{"id": "a", "shell": script, "resources": {"time": "2s"}, "resume_on_timeout": 1}]}
    )
    ended(fleet, run)
    assert log(fleet, run, "a") == "saved\n"


def test_a_unit_outlives_its_worker_and_redis_and_counts_once(fleet, tmp_path):
    script = f"echo before; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo after"
    run = fleet.submit({"tasks": [{"id": "a", "shell": script}, {"id": "b", "run": "true", "after": ["a"]}]})
    until(lambda: log(fleet, run, "a") == "before\n")
    fleet.workers["lab"].send_signal(signal.SIGKILL)
    fleet.workers["lab"].wait()
    fleet.start_lab()
    redis = fleet.pid("redis")
    os.kill(redis, signal.SIGKILL)
    until(lambda: not is_alive(redis))
    (tmp_path / "go").touch()
    ended(fleet, run)
    assert log(fleet, run, "a") == "before\nafter\n"
    assert len(fleet.get(f"runs/{run['id']}/tasks/a/units/0/")["attempts"]) == 1
