"""What becomes of each key of a workflow. One that is in none of these tables is refused."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runs.core import yaml_tree
from runs.core.spec import TaskSpec
from runs.core.workflow import schema
from runs.core.yaml_tree import Node

# The keys whose own keys are looked at one by one.
SECTIONS = {
    "environment": schema.ENVIRONMENT,
    "sweep": schema.SWEEP,
    "resources": schema.RESOURCES,
    "cache": schema.CACHE,
}
TRANSLATED = {
    *("name", "params", "derive", "seed", "include", "tasks"),
    *("id", "run", "shell", "call", "inputs", "after", "templates", "outputs", "data", "env"),
    *("environment", "environment.setup", "cache", "cache.params"),
    *("resources", "resources.cpus", "resources.memory", "resources.scratch", "resources.time"),
    "resources.profile",
    *("sweep", "sweep.grid", "sweep.zip", "sweep.table", "sweep.sample", "sweep.count"),
    *("sweep.each", "sweep.by", "sweep.columns", "sweep.sheet", "sweep.header_row", "sweep.last_row"),
    *("sweep.separator", "sweep.decimal", "sweep.encoding"),
}
# These say where, when or how often units run, or how runs compare, and not what a unit computes.
LEFT_OUT = {
    *("tolerances", "reserve", "split", "requires", "keep", "max_parallel", "preemptible", "grace"),
    *("retries", "restartable", "on_failure", "cache.files", "resources.idle_time"),
}
_NO_EXPRESSIONS = "simweb's expressions are not translated"
_NO_BUILDS = "a CWL runner builds no environment; activate one in `environment.setup`"
_NO_GPUS = "CWL 1.2 has no way to ask for a GPU"
_NO_STOPPING = "CWL can't stop a step by its live values"
_NO_PLUGINS = "a plugin's task type needs simweb"
REFUSED = {
    "repeat": "CWL 1.2 has no loops",
    "when": _NO_EXPRESSIONS,
    "stop_when": _NO_STOPPING,
    "on_stop": _NO_STOPPING,
    "type": _NO_PLUGINS,
    "settings": _NO_PLUGINS,
    "from_run": "an export holds no other run's results",
    "results": "taking them needs simweb's readers; have the task write summary.json",
    "secrets": "CWL 1.2 has no secrets, and an export must hold none",
    "tolerate": "a CWL step fails as soon as one of its units does",
    "resume_on_timeout": "CWL has no checkpoints",
    "reuse_process": "each unit of a CWL step is a process of its own",
    "cluster_options": "CWL has no arguments for a batch scheduler",
    "environment.python": _NO_BUILDS,
    "environment.conda": _NO_BUILDS,
    "environment.image": "the steps' launcher needs a Python, which an image need not hold",
    "sweep.from": "its points are known only once that task has run",
    "resources.gpus": _NO_GPUS,
    "resources.vram": _NO_GPUS,
    "resources.nodes": "CWL 1.2 runs a step on one node",
    "resources.licences": "CWL has no licence pools",
}
# With one of these values, a key asks for nothing.
_NEUTRAL = {
    "tolerate": ("0", "0%"),
    "resume_on_timeout": ("0",),
    "reuse_process": ("false", "False"),
    "resources.gpus": ("0",),
    "resources.nodes": ("1",),
}


class Use(NamedTuple):
    key: str
    line: int | None

    @property
    def reason(self) -> str:
        return REFUSED.get(self.key, "this release doesn't translate it")


class Review(NamedTuple):
    refused: list[Use]
    left_out: list[str]


def review(workflow: Node, specs: Sequence[TaskSpec]) -> Review:
    uses = list(_written(workflow))
    for task in tasks_of(workflow):
        uses += _written(task)
    written = {use.key for use in uses}
    uses += [use for spec in specs for use in _resolved(spec) if use.key not in written]
    refused = [use for use in uses if use.key not in TRANSLATED | LEFT_OUT]
    left_out = sorted({use.key for use in uses} & LEFT_OUT)
    return Review(sorted(set(refused), key=lambda use: (use.line or 0, use.key)), left_out)


def read(text: str) -> Node:
    return yaml_tree.compose(text, max_bytes=max(len(text.encode()), yaml_tree.MAX_BYTES))[0]


def keys_of(node: Node | None) -> dict[str, Node]:
    if node and isinstance(node.value, dict):
        return node.value
    return {}


def tasks_of(workflow: Node) -> list[Node]:
    tasks = keys_of(workflow)["tasks"].value
    assert isinstance(tasks, list)
    return tasks


def _written(node: Node, section: str = "") -> Iterator[Use]:
    for name, child in keys_of(node).items():
        key = section + name
        is_ignored = key.startswith("x-") or key == "$schema"
        is_empty = child.is_null or not child.value
        if is_ignored or is_empty or child.value in _NEUTRAL.get(key, ()):
            continue
        yield Use(key, child.key_line)
        if key in SECTIONS:
            yield from _written(child, f"{key}.")


def _resolved(spec: TaskSpec) -> Iterator[Use]:
    """A profile, a project or `requires.gpu` can ask for resources that the file doesn't name."""
    asked = spec.resources
    wanted = {
        "gpus": asked.gpus,
        "nodes": asked.nodes > 1,
        "licences": spec.names_licences,
        "idle_time": asked.idle_time,
    }
    for name, is_wanted in wanted.items():
        if is_wanted:
            yield Use(f"resources.{name}", spec.line)
