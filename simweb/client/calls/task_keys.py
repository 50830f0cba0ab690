"""Which of a workflow's task keys `map` and `executor` take."""

from collections.abc import Mapping
from typing import Any

from runs.core.wording import suggestion
from runs.core.workflow import schema
from simweb.client.errors import Invalid

_NOT_FOR_CALLS = {
    **dict.fromkeys((*schema.COMMANDS, "settings", "from_run"), "the function is the task's command"),
    **dict.fromkeys(("inputs", "after"), "the run has no other task"),
    "id": "the task is always named call; `name` names the run",
    "sweep": "the points are the sweep",
    "reuse_process": "`chunksize` makes calls share a process",
}


def checked(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are given a value. The server checks the values."""
    for key in keys:
        if key in _NOT_FOR_CALLS:
            raise Invalid(f'Calls take no "{key}": {_NOT_FOR_CALLS[key]}.')
        if key not in schema.TASK:
            known = ["name", "group", "project", "priority", "sources", *schema.TASK]
            raise Invalid(f'"{key}" is not an option or a task key{suggestion(key, known)}')
    if keys.get("keep") == "host":
        raise Invalid('Calls take no keep="host": their results must come back.')
    return {key: value for key, value in keys.items() if value is not None and value != {}}
