"""`call` tasks: the harness, alone and in a worker."""

import ast
import gzip
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.stack import is_alive
from workers.protocol.orders import Stop
from workers.units.call_request import HARNESS


def call(rig, code, units=1, work=None, **fields):
    fields.setdefault("task", f"t{abs(hash(code))}")
    return rig.run({"call": "model.py:f", **(work or {})}, {"model.py": dedent(code)}, units, **fields)


@pytest.fixture
def alone(tmp_path):
    """Runs one unit from a plain command line, as a cluster does."""

    def run(code, target="model.py:f", python=(sys.executable,), **params):
        (tmp_path / "model.py").write_text(dedent(code))
        env = os.environ | {"SIMWEB_OUT": str(tmp_path), "SIMWEB_UNIT_SEED": "7", "SIMWEB_INPUT_mesh": "/m"}
        argv = [*python, HARNESS, "--request", json.dumps({"call": target, "params": params})]
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.stderr if done.returncode else json.loads((tmp_path / "summary.json").read_text())

    return run


def test_arguments_follow_annotations_and_else_jsons_rules(alone):
    code = """
        from __future__ import annotations
        from pathlib import Path
        from typing import Literal, Optional
        def f(a: str, b: float, c: int, d: bool, e: Path, g: Optional[int], h: list[float],
              i: Literal["x", 2], j, k, l, m, n, unit_seed, mesh, default=5):
            return {name: repr(value) for name, value in locals().items()}
    """
    given = {
        "a": "1e-3",
        "b": "3",
        "c": "1e3",
        "d": "no",
        "e": "p",
        "g": "",
        "h": "[1]",
        "i": "2",
        "unused": "1",
    }
    assert alone(code, **given, j="1e-3", k="rk4", l="007", m="true", n='{"a": [1]}') == {
        "a": "'1e-3'",
        "b": "3.0",
        "c": "1000",
        "d": "False",
        "e": "PosixPath('p')",
        "g": "None",
        "h": "[1.0]",
        "i": "2",
        "j": "0.001",
        "k": "'rk4'",
        "l": "'007'",
        "m": "True",
        "n": "{'a': [1]}",
        "unit_seed": "7",
        "mesh": "PosixPath('/m')",
        "default": "5",
    }


def test_a_flag_with_no_annotation_is_not_true_for_being_spelt_as_in_python(alone):
    code = "def f(a=True, b=True, c=False, d=False, e='text'): return [a, b, c, d, e]"
    assert alone(code, a="False", b="no", c="0.5", d="auto", e="no") == {
        "result": [False, False, 0.5, "auto", "no"]
    }


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def f(n: int): pass", "takes n as int, which '1.5' is not"),
        ("def f(other): pass", "takes 'other', which is no parameter of the task (it has n)"),
        ("def g(): pass", "has no function 'f'"),
        ("def f(): return object()", "holds a object"),
        ("def f(:", "SyntaxError"),
    ],
)
def test_a_call_that_cannot_work_says_why(alone, code, cause):
    assert cause in alone(code, n="1.5")


def test_numpy_values_and_non_finite_numbers_are_kept(alone):
    summary = alone("""
        import numpy as np
        def f():
            return {"a": np.arange(4).reshape(2, 2), "s": np.float32(0.5), "b": np.True_, 3: np.nan, "c": 1j}
    """)
    assert math.isnan(summary.pop("3"))
    assert summary == {"a": [[0, 1], [2, 3]], "s": 0.5, "b": True, "c": {"real": 0, "imag": 1}}


def test_any_other_value_is_the_result_and_the_harness_needs_no_package(alone):
    bare = (sys.executable, "-I", "-S")
    assert alone("async def f(**all): return [all]", "model:f", bare, x="1") == {"result": [{"x": 1}]}
    ast.parse(HARNESS.read_text(), feature_version=(3, 6))


