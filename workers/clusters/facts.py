"""What a task's units run on, asked on the login node under the set-up that their jobs will have."""

import json
import posixpath
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from workers.clusters.files.unit_folder import UnitFiles
from workers.clusters.login_node import Channel, call, decoded
from workers.local.facts import HASHED_DATA_BYTES, PROBE_SECONDS, PYTHON_NAME, PYTHON_PROBE
from workers.protocol.orders import Lease
from workers.units.variables import CannotRun, after_setup

# A long sweep notices a change of modules or data within this time.
FRESH_SECONDS = 300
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


class Describer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._known: dict[tuple[object, ...], tuple[float, dict[str, Any]]] = {}

    def describe(self, files: UnitFiles, sources: Mapping[str, str]) -> dict[str, Any]:
        """The `sources`, by their places, must be on the cluster already."""
        lease, now = files.lease, time.monotonic()
        key = (lease.run, lease.task, files.command[0], files.view.env().get("PATH"), lease.units[0].attempt)
        if key not in self._known or now - self._known[key][0] > FRESH_SECONDS:
            self._known = {key: item for key, item in self._known.items() if now - item[0] < FRESH_SECONDS}
            self._known[key] = now, self._probe(lease, sources)
        return self._known[key][1]

    def _probe(self, lease: Lease, sources: Mapping[str, str]) -> dict[str, Any]:
        login_node, work = self._channel.login_node, lease.work
        files = UnitFiles(login_node, lease, f"{login_node.info.root}/incoming/{lease.id}")
        probe = ["bash", "-c", _PROBE, "probe", files.command[0], _python_of(files), PYTHON_PROBE]
        inner = f"{files.exports()}; {call('exec', *after_setup(work.environment.setup, probe))}"
        command = after_setup(login_node.cluster.setup, ["bash", "-c", inner])
        script = f"""
            {call("mkdir", "-p", f"{files.folder}/work", f"{files.folder}/sources")}
            {files.lay_out(sources)}
            printf 'probe - '
            (cd {shlex.quote(f"{files.folder}/{files.start}")} &&
                {call("timeout", PROBE_SECONDS, *command)} </dev/null 2>/dev/null) | tail -c 1000000 | encoded
            echo
            {call("throw_away", files.folder)}
        """
        for name, path in work.data.items():
            script += (
                f'\necho data {shlex.quote(name)} "$({call("data_fingerprint", path, HASHED_DATA_BYTES)})"'
            )
        answer = self._channel.ask(script)
        facts = {
            "os": login_node.info.os_release,
            "arch": login_node.info.arch,
            **_read(decoded(answer[0][2]), files),
        }
        for _, name, fingerprint in answer[1:]:
            if not fingerprint:
                raise CannotRun(
                    f"The cluster has no {work.data[name]}, which the task needs as its data {name!r}."
                )
            facts.setdefault("data", {})[name] = fingerprint
        return facts


def _python_of(files: UnitFiles) -> str:
    """The Python that the task uses, as far as its command shows."""
    if (shell := files.lease.work.shell) is not None:
        found = PYTHON_NAME.search(shell)
    else:
        found = next(filter(None, map(PYTHON_NAME.fullmatch, files.command)), None)
    return found[1] if found else ""


def _read(output: str, files: UnitFiles) -> dict[str, Any]:
    answers = dict(line.split(":", 1) for line in output.splitlines() if re.match(r"simweb-\w+:", line))
    facts: dict[str, Any] = {}
    if path := answers.get("simweb-program"):
        path = posixpath.normpath(path).replace(f"{files.folder}/work/", "./", 1)
        facts["executable"] = {"path": path, "sha256": answers.get("simweb-sha256", "")[:64] or None}
    with suppress(KeyError, ValueError):
        python = json.loads(answers["simweb-python"])
        facts["python"] = {"version": python["version"], "packages": python["packages"]}
    return facts
