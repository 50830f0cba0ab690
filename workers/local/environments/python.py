"""`environment.python`: a virtual environment that uv builds once for each set of dependencies."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from workers.local.environments.builds import Builds
from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.units.call_request import PYTHONS
from workers.units.python_recipes import find_uv, read_recipe, uv_variables
from workers.units.variables import BuildFailed, CannotRun, UnitView, after_setup


class PythonEnvironments:
    def __init__(self, folder: Path, account: Account | None) -> None:
        self.builds = Builds(folder, account)
        self.uv = find_uv()

    def provide(
        self, view: UnitView, workspace: Workspace, steps: Steps, env: dict[str, str]
    ) -> tuple[str, dict[str, str]]:
        """The environment's folder, and what must come first in a unit's search paths."""
        lease = view.lease
        environment = view.lease.work.environment
        if not self.uv:
            raise CannotRun("This host has no uv, so it can't build `environment.python`.")
        cwd = workspace.start_folder(lease)
        recipe = read_recipe(environment.python, steps)
        python = next(filter(None, (shutil.which(name, path=env.get("PATH")) for name in PYTHONS)), "")
        parts = [*recipe.key_parts(lease), os.path.realpath(python or "/")]
        key = hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]

        def build(folder: Path) -> None:
            steps.say(f"[simweb: building the Python environment from {environment.python}]\n")
            variables = env | uv_variables(str(folder))
            variables.pop("VIRTUAL_ENV", None)
            for arguments in recipe.uv_arguments(str(folder)):
                command = [self.uv, *arguments]
                code, output = steps.step(after_setup(environment.setup, command), variables)
                steps.say(output)
                if code:
                    message = (
                        f"The Python environment could not be built from {environment.python}; see the log."
                    )
                    raise BuildFailed(message, output)

        folder = self.builds.provide(key, (lease.run, view.unit.attempt), steps, build)
        first = {"PATH": f"{folder}/bin"}
        own = [os.path.normpath(f"{cwd}/{path}") for path in recipe.own_folders]
        if own:
            first["PYTHONPATH"] = ":".join(filter(os.path.isdir, own))
        return str(folder), first
