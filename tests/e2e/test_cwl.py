"""Exported workflows under cwltool, the reference runner, held against the runs that they came from."""

import shutil
import subprocess

import pytest

import simweb
from tests.client.repositories import write
from tests.stack import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
CWLTOOL = ".tools-cwl/bin/cwltool"

ODD = """
params:
  text: " $(inputs.x) ${y} \\\\ 'é' {{ not_filled }} "
  empty: ""
  path: 1e3
  mesh: {nx: 64, class: File}
  n: 4
  rates: [0.1, 1e-3]
derive: {dt: 1 / n, scaled: rate * n}
seed: 7
environment: {setup: export FROM_SETUP=yes}
tasks:
  - id: first-step
    data: {table: ITS_PATH}
    env: {CHOSEN: "{{ mesh.nx }} {{ dt }}"}
    shell: |
      mkdir -p deep "$SIMWEB_OUT/part"
      ours='SIMWEB_(PARAM|INDEX|REPL|UNIT|TASK|RUN|ATT|DATA)|OMP_NUM|CHOSEN|FROM_SETUP'
      env | grep -E "^($ours)" | LC_ALL=C sort > deep/env.txt
      cat "$SIMWEB_DATA_table" "$SIMWEB_SOURCE_extra/other.txt" > "$SIMWEB_OUT/part/a b.txt"
      echo changed > deck.txt
    outputs: ["**/*.txt"]
    retries: 1
  - id: solve
    inputs: {part: first-step.part}
    sweep: {table: points.csv, grid: {rate: "{{ rates }}"}, count: 2}
    templates: [deck.txt]
    resources: {cpus: "{{ cores }}", memory: 200MB, time: "{{ cores }}h"}
    run: [bash, solve.sh, "{{ inputs.part }}", "{{ out }}", "{{ text }}", "{{ empty }}"]
  - id: twin
    inputs: {state: solve.state}
    sweep: {each: solve, zip: {k: [a]}}
    call: model.py:twin
  - id: group
    inputs: {members: solve.state}
    sweep: {each: solve, by: [rate], count: 2}
    shell: cp -r "$SIMWEB_INPUT_members" "$SIMWEB_OUT"
  - id: last
    after: [group]
    inputs: {all: twin}
    cache: {params: [n]}
    shell: cp -r "$SIMWEB_INPUT_all" "$SIMWEB_OUT"; env | grep ^SIMWEB_PARAM > "$SIMWEB_OUT/params"
"""
SOLVE = """
mkdir "$2/state"
cat deck.txt "$1/a b.txt" > "$2/state/deck"
printf '[%s]' "$3" "$4" "$OMP_NUM_THREADS" > "$2/arguments"
echo "{'e': 1.5D-3, 'a': {'b.c': [$SIMWEB_INDEX]},}" > "$2/summary.json"
"""
MODEL = """
def twin(state, rate: float, scaled, k, unit_seed):
    return {"deck": (state / "deck").read_text(), "values": [rate, scaled, k, unit_seed]}
"""


@pytest.fixture(scope="module")
def cwltool():
    subprocess.run(["make", "--silent", CWLTOOL], cwd=ROOT, check=True)

    def run(*arguments):
        ended = subprocess.run([ROOT / CWLTOOL, *arguments], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr[-5000:]
        return ended.stdout + ended.stderr

    return run


@pytest.fixture
def client(stack):
    with simweb.Client(stack.url, stack.token) as connected:
        yield connected


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def exported_and_run(stack, client, cwltool, run, folder):
    """Its outputs under cwltool, which must be those of the run, byte for byte."""
    stack.cli("export", run["id"], folder / "written", "--cwl", check=True)
    study = (folder / "written").rename(folder / "moved")
    validation = cwltool("--validate", study / "workflow.cwl")
    assert "is valid CWL" in validation and "WARNING" not in validation
    cwltool("--outdir", folder / "cwl", study / "workflow.cwl", study / "inputs.yml")
    for task in run["tasks"]:
        client.download(run, task["id"], folder / "simweb" / task["id"])
    assert files_in(folder / "cwl") == files_in(folder / "simweb")
    return files_in(folder / "cwl")


@pytest.mark.parametrize(
    ("example", "output"), [("oscillator", "merge/period.svg"), ("ngspice", "simulate/5/response.txt")]
)
def test_cwltool_runs_an_example_to_the_same_outputs(stack, client, cwltool, tmp_path, example, output):
    code = shutil.copytree(ROOT / "examples" / example, tmp_path / "code")
    run = client.wait(client.submit(code / "workflow.yaml"), check=True)
    assert exported_and_run(stack, client, cwltool, run, tmp_path)[output]


def test_stages_templates_and_odd_text_give_the_same_outputs(stack, client, cwltool, tmp_path):
    files = {
        "table": "data\n",
        "extra/other.txt": "other\n",
        "code/study/workflow.yaml": ODD.replace("ITS_PATH", str(tmp_path / "table")),
        "code/study/points.csv": "cores;label\n1;no\n2;007\n",
        "code/study/deck.txt": "{{ label }} {{ rate }} {{ scaled }} {{ unit_seed }} {{ path }} $(x)\r\n",
        "code/study/solve.sh": SOLVE,
        "code/study/model.py": MODEL,
    }
    write(tmp_path, files)
    sources = {"source": tmp_path / "code", "extra": tmp_path / "extra"}
    run = client.wait(client.submit(tmp_path / "code/study/workflow.yaml", sources=sources), check=True)
    outputs = exported_and_run(stack, client, cwltool, run, tmp_path)
    assert b"summary.e" in outputs["group/3/members/units.csv"]
