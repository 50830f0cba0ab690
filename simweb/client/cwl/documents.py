"""The CWL documents of a study.

Users' text is only ever a step's input, or in its task's JSON file. So CWL never takes it for an expression.
"""

import shlex

from runs.core.spec import TaskSpec
from simweb.client.cwl.launcher import ROW
from simweb.client.cwl.study import Study, Unit, in_cwl_units
from simweb.client.records import Document
from workers.protocol.orders import Lease, WorkingTree
from workers.units import variables, working_trees

VERSION = {"cwlVersion": "v1.2"}
# With no packages, variables or bytecode of the host's. The unit's own Python has them all.
PYTHON = ["python3", "-B", "-E", "-S"]
_RESOURCE_FIELDS = {"cpus": "coresMin", "memory": "ramMin", "scratch": "outdirMin"}


def workflow(study: Study, left_out: list[str]) -> Document:
    run = study.run
    inputs: Document = {f"param_{name}": "string" for name in study.params if name not in study.fixed}
    inputs |= {f"source_{source['name']}": "Directory" for source in run["sources"]}
    outputs = {}
    steps = {}
    for spec in study.specs.values():
        inputs |= {_data_input(spec, name): "string" for name in spec.work.data}
        record = _unit_type(study, spec, is_bound=False)
        inputs[f"units_{spec.id}"] = {"type": {"type": "array", "items": record} if spec.sweep else record}
        steps[f"run_{spec.id}"] = _step(study, spec)
        if spec.sweep:
            steps[f"gather_{spec.id}"] = _gathering_step(spec)
        outputs[f"outputs_{spec.id}"] = {"type": "Directory", "outputSource": f"{_last_step(spec)}/out"}
    doc = f"Run {run['id']}, exported from simweb."
    if left_out:
        doc += f" Left out: {', '.join(left_out)}."
    return VERSION | {
        "class": "Workflow",
        "label": run["name"],
        "doc": doc,
        "requirements": {"ScatterFeatureRequirement": {}},
        "inputs": inputs,
        "outputs": outputs,
        "steps": steps,
    }


def inputs(study: Study) -> Document:
    values: Document = {
        f"param_{name}": text for name, text in study.params.items() if name not in study.fixed
    }
    for source in study.run["sources"]:
        values[f"source_{source['name']}"] = {"class": "Directory", "path": f"sources/{source['name']}"}
    for spec in study.specs.values():
        values |= {_data_input(spec, name): path for name, path in spec.work.data.items()}
        units = [_unit(spec, index, unit) for index, unit in enumerate(study.units[spec.id])]
        values[f"units_{spec.id}"] = units if spec.sweep else units[0]
    return values


def tool(study: Study, spec: TaskSpec) -> Document:
    """Runs one unit."""
    own: Document = {
        "tools": _tools(),
        "task": _bound("File", "task") | {"default": {"class": "File", "location": f"{spec.id}.json"}},
        "unit": {"type": _unit_type(study, spec, is_bound=True), "inputBinding": {"position": 2}},
    }
    own |= {f"param_{name}": _bound("string", f"param.{name}") for name in study.open_params(spec)}
    own |= {f"data_{name}": _bound("string", f"data.{name}") for name in spec.work.data}
    for source in study.run["sources"]:
        own[f"source_{source['name']}"] = _bound("Directory", f"source.{source['name']}")
    for name, given in spec.inputs.items():
        own[f"input_{name}"] = _bound("Directory", f"input.{name}")
        if study.specs[given.task].sweep:
            own[f"rows_{name}"] = _bound("File", f"rows.{name}")
    own |= {f"after_{name}": "File" for name in _waited_for(spec)}

    figures = in_cwl_units(study.units[spec.id][0].resources)
    figures |= {key: f"$(inputs.unit.{key})" for key in _varying_resources(spec)}
    requirements = {
        "ResourceRequirement": {
            field: figures[key] for key, field in _RESOURCE_FIELDS.items() if key in figures
        },
        "NetworkAccess": {"networkAccess": True},
        "WorkReuse": {"enableReuse": spec.cache},
    }
    if "time" in figures:
        requirements["ToolTimeLimit"] = {"timelimit": figures["time"]}
    return VERSION | {
        "class": "CommandLineTool",
        "label": spec.id,
        "doc": spec.work.shell or spec.work.call or shlex.join(spec.work.run or []),
        "requirements": requirements,
        "baseCommand": PYTHON,
        "arguments": [*_launcher("unit"), {"position": 2, "valueFrom": f"cpus={figures['cpus']}"}],
        "inputs": own,
        "outputs": _outputs(spec.id),
    }


def gathering_tool() -> Document:
    def each(kind: str, key: str) -> Document:
        items = {"type": "array", "items": kind, "inputBinding": _binding(key)}
        return {"type": items, "inputBinding": {"position": 2}}

    return VERSION | {
        "class": "CommandLineTool",
        "doc": "Puts each unit's outputs under its index, beside units.csv.",
        "baseCommand": PYTHON,
        "arguments": _launcher("gather"),
        "inputs": {
            "tools": _tools(),
            "task": _bound("string", "name"),
            "units": each("Directory", "unit"),
            "rows": each("File", "row"),
        },
        "outputs": _outputs("$(inputs.task)"),
    }


