"""What a task's units run on, asked on the login node under the set-up that their jobs will have."""

import posixpath
import shlex
import time
from collections.abc import Mapping
from typing import NamedTuple

from workers.clusters.data_survey import data_fingerprint
from workers.clusters.environments.provided import Provided
from workers.clusters.files.unit_folder import UnitFiles
from workers.clusters.login_node import Channel, call, decoded
from workers.protocol.orders import Lease
from workers.units import probing
from workers.units.probing import PROBE_SECONDS, PYTHON_PROBE, Facts
from workers.units.variables import CannotRun, after_setup

# A long sweep notices a change of modules or data within this time.
FRESH_SECONDS = 300
# Given the program, the Python that its command names and `PYTHON_PROBE`. With no Python named, it takes
# the one of the program's #! line.
_PROBE = r"""
path=$(type -P -- "$1") python=$2
if [[ $path ]]; then
    [[ $path == /* ]] || path=$PWD/$path
    printf '\nsimweb-program:%s\nsimweb-sha256:%s\n' "$path" "$(sha256sum <"$path")"
    [[ ! $python && $(head -c 200 "$path" | tr -d '\0') =~ ^#![^$'\n']*python ]] &&
        IFS= read -r python <"$path" && python=${python#??}
fi
[[ ! $python ]] || $python -c "$3"
"""


class _Known(NamedTuple):
    asked_at: float
    facts: Facts


class Describer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._known: dict[tuple[object, ...], _Known] = {}

    def describe(self, files: UnitFiles, sources: Mapping[str, str]) -> Facts:
        """The `sources`, by their places, must be on the cluster already."""
        lease = files.lease
        now = time.monotonic()
        path = files.view.env().get("PATH")
        key = (lease.run, lease.task, files.command[0], path, lease.units[0].attempt, files.provided)
        known = self._known.get(key)
        if not known or now - known.asked_at > FRESH_SECONDS:
            self._forget_before(now - FRESH_SECONDS)
            known = self._known[key] = _Known(now, self._gather(lease, files.provided, sources))
        return known.facts

    def _forget_before(self, moment: float) -> None:
        self._known = {key: known for key, known in self._known.items() if known.asked_at > moment}

    def _gather(self, lease: Lease, provided: Provided, sources: Mapping[str, str]) -> Facts:
        info = self._channel.login_node.info
        facts: Facts = {"os": info.os_release, "arch": info.arch}
        facts |= self._channel.login_node.facts
        facts |= self._software(lease, provided, sources)
        if provided.image:
            facts["image"] = {"name": lease.work.environment.image_name, "digest": provided.digest}
        for name, path in lease.work.data.items():
            fingerprint = data_fingerprint(self._channel, path)
            if not fingerprint:
                raise CannotRun(f"The cluster has no {path}, which the task needs as its data {name!r}.")
            facts.setdefault("data", {})[name] = fingerprint
        return facts

    def _software(self, lease: Lease, provided: Provided, sources: Mapping[str, str]) -> Facts:
        """The executable, and the Python with its packages, as found in a throw-away copy of the sources."""
        login_node = self._channel.login_node
        files = UnitFiles(login_node, lease, f"{login_node.info.root}/incoming/{lease.id}", provided)
        answers = probing.read_answers(self._run_probe(files, sources))
        facts: Facts = {"variables": probing.search_variables(answers, files.folder)}
        if path := answers.get("program"):
            path = posixpath.normpath(path).replace(f"{files.folder}/work/", "./", 1)
            facts["executable"] = {"path": path, "sha256": answers.get("sha256", "")[:64] or None}
        if python := probing.read_python(answers):
            facts["python"] = python.facts
        return facts

    def _run_probe(self, files: UnitFiles, sources: Mapping[str, str]) -> str:
        work = files.lease.work
        python = probing.python_in_command(work, files.command)
        if not python and work.environment.python:
            python = "python3"
        arguments = ["probe", files.command[0], python, PYTHON_PROBE]
        probe = ["bash", "-c", probing.VARIABLES_PROBE + _PROBE, *arguments]
        if in_image := files.in_image:
            probe = in_image.alone(
                ["/bin/sh", "-c", probing.VARIABLES_PROBE + probing.PROGRAM_PROBE, *arguments]
            )
        # As in a job: the cluster's set-up, the unit's variables, and then the task's set-up.
        inner = f"{files.exports()}; {call('exec', *after_setup(files.setup(), probe))}"
        command = after_setup(self._channel.login_node.cluster.setup, ["bash", "-c", inner])
        script = f"""
            {call("mkdir", "-p", f"{files.folder}/work", f"{files.folder}/sources")}
            {files.lay_out(sources)}
            printf 'probe - '
            (cd {shlex.quote(f"{files.folder}/{files.start}")} &&
                {call("timeout", PROBE_SECONDS, *command)} </dev/null 2>/dev/null) | tail -c 1000000 | encoded
            echo
            {call("throw_away", files.folder)}
        """
        _, _, output = self._channel.ask(script)[0]
        return decoded(output)
