"""Asks a child process which task types are installed."""

import json
import logging
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points

from workers.protocol.capabilities import TaskType

log = logging.getLogger(__name__)

GROUP = "simweb.task_types"
MARK = "simweb-task-type:"
TIMEOUT_SECONDS = 120


def discover(environ: Mapping[str, str]) -> dict[str, TaskType]:
    """A plugin that can't be loaded is left out, with a warning, and takes no other with it."""
    children = {
        name: subprocess.Popen(
            [sys.executable, "-P", "-m", "workers.plugins.child", name],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for name in sorted(entry_points(group=GROUP).names)
    }
    found = {}
    for name, child in children.items():
        try:
            output = child.communicate(timeout=TIMEOUT_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
            output = f"it took over {TIMEOUT_SECONDS} s to load"
        if MARK in output:
            found[name] = TaskType.model_validate(json.loads(output.rpartition(MARK)[2].partition("\n")[0]))
        else:
            log.warning(
                "Leaving out the task type %s, which can't be loaded:\n%s", name, output[-2000:].rstrip()
            )
    return found
