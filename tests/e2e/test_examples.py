import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.stack import ROOT


def copy(name, tmp_path):
    return shutil.copytree(ROOT / "examples" / name, tmp_path / name)


def submit(stack, folder):
    return json.loads(stack.cli("submit", folder / "workflow.yaml", "--wait", "--json", check=True).stdout)


def script(stack, file):
    done = subprocess.run(
        [sys.executable, file], cwd=file.parent, env=stack.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_oscillator_writes_plots_progress_and_a_merged_summary(stack, tmp_path):
    run = submit(stack, copy("oscillator", tmp_path))
    summary = run["tasks"][-1]["summary"]
    assert summary["simulations"] == 6 and summary["largest_amplitude"] == pytest.approx(2.05, abs=0.05)
    unit = f"runs/{run['id']}/tasks/simulate/units/0/"
    names = {file["path"] for file in stack.get(f"{unit}outputs/")["results"]}
    assert names == {"summary.json", "trajectory.csv", "phase.svg"}
    assert json.loads(stack.http.get(f"{unit}progress/").text.splitlines()[-1])["t"] == 60


@pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")
def test_ngspice_finds_time_constants_within_a_thousandth_of_rc(stack, tmp_path):
    units = stack.units(submit(stack, copy("ngspice", tmp_path)), "simulate")
    assert len(units) == 6
    for unit in units:
        expected = float(unit["params"]["r"]) * float(unit["params"]["c"])
        assert unit["summary"]["tau"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_salib_recovers_the_ishigami_functions_sobol_indices(stack, tmp_path):
    printed = script(stack, copy("ishigami", tmp_path) / "sensitivity.py")
    assert list(map(float, re.findall(r"= (\S+)", printed))) == pytest.approx([0.314, 0.442, 0], abs=0.03)


@pytest.mark.slow
def test_optunas_trials_are_one_group_with_parameters_and_results(stack, tmp_path):
    printed = script(stack, copy("optuna", tmp_path) / "tune.py")
    runs = [stack.run(run) for run in stack.get("runs/", group=printed.split()[-1])["results"]]
    assert len(runs) == 16 and all(run["params"].keys() == {"stiffness", "damping"} for run in runs)
    assert f"Best cost {min(run['tasks'][0]['summary']['cost'] for run in runs):.4f}" in printed


@pytest.mark.skipif(not shutil.which("lmp"), reason="LAMMPS is not installed")
def test_the_lammps_melt_gives_means_of_its_thermo_columns_with_no_script(stack, tmp_path):
    workflow = copy("lammps", tmp_path) / "workflow.yaml"
    workflow.write_text(workflow.read_text().replace("count: 6", "count: 1"))
    run = submit(stack, workflow.parent)
    units = stack.units(run, "melt")
    assert len(units) == 4
    for unit in units:
        log = stack.unit_log(run, "melt", unit["index"]).decode()
        rows = [line.split() for line in log.partition("Step Temp")[2].partition("Loop")[0].splitlines()[1:]]
        pressures = [float(row[3]) for row in rows[75:]]
        assert len(rows) == 151
        assert unit["summary"]["pressure"] == pytest.approx(sum(pressures) / 76, rel=1e-12)
        assert unit["summary"]["temperature"] == pytest.approx(float(unit["params"]["temperature"]), rel=0.05)
        assert f"Loop time of {unit['summary']['seconds']:g} on" in log


def test_the_heat_solver_converges_on_the_peak_of_a_spreading_gaussian(stack, tmp_path):
    run = submit(stack, copy("heat", tmp_path))
    peaks = [unit["summary"]["peak"] for unit in stack.units(run, "solve")]
    # In an endless plate the peak is w / (w + 4 D t), for a start of exp(-r² / w).
    assert peaks[-1] == pytest.approx(0.01 / (0.01 + 4 * 0.01), rel=0.01)
    assert (peaks[0] - peaks[1]) / (peaks[1] - peaks[2]) == pytest.approx(4, rel=0.1)
    curves = stack.get(f"runs/{run['id']}/tasks/solve/units/0/curves/")["curves"]
    assert [(curve["name"], curve["against"], len(curve["y"])) for curve in curves] == [
        ("heat", "time", 100),
        ("iterations", "time", 100),
    ]
