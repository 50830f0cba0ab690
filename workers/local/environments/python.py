"""`environment.python`: a virtual environment that uv builds once for each set of dependencies."""

import hashlib
import json
import os
import posixpath
import re
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from workers.local.environments.builds import BuildFailed, Builds
from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.units.call_request import PYTHONS
from workers.units.variables import CannotRun, UnitView, after_setup
from workers.units.working_trees import package_versions

_INCLUDE = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_LOCAL = re.compile(
    r"^\s*(?:-e|--editable|-f|--find-links)?[\s=]*(?:\.|[\w-]+/)|file:|\.whl\s*$", re.MULTILINE
)


class Recipe(NamedTuple):
    kind: str  # "lock", "project" or "requirements"
    path: str  # the project's folder, or the requirements file
    dependencies: list[Any]  # all that decides what is installed, but for local packages
    local: bool  # whether it installs packages from the snapshot itself


def find_uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        return shutil.which("uv") or ""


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
        recipe = read_recipe(environment.python, cwd, steps)
        python = next(filter(None, (shutil.which(name, path=env.get("PATH")) for name in PYTHONS)), "")
        parts: list[object] = [
            recipe.kind,
            recipe.dependencies,
            environment.setup,
            os.path.realpath(python or "/"),
        ]
        if recipe.local:
            parts += [lease.sources, lease.directory, package_versions(lease)]
        key = hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]

        def build(folder: Path) -> None:
            steps.say(f"[simweb: building the Python environment from {environment.python}]\n")
            # Copies, so that a unit which edits a package can't spoil uv's cache for every other build.
            variables = {
                **env,
                "UV_PROJECT_ENVIRONMENT": str(folder),
                "UV_LINK_MODE": "copy",
                "NO_COLOR": "1",
            }
            variables.pop("VIRTUAL_ENV", None)
            for command in self._commands(recipe, folder):
                code, output = steps.step(after_setup(environment.setup, command), variables)
                steps.say(output)
                if code:
                    message = (
                        f"The Python environment could not be built from {environment.python}; see the log."
                    )
                    raise BuildFailed(message, output)

        folder = self.builds.provide(key, (lease.run, view.unit.attempt), steps, build)
        first = {"PATH": f"{folder}/bin"}
        if recipe.kind != "requirements":
            # The project itself is imported from the snapshot, so a change of code rebuilds nothing.
            project = os.path.normpath(f"{cwd}/{recipe.path}")
            paths = [path for path in (f"{project}/src", project) if os.path.isdir(path)]
            first["PYTHONPATH"] = ":".join(paths)
        return str(folder), first

    def _commands(self, recipe: Recipe, folder: Path) -> list[list[str]]:
        uv = [self.uv, "--no-progress"]
        if recipe.kind == "lock":
            flags = ["--locked", "--no-dev", "--no-install-project", "--no-editable", "--compile-bytecode"]
            return [[*uv, "sync", "--project", recipe.path, *flags]]
        if recipe.kind == "project":
            where = ["--directory", recipe.path]
            file = "pyproject.toml"
            create = [*uv, "venv", *where, str(folder)]
        else:
            where = []
            file = recipe.path
            create = [*uv, "venv", "--no-project", str(folder)]
        flags = ["--python", f"{folder}/bin/python", "--no-editable", "--compile-bytecode"]
        return [create, [*uv, "pip", "install", *where, *flags, "-r", file]]


def read_recipe(path: str, cwd: str, steps: Steps) -> Recipe:
    """`path` is a requirements file, a `pyproject.toml`, a `uv.lock`, or a folder that holds one."""
    path = posixpath.normpath(path)
    if os.path.isdir(f"{cwd}/{path}"):
        names = [
            name for name in ("pyproject.toml", "requirements.txt") if os.path.exists(f"{cwd}/{path}/{name}")
        ]
        if not names:
            raise CannotRun(f"`environment.python`: {path!r} holds no pyproject.toml or requirements.txt.")
        path = posixpath.join(path, names[0])
    folder, name = posixpath.split(path)
    if name not in ("pyproject.toml", "uv.lock"):
        texts = read_requirements(path, steps, {})
        pins = [*texts.values(), _optional(".python-version", steps)]
        return Recipe("requirements", path, pins, any(map(installs_local_packages, texts.values())))
    folder = folder or "."
    try:
        project = tomllib.loads(steps.read_source(f"{folder}/pyproject.toml").decode("utf-8-sig"))
    except ValueError as error:
        raise CannotRun(
            f"`environment.python`: {folder}/pyproject.toml is not valid TOML: {error}."
        ) from None
    table = project.get("project", {})
    settings = project.get("tool", {}).get("uv", {})
    lock = _optional(f"{folder}/uv.lock", steps)
    pins = [table.get("dependencies"), table.get("requires-python"), settings, lock]
    pins.append(_optional(f"{folder}/.python-version", steps))
    dynamic = not table or "dependencies" in table.get("dynamic", [])
    local = dynamic or bool(re.search(r"file:|'path'|'workspace'|'find-links'", str(pins[:3])))
    return Recipe("lock" if lock else "project", folder, pins, local)


def installs_local_packages(requirements: str) -> bool:
    return bool(_LOCAL.search(requirements))


def source_text(path: str, steps: Steps) -> str:
    """PowerShell's `>` saves a list of packages as UTF-16."""
    content = steps.read_source(path)
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return content.decode(encoding, "replace")


def read_requirements(path: str, steps: Steps, texts: dict[str, str]) -> dict[str, str]:
    """Add that file to `texts`, and those that it includes."""
    texts[path] = source_text(path, steps)
    for included in _INCLUDE.findall(texts[path]):
        other = posixpath.normpath(posixpath.join(posixpath.dirname(path), included))
        if other not in texts and "://" not in included:
            with suppress(CannotRun):  # uv says what is missing
                read_requirements(other, steps, texts)
    return texts


def _optional(path: str, steps: Steps) -> str:
    try:
        return steps.read_source(path).decode(errors="replace")
    except CannotRun:
        return ""
