"""The LAMMPS study of examples/shear. What it computes is counted by the processes that start."""

import json
import os
import shlex
import shutil
import statistics
from collections import Counter

import pytest

from tests.stack import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("lmp"), reason="LAMMPS is not installed")]
SCRIPTS = ("in.equil", "in.shear", "average.py", "plot.py")


def counting_path(folder, tally):
    """A PATH whose `lmp` and `python3` note their arguments, and then are the real ones."""
    folder.mkdir()
    for name in ("lmp", "python3"):
        real = shlex.quote(shutil.which(name))
        (folder / name).write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(tally))}\nexec {real} "$@"\n')
        (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def test_each_change_to_a_study_in_stages_computes_only_what_it_must(new_stack, tmp_path):
    study = shutil.copytree(ROOT / "examples" / "shear", tmp_path / "shear")
    tally = tmp_path / "started.txt"
    stack = new_stack(env={"PATH": counting_path(tmp_path / "bin", tally)})

    def submit(*args):
        tally.write_text("")
        done = stack.cli("submit", *args, "--wait", "--json", cwd=study, check=True, timeout=900)
        return json.loads(done.stdout)["id"], Counter(filter(SCRIPTS.__contains__, tally.read_text().split()))

    def shear(*args):
        return submit("shear.yaml", "-p", "strain=0.5", *args)

    def plot(run):
        return stack.http.get(f"runs/{run}/tasks/plot/units/0/outputs/viscosity.svg").text

    states, started = submit("equilibrate.yaml", "-p", "steps=100")
    assert started == {"in.equil": 16}
    stack.cli("edit", states, "--alias", "equilibrated", check=True)

    first, started = shear()
    assert started == {"in.shear": 48, "average.py": 12, "plot.py": 1}
    sheared = stack.units(first, "shear")
    assert {unit["params"]["rate"]: unit["params"]["steps"] for unit in sheared} == {
        "0.5": "200",
        "1": "100",
        "2": "50",
    }
    for average in stack.units(first, "average"):
        seeds = [unit["summary"]["viscosity"] for unit in sheared if unit["point"] == average["point"]]
        assert len(set(seeds)) == average["summary"]["seeds"] == 4
        assert average["summary"]["viscosity"] == statistics.mean(seeds)

    script = study / "plot.py"
    script.write_text(script.read_text().replace("shear rate</text>", "strain rate</text>"))
    mended, started = shear("--reuse", first, "--from", "plot")
    assert started == {"plot.py": 1}
    assert "strain rate" in plot(mended)

    title = ("-p", "title=Thinning")
    titled, started = shear("--reuse", mended, *title)
    assert started == {"plot.py": 1}
    assert "Thinning" in plot(titled)

    longer, started = shear("--reuse", titled, *title, "-p", "rates=[0.5, 0.7, 1, 2]")
    assert started == {"in.shear": 16, "average.py": 4, "plot.py": 1}
    assert ">0.7</text>" in plot(longer)
    kept = [unit["summary"] for unit in stack.units(longer, "average") if unit["point"]["rate"] != "0.7"]
    assert kept == [unit["summary"] for unit in stack.units(first, "average")]
