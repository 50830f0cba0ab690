"""This machine's files, as recording looks at them."""

import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from workers.local.file_hashes import FileHashes
from workers.local.machine.run_as import Account
from workers.units.folders import signature
from workers.units.probing import PROBE_SECONDS
from workers.units.recording.host_files import HEAD_BYTES, Stamps, stamp_of


class LocalFiles:
    def __init__(self, account: Account | None, environ: Mapping[str, str]) -> None:
        self._hashes = FileHashes()
        self._home = {"HOME": environ.get("HOME", "/")}
        self._user: dict[str, Any] = {}
        if account:
            self._home = {"HOME": account.variables["HOME"]}
            self._user = {"user": account.uid, "group": account.gid, "extra_groups": account.groups}

    def stamps(self, paths: Collection[str]) -> Stamps:
        stamps = {}
        for path in paths:
            try:
                info = os.stat(path)
            except (OSError, ValueError):
                continue
            stamps[path] = stamp_of(info.st_mode, info.st_ctime, signature(info))
        return stamps

    def hashes(self, files: Stamps) -> dict[str, str]:
        return {path: sha256 for path in files if (sha256 := self._hashes.sha256(path))}

    def real_paths(self, paths: Collection[str]) -> dict[str, str]:
        return {path: os.path.realpath(path) for path in paths}

    def heads(self, paths: Collection[str]) -> dict[str, bytes]:
        heads = {}
        for path in filter(os.path.isfile, paths):
            with suppress(OSError), open(path, "rb") as file:
                heads[path] = file.read(HEAD_BYTES)
        return heads

    def output(self, command: Sequence[str], variables: Mapping[str, str]) -> str:
        try:
            ran = subprocess.run(
                command,
                env={**self._home, **variables},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=PROBE_SECONDS,
                **self._user,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        return ran.stdout.decode(errors="replace")