def task_file(study: Study, spec: TaskSpec) -> Document:
    """What `launcher.py` reads."""
    run = study.run
    work = spec.work
    given = spec.given(study.params)
    command: Document = {"run": work.run}
    if work.shell is not None:
        command = {"shell": [*variables.BASH, work.shell, spec.id]}
    elif work.call:
        command = {"call": work.call}
    names = [source["name"] for source in run["sources"]]
    return {
        "id": spec.id,
        **command,
        "before": variables.after_setup(work.environment.setup, []),
        "directory": run["directory"],
        "templates": work.templates,
        "outputs": work.outputs,
        "env": work.env,
        "params": list(given | study.units[spec.id][0].point),
        "run_params": list(given),
        "fixed": {name: text for name, text in given.items() if name in study.fixed},
        "sources": {name: f"sources/{name}" if position else "work" for position, name in enumerate(names)},
        "inputs": {
            name: {"takes": _takes(study, spec, one.task), "folder": one.folder}
            for name, one in spec.inputs.items()
        },
        "variables": _constant_variables(study, spec),
        "thread_variables": variables.THREAD_VARIABLES,
        "provenance": {"run": run["id"], "name": run["name"], "group": run["group"]},
    }


def _constant_variables(study: Study, spec: TaskSpec) -> dict[str, str]:
    run = study.run
    trees = {
        source["name"]: WorkingTree(
            **{key: source[key] for key in WorkingTree.model_fields if source.get(key)}
        )
        for source in run["sources"]
    }
    sources = dict.fromkeys(trees, "")
    lease = Lease(
        id="", run=run["id"], task=spec.id, work=spec.work, sources=sources, working_trees=trees, units=[]
    )
    found = variables.share_variables(lease) | variables.UNPINNED | working_trees.version_variables(lease, "")
    return found | {"SIMWEB_RUN": str(run["id"]), "SIMWEB_TASK": spec.id, "SIMWEB_ATTEMPT": "0"}


def _takes(study: Study, spec: TaskSpec, other: str) -> str:
    """How much of the other task's outputs each unit gets."""
    if not study.specs[other].sweep:
        return "unit"
    if other != spec.stems_from:
        return "sweep"
    return "group" if spec.gathers else "twin"


def _step(study: Study, spec: TaskSpec) -> Document:
    given = {"unit": f"units_{spec.id}"}
    given |= {f"param_{name}": f"param_{name}" for name in study.open_params(spec)}
    given |= {f"data_{name}": _data_input(spec, name) for name in spec.work.data}
    given |= {f"source_{source['name']}": f"source_{source['name']}" for source in study.run["sources"]}
    for name, one in spec.inputs.items():
        other = study.specs[one.task]
        given[f"input_{name}"] = f"{_last_step(other)}/out"
        if other.sweep:
            given[f"rows_{name}"] = f"{_last_step(other)}/row"
    given |= {f"after_{name}": f"{_last_step(study.specs[name])}/row" for name in _waited_for(spec)}
    step = {"run": f"steps/{spec.id}.cwl", "in": given, "out": ["out", "row"]}
    if spec.sweep:
        step["scatter"] = "unit"
    return step


def _gathering_step(spec: TaskSpec) -> Document:
    given = {"task": {"default": spec.id}, "units": f"run_{spec.id}/out", "rows": f"run_{spec.id}/row"}
    return {"run": "tools/gather.cwl", "in": given, "out": ["out", "row"]}


def _last_step(spec: TaskSpec) -> str:
    return f"gather_{spec.id}" if spec.sweep else f"run_{spec.id}"


def _waited_for(spec: TaskSpec) -> list[str]:
    """CWL orders steps only by their data, so these hand on a file that nothing reads."""
    read = {given.task for given in spec.inputs.values()}
    return [name for name in spec.depends_on if name not in read]


def _data_input(spec: TaskSpec, name: str) -> str:
    return f"data_{name}-of-{spec.id}"


def _varying_resources(spec: TaskSpec) -> list[str]:
    return [key for key in (*_RESOURCE_FIELDS, "time") if key in spec.unit_resources]


def _unit(spec: TaskSpec, index: int, unit: Unit) -> Document:
    record: Document = {"index": index, "replicate": unit.replicate, "unit_seed": unit.seed}
    record |= {f"param_{name}": text for name, text in unit.point.items()}
    if spec.stems_from:
        record["members"] = unit.members
    figures = in_cwl_units(unit.resources)
    return record | {key: figures[key] for key in _varying_resources(spec)}


def _unit_type(study: Study, spec: TaskSpec, is_bound: bool) -> Document:
    fields = {name: _bound("int", name) for name in ("index", "replicate", "unit_seed")}
    fields |= {f"param_{name}": _bound("string", f"point.{name}") for name in study.units[spec.id][0].point}
    if spec.stems_from:
        fields["members"] = {"type": "int[]", "inputBinding": _binding("members") | {"itemSeparator": ","}}
    fields |= {key: {"type": "double" if key == "cpus" else "long"} for key in _varying_resources(spec)}
    if not is_bound:
        fields = {name: field["type"] for name, field in fields.items()}
    return {"type": "record", "fields": fields}


def _binding(key: str) -> Document:
    return {"position": 2, "prefix": f"{key}=", "separate": False}


def _bound(kind: str, key: str) -> Document:
    return {"type": kind, "inputBinding": _binding(key)}


def _tools() -> Document:
    return {"type": "Directory", "default": {"class": "Directory", "location": "../tools"}}


def _launcher(verb: str) -> list[Document]:
    return [
        {"position": 0, "valueFrom": "$(inputs.tools.path)/launcher.py"},
        {"position": 1, "valueFrom": verb},
    ]


def _outputs(folder: str) -> Document:
    return {
        "out": {"type": "Directory", "outputBinding": {"glob": folder}},
        "row": {"type": "File", "outputBinding": {"glob": ROW}},
    }
