"""Loops through the command line, with real workers."""

import json
import shutil
import zipfile

import pytest

from tests.stack import ROOT

pytestmark = pytest.mark.slow

LOOP = """
repeat: {until: halve.error < 0.2, max: 10}
tasks:
  - {id: halve, inputs: {last: previous.halve}, run: "python3 halve.py {{ inputs.last }} {{ round }}"}
"""
HALVE = """
import json, os, pathlib, sys

last = pathlib.Path(sys.argv[1], "summary.json")
error = json.loads(last.read_text())["error"] / 2 if last.exists() else 1
print("round", sys.argv[2], "has", error)
pathlib.Path(os.environ["SIMWEB_OUT"], "summary.json").write_text(json.dumps({"error": error}))
"""


def test_a_loop_is_followed_and_its_rounds_reproduced_bisected_and_exported(stack, tmp_path):
    study = tmp_path / "study"
    study.mkdir()
    (study / "loop.yaml").write_text(LOOP)
    (study / "halve.py").write_text(HALVE)
    followed = stack.cli("submit", study / "loop.yaml", "--follow", check=True)
    assert followed.stdout == "round 0 has 1\nround 1 has 0.5\nround 2 has 0.25\nround 3 has 0.125\n"
    last = stack.get("runs/")["results"][0]
    runs = [one["run"] for one in stack.get(f"runs/{last['id']}/rounds/")["rounds"]]
    assert json.loads(stack.cli("wait", runs[0], "--json", check=True).stdout)["id"] == runs[3]

    stack.cli("reproduce", runs[1], check=True)
    assert stack.get("runs/")["results"][0]["round"] == 1

    (study / "halve.py").write_text(HALVE.replace("/ 2", "/ 1.5") + "\n\n\n\n\n# Slower.\n")
    flags = ["--reuse", runs[2], "--from", "halve", "--wait", "--json"]
    edited = json.loads(stack.cli("submit", study / "loop.yaml", *flags, check=True).stdout)
    assert edited["round"] == 4
    found = json.loads(stack.cli("bisect", runs[2], edited["loop"], "--wait", "--json", check=True).stdout)
    [cause] = found["causes"]
    assert "/ 1.5" in cause["patch"] and "Slower" not in cause["patch"]
    assert {(stack.run(trial)["round"], stack.run(trial)["loop"]) for trial in found["trials"]} == {(2, None)}

    stack.cli("export", edited["id"], tmp_path / "crate.zip", check=True)
    with zipfile.ZipFile(tmp_path / "crate.zip") as crate:
        assert json.loads(crate.read("previous/halve/summary.json")) == {"error": 0.5 / 1.5 / 1.5}
        assert crate.read(f"earlier/{runs[1]}/sources/source/halve.py").decode() == HALVE
        before = json.loads(crate.read("provenance.json"))["rounds_before"]
    assert [run["round"] for run in before] == [0, 1, 2, 3]


def test_active_learning_finds_the_barrier_of_a_double_well(stack, tmp_path):
    folder = shutil.copytree(ROOT / "examples/active-learning", tmp_path / "learning")
    last = json.loads(stack.cli("submit", folder / "workflow.yaml", "--wait", "--json", check=True).stdout)
    print(stack.cli("rounds", last["id"]).stdout)
    trained = last["tasks"][-1]["summary"]
    assert trained["error"] < 0.02
    assert trained["labels"] == 8 * (last["round"] + 1)
    assert trained["barrier"] == pytest.approx(1, abs=0.02)
