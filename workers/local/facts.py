"""What is known of a lease's units before they run, for their provenance and the result cache."""

import os

from workers.local.environments import warm_calls
from workers.local.environments.commands import Invocation
from workers.local.environments.probes import EnvironmentProbes, find_program, shebang
from workers.local.environments.steps import Steps
from workers.local.file_hashes import FileHashes
from workers.local.workspace.layout import Workspace
from workers.protocol.capabilities import Capabilities, Gpu
from workers.units import probing
from workers.units.probing import Facts
from workers.units.variables import UnitView


class Describer:
    def __init__(self, host: Capabilities) -> None:
        self._host = host
        self.gpus: list[Gpu] = host.gpus
        self._probes = EnvironmentProbes()
        self._hashes = FileHashes()

    def describe(self, view: UnitView, invocation: Invocation, workspace: Workspace, steps: Steps) -> Facts:
        lease = view.lease
        facts: Facts = {"os": self._host.os_release, "arch": self._host.arch}
        facts |= self._software(view, invocation, workspace, steps)
        if container := invocation.surroundings.container:
            facts["image"] = container.facts
        if packages := invocation.surroundings.conda_packages:
            facts["built_conda"] = packages
        if invocation.plugin:
            facts["plugin"] = invocation.plugin
        if data := lease.work.data:
            facts["data"] = {name: self._hashes.data_fingerprint(path) for name, path in data.items()}
        facts["cpu"] = self._host.cpu_model
        if models := [gpu.model for gpu in self.gpus if gpu.id in lease.grant.gpus and gpu.model]:
            facts["gpus"] = models
        return facts

    def _software(self, view: UnitView, invocation: Invocation, workspace: Workspace, steps: Steps) -> Facts:
        """The executable, and the Python with its packages."""
        facts: Facts = {"variables": probing.search_variables(invocation.env, workspace.root)}
        cwd = workspace.start_folder(view.lease)
        in_image = bool(invocation.surroundings.container)
        # Either of these has a PATH of its own, so only a probe from within can find the program.
        has_own_path = in_image or bool(view.lease.work.environment.setup)
        path = find_program(invocation.program, invocation.env, cwd)
        python = _python_of(view, invocation, path)
        if python or has_own_path:
            probed = self._probes.ask(view, invocation, python, workspace, steps)
            if probed.python:
                facts["python"] = probed.python
            if has_own_path:
                facts["variables"] = probed.variables
                path = os.path.join(cwd, probed.program) if probed.program else None
        if path:
            facts["executable"] = self._executable(os.path.normpath(path), workspace, in_image)
        return facts

    def _executable(self, path: str, workspace: Workspace, in_image: bool) -> Facts:
        if not path.startswith(f"{workspace.root}/"):
            return {"path": path, "sha256": None if in_image else self._hashes.sha256(path)}
        # The slot's own folder differs from lease to lease, and tells the reader nothing.
        inside = path.removeprefix(f"{workspace.root}/")
        entry = workspace.entry(inside)
        sha256 = entry["sha256"] if entry and "sha256" in entry else self._hashes.sha256(path)
        if inside.startswith("work/"):
            inside = f"./{inside.removeprefix('work/')}"
        return {"path": inside, "sha256": sha256}


def _python_of(view: UnitView, invocation: Invocation, program_path: str | None) -> str:
    """The Python that the task uses, as far as its command or its program's #! line shows."""
    work = view.lease.work
    if work.call or work.type or warm_calls.can_be_warm(work):
        return invocation.program
    python = probing.python_in_command(work, view.command())
    if not python and work.shell is None and program_path:
        python = probing.python_in_script(shebang(program_path))
    if not python and (work.environment.python or "python" in invocation.surroundings.conda_packages):
        python = "python3"
    return python
