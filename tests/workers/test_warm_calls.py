"""The calls of `map` and `executor` on a real worker: which share a process, and that none can tell."""

import ast
import base64
import os
import pickle
import sys
import tempfile
import uuid
import venv
from pathlib import Path
from textwrap import dedent

import numpy
import pytest

from simweb.client.calls import packing
from tests.workers.rig import RUNS
from workers.protocol import pickled_calls
from workers.units.call_request import CALL_SERVER

# `born` tells one import from another.
MODEL = """
import os, random, tempfile
born = os.urandom(8).hex()
seen = []
def f(x):
    seen.append(x)
    before = [len(seen), os.environ.get("LEFT"), os.path.exists("left"), os.listdir(tempfile.gettempdir())]
    os.environ["LEFT"] = "behind"
    open("left", "w").close()
    tempfile.mkstemp()
    os.chdir("/")
    own = {name: text for name, text in os.environ.items() if name.startswith(("SIMWEB_PARAM", "PICKLED"))}
    return {"born": born, "x": x, "before": before, "own": own, "random": random.random()}
"""
UNTOUCHED = [1, None, False, []]
BORN = "import os\nborn = os.urandom(8).hex()\n"


def sources(rig, model, points, python=sys.executable):
    """As the client packs `model.f`, which is pickled by its name."""
    plan = {"pythons": [python], "paths": ["."], "modules": ["model"]}
    pickles = [b"cmodel\nf\n.", *(pickle.dumps([((x,), {})]) for x in points)]
    with tempfile.TemporaryDirectory() as folder:
        packing.pack(Path(folder), pickles, plan | {"single": True, "keep_going": False})
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    return {"source": rig.tree({"model.py": dedent(model)}), "calls": rig.tree(files)}


def mapped(rig, model, points, scope=pickled_calls.WITHIN_RUN, **work):
    work["run"] = [*pickled_calls.COMMAND, scope]
    return rig.run(work, units=len(points), sources=sources(rig, model, points), run=next(RUNS))


@pytest.fixture
def submit(rig):
    """One call of an executor."""
    group = uuid.uuid4().hex

    def call(x, model=MODEL, *, inline=True, work=(), who=(), python=sys.executable, **fields):
        work = {"run": [*pickled_calls.COMMAND, pickled_calls.WITHIN_GROUP], **dict(work)}
        if inline:
            arguments = base64.b64encode(pickle.dumps([((x,), {})])).decode()
            work["env"] = {**work.get("env", {}), pickled_calls.ARGUMENTS: arguments}
        fields["sources"] = sources(rig, model, [] if inline else [x], python)
        fields["provenance"] = {"owner": "ada", "group": group, **dict(who)}
        fields.setdefault("run", next(RUNS))
        call.last = rig.run_one(work, **fields)
        return rig.summary(call.last)

    return call


def test_a_maps_units_share_one_import_and_nothing_else(rig):
    summaries = [rig.summary(result) for result in mapped(rig, MODEL, [5, 6, 7])]
    assert [(summary["x"], summary["before"]) for summary in summaries] == [(x, UNTOUCHED) for x in (5, 6, 7)]
    assert len({summary["born"] for summary in summaries}) == 1
    assert len({summary["random"] for summary in summaries}) == 3
    ast.parse(CALL_SERVER.read_text(), feature_version=(3, 6))


def test_an_executors_runs_share_one_import_and_nothing_else(submit):
    summaries = [submit(1, params={"a": "1"}), submit(2, inline=False, params={"b": "2"}), submit(3)]
    assert [(summary["x"], summary["before"]) for summary in summaries] == [(x, UNTOUCHED) for x in (1, 2, 3)]
    assert [summary["own"] for summary in summaries] == [{"SIMWEB_PARAM_a": "1"}, {"SIMWEB_PARAM_b": "2"}, {}]
    assert len({summary["born"] for summary in summaries}) == 1


def test_a_warm_call_is_recorded_as_a_new_process_would_be(rig, submit):
    submit(1)
    submit(2)
    [cold] = mapped(rig, MODEL, [1], scope="--unknown-to-this-host")
    warm_facts = dict(rig.described(submit.last).facts)
    cold_facts = dict(rig.described(cold).facts)
    # The harness loads a few more of Python's own extensions.
    assert warm_facts.pop("libraries").items() >= cold_facts.pop("libraries").items()
    assert warm_facts == cold_facts and warm_facts["pythons"]


