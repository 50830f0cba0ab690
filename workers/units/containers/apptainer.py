"""The commands of Apptainer, and of Singularity, which takes the same."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from workers.units.variables import CannotRun

ENTRY = Path(__file__).with_name("entry.sh")
_FETCH = Path(__file__).with_name("fetch.sh")
_ARCHIVES = ("docker-archive:", "oci-archive:")


@dataclass(frozen=True)
class Apptainer:
    program: str
    userns: bool = False

    def exec_words(self, cwd: str, folders: Iterable[str], tools: str, gpus: bool) -> list[str]:
        """The folders appear at the paths that they have outside, and `tools` can only be read."""
        # Its warnings, such as that an image has no /etc/passwd, would open every unit's log.
        words = [self.program, "--silent", "exec", "--no-eval", "--pwd", cwd]
        if self.userns:
            words.append("--userns")
        for folder in folders:
            words += ["--mount", _mount(folder)]
        words += ["--mount", _mount(tools, "ro")]
        if gpus:
            words.append("--nv")
        return words

    def passing(self, variables: Mapping[str, str]) -> dict[str, str]:
        """What its own environment needs, to hand `variables` on."""
        return {self.passed_as(name): value for name, value in variables.items()}

    def passed_as(self, name: str) -> str:
        return f"{self.program.upper()}ENV_{name}"

    def fetch_command(self, address: str, folder: str) -> list[str]:
        """Makes `image.sif` and `digest` in the folder."""
        return ["bash", "-c", _FETCH.read_text(), "fetch.sh", self.program, address, folder]


def is_file(name: str) -> bool:
    """Whether an image is named by the path of a SIF file or a sandbox."""
    if name.startswith("-"):
        raise CannotRun(f"{name!r} is not the name of an image.")
    if "://" in name:
        return False
    return name.endswith((".sif", ".simg")) or name.startswith(("/", ".", "~"))


def address_of(name: str) -> str:
    if re.match(r"[a-z-]+://|(docker|oci)-(archive|daemon):", name):
        return name
    return f"docker://{name}"


def archive_of(name: str) -> str:
    """The file that an address such as docker-archive:solver.tar reads, if it reads one."""
    if name.startswith(_ARCHIVES):
        return name.split(":")[1]
    return ""


def _mount(folder: str, *options: str) -> str:
    """As a line of CSV, in which a path may hold commas and colons."""
    line = io.StringIO()
    fields = ["type=bind", f"source={folder}", f"destination={folder}", *options]
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
