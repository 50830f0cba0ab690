"""What recording needs of the machine whose files a unit used: this one, or a cluster's login node."""

import stat
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

# Stands for the unit's folder, so that what is learned of one unit holds for another.
UNIT = "/<unit>"
HEAD_BYTES = 64 * 1024


class Stamp(NamedTuple):
    """Changes whenever its file or folder does."""

    is_file: bool
    is_executable: bool
    sets_id: bool  # it runs as its owner, or as its group
    changed_at: float
    signature: object


def stamp_of(mode: int, changed_at: float, signature: object) -> Stamp:
    sets_id = bool(mode & (stat.S_ISUID | stat.S_ISGID))
    return Stamp(stat.S_ISREG(mode), bool(mode & 0o111), sets_id, changed_at, signature)


Stamps = dict[str, Stamp]


class HostFiles(Protocol):
    """Links are followed, and a path that can't be looked at is left out of the answer."""

    def stamps(self, paths: Collection[str]) -> Stamps: ...

    def hashes(self, files: Stamps) -> dict[str, str]: ...

    def real_paths(self, paths: Collection[str]) -> dict[str, str]: ...

    def heads(self, paths: Collection[str]) -> dict[str, bytes]:
        """The first `HEAD_BYTES` of each."""

    def output(self, command: Sequence[str], variables: Mapping[str, str]) -> str:
        """What a command prints, run as units are but with only these variables and HOME."""


def is_in_unit(path: str) -> bool:
    return f"{path}/".startswith(f"{UNIT}/")
