"""Asking a unit's environment what it would run, and the fingerprint of the answer, on any kind of host.

A launcher runs a shell script of its own there. That prints each answer on a line, as `simweb-NAME:VALUE`,
amid whatever the task's `setup` prints.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from workers.protocol.orders import Work
from workers.units.recording.host_files import UNIT
from workers.units.working_trees import without_import_hook

# As in `Described.facts`, which lists the keys.
Facts = dict[str, Any]

PROBE_SECONDS = 300
# These decide which programs, libraries and packages a unit finds.
SEARCH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE")
VARIABLES_PROBE = "".join(f'printf "\\nsimweb-{name}:%s\\n" "${{{name}-}}"; ' for name in SEARCH_VARIABLES)
# For any POSIX shell. It is given the program, the Python if there is one, and `PYTHON_PROBE`.
PROGRAM_PROBE = (
    'printf "\\nsimweb-program:%s\\n" "$(command -v -- "$1")"; if [ -n "$2" ]; then "$2" -c "$3"; fi'
)
# The keys of facts that are known only once a unit has run.
RECORDED_KEYS = ("programs", "libraries", "pythons", "conda", "unseen")
_PYTHON_NAME = re.compile(r"(?<![\w./-])((?:[\w.~/-]*/)?(?:python|pypy)[\d.]*)(?![\w./-])")
_ANSWER = re.compile(r"simweb-(\w+):(.*)")

# Listing the folders is much quicker than importlib.metadata, and works on any Python.
PYTHON_PROBE = r"""
import sys
sys.path = [path for path in sys.path if path]
import json, os, re, site
packages = {}
for folder in sys.path:
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else []:
        found = re.match(r"(.+?)-([^-]+)(-py.*)?\.(dist|egg)-info$", name)
        if found:
            packages.setdefault(re.sub(r"[-_.]+", "-", found.group(1)).lower(), found.group(2))
watch = sys.path + [sys.executable, getattr(site, "USER_SITE", None) or sys.executable]
facts = {"version": sys.version.split()[0], "packages": packages, "watch": watch}
print("\nsimweb-python:" + json.dumps(facts))
"""


class PythonAnswer(NamedTuple):
    facts: Facts  # its version and packages
    watch: list[str]  # the paths that change when those do


def python_in_script(text: str) -> str:
    """The first Python that a shell script or a #! line names, if any."""
    found = _PYTHON_NAME.search(text)
    return found[1] if found else ""


def python_in_command(work: Work, command: Sequence[str]) -> str:
    """The Python that the task uses, as far as its command shows."""
    if work.shell is not None:
        return python_in_script(work.shell)
    return next((word for word in command if _PYTHON_NAME.fullmatch(word)), "")


def read_answers(output: str) -> dict[str, str]:
    matches = map(_ANSWER.match, output.splitlines())
    return {match[1]: match[2] for match in matches if match}


def read_python(answers: Mapping[str, str]) -> PythonAnswer | None:
    try:
        answer = json.loads(answers["python"])
        return PythonAnswer({"version": answer["version"], "packages": answer["packages"]}, answer["watch"])
    except (KeyError, ValueError):
        return None


def search_variables(values: Mapping[str, str], unit_folder: str) -> dict[str, str]:
    """From a unit's variables, or from the answers to `VARIABLES_PROBE`."""
    found = {name: values[name].replace(unit_folder, UNIT) for name in SEARCH_VARIABLES if values.get(name)}
    return {name: text.encode(errors="replace").decode() for name, text in without_import_hook(found).items()}


def conda_packages(names: Iterable[str]) -> dict[str, str]:
    """From the names in an environment's conda-meta, which has a NAME-VERSION-BUILD.json for each."""
    matches = (re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.json", name) for name in names)
    return dict(sorted((match[1], f"{match[2]} {match[3]}") for match in matches if match))


def fingerprint_of(facts: Facts) -> str:
    """A hash of the facts that determine a result: all but hardware models and paths."""
    counted = {key: value for key, value in facts.items() if key not in ("cpu", "gpus", "variables")}
    if "executable" in facts:
        counted["executable"] = facts["executable"].get("sha256")
    if "image" in facts:
        counted["image"] = facts["image"]["digest"]
    return hashlib.sha256(json.dumps(counted, sort_keys=True).encode()).hexdigest()