def test_only_the_callers_python_is_started_and_recorded(rig, tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    python = str(tmp_path / "own/bin/python")
    model = "import sys\ndef f(x): return {'python': sys.executable}"
    work = {"run": [*pickled_calls.COMMAND, pickled_calls.WITHIN_RUN]}
    result = rig.run_one(work, sources=sources(rig, model, [1], python), run=next(RUNS))
    assert rig.summary(result) == {"python": python}
    facts = rig.described(result).facts
    assert list(facts["pythons"]) == [python]
    assert facts["executable"]["path"] == python
    assert facts["python"]["packages"] == {}


def test_a_python_that_is_a_script_still_serves_several_calls(submit, tmp_path):
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    script.chmod(0o755)
    assert len({submit(x, python=str(script))["born"] for x in range(2)}) == 1


def test_a_call_that_is_retried_after_an_edit_runs_the_edited_module(submit, tmp_path):
    module = tmp_path / "outside.py"
    model = "import outside\ndef f(x): return outside.value"
    work = {"env": {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}}
    run = next(RUNS)
    for value in ("faulty", "mended"):
        module.write_text(f"value = {value!r}")
        assert submit(1, model, work=work, run=run) == {"result": value}
    assert submit(1, model, work=work) == {"result": "mended"}


@pytest.mark.parametrize(
    "other",
    [
        {"who": {"owner": "bob"}},
        {"who": {"group": "another"}},
        {"model": MODEL + "# edited"},
        {"work": {"env": {"MODE": "fast"}}},
        {"grant": {"cpus": 2}},
        {"cached": True},
    ],
    ids=str,
)
@pytest.mark.slow
def test_calls_of_other_people_code_or_settings_get_another_process(submit, other):
    assert submit(1)["born"] != submit(1, **other)["born"]


@pytest.mark.slow
def test_a_changed_secret_data_file_or_outside_module_is_imported_afresh(rig, submit, tmp_path, monkeypatch):
    model = """
        import os, outside
        secret = os.environ["KEY"][0]
        data = open(os.environ["SIMWEB_DATA_table"]).read()
        def f(x): return secret + data + outside.value
    """
    module = tmp_path / "lib/outside.py"
    module.parent.mkdir()
    module.write_text("value = 'a'")
    table = tmp_path / "table"
    table.write_text("a")
    monkeypatch.setattr(rig, "secrets", {"KEY": "a-long-secret"})
    env = {"PYTHONPATH": str(module.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    work = {"secrets": ["KEY"], "data": {"table": str(table)}, "env": env}
    assert submit(1, model, work=work) == {"result": "aaa"}
    rig.secrets = {"KEY": "b-long-secret"}
    assert submit(1, model, work=work) == {"result": "baa"}
    table.write_text("bb")
    assert submit(1, model, work=work) == {"result": "bbba"}
    module.write_text("value = 'bb'")
    assert submit(1, model, work=work) == {"result": "bbbbb"}


@pytest.mark.parametrize(
    ("at_import", "answer", "expected"),
    [
        ("n = os.environ['SIMWEB_INDEX']", "n", ["0", "1"]),
        ("n = os.environ.get('SIMWEB_PARAM_later')", "n", [None, None]),
        ("file = open(__file__)", "file.read(6)", ["import"] * 2),
        ("os.mkdir('made')", "os.listdir('made')", [[], []]),
        ("os.chdir('/')", "os.getcwd()", ["/", "/"]),
        (
            "import concurrent.futures as c; pool = c.ThreadPoolExecutor(1); pool.submit(int).result()",
            "pool.submit(abs, -1).result(30)",
            [1, 1],
        ),
    ],
)
@pytest.mark.slow
def test_an_import_that_forks_could_not_share_is_made_for_each_call(rig, at_import, answer, expected):
    model = f"{BORN}{at_import}\ndef f(x): return {{'born': born, 'answer': {answer}}}"
    first, second = map(rig.summary, mapped(rig, model, [0, 1]))
    assert [first["answer"], second["answer"]] == expected
    assert first["born"] != second["born"]


def test_a_crash_or_an_exception_fails_only_its_call(rig):
    model = f"{BORN}def f(x): return [born, 1 / x] if x < 2 else os._exit(9)"
    results = mapped(rig, model, [1, 0, 2, 1])
    assert [result.exit_code for result in results] == [0, 1, 9, 0]
    assert rig.summary(results[0]) == rig.summary(results[3])
    assert isinstance(pickle.loads(rig.files(results[1].outputs)["error.pickle"]), ZeroDivisionError)


def test_a_module_that_is_missing_fails_each_call_with_its_exception(rig):
    for result in mapped(rig, "import not_installed", [0, 1]):
        assert isinstance(pickle.loads(rig.files(result.outputs)["error.pickle"]), ModuleNotFoundError)


def test_only_modules_that_every_unit_would_import_are_imported_ahead():
    function = packing.pickled(lambda x: os.getpid(), "")
    array = packing.pickled(numpy.ones(1), "")
    path = packing.pickled(Path(), "")
    assert "os" in function.modules
    assert "numpy" in packing.shared_modules(function, [array, array])
    assert packing.shared_modules(function, [array, path]) == function.modules