@pytest.mark.parametrize("version", ["3.6", "3.7", "3.8", "3.9", "3.10", "3.12", "3.13", "3.14"])
def test_a_call_runs_under_the_tasks_own_python(rig, version):
    places = [*Path.home().glob(f".pyenv/versions/{version}.*/bin")]
    places += [Path(folder) for folder in os.get_exec_path() if not folder.endswith("shims")]
    found = [place / f"python{version}" for place in places if (place / f"python{version}").exists()]
    if not found:
        pytest.skip(f"needs Python {version}")
    code = """
        import datetime, random, sys
        from typing import List, Optional
        own = random.Random()
        def f(index, x: Optional[float], many: List[float], day: datetime.date, text, out):
            print(ascii(text))
            (out / "x").write_text(repr([x, many, day.day, "%d.%d" % sys.version_info[:2]]))
            return [1 / index, random.random(), own.random()]
    """
    if version == "3.14":
        code = code.replace("out):", "out) -> KnownOnlyToTypeCheckers:")
    (folder := rig.folder / version).mkdir()
    (folder / "python3").symlink_to(found[0])
    work = {"env": {"PATH": f"{folder}:/usr/bin:/bin", "LC_ALL": "C"}}
    params = {"x": "3", "many": "[1]", "day": "2020-01-02", "text": "é☃"}
    failed, *results = call(rig, code, 3, work, params=params, task=version)
    assert failed.message == "ZeroDivisionError: division by zero", rig.text(failed)
    assert rig.text(results[0]) == ascii("é☃") + "\n"
    assert rig.files(results[0].outputs)["x"].decode() == repr([3.0, [1.0], 2, version])
    assert len({draw for result in results for draw in rig.summary(result)["result"][1:]}) == 4


def test_a_file_in_a_package_can_import_its_neighbours(rig):
    files = {"p/__init__.py": "", "p/a.py": "X = 4", "p/b.py": "from .a import X\ndef f(): return X"}
    assert rig.summary(rig.run_one({"call": "p/b.py:f"}, files)) == {"result": 4}


def test_units_share_the_import_but_no_state_folder_or_log(rig):
    code = """
        import os, random, numpy
        print("imported")
        calls, own = [], random.Random()
        generator, fixed = numpy.random.default_rng(), numpy.random.default_rng(1)
        def f(index):
            calls.append(index)
            print("unit", os.environ["SIMWEB_INDEX"], os.path.exists("left"))
            open("left", "w")
            draws = [random.random(), own.random(), numpy.random.rand(), generator.random()]
            return {"calls": len(calls), "draws": draws, "fixed": fixed.random()}
    """
    results = call(rig, code, 3)
    assert [rig.text(result) for result in results] == [
        "imported\nunit 0 False\n",
        "unit 1 False\n",
        "unit 2 False\n",
    ]
    summaries = [rig.summary(result) for result in results]
    assert {summary["calls"] for summary in summaries} == {1}
    assert len({draw for summary in summaries for draw in summary["draws"]}) == 12
    assert len({summary["fixed"] for summary in summaries}) == 1


def test_an_unseeded_generator_is_fresh_in_each_unit_wherever_the_import_put_it(rig):
    code = """
        import numpy as np
        class Model:
            def __init__(self): self.generator = np.random.default_rng()
        class Slotted:
            __slots__ = ("generator",)
        def enclose(generator): return lambda: generator.random()
        model, slotted, enclosed = Model(), Slotted(), enclose(np.random.default_rng())
        slotted.generator, bound = np.random.RandomState(), np.random.default_rng().random
        child, bits = np.random.default_rng().spawn(1)[0], np.random.PCG64()
        np.random.seed()
        def f():
            held = [model.generator, slotted.generator, child, np.random.Generator(bits), np.random]
            return [enclosed(), bound(), *(one.random() for one in held)]
    """
    first, second = (rig.summary(result)["result"] for result in call(rig, code, 2))
    assert [a == b for a, b in zip(first, second, strict=True)] == [False] * 7


def test_a_seed_set_at_import_holds_as_it_would_in_a_new_process(rig):
    results = call(rig, "import random\nrandom.seed(1)\ndef f(): return random.random()", 2)
    assert [rig.summary(result)["result"] for result in results] == [0.13436424411240122] * 2
    code = """
        import numpy as np
        np.random.seed(1)
        seed = 0x3034C61A9AE04FF8CB62AB8EC2C4B501
        old, long = np.random.RandomState(1), np.random.default_rng(seed)
        def f(): return [np.random.rand(), old.rand(), long.random() == np.random.default_rng(seed).random()]
    """
    expected = [0.417022004702574, 0.417022004702574, True]
    assert [rig.summary(result)["result"] for result in call(rig, code, 2)] == [expected] * 2


def test_files_that_a_call_leaves_open_are_written_out_as_python_would(rig):
    code = """
        import ctypes, gzip
        def f(out, index):
            global log
            log, table, packed = open(out / "log", "w"), open(out / "table", "w"), gzip.open(out / "z", "wt")
            for file in (log, table, packed):
                file.write("kept")
            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            libc.fputs(b"kept", ctypes.c_void_p(libc.fopen(bytes(out / "c"), b"w")))
            1 / index
    """
    for result in call(rig, code, 2):
        files = rig.files(result.outputs)
        assert [files["log"], files["table"], files["c"], gzip.decompress(files["z"])] == [b"kept"] * 4


