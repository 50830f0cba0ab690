"""What a lease's units run on, for their provenance. Facts are cached with what would show them stale."""

import hashlib
import json
import os
import re
import shutil
import stat
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

from workers.local.environments.commands import Plan
from workers.local.environments.steps import Steps
from workers.local.workspace.layout import Workspace
from workers.protocol.capabilities import Capabilities, Gpu
from workers.units.folders import signature, walk
from workers.units.variables import UnitView

PROBE_SECONDS = 300
# Larger data is told by its size, time and two ends, since reading it all could take hours.
HASHED_DATA_BYTES = 256 * 1024**2
PYTHON_NAME = re.compile(r"(?<![\w./-])((?:[\w.~/-]*/)?(?:python|pypy)[\d.]*)(?![\w./-])")
_PYTHON_SETTINGS = ("PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYENV_VERSION")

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
_PROBE = 'printf "\\nsimweb-program:%s\\n" "$(command -v -- "$1")"; if [ -n "$2" ]; then "$2" -c "$3"; fi'


class Probed(NamedTuple):
    program: str
    python: dict[str, Any] | None
    watched: dict[str, tuple[int, ...] | None]


class Describer:
    def __init__(self, host: Capabilities) -> None:
        self._host = host
        self.gpus: list[Gpu] = host.gpus
        self._probed: OrderedDict[str, Probed] = OrderedDict()
        self._probing: dict[str, threading.Lock] = {}
        self._hashes: dict[str, tuple[tuple[int, ...], str]] = {}

    def describe(
        self, view: UnitView, plan: Plan, workspace: Workspace, steps: Steps
    ) -> tuple[dict[str, Any], str]:
        """The facts, and their fingerprint."""
        lease, container = view.lease, plan.surroundings.container
        facts: dict[str, Any] = {"os": self._host.os_release, "arch": self._host.arch}
        cwd = workspace.start_folder(lease)
        path = _resolve(plan.program, plan.env, cwd)
        python = self._python_of(view, plan, path)
        if python or container or lease.work.environment.setup:
            probed = self._probe(view, plan, python, workspace, steps)
            if container or lease.work.environment.setup:
                path = os.path.join(cwd, probed.program) if probed.program else None
            if probed.python:
                facts["python"] = probed.python
        if path:
            facts["executable"] = self._executable(os.path.normpath(path), workspace, bool(container))
        if container:
            facts["image"] = container.facts
        if plan.plugin:
            facts["plugin"] = plan.plugin
        if lease.work.data:
            facts["data"] = {name: self.data_fingerprint(path) for name, path in lease.work.data.items()}
        fingerprint = fingerprint_of(facts)
        facts["cpu"] = self._host.cpu_model
        if models := [gpu.model for gpu in self.gpus if gpu.id in lease.grant.gpus and gpu.model]:
            facts["gpus"] = models
        return facts, fingerprint

    def data_fingerprint(self, path: str) -> str:
        """A file's hash; for a large file or a folder, a hash of names, sizes and times."""
        info = os.stat(path)
        if stat.S_ISREG(info.st_mode) and info.st_size <= HASHED_DATA_BYTES and (sha256 := self._hash(path)):
            return f"sha256:{sha256}"
        digest = hashlib.sha256()
        if stat.S_ISDIR(info.st_mode):
            _list_into(digest, os.path.realpath(path), set())
        else:
            digest.update(f"{info.st_size} {info.st_mtime_ns}".encode())
            if stat.S_ISREG(info.st_mode):
                with suppress(OSError), open(path, "rb") as file:
                    digest.update(
                        file.read(1 << 16)
                        + os.pread(file.fileno(), 1 << 16, max(info.st_size - (1 << 16), 0))
                    )
        return f"listing:{digest.hexdigest()}"

    def _executable(self, path: str, workspace: Workspace, in_image: bool) -> dict[str, str | None]:
        if not path.startswith(f"{workspace.root}/"):
            return {"path": path, "sha256": None if in_image else self._hash(path)}
        # The slot's own folder differs from lease to lease, and tells the reader nothing.
        inside = path.removeprefix(f"{workspace.root}/")
        entry = workspace.entry(inside)
        sha256 = entry["sha256"] if entry and "sha256" in entry else self._hash(path)
        return {"path": f"./{inside[5:]}" if inside.startswith("work/") else inside, "sha256": sha256}

    def _hash(self, path: str) -> str | None:
        try:
            info = os.stat(path)
            if (known := self._hashes.get(path)) and known[0] == signature(info):
                return known[1]
            if not stat.S_ISREG(info.st_mode):
                return None
            with open(path, "rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None
        # A file written in this clock tick could change again with no sign.
        if time.time() - info.st_ctime > 2:
            if len(self._hashes) > 1000:
                self._hashes.clear()
            self._hashes[path] = (signature(info), sha256)
        return sha256

    def _python_of(self, view: UnitView, plan: Plan, path: str | None) -> str:
        """The Python that the task uses, as far as its command shows."""
        work = view.lease.work
        if work.call or work.type:
            return plan.program
        if work.shell is not None:
            found = PYTHON_NAME.search(work.shell)
        else:
            found = next(filter(None, map(PYTHON_NAME.fullmatch, view.command())), None)
            found = found or (PYTHON_NAME.search(_first_line(path)) if path else None)
        return found[1] if found else "python3" if work.environment.python else ""

    def _probe(self, view: UnitView, plan: Plan, python: str, workspace: Workspace, steps: Steps) -> Probed:
        """Ask the unit's own environment, once for as long as nothing that the answer rests on changes."""
        lease, container = view.lease, plan.surroundings.container
        cwd = workspace.start_folder(lease)
        path = _resolve(python, plan.env, cwd) if python else None
        parts: list[object] = [python, path, [plan.env.get(name) for name in _PYTHON_SETTINGS]]
        watch = [path] if path else []
        if container:
            parts += [plan.program, container.facts]
        if path and path.endswith(f"/shims/{python}") and "pyenv" in path:
            watch += [os.path.normpath(f"{path}/../../version")]
            parts += [entry for name, entry in workspace.source.items() if name.endswith(".python-version")]
        elif lease.work.environment.setup or (
            path and (_first_line(path) or path.startswith(workspace.root))
        ):
            # What a script chooses to run can't be known from outside it.
            parts += [lease.run, lease.task, plan.program]
        if lease.work.environment.setup or not all(
            map(os.path.isabs, plan.env.get("PYTHONPATH", "/").split(":"))
        ):
            parts += [lease.run, lease.task, plan.program, view.env()]
        if "SIMWEB_PARAM_" in lease.work.environment.setup:
            parts += [view.params]
        key = json.dumps(parts).replace(workspace.root, "")
        steps.wait_for(lock := self._probing.setdefault(key, threading.Lock()))
        try:
            probed = self._probed.get(key)
            if not probed or probed.watched != _signatures(list(probed.watched)):
                probed = _run_probe(plan, python, steps, watch, "/" if container else workspace.root)
                if probed.python or not python:
                    self._probed[key] = probed
            return probed
        finally:
            lock.release()
            while len(self._probed) > 100:
                self._probing.pop(self._probed.popitem(last=False)[0], None)


def fingerprint_of(facts: dict[str, Any]) -> str:
    """A hash of the facts that determine a result: all but hardware models and paths."""
    counted = {key: value for key, value in facts.items() if key not in ("cpu", "gpus")}
    if "executable" in facts:
        counted["executable"] = facts["executable"].get("sha256")
    if "image" in facts:
        counted["image"] = facts["image"]["digest"]
    return hashlib.sha256(json.dumps(counted, sort_keys=True).encode()).hexdigest()


def _run_probe(plan: Plan, python: str, steps: Steps, watch: list[str], unwatched: str) -> Probed:
    argv = plan.wrap(["/bin/sh", "-c", _PROBE, "probe", plan.program, python, PYTHON_PROBE])
    output = steps.step(argv, plan.env, PROBE_SECONDS)[1]
    answers = dict(line.split(":", 1) for line in output.splitlines() if re.match("simweb-[a-z]+:", line))
    facts = None
    with suppress(KeyError, ValueError):
        facts = json.loads(answers["simweb-python"])
        watch = watch + facts.pop("watch")
    watched = _signatures([path for path in watch if not path.startswith(unwatched)])
    return Probed(answers.get("simweb-program", ""), facts, watched)


def _signatures(paths: list[str]) -> dict[str, tuple[int, ...] | None]:
    signatures: dict[str, tuple[int, ...] | None] = dict.fromkeys(paths)
    for path in paths:
        with suppress(OSError):
            signatures[path] = signature(os.stat(path))
    return signatures


def _resolve(program: str, env: dict[str, str], cwd: str) -> str | None:
    if "\0" in program:
        return None
    if "/" in program:
        return os.path.normpath(path) if os.path.isfile(path := os.path.join(cwd, program)) else None
    folders = (os.path.join(cwd, folder) for folder in env.get("PATH", os.defpath).split(":"))
    return shutil.which(program, path=":".join(folders))


def _first_line(path: str) -> str:
    """A script's #! line."""
    with suppress(OSError), open(path, "rb") as file:
        if file.read(2) == b"#!":
            return file.readline(256).decode(errors="replace")
    return ""


def _list_into(digest: Any, folder: str, visited: set[str]) -> None:
    """Links are followed here, since data folders are often made of them."""
    visited.add(folder)
    for path, info in sorted(walk(folder), key=lambda item: item[0]):
        if stat.S_ISLNK(info.st_mode):
            with suppress(OSError):
                info = os.stat(f"{folder}/{path}")
            if stat.S_ISDIR(info.st_mode) and (real := os.path.realpath(f"{folder}/{path}")) not in visited:
                _list_into(digest, real, visited)
        digest.update(os.fsencode(f"{path}\0{info.st_size} {info.st_mtime_ns}\0"))
