"""`from_run`: a task that stands for a task of an earlier run."""

from runs.core.spec import FromRun, Sweep
from runs.core.wording import listed
from runs.core.workflow import schema
from runs.core.workflow.context import EarlierTask
from runs.core.workflow.reader import Reader
from runs.core.yaml_tree import Node


def read_from_run(reader: Reader, keys: dict[str, Node], task_id: str) -> EarlierTask:
    node = keys["from_run"]
    if others := [f'"{key}"' for key in keys if key not in ("id", "from_run")]:
        reader.refuse(
            node.key_line, f'a task with "from_run" computes nothing, so it takes no {listed(others)}'
        )
    given = reader.keys(node, "from_run", schema.FROM_RUN) if isinstance(node.value, dict) else {"run": node}
    task = reader.value(given.get("task"), "from_run.task", str, task_id)
    unknown = EarlierTask(FromRun(run=0, task=task))
    if "run" not in given or given["run"].is_null:
        reader.refuse(node.key_line, 'from_run needs a run: its number, or "@NAME" in quotes')
        return unknown
    find = reader.context.earlier_task
    if not find:
        return unknown
    return reader.value(given["run"], "from_run", lambda run: find(run.strip(), task), unknown)


def sweep_of(earlier: EarlierTask) -> Sweep | None:
    """It has no parts, since the points are the earlier task's."""
    return Sweep() if earlier.is_swept else None