def test_reuse_process_shares_one_process(rig):
    results = call(rig, "calls = []\ndef f(): calls.append(1); return len(calls)", 3, {"reuse_process": True})
    assert [rig.summary(result)["result"] for result in results] == [1, 2, 3]


@pytest.mark.parametrize("reuse", [False, True])
def test_a_crash_an_exception_or_a_time_out_fails_only_its_unit(rig, reuse):
    code = """
        import os, sys, time
        def f(index):
            if index == 0: os.kill(os.getpid(), 9)
            if index == 1: 1 / 0
            if index == 2: time.sleep(600)
            if index == 3: sys.exit(4)
    """
    results = call(rig, code, 5, {"reuse_process": reuse}, grant={"time": 3}, task=f"crash{reuse}")
    endings = [("failed", 137), ("failed", 1), ("timed_out", 143), ("failed", 4), ("succeeded", 0)]
    assert [(result.outcome, result.exit_code) for result in results] == endings
    assert results[1].message == "ZeroDivisionError: division by zero"
    assert "model.py" in rig.text(results[1]) and "harness" not in rig.text(results[1])


def test_a_failed_import_fails_each_unit_with_its_traceback(rig):
    for result in call(rig, "import not_installed", 2):
        assert "not_installed" in result.message and "Traceback" in rig.text(result)


def test_what_a_call_starts_ends_with_it(rig):
    code = "import subprocess\ndef f(): return subprocess.Popen(['sleep', '600'], start_new_session=True).pid"
    assert not is_alive(rig.summary(call(rig, code)[0])["result"])


def test_a_call_can_save_a_checkpoint_when_it_is_stopped(rig):
    code = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(open(os.environ["SIMWEB_CHECKPOINT"] + "/c", "w").close()))
def f(): print("up"); time.sleep(600)
"""
    lease = rig.lease({"call": "model:f"}, {"model.py": code}, task="saver")
    rig.wait_for_log(lease, "up")
    rig.send(Stop(lease=lease.id, outcome="preempted"))
    assert rig.files(rig.results(lease)[0].checkpoint) == {"c": b""}


def test_code_that_differs_between_units_is_imported_afresh(rig):
    code = "import os\nA, B = {{ x }}, os.environ['X']\ndef f(): return [A, B]"
    work, units = {"templates": ["model.py"], "env": {"X": "{{ y }}"}}, [("1", "a"), ("2", "a"), ("2", "b")]
    results = call(rig, code, [{"point": {"x": x, "y": y}} for x, y in units], work)
    assert [rig.summary(result)["result"] for result in results] == [[1, "a"], [2, "a"], [2, "b"]]


@pytest.mark.parametrize("reuse", [False, True])
def test_an_import_that_reads_a_units_own_variable_is_not_shared(rig, reuse):
    units = [{"point": {"x": x}} for x in "ab"]
    for name, values, imports in (("PARAM_x", "ab", 2), ("INDEX", "01", 2), ("PARAM_fixed", "cc", 1)):
        code = f"import os\nprint('imported')\nX = os.getenv('SIMWEB_{name}')\ndef f(): return X"
        results = call(rig, code, units, {"reuse_process": reuse}, params={"fixed": "c"}, run=reuse)
        assert [rig.summary(result)["result"] for result in results] == list(values)
        assert sum("imported" in rig.text(result) for result in results) == imports


def test_setup_lines_that_read_a_parameter_run_for_each_of_its_values(rig):
    work = {"environment": {"setup": "export VERSION=v$SIMWEB_PARAM_x; cat"}}
    units = [{"point": {"x": x}} for x in "12"]
    results = call(rig, "import os\ndef f(): return os.environ['VERSION']", units, work, grant={"time": 20})
    assert [rig.summary(result)["result"] for result in results] == ["v1", "v2"]


def test_a_killed_call_is_not_charged_for_the_units_before_it(rig):
    code = """
        import os, time
        def f(index):
            if index: os.kill(os.getpid(), 9)
            while time.process_time() < 0.4: pass
    """
    busy, killed = call(rig, code, 2, {"reuse_process": True})
    assert killed.cpu_seconds < 0.2 < busy.cpu_seconds


def test_a_process_that_waits_for_more_units_gives_up_a_gpu_that_another_task_gets(rig):
    blocker = rig.lease("echo up; sleep 600", task="other")
    rig.wait_for_log(blocker, "up")
    code, gpu = "import os\ndef f(): return os.getpid()", {"gpus": ["2"]}
    pid = rig.summary(call(rig, code, 1, {"reuse_process": True}, grant=gpu)[0])["result"]
    rig.send(Stop(lease=blocker.id, outcome="cancelled"))
    rig.results(blocker)
    rig.run_one(f"[ ! -e /proc/{pid} ]", task="other", grant=gpu)
