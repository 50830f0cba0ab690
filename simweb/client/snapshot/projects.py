"""The Python projects in a snapshot, for their editable installs and the versions that they take from git."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from simweb.client.snapshot import git

MOST_PROJECTS = 50

_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_NAME_IN_SETUP = re.compile(r"""(?:^|[(,])\s*name\s*=\s*["']?([A-Za-z0-9][\w.-]*)""", re.MULTILINE)
_VERSION_FROM_GIT = re.compile(r"setuptools[_-]scm|use_scm_version|hatch-vcs")
_VERSION_IN_TAG = re.compile(r"(?:[\w-]+-)?[vV]?(\d+(?:\.\d+){0,2}[^+]*)")


def find_projects(root: Path, paths: Iterable[str], in_git: bool) -> list[dict[str, Any]]:
    """Each with its folder, its name if that can be read, and its version if that comes from git."""
    files: dict[str, list[str]] = {}
    for path in paths:
        if path.endswith(_FILES):
            folder, _, name = path.rpartition("/")
            if name in _FILES:
                files.setdefault(folder, []).append(name)
    shallowest = sorted(files, key=lambda folder: (folder.count("/"), folder))[:MOST_PROJECTS]
    projects = []
    for folder in shallowest:
        texts = {name: _text(root / folder / name) for name in files[folder]}
        settings = "\n".join(texts.values())
        version = ""
        if in_git and _VERSION_FROM_GIT.search(settings):
            version = _version(git.nearest_tag(root / folder), local="no-local-version" not in settings)
        projects.append({"path": folder, "name": _name(texts), "version": version})
    return projects


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _name(texts: dict[str, str]) -> str:
    if "pyproject.toml" in texts:
        import tomllib

        with suppress(ValueError, AttributeError, KeyError, TypeError):
            document = tomllib.loads(texts["pyproject.toml"])
            table = document.get("project") or document["tool"]["poetry"]
            return str(table["name"])[:200]
    found = _NAME_IN_SETUP.search(f"{texts.get('setup.cfg', '')}\n{texts.get('setup.py', '')}")
    return found[1][:200] if found else ""


def _version(position: git.Position | None, local: bool) -> str:
    """By setuptools-scm's default scheme: the tag's own, or else a development version of the next."""
    tagged = position and _VERSION_IN_TAG.match(position.tag or "0.0")
    if not position or not tagged:
        return ""
    version = tagged[1]
    if position.tag and not position.distance and not position.dirty:
        return version
    if version.endswith(".dev0"):
        version = version.removesuffix(".dev0")
    else:
        version = re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), version)
    version += f".dev{position.distance}"
    if local:
        version += f"+g{position.commit[:9]}"
    if local and position.dirty:
        version += time.strftime(".d%Y%m%d", time.gmtime())
    return version
