"""Writes a run's folder of CWL: workflow.cwl, inputs.yml, steps/, tools/ and sources/."""

import importlib
import json
import math
import shutil
import tempfile
from pathlib import Path

import yaml

from runs.core import problems
from runs.core.spec import Table, TaskSpec
from simweb.client import checkout
from simweb.client.cwl import documents, keys, launcher
from simweb.client.cwl.study import Study, fixed_params, units_of
from simweb.client.errors import Refused
from simweb.client.interface import RunClient
from simweb.client.records import Document, Run
from workers.units.call_request import HARNESS

# All that the launcher imports beyond the standard library. Copies, so it reads and fills as simweb does.
LAUNCHER_MODULES = (
    "runs.core.csv_writer",
    "runs.core.loose_json",
    "runs.core.notes",
    "runs.core.summaries",
    "runs.core.summary_warnings",
    "runs.core.wording",
    "simweb_formats.decoding",
    "simweb_formats.numbers",
    "workers.protocol.placeholders",
    "workers.protocol.structured",
    "workers.units.folders",
)
INPUTS_HEADING = """\
# The values of run {run}. Parameters are text, so keep their quotes.
# Each unit has its number, seed and point. `members` are the units of the task that it starts from.
"""


def export(client: RunClient, run: Run, folder: Path) -> Document:
    """The files appear only once all of them have been written."""
    checkout.require_empty(folder)
    if run["bisection"] is not None:
        raise Refused(f"Run {run['id']} is a bisection's trial, which runs only a part of its workflow.")
    submitted = client.workflow(run)
    resolved = submitted["resolved"]
    specs = [TaskSpec.model_validate(task) for task in resolved["tasks"]]
    written = keys.read(submitted["text"])
    review = keys.review(written, specs)
    if review.refused:
        raise _refusal(run, submitted["file"], review.refused)

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".simweb-", dir=folder.parent) as scratch:
        draft = Path(scratch)
        for source in run["sources"]:
            checkout.checkout(client.transport, run, draft / "sources" / source["name"], source["name"])

        def read(table: Table) -> bytes:
            return (draft / "sources" / run["sources"][0]["name"] / table.path).read_bytes()

        params = resolved["params"]
        try:
            units = units_of(specs, params, resolved["seed"], read)
        except problems.Invalid as error:
            raise Refused(f"Run {run['id']} can't be written as CWL: {error}.") from None
        study = Study(run, {spec.id: spec for spec in specs}, units, params, fixed_params(written, params))
        _write_documents(draft, study, review.left_out)
        _write_tools(draft / "tools")
        folder.mkdir(exist_ok=True)
        for child in draft.iterdir():
            shutil.move(child, folder / child.name)
    return {
        "run": run["id"],
        "workflow": str(folder / "workflow.cwl"),
        "inputs": str(folder / "inputs.yml"),
        "left_out": review.left_out,
        "notes": _notes(study, review.left_out),
    }


def _refusal(run: Run, file: str, uses: list[keys.Use]) -> Refused:
    errors = [{"message": f'"{use.key}": {use.reason}', "file": file, "line": use.line} for use in uses]
    lines = [f"{file}:{error['line']}: {error['message']}" for error in errors]
    return Refused("\n".join([f"Run {run['id']} can't be written as CWL.", *lines]), errors)


def _notes(study: Study, left_out: list[str]) -> list[str]:
    notes = []
    if left_out:
        notes.append(f"Left out, as they don't say what a unit computes: {', '.join(left_out)}.")
    if study.fixed:
        names = ", ".join(sorted(study.fixed))
        notes.append(f"Not in inputs.yml, as they are derived or other values follow from them: {names}.")
    if reused := [task["id"] for task in study.run["tasks"] if task["reused_from"]]:
        notes.append(
            f"The run took results of {', '.join(reused)} from others. The export computes them anew."
        )
    if any(source.get("projects") for source in study.run["sources"]):
        notes.append(
            "Its sources hold a Python project. A step that imports it needs it installed from sources/."
        )
    return notes


def _write_documents(folder: Path, study: Study, left_out: list[str]) -> None:
    heading = INPUTS_HEADING.format(run=study.run["id"])
    files = {
        "workflow.cwl": _as_yaml(documents.workflow(study, left_out)),
        "inputs.yml": heading + _as_yaml(documents.inputs(study)),
        "tools/gather.cwl": _as_yaml(documents.gathering_tool()),
    }
    for spec in study.specs.values():
        files[f"steps/{spec.id}.cwl"] = _as_yaml(documents.tool(study, spec))
        files[f"steps/{spec.id}.json"] = json.dumps(documents.task_file(study, spec), indent=1) + "\n"
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")


def _write_tools(folder: Path) -> None:
    shutil.copyfile(launcher.__file__, folder / "launcher.py")
    harness = folder / launcher.HARNESS.relative_to(Path(launcher.__file__).parent)
    harness.parent.mkdir()
    shutil.copyfile(HARNESS, harness)
    for name in LAUNCHER_MODULES:
        copy = folder / f"{name.replace('.', '/')}.py"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(str(importlib.import_module(name).__file__), copy)


class _Dumper(yaml.SafeDumper):
    """CWL is YAML 1.2, where `1e3` is a number. PyYAML writes 1.1, and would leave it bare."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        starts_with_a_letter = data[:1].isalpha()
        style = None if starts_with_a_letter and data.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def _as_yaml(document: Document) -> str:
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=math.inf
    )
