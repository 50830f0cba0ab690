"""Reads what `environment.conda` names: an environment.yml, or an explicit list of packages."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

import yaml

from workers.local.environments.steps import Steps
from workers.units.python_recipes import installs_local_packages, read_requirements, source_text
from workers.units.variables import CannotRun

_EXPLICIT = re.compile(r"^\s*@EXPLICIT\s*$", re.MULTILINE)
_EDITABLE = re.compile(r"^[ \t]*(?:-e|--editable)[ \t=]*", re.MULTILINE)
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(?:file:)?(\S+)")
_PIP = re.compile(r"(?:.*::)?pip(?![\w.-])")
_FORMS = "an environment.yml with `dependencies`, or a list from `conda list --explicit`"


@dataclass
class CondaRecipe:
    """All that decides what is installed. An environment's `name` and `prefix` don't."""

    explicit: list[str] = field(default_factory=list)  # packages' addresses; excludes the others
    channels: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)  # lines of a requirements file
    included: dict[str, str] = field(default_factory=dict)  # the files that those lines name, by path
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        """Whether it installs from the snapshot itself."""
        if any(line.startswith(".") for line in (*self.channels, *self.explicit)):
            return True
        return any(map(installs_local_packages, (*self.pip, *self.included.values())))


def read_conda_recipe(path: str, steps: Steps) -> CondaRecipe:
    recipe = _parse(path, source_text(path, steps))
    if recipe.pip:
        _prepare_for_pip(recipe, path, steps)
    if not (recipe.explicit or recipe.packages):
        raise _refusal(path, "lists no packages")
    return recipe


def _parse(path: str, text: str) -> CondaRecipe:
    if _EXPLICIT.search(text):
        lines = (line.strip() for line in text.splitlines())
        return CondaRecipe(explicit=[line for line in lines if line and not line.startswith(("#", "@"))])
    try:
        # Every value stays text, or a variable's 1.10 would become 1.1.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise _refusal(path, f"is not valid YAML: {' '.join(str(error).split())}") from None
    if isinstance(document, dict) and "package" in document and "metadata" in document:
        raise _refusal(path, "is conda-lock's own format. Name what `conda-lock render -k explicit` writes")
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise _refusal(path, f"must be {_FORMS}")

    variables = document.get("variables") or {}
    if not isinstance(variables, dict) or not all(isinstance(value, str) for value in variables.values()):
        raise _refusal(path, 'must write its `variables` as "NAME: value"')
    recipe = CondaRecipe(channels=_texts(path, document.get("channels"), "channels"), variables=variables)
    for dependency in document["dependencies"]:
        if isinstance(dependency, str):
            recipe.packages.append(dependency)
        elif isinstance(dependency, dict) and list(dependency) == ["pip"]:
            recipe.pip += _texts(path, dependency["pip"], "pip")
        else:
            raise _refusal(path, "has a dependency that is neither a package, as in numpy=2, nor `pip`")
    return recipe


def anchored(address: str, folder: str) -> str:
    """A channel or a package, for a copy of the recipe that is kept outside the recipe's `folder`."""
    if address.startswith("."):
        return posixpath.normpath(posixpath.join(folder, address))
    return address


def anchored_for_pip(line: str, folder: str) -> str:
    """pip finds an included file from the file that names it, and all else from its working folder."""
    included = _INCLUDE.fullmatch(line)
    if not included or "://" in included[2]:
        return line
    return f"{included[1]} {shlex.quote(posixpath.join(folder, included[2]))}"


def _prepare_for_pip(recipe: CondaRecipe, path: str, steps: Steps) -> None:
    if not any(map(_PIP.match, recipe.packages)):
        recipe.packages.append("pip")
    # An editable install would point every later unit at the folder of the one that built it.
    recipe.pip = [_EDITABLE.sub("", line) for line in recipe.pip]
    for line in recipe.pip:
        included = _INCLUDE.fullmatch(line)
        if included and "://" not in included[2]:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), included[2]))
            read_requirements(other, steps, recipe.included)
    for other, text in recipe.included.items():
        if _EDITABLE.search(text):
            raise _refusal(other, "has an editable install, which units can't share. Leave out its -e")


def _texts(path: str, value: Any, key: str) -> list[str]:
    if not value:
        return []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise _refusal(path, f"must give `{key}` as a list")
    return value


def _refusal(path: str, problem: str) -> CannotRun:
    return CannotRun(f"`environment.conda`: {path} {problem}.")
