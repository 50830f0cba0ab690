"""Turns a unit's work into the process that does it, inside the environment that its task asks for."""

import dataclasses
import json
import os
import shutil
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workers.launcher import Services
from workers.local.environments import warm_calls
from workers.local.environments.conda import CondaEnvironments
from workers.local.environments.containers import Container, Containers
from workers.local.environments.python import PythonEnvironments
from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.plugins.discovery import discover
from workers.protocol import pickled_calls
from workers.units import working_trees
from workers.units.call_request import CALL_SERVER, HARNESS, PYTHONS, call_request
from workers.units.containers.apptainer import ENTRY
from workers.units.variables import (
    PINNING_VARIABLES,
    UNPINNED,
    CannotRun,
    UnitView,
    after_setup,
    share_variables,
)


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What is the same for all of a lease's units."""

    inherited: dict[str, str]  # the worker's variables
    given: dict[str, str]  # those that simweb adds
    first: dict[str, str]  # what goes before all else in a search path
    setup: str
    python: str  # for a `call`, or the calls of `map` and `executor`
    container: Container | None
    conda_packages: dict[str, str]  # of `environment.conda`


@dataclasses.dataclass(slots=True)
class Invocation:
    """How to start one unit's process."""

    argv: list[str]
    env: dict[str, str]
    program: str  # the task's own executable, as written
    wrap: Callable[[list[str]], list[str]]  # gives any command the same surroundings
    surroundings: Surroundings
    plugin: dict[str, str] | None = None
    cleanup: list[str] | None = None
    warm: str = ""  # units with the same key may be forks of one process
    spans_runs: str = ""  # if those units may be of several runs: a key that is the same in every slot
    request: bytes = b""


