"""Asks a unit's own environment which program and Python it has, and remembers the answer while it holds."""

import json
import os
import shutil
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from workers.local.environments.commands import Invocation
from workers.local.environments.steps import Steps
from workers.local.workspace.layout import Workspace
from workers.units import probing
from workers.units.folders import signature
from workers.units.probing import Facts
from workers.units.variables import UnitView

MOST_REMEMBERED = 100
_PYTHON_SETTINGS = ("PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYENV_VERSION")

Signatures = dict[str, tuple[int, ...] | None]  # None for a path that isn't there


class Probed(NamedTuple):
    program: str
    python: Facts | None
    variables: dict[str, str]
    watched: Signatures  # the answer holds until one of these paths changes

    def is_stale(self) -> bool:
        return self.watched != _signatures(list(self.watched))


class EnvironmentProbes:
    def __init__(self) -> None:
        self._answers: OrderedDict[str, Probed] = OrderedDict()
        self._locks: dict[str, threading.Lock] = {}  # so that slots which start together ask only once

    def ask(
        self, view: UnitView, invocation: Invocation, python: str, workspace: Workspace, steps: Steps
    ) -> Probed:
        """`python` is the one that the task names, if any."""
        python_path = None
        if python:
            python_path = find_program(python, invocation.env, workspace.start_folder(view.lease))
        key = _key(view, invocation, python, python_path, workspace)
        lock = self._locks.setdefault(key, threading.Lock())
        steps.wait_for(lock)
        try:
            probed = self._answers.get(key)
            if not probed or probed.is_stale():
                probed = _run_probe(invocation, python, python_path, workspace, steps)
                python_failed = python and not probed.python
                if not python_failed:
                    self._answers[key] = probed
            return probed
        finally:
            lock.release()
            while len(self._answers) > MOST_REMEMBERED:
                oldest, _ = self._answers.popitem(last=False)
                self._locks.pop(oldest, None)


def find_program(program: str, env: dict[str, str], cwd: str) -> str | None:
    """The file that a process with this environment and folder would run."""
    if "\0" in program:
        return None
    if "/" in program:
        path = os.path.join(cwd, program)
        return os.path.normpath(path) if os.path.isfile(path) else None
    folders = (os.path.join(cwd, folder) for folder in env.get("PATH", os.defpath).split(":"))
    return shutil.which(program, path=":".join(folders))


def shebang(path: str) -> str:
    """What follows a script's #!, or nothing for any other file."""
    with suppress(OSError), open(path, "rb") as file:
        if file.read(2) == b"#!":
            return file.readline(256).decode(errors="replace")
    return ""


def _key(
    view: UnitView, invocation: Invocation, python: str, python_path: str | None, workspace: Workspace
) -> str:
    """All that the answer rests on, other than the files that it watches."""
    lease = view.lease
    setup = lease.work.environment.setup
    this_task = [lease.run, lease.task, invocation.program]
    parts: list[object] = [python, python_path, [invocation.env.get(name) for name in _PYTHON_SETTINGS]]
    if container := invocation.surroundings.container:
        parts += [invocation.program, container.facts]
    if _is_pyenv_shim(python, python_path):
        parts += [entry for name, entry in workspace.source.items() if name.endswith(".python-version")]
    elif python_path and (shebang(python_path) or python_path.startswith(workspace.root)):
        parts += this_task  # what a script chooses to run can't be known from outside it
    import_folders = invocation.env.get("PYTHONPATH", "/").split(":")
    imports_from_the_snapshot = not all(map(os.path.isabs, import_folders))
    if setup or imports_from_the_snapshot:
        parts += [*this_task, view.env()]
    parts.append(invocation.env.get("SIMWEB_WORKING_TREES"))
    if "SIMWEB_PARAM_" in setup:
        parts.append(view.params)
    # With the slot's own folder taken out, all slots share an answer.
    return json.dumps(parts).replace(workspace.root, "")


def _is_pyenv_shim(python: str, path: str | None) -> bool:
    return path is not None and path.endswith(f"/shims/{python}") and "pyenv" in path


def _run_probe(
    invocation: Invocation, python: str, python_path: str | None, workspace: Workspace, steps: Steps
) -> Probed:
    command = [
        "/bin/sh",
        "-c",
        probing.VARIABLES_PROBE + probing.PROGRAM_PROBE,
        "probe",
        invocation.program,
        python,
        probing.PYTHON_PROBE,
    ]
    _, output = steps.step(invocation.wrap(command), invocation.env, probing.PROBE_SECONDS)
    answers = probing.read_answers(output)
    python_answer = probing.read_python(answers)

    watch = [python_path] if python_path else []
    if _is_pyenv_shim(python, python_path):
        watch.append(os.path.normpath(f"{python_path}/../../version"))
    if python_answer:
        watch += python_answer.watch
    # A container's paths aren't this host's, and the slot's are laid out anew for each unit.
    unwatched = "/" if invocation.surroundings.container else workspace.root
    return Probed(
        program=answers.get("program", ""),
        python=python_answer.facts if python_answer else None,
        variables=probing.search_variables(answers, workspace.root),
        watched=_signatures([path for path in watch if not path.startswith(unwatched)]),
    )


def _signatures(paths: list[str]) -> Signatures:
    signatures: Signatures = dict.fromkeys(paths)
    for path in paths:
        with suppress(OSError):
            signatures[path] = signature(os.stat(path))
    return signatures
