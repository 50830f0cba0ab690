"""`environment.conda`: an environment that micromamba or conda builds once for each set of dependencies."""

import dataclasses
import hashlib
import json
import os
import posixpath
import shlex
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from workers.local.environments.builds import Builds
from workers.local.environments.conda_recipe import CondaRecipe, anchored, anchored_for_pip, read_conda_recipe
from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.units.probing import PROBE_SECONDS, conda_packages
from workers.units.variables import BuildFailed, CannotRun, UnitView, after_setup
from workers.units.working_trees import package_versions

_SETTINGS = {
    "ALWAYS_YES": "true",
    # Copies, so that a unit which edits a file can't spoil the package cache for every other build.
    "ALWAYS_COPY": "true",
    "REGISTER_ENVS": "false",
}
# A task's variables that begin so can change what is installed, as CONDA_OVERRIDE_CUDA does.
_STEERING = ("CONDA_", "MAMBA_", "PIP_")
_MARK = "\0simweb-activated\0"
# What `conda activate` does. It prints only the variables that change, as the others may hold secrets.
_ACTIVATE = r"""
declare -A _simweb_before
for _simweb_name in $(compgen -e); do _simweb_before[$_simweb_name]="=${!_simweb_name}"; done
for _simweb_script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$_simweb_script"; done
set +eu
printf '\0simweb-activated\0'
for _simweb_name in $(compgen -e); do
  if [ "${_simweb_before[$_simweb_name]}" != "=${!_simweb_name}" ]; then
    printf '%s=%s\0' "$_simweb_name" "${!_simweb_name}"
  fi
done
"""


class Activated(NamedTuple):
    variables: dict[str, str]
    first: dict[str, str]  # what must come first in a unit's search paths
    packages: dict[str, str]  # each one's version and build


def find_conda(environ: Mapping[str, str]) -> str:
    """Often it is only a function of the user's shell, and a variable names the program."""
    names = ("micromamba", environ.get("MAMBA_EXE"), "mamba", "conda", environ.get("CONDA_EXE"))
    found = (shutil.which(name, path=environ.get("PATH")) for name in names if name)
    return next(filter(None, found), "")


class CondaEnvironments:
    def __init__(self, folder: Path, account: Account | None, environ: Mapping[str, str]) -> None:
        self.builds = Builds(folder, account)
        self.program = find_conda(environ)
        # All builds share a package cache, which conda doesn't guard against itself.
        self._building = threading.Lock()

    def provide(self, view: UnitView, workspace: Workspace, steps: Steps, env: dict[str, str]) -> Activated:
        lease = view.lease
        environment = lease.work.environment
        if not self.program:
            raise CannotRun("This host has no micromamba or conda, so it can't build `environment.conda`.")
        path = posixpath.normpath(environment.conda)
        recipe = read_conda_recipe(path, steps)
        beside = os.path.normpath(f"{workspace.start_folder(lease)}/{posixpath.dirname(path)}")
        settings = {name: value for name, value in view.env().items() if name.startswith(_STEERING)}
        parts: list[object] = [dataclasses.replace(recipe, variables={}), environment.setup, settings]
        if recipe.is_local:
            parts += [lease.sources, lease.directory, path, package_versions(lease)]
        key = hashlib.sha256(json.dumps(parts, sort_keys=True, default=vars).encode()).hexdigest()[:20]

        def build(folder: Path) -> None:
            steps.say(f"[simweb: building the conda environment from {path}]\n")
            steps.wait_for(self._building)
            try:
                for command in self._prepare(recipe, folder, beside):
                    code, output = steps.step(after_setup(environment.setup, command), _for_building(env))
                    steps.say(output)
                    if code:
                        message = f"The conda environment could not be built from {path}; see the log."
                        raise BuildFailed(message, output)
            finally:
                self._building.release()

        folder = self.builds.provide(key, (lease.run, view.unit.attempt), steps, build)
        return _activate(folder / "env", recipe, steps, env)

    def _prepare(self, recipe: CondaRecipe, folder: Path, beside: str) -> list[list[str]]:
        """Write the recipe out plainly, and give the commands that build from that.

        `beside` is the folder of the user's file, from which its relative paths start.
        """
        prefix = folder / "env"
        lines = recipe.packages
        if recipe.explicit:
            lines = ["@EXPLICIT", *(anchored(line, beside) for line in recipe.explicit)]
        file = _write(folder / "packages.txt", "\n".join(lines))
        # Not `env create`: the programs and their versions differ in how they read an environment.yml.
        create = [self.program, "create", "--prefix", str(prefix), "--file", file]
        channels = [channel for channel in recipe.channels if channel != "nodefaults"]
        create += [f"--channel={anchored(channel, beside)}" for channel in channels]
        if channels and "nodefaults" in recipe.channels:
            create.append("--override-channels")
        commands = [create]
        if recipe.pip:
            lines = [anchored_for_pip(line, beside) for line in recipe.pip]
            file = _write(folder / "pip.txt", "\n".join(lines))
            pip = shlex.join([f"{prefix}/bin/python", "-m", "pip", "install", "--no-input", "-r", file])
            # It may have to compile, with the environment's own compilers.
            script = [
                f"export CONDA_PREFIX={shlex.quote(str(prefix))}",
                'export PATH="$CONDA_PREFIX/bin:$PATH"',
                "shopt -s nullglob",
                'for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$each"; done',
                f"cd {shlex.quote(beside)} && exec {pip}",
            ]
            commands.append(["bash", "-c", "\n".join(script)])
        return commands


def _write(path: Path, text: str) -> str:
    path.write_text(f"{text}\n")
    path.chmod(0o644)
    return str(path)


def _for_building(env: dict[str, str]) -> dict[str, str]:
    variables = env | {"NO_COLOR": "1", "PYTHONNOUSERSITE": "1"}
    for name, value in _SETTINGS.items():
        variables[f"CONDA_{name}"] = value
        variables[f"MAMBA_{name}"] = value
    # pip would take a package that it finds there for installed, and leave it out.
    variables.pop("PYTHONPATH", None)
    return variables


def _activate(prefix: Path, recipe: CondaRecipe, steps: Steps, env: dict[str, str]) -> Activated:
    # Packages in the user's home folder would otherwise come before the environment's.
    variables = {"CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": str(prefix), "PYTHONNOUSERSITE": "1"}
    for file in sorted(prefix.glob("etc/conda/env_vars.d/*.json")):
        variables |= {name: str(value) for name, value in json.loads(file.read_bytes()).items()}
    variables |= recipe.variables
    first = {"PATH": f"{prefix}/bin"}
    if any(prefix.glob("etc/conda/activate.d/*.sh")):
        rest = env.get("PATH", os.defpath)
        variables |= _run_scripts(steps, env | variables | {"PATH": f"{first['PATH']}:{rest}"})
        if "PATH" in variables:
            added = [folder for folder in variables.pop("PATH").split(":") if folder not in rest.split(":")]
            first["PATH"] = ":".join(filter(None, added))
    return Activated(variables, first, conda_packages(os.listdir(prefix / "conda-meta")))


def _run_scripts(steps: Steps, env: dict[str, str]) -> dict[str, str]:
    """The variables that the packages' activation scripts set."""
    _, output = steps.step(["bash", "-c", _ACTIVATE], env, PROBE_SECONDS)
    said, mark, assignments = output.partition(_MARK)
    if not mark:
        steps.say(said)
        raise CannotRun("An activation script of the conda environment failed; see the log.")
    pairs = (assignment.partition("=") for assignment in assignments.split("\0")[:-1])
    return {name: value for name, _, value in pairs}