class Commands:
    def __init__(self, services: Services, folder: Path, account: Account | None, runtime: str) -> None:
        self._environ = _inherited(services.environ) | (account.variables if account else {})
        self._environments = PythonEnvironments(folder / "environments", account)
        self._conda = CondaEnvironments(folder / "conda", account, services.environ)
        self._runs_as_another = bool(account)
        self._is_recording = services.settings.recording
        self._task_types = discover(services.environ)
        # A copy, which another user or a container can read, and which an upgrade leaves alone.
        self._harness = folder / "harness" / "simweb_harness.py"
        self._harness_path = str(self._harness)
        self._import_hook = folder / working_trees.IMPORT_HOOK_NAME
        self._call_server = folder / "calls" / CALL_SERVER.name
        self._entry = self._harness.with_name(ENTRY.name)
        self._containers = Containers(runtime, services, folder / "images", self._entry.parent, account)
        self._tools = {
            self._call_server: CALL_SERVER.read_bytes(),
            self._call_server.with_name(HARNESS.name): HARNESS.read_bytes(),
            self._entry: ENTRY.read_bytes(),
            self._harness: HARNESS.read_bytes(),
            self._import_hook: working_trees.IMPORT_HOOK.read_bytes(),
        }
        self._copying = threading.Lock()

    def offers(self) -> dict[str, Any]:
        return {
            "task_types": self._task_types,
            "builds_python": bool(self._environments.uv),
            "builds_conda": bool(self._conda.program),
            "builds_images": bool(self._containers.images.builder),
            "restores_working_trees": True,
            "takes_results": True,
            "masks_secrets": True,
            "watches_results": True,
        }

    def tidy(self, short_of_space: bool) -> None:
        """Only while no unit runs, since any of them could be using what it removes."""
        self._environments.builds.tidy(short_of_space)
        self._conda.builds.tidy(short_of_space)
        self._containers.images.builds.tidy(short_of_space)

    def invocation(
        self, view: UnitView, workspace: Workspace, steps: Steps, previous: Invocation | None
    ) -> Invocation:
        """`previous` is the invocation of the lease's last unit."""
        lease = view.lease
        work = lease.work
        around = previous.surroundings if previous else self._surround(view, workspace, steps)
        variables = view.variables()
        chosen = view.env()
        own = {**around.given, "PWD": workspace.start_folder(lease), **variables, **chosen}
        own |= view.secrets
        for name, paths in around.first.items():
            rest = own.get(name, around.inherited.get(name, os.defpath if name == "PATH" else ""))
            own[name] = f"{paths}:{rest}" if rest else paths

        def wrap(command: list[str]) -> list[str]:
            if around.container:
                command = around.container.wrap(command, view, workspace, own)
            return after_setup(around.setup, command)

        if work.call is None and work.type is None:
            command = view.command()
            if not command or not command[0]:
                raise CannotRun("Its command is empty.")
            is_warm_call = warm_calls.can_be_warm(work)
            if is_warm_call:
                command = [around.python, *command[1:]]
            invocation = Invocation(wrap(command), around.inherited | own, command[0], wrap, around)
            if is_warm_call:
                self._use_call_server(invocation, view, workspace, variables | chosen)
        else:
            invocation = Invocation([], around.inherited | own, around.python, wrap, around)
            self._use_harness(invocation, view, variables, chosen, steps)
        if around.container:
            invocation.cleanup = around.container.cleanup(view)
            invocation.env |= around.container.passing(own)
        return invocation

    def _use_call_server(
        self, invocation: Invocation, view: UnitView, workspace: Workspace, variables: dict[str, str]
    ) -> None:
        sharing = warm_calls.sharing(view, workspace)
        around = invocation.surroundings
        invocation.warm = f"{sharing.key} {around.given} {around.first}"
        invocation.spans_runs = sharing.key if sharing.spans_runs else ""
        invocation.argv += ["--serve", str(self._call_server)]
        # As the process has them, since a built environment goes before a search path that the task sets.
        own = {name: invocation.env[name] for name in variables}
        invocation.request = json.dumps({"env": own, "cwd": invocation.env["PWD"]}).encode() + b"\n"

    def _use_harness(
        self,
        invocation: Invocation,
        view: UnitView,
        variables: dict[str, str],
        chosen: dict[str, str],
        steps: Steps,
    ) -> None:
        lease = view.lease
        work = lease.work
        command = [invocation.program, self._harness_path]
        request: dict[str, Any]
        if work.type:
            invocation.env["SIMWEB_TASK_TYPE"] = work.type
            invocation.plugin = {work.type: self._task_types[work.type].version}
            settings = view.fill_settings(work.settings)
            arguments = {"type": work.type, "phase": work.phase, "settings": settings, "params": view.params}
            request = {"call": "workers.plugins.child:run_unit", "arguments": arguments}
        else:
            request = call_request(view)
        if invocation.surroundings.container:
            invocation.argv = invocation.wrap([*command, "--request", json.dumps(request)])
            return
        # What differs between units must not have been read by the import that they share.
        code = [
            view.fill_template(steps.read_source(path), path)
            for path in work.templates
            if path.endswith(".py")
        ]
        imported = hash((str(lease.inputs), *code, *view.secrets.values()))
        invocation.warm = f"{lease.run} {lease.task} {imported} {chosen} {invocation.surroundings.given}"
        varying = view.varying()
        if work.environment.setup and any(name in work.environment.setup for name in varying):
            invocation.warm += f" {view.unit.index} {view.unit.attempt}"
        invocation.argv = invocation.wrap([*command, "--serve", *varying])
        reuse = work.reuse_process and not work.type
        request |= {"env": variables | chosen, "cwd": invocation.env["PWD"], "reuse": reuse}
        invocation.request = json.dumps(request).encode() + b"\n"

    def _surround(self, view: UnitView, workspace: Workspace, steps: Steps) -> Surroundings:
        work = view.lease.work
        given = share_variables(view.lease) | UNPINNED | {"TMPDIR": workspace.temporary.path}
        given |= working_trees.version_variables(view.lease, workspace.root)
        environment = work.environment
        for name, path in work.data.items():
            if not os.path.exists(path):
                raise CannotRun(f"This host has no {path}, which the task needs as its data {name!r}.")
        if work.type and work.type not in self._task_types:
            raise CannotRun(f"This host has no plugin with the task type {work.type!r}.")
        if environment.has_image and (environment.python or work.type):
            other = "A plugin's task type" if work.type else "`environment.python`"
            raise CannotRun(
                f"{other} can't be used with `environment.image`; put what it needs in the image."
            )
        env = self._environ | given | view.env()
        if work.call or work.type or environment.has_image:
            self._copy_tool(self._harness)
        if warm_calls.can_be_warm(work):
            self._copy_tool(self._call_server)
            self._copy_tool(self._call_server.with_name(HARNESS.name))
        if environment.has_image:
            self._copy_tool(self._entry)
        first: dict[str, str] = {}
        if environment.python:
            given["VIRTUAL_ENV"], first = self._environments.provide(view, workspace, steps, env)
        conda_packages = {}
        if environment.conda:
            activated = self._conda.provide(view, workspace, steps, env)
            given |= activated.variables
            first = activated.first
            conda_packages = activated.packages
        imports = working_trees.import_variables(view.lease, view.layout.sources)
        # An image has packages of its own, and a PYTHONPATH that would be lost.
        if (imports or self._is_recording) and not environment.has_image:
            self._copy_tool(self._import_hook)
            given |= imports
            folders = [str(self._import_hook.parent), first.get("PYTHONPATH")]
            first["PYTHONPATH"] = ":".join(filter(None, folders))
        container = self._containers.provide(view, workspace, steps, env) if environment.has_image else None
        python = sys.executable if work.type else PYTHONS[0]
        if work.call and not (container or environment.setup or environment.python or environment.conda):
            python = next((name for name in PYTHONS if shutil.which(name, path=env.get("PATH"))), python)
        if warm_calls.can_be_warm(work):
            python = pickled_calls.COMMAND[0]
            if not self._runs_as_another:  # who may not be allowed the programs that the worker is
                python = warm_calls.python_for(view, env.get("PATH"))
        setup = _setup(environment.setup, first)
        return Surroundings(self._environ, given, first, setup, python, container, conda_packages)

    def _copy_tool(self, path: Path) -> None:
        """Looked at for each lease, since what cleans out /tmp would take an old copy."""
        with self._copying:
            if not path.exists() or path.read_bytes() != self._tools[path]:
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(self._tools[path])
                path.parent.chmod(0o755)
                path.chmod(0o644)


def _inherited(environ: Mapping[str, str]) -> dict[str, str]:
    unwanted = (*working_trees.FOREIGN_VARIABLES, *PINNING_VARIABLES)
    return {name: value for name, value in environ.items() if name not in unwanted}


def _setup(lines: str, first: dict[str, str]) -> str:
    """The task's lines, which must neither eat a harness's requests nor hide a built environment."""
    if not lines:
        return ""
    after = [working_trees.put_first(name, paths) for name, paths in first.items()]
    after.append("exec <&$_simweb_input {_simweb_input}<&-")
    return "\n".join([f"exec {{_simweb_input}}<&0 </dev/null; {lines}", *after])
