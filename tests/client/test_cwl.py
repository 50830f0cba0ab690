"""What an export to CWL makes of each key of a workflow. tests/e2e/test_cwl.py runs exports."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from runs.core import workflow
from runs.core.workflow import schema
from simweb.client.cwl import keys
from simweb.client.cwl.export import export
from simweb.client.errors import Invalid, Refused
from tests.stack import ROOT

RUN = {
    "id": 7,
    "name": "study",
    "group": None,
    "bisection": None,
    "directory": "",
    "sources": [],
    "tasks": [],
}


def exported(text, folder, **context):
    parsed = workflow.parse(text, file="w.yaml", context=workflow.Context(**context))
    resolved = parsed.model_dump(include={"params", "seed", "tasks"})
    client = SimpleNamespace(workflow=lambda run: {"file": "w.yaml", "text": text, "resolved": resolved})
    return export(client, RUN, folder)


def all_keys():
    found = {*schema.WORKFLOW, *schema.TASK}
    return found | {f"{section}.{key}" for section, own in keys.SECTIONS.items() for key in own}


def test_each_key_is_translated_left_out_or_refused_and_only_one_of_them():
    assert sorted([*keys.TRANSLATED, *keys.LEFT_OUT, *keys.REFUSED]) == sorted(all_keys())


def test_the_manual_names_each_key_that_is_not_translated():
    named = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/cwl.md").read_text()))
    assert keys.LEFT_OUT | keys.REFUSED.keys() <= named


@pytest.mark.parametrize("key", [*keys.REFUSED, "of_a_later_release", "sweep.of_a_later_release"])
def test_a_refused_key_is_named_with_its_line(key):
    section, _, name = key.rpartition(".")
    written = f"{section}: {{{name}: x}}" if section else f"{name}: x"
    review = keys.review(keys.read(f"x-a: &a\n  {written}\ntasks:\n- id: a\n  <<: *a"), [])
    assert review.refused == [(key, 2)]


def test_a_refusal_names_every_cause_and_writes_nothing(tmp_path):
    task = "- id: a\n  run: x\n  requires: {gpu: true}\n  secrets: [KEY]\n  resume_on_timeout: 0"
    text = f"repeat: {{max: 2}}\ntasks:\n{task}"
    with pytest.raises(Refused, match=r'w\.yaml:1: "repeat": CWL 1\.2 has no loops') as raised:
        exported(text, tmp_path / "out")
    named = [error["message"].split('"')[1] for error in raised.value.errors]
    assert named == ["repeat", "resources.gpus", "secrets"]
    assert not list(tmp_path.iterdir())


def test_too_large_a_sweep_and_a_folder_in_use_are_refused(tmp_path):
    with pytest.raises(Refused, match="5,001 units, over the limit of 5,000"):
        exported("tasks: [{id: a, run: x, sweep: {count: 5001}}]", tmp_path / "out")
    assert not list(tmp_path.iterdir())
    (tmp_path / "mine").touch()
    with pytest.raises(Invalid, match="not an empty folder"):
        exported("tasks: [{id: a, run: x}]", tmp_path)


def test_resources_are_translated_and_a_parameter_that_others_follow_is_no_input(tmp_path):
    text = """
        params: {n: 4, xs: [1, 2], free: 1e3}
        derive: {dt: 1 / n}
        tasks:
        - id: a
          run: x {{ dt }} {{ free }} {{ x }}
          sweep: {grid: {x: "{{ xs }}"}}
          resources: {cpus: 0.5, memory: 1GB, scratch: 2GiB, time: "{{ x }}m"}
          retries: 2
    """
    written = exported(text, tmp_path)
    assert written["left_out"] == ["retries"] and "dt, n, xs" in written["notes"][1]
    inputs = (tmp_path / "inputs.yml").read_text()
    assert 'param_free: "1e3"' in inputs and list(yaml.safe_load(inputs)) == ["param_free", "units_a"]
    assert [unit["time"] for unit in yaml.safe_load(inputs)["units_a"]] == [60, 120]
    needs = yaml.safe_load((tmp_path / "steps/a.cwl").read_text())["requirements"]
    assert needs["ResourceRequirement"] == {"coresMin": 0.5, "ramMin": 954, "outdirMin": 2048}
    assert needs["ToolTimeLimit"] == {"timelimit": "$(inputs.unit.time)"}


def test_a_parameter_that_was_filled_in_at_submission_is_no_input(tmp_path):
    """To edit it would change nothing, or only a part of what it stood for."""
    text = """
        params: {start: 1, deck: a.in, free: 2}
        seed: "{{ start }}"
        tasks: [{id: a, run: "x {{ deck }} {{ free }}", templates: ["{{ deck }}"]}]
    """
    written = exported(text, tmp_path, files=None)
    assert "deck, start" in written["notes"][0]
    assert list(yaml.safe_load((tmp_path / "inputs.yml").read_text())) == ["param_free", "units_a"]


def test_the_launcher_needs_no_package(tmp_path):
    exported("""tasks: [{id: a, shell: 'echo $SIMWEB_UNIT_SEED > $SIMWEB_OUT/seed'}]""", tmp_path)
    words = ["unit", "task=steps/a.json", "index=0", "replicate=0", "unit_seed=5", "cpus=1"]
    subprocess.run([sys.executable, "-BES", "tools/launcher.py", *words], cwd=tmp_path, check=True)
    assert (tmp_path / "a/seed").read_text() == "5\n"
