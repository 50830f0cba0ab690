"""Runs the steps of one task's builds on the login node, and keeps their output for its unit's log."""

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from workers.clusters.files.archive import Archive
from workers.clusters.files.unit_folder import UnitFiles
from workers.clusters.login_node import Channel, call, decoded
from workers.clusters.transports.session import NOTHING, Payload
from workers.protocol.orders import Lease
from workers.units.variables import BuildFailed, CannotRun, after_setup

# Nothing else would end a step that hangs, and other uploads wait behind it.
STEP_SECONDS = 3600


class Build(NamedTuple):
    folder: str
    digest: str  # of an image


def ask(channel: Channel, script: str, payload: Payload = NOTHING) -> list[list[str]]:
    return channel.ask(f"{call('.', f'{channel.login_node.info.scripts}/built.sh')}\n{script}", payload)


class Workshop:
    def __init__(self, channel: Channel, lease: Lease, sources: Mapping[str, str]) -> None:
        """The `sources`, by their places, must be on the cluster already."""
        self._channel = channel
        self._lease = lease
        self._sources = sources
        self.login_node = channel.login_node
        self._root = self.login_node.info.root
        self.log: list[str] = []

    def once(self, parts: object, make: Callable[[str], None]) -> Build:
        """The folder that `make` has filled, now or before. `parts` is all that decides its content."""
        key = hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]
        found = self.ask(call("find_build", key))
        if not found:
            name = f"{key}.{secrets.token_hex(4)}"
            self.ask(call("mkdir", "-p", f"built/{name}"))
            try:
                make(f"{self._root}/built/{name}")
            except CannotRun:
                self.ask(call("throw_away", f"built/{name}"))
                raise
            found = self.ask(call("finish_build", key, name))
        _, name, digest = found[0]
        return Build(f"{self._root}/built/{name}", digest)

    def run(self, command: list[str], failure: str) -> None:
        """As a job would: in a copy of the sources, after the cluster's set-up and then the task's."""
        files = UnitFiles(self.login_node, self._lease, f"{self._root}/incoming/{self._lease.id}")
        inner = f"{files.exports()}; {call('exec', *after_setup(files.setup(), command))}"
        whole = after_setup(self.login_node.cluster.setup, ["bash", "-c", inner])
        script = f"""
            {call("mkdir", "-p", f"{files.folder}/work", f"{files.folder}/sources")}
            {files.lay_out(self._sources)} || exit
            {call("patiently", "in_folder", f"{files.folder}/{files.start}", "timeout", STEP_SECONDS, *whole)}
            {call("throw_away", files.folder)}
        """
        _, code, output = self.ask(script)[-1]
        self.log.append(decoded(output))
        if code != "0":
            raise BuildFailed(f"{failure}; see the log.", self.log[-1])

    def send(self, file: Path, folder: str) -> None:
        archive = Archive()
        archive.add_stream(file.name, lambda: file.open("rb"), file.stat().st_size, executable=True)
        self.ask(call("tar", "-xm", "--no-same-owner", "-C", folder, "-f", "-"), archive.payload())

    def ask(self, script: str, payload: Payload = NOTHING) -> list[list[str]]:
        return ask(self._channel, script, payload)
