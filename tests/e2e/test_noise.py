"""Debian's LAMMPS, with no script of the user's: another seed is noise, and another cutoff is a change."""

import csv
import json
import shutil

import pytest

import simweb
from tests.stack import ROOT

pytestmark = [
    pytest.mark.skipif(not shutil.which("lmp"), reason="LAMMPS is not installed"),
    pytest.mark.timeout(600),
    pytest.mark.slow,
]


def test_a_change_of_seed_reads_as_noise_and_a_change_of_cutoff_as_a_change(stack, tmp_path):
    workflow = shutil.copytree(ROOT / "examples/lammps", tmp_path / "melt") / "workflow.yaml"
    workflow.write_text(workflow.read_text().replace("count: 6", "count: 4"))

    def run_id(*command):
        return stack.cli(*command, "--id", check=True).stdout.strip()

    first = run_id("submit", workflow, "-p", "steps=600")
    reseeded = run_id("rerun", first, "--seed", "1")
    longer = run_id("rerun", first, "-p", "cutoff=3")
    assert [stack.wait(run, 500)["state"] for run in (first, reseeded, longer)] == ["succeeded"] * 3

    same = stack.cli("compare", first, reseeded, "--check", "--noise", check=True)
    assert "in the seed. All 3 results are within noise, where a shift of " in same.stdout
    assert stack.cli("compare", first, reseeded, "--check").returncode == 1

    moved = stack.cli("compare", first, longer, "--check", "--noise", "--json")
    assert moved.returncode == 1
    comparison = json.loads(moved.stdout)
    keys = {key["key"]: key for key in comparison["noise"]["keys"]}
    assert keys["melt.temperature"]["verdict"] == "consistent"
    assert "melt.pressure fell by 0." in comparison["verdict"]
    assert keys["melt.energy"]["pattern"] == "everywhere"
    # The attraction between 2.5 and 3 adds -16π/3 ρ² (2.5⁻³ - 3⁻³) to the pressure, for a smooth fluid.
    assert keys["melt.pressure"]["shift"]["absolute"] == pytest.approx(-0.255, abs=0.08)

    printed = stack.cli("units", first, "melt", "--by-point", "--csv", check=True).stdout
    rows = [row for row in csv.DictReader(printed.splitlines()) if row["key"] == "temperature"]
    assert [row["n"] for row in rows] == ["4"] * 4
    assert all(float(row["low"]) < float(row["mean"]) < float(row["high"]) for row in rows)
    with simweb.Client(stack.url, stack.token) as client:
        frame = client.points_frame(int(first), "melt").query("key == 'temperature'")
    assert list(frame["mean"]) == pytest.approx(list(frame["params.temperature"]), rel=0.05)
