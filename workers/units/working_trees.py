"""What a unit is told of the working trees that its sources were taken from."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from workers.protocol.orders import Lease

IMPORT_HOOK = Path(__file__).with_name("import_hook.py")
# Hosts copy it to this name, and put the folder on a unit's PYTHONPATH.
IMPORT_HOOK_FOLDER = "simweb-imports"
IMPORT_HOOK_NAME = f"{IMPORT_HOOK_FOLDER}/sitecustomize.py"
# A worker that was started by a git hook, or in a build, has these, and they speak of another repository.
FOREIGN_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "SETUPTOOLS_SCM_PRETEND_VERSION",
)


def version_variables(lease: Lease, unit_folder: str) -> dict[str, str]:
    """A copy has no .git, so its version is told, and git is kept from looking in the folders above."""
    variables = {"GIT_CEILING_DIRECTORIES": unit_folder.rpartition("/")[0]}
    first = lease.working_trees.get(next(iter(lease.sources), ""))
    if first and first.commit:
        variables["SIMWEB_COMMIT"] = first.commit
    if first and first.version:
        variables["SIMWEB_DESCRIBE"] = first.version
    return variables | package_versions(lease)


def package_versions(lease: Lease) -> dict[str, str]:
    """By each project's name, or a dependency that is built from source would take the version too."""
    variables: dict[str, str] = {}
    for tree in lease.working_trees.values():
        for project in tree.projects:
            if project.version:
                variables.setdefault("SIMWEB_PACKAGE_VERSION", project.version)
            if project.version and project.name:
                name = _normalised(project.name).upper()
                variables.setdefault(f"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{name}", project.version)
    return variables


def import_variables(lease: Lease, copies: Mapping[str, str]) -> dict[str, str]:
    """For the import hook. `copies` is each source's folder."""
    folders: dict[str, str] = {}
    projects: dict[str, str] = {}
    for name, tree in lease.working_trees.items():
        if tree.projects and tree.folder:
            folders.setdefault(tree.folder, copies[name])
        for project in tree.projects:
            if project.name:
                copy = f"{copies[name]}/{project.path}".rstrip("/")
                projects.setdefault(_normalised(project.name).lower(), copy)
    if not folders and not projects:
        return {}
    return {"SIMWEB_WORKING_TREES": json.dumps({"folders": folders, "projects": projects})}


def without_import_hook(variables: Mapping[str, str]) -> dict[str, str]:
    """Where a host keeps the hook says nothing of a unit, and would keep hosts from sharing results."""
    others = {name: text for name, text in variables.items() if name != "PYTHONPATH"}
    folders = variables.get("PYTHONPATH", "").split(":")
    if rest := ":".join(folder for folder in folders if not folder.endswith(f"/{IMPORT_HOOK_FOLDER}")):
        others["PYTHONPATH"] = rest
    return others


def put_first(variable: str, folders: str) -> str:
    """A line of bash."""
    return f"export {variable}={shlex.quote(folders)}${{{variable}:+:${variable}}}"


def _normalised(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name)
