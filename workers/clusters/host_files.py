"""A cluster's files as recording looks at them: from the login node, with coreutils alone."""

import base64
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from workers.clusters.login_node import Channel, call
from workers.units.probing import PROBE_SECONDS
from workers.units.recording.host_files import HEAD_BYTES, Stamp, Stamps, stamp_of

MOST_REMEMBERED = 20000


class _Known(NamedTuple):
    stamp: Stamp
    sha256: str


class ClusterFiles:
    """Each question is a round trip, so a path is looked at once between calls of `look_afresh`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._stamps: dict[str, Stamp | None] = {}
        self._known: dict[str, _Known] = {}

    def look_afresh(self) -> None:
        self._stamps.clear()
        if len(self._known) > MOST_REMEMBERED:
            self._known.clear()

    def stamps(self, paths: Collection[str]) -> Stamps:
        if new := [path for path in paths if path not in self._stamps]:
            command = call(
                "in_batches", "stat", "-L", "--printf", r"%n\0%f %.9Z %i %s %.9Y\0", "--", ":::", *new
            )
            found = {path: _stamp(figures) for path, figures in self._pairs(command).items()}
            self._stamps |= dict.fromkeys(new) | found
        return {path: stamp for path in paths if (stamp := self._stamps[path])}

    def hashes(self, files: Stamps) -> dict[str, str]:
        new = [path for path in files if path not in self._known or self._known[path].stamp != files[path]]
        for path in new:
            self._known.pop(path, None)
        for path, sha256 in self._for_each(new, 'sha256sum <"$path"').items():
            if sha256:
                self._known[path] = _Known(files[path], sha256[:64])
        return {path: self._known[path].sha256 for path in files if path in self._known}

    def real_paths(self, paths: Collection[str]) -> dict[str, str]:
        return self._for_each(paths, 'readlink -nm -- "$path"')

    def heads(self, paths: Collection[str]) -> dict[str, bytes]:
        found = self._for_each(paths, f'[[ -f $path ]] && head -c {HEAD_BYTES} -- "$path" | encoded')
        return {path: base64.b64decode(text) for path, text in found.items()}

    def output(self, command: Sequence[str], variables: Mapping[str, str]) -> str:
        assignments = [f"{name}={value}" for name, value in variables.items()]
        start = f'cd / && timeout {PROBE_SECONDS} env -i HOME="$HOME" {call(*assignments, *command)}'
        return self._run(f"({start} 2>&1)")

    def _for_each(self, paths: Collection[str], command: str) -> dict[str, str]:
        if not paths:
            return {}
        loop = f"""do printf '%s\\0' "$path"; {command}; printf '\\0'; done"""
        return self._pairs(f"for path in {call(*paths)}; {loop}")

    def _pairs(self, script: str) -> dict[str, str]:
        fields = self._run(script).split("\0")
        return dict(zip(fields[0::2], fields[1::2], strict=False))

    def _run(self, script: str) -> str:
        answer = b"".join(self._channel.stream(f"{{ {script}; }} </dev/null 2>/dev/null || true"))
        return answer.decode(errors="replace")


def _stamp(figures: str) -> Stamp:
    mode_text, changed_at, _ = figures.split(" ", 2)
    return stamp_of(int(mode_text, 16), float(changed_at.replace(",", ".")), figures)
