import runpy

import pytest

from simweb.plugins import try_task
from tests.workers.example_plugin import EXAMPLE, install


def test_the_examples_own_tests_pass(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    tests = [
        test for name, test in runpy.run_path(EXAMPLE / "test_walks.py").items() if name.startswith("test_")
    ]
    assert len(tests) == 2
    for test in tests:
        test(tmp_path)


def test_a_trial_refuses_what_the_server_would(tmp_path):
    example = runpy.run_path(EXAMPLE / "simweb_walks.py")
    with pytest.raises(ValueError, match="Unknown setting 'step'"):
        try_task(example["RandomWalk"], {"walkers": 1, "step": 2}, folder=tmp_path)
    with pytest.raises(ValueError, match="needs the input 'files'"):
        try_task(example["Pack"], folder=tmp_path)


def test_a_host_advertises_and_runs_its_plugins_and_survives_a_broken_one(own_rig, tmp_path):
    rig = own_rig
    rig.start_worker(env=install(tmp_path, broken="not_there:Thing"))
    types = rig.capabilities.task_types
    assert {
        name: (kind.parallel, kind.version) for name, kind in types.items() if name in ("broken", "pack")
    } == {"pack": (False, "1.0")}
    assert types["random-walk"].settings_schema["additionalProperties"] is False
    assert "not_there" in rig.worker_log()

    walk = {"type": "random-walk", "settings": {"walkers": "{{ n }}"}}
    shadow = {"workers.py": "raise SystemExit('the snapshot shadowed simweb')"}
    count = rig.run_one(walk | {"phase": "count"}, shadow, params={"n": "1500"}, task="count")
    assert rig.files(count.outputs) == {"units.csv": b"part\n0\n1\n"}
    parts = rig.run(
        walk | {"phase": "compute"}, units=[{"point": {"part": n}} for n in "01"], params={"n": "1500"}
    )
    files = {f"{part.index}/{path}": data for part in parts for path, data in rig.files(part.outputs).items()}
    inputs = {"parts": rig.tree(files | {"units.csv": "index,params.part\n0,0\n1,1\n"})}
    merged = rig.run_one(walk | {"phase": "merge"}, inputs=inputs, params={"n": "1500"}, task="merge")
    assert rig.summary(merged)["walkers"] == 1500

    packed = rig.run_one({"type": "pack"}, inputs={"files": inputs["parts"]}, task="pack")
    assert list(rig.files(packed.outputs)) == ["archive/files.tar.gz"]
    bad = rig.run_one(walk | {"phase": "count"}, params={"n": "-1"}, task="bad", outcome="failed")
    assert "walkers: Input should be greater than 0" in bad.message
