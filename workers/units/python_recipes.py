"""Reads what `environment.python` names, and gives the uv commands that build it, on any kind of host."""

import posixpath
import re
import shutil
import tomllib
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from workers.protocol.orders import Lease
from workers.units.variables import CannotRun
from workers.units.working_trees import package_versions

_INCLUDE = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_LOCAL = re.compile(
    r"^\s*(?:-e|--editable|-f|--find-links)?[\s=]*(?:\.|[\w-]+/)|file:|\.whl\s*$", re.MULTILINE
)


class Source(Protocol):
    def read_source(self, path: str) -> bytes:
        """A file of the snapshot, by its path from the starting folder. Raises CannotRun."""


class Recipe(NamedTuple):
    kind: str  # "lock", "project" or "requirements"
    path: str  # the project's folder, or the requirements file
    dependencies: list[Any]  # all that decides what is installed, but for local packages
    local: bool  # whether it installs packages from the snapshot itself

    def key_parts(self, lease: Lease) -> list[object]:
        parts: list[object] = [self.kind, self.dependencies, lease.work.environment.setup]
        if self.local:
            parts += [lease.sources, lease.directory, package_versions(lease)]
        return parts

    @property
    def own_folders(self) -> list[str]:
        """Where the project itself is imported from, so that a change of code rebuilds nothing."""
        if self.kind == "requirements":
            return []
        return [f"{self.path}/src", self.path]

    def uv_arguments(self, folder: str) -> list[list[str]]:
        """For each command, in the unit's starting folder."""
        if self.kind == "lock":
            flags = ["--locked", "--no-dev", "--no-install-project", "--no-editable", "--compile-bytecode"]
            return [["sync", "--project", self.path, *flags]]
        if self.kind == "project":
            where = ["--directory", self.path]
            file = "pyproject.toml"
            create = ["venv", *where, folder]
        else:
            where = []
            file = self.path
            create = ["venv", "--no-project", folder]
        flags = ["--python", f"{folder}/bin/python", "--no-editable", "--compile-bytecode"]
        return [create, ["pip", "install", *where, *flags, "-r", file]]


def uv_variables(folder: str) -> dict[str, str]:
    # Copies, so that a unit which edits a package can't spoil uv's cache for every other build.
    return {"UV_PROJECT_ENVIRONMENT": folder, "UV_LINK_MODE": "copy", "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}


def find_uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        return shutil.which("uv") or ""


def read_recipe(path: str, source: Source) -> Recipe:
    """`path` is a requirements file, a `pyproject.toml`, a `uv.lock`, or a folder that holds one."""
    path = posixpath.normpath(path)
    if not _exists(path, source):
        inside = [posixpath.normpath(f"{path}/{name}") for name in ("pyproject.toml", "requirements.txt")]
        found = next((each for each in inside if _exists(each, source)), "")
        if not found:
            raise CannotRun(f"`environment.python`: {path!r} holds no pyproject.toml or requirements.txt.")
        path = found
    folder, name = posixpath.split(path)
    if name not in ("pyproject.toml", "uv.lock"):
        texts = read_requirements(path, source, {})
        pins = [*texts.values(), _optional(".python-version", source)]
        return Recipe("requirements", path, pins, any(map(installs_local_packages, texts.values())))
    folder = folder or "."
    try:
        project = tomllib.loads(source.read_source(f"{folder}/pyproject.toml").decode("utf-8-sig"))
    except ValueError as error:
        raise CannotRun(
            f"`environment.python`: {folder}/pyproject.toml is not valid TOML: {error}."
        ) from None
    table = project.get("project", {})
    settings = project.get("tool", {}).get("uv", {})
    lock = _optional(f"{folder}/uv.lock", source)
    pins = [table.get("dependencies"), table.get("requires-python"), settings, lock]
    pins.append(_optional(f"{folder}/.python-version", source))
    dynamic = not table or "dependencies" in table.get("dynamic", [])
    local = dynamic or bool(re.search(r"file:|'path'|'workspace'|'find-links'", str(pins[:3])))
    return Recipe("lock" if lock else "project", folder, pins, local)


def installs_local_packages(requirements: str) -> bool:
    return bool(_LOCAL.search(requirements))


def source_text(path: str, source: Source) -> str:
    """PowerShell's `>` saves a list of packages as UTF-16."""
    content = source.read_source(path)
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return content.decode(encoding, "replace")


def read_requirements(path: str, source: Source, texts: dict[str, str]) -> dict[str, str]:
    """Add that file to `texts`, and those that it includes."""
    texts[path] = source_text(path, source)
    for included in _INCLUDE.findall(texts[path]):
        other = posixpath.normpath(posixpath.join(posixpath.dirname(path), included))
        if other not in texts and "://" not in included:
            with suppress(CannotRun):  # uv says what is missing
                read_requirements(other, source, texts)
    return texts


def _optional(path: str, source: Source) -> str:
    try:
        return source.read_source(path).decode(errors="replace")
    except CannotRun:
        return ""


def _exists(path: str, source: Source) -> bool:
    try:
        source.read_source(path)
    except CannotRun:
        return False
    return True
