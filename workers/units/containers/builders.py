"""Builds an image, saves it as an archive and pushes it, with buildah, Podman or Docker."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from workers.units.variables import BuildFailed, CannotRun

BUILDERS = ("buildah", "podman", "docker")
DOCKER_FOLDER = "/var/run"
_DIGEST = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Builder:
    program: str
    run: Callable[[list[str]], tuple[int, str]]  # gives the exit code and the output, and logs the output

    def build(self, folder: Path, key: str, name: str) -> str:
        """The image's id. `folder` is as `Context.lay_out` left it, and `name` is for messages."""
        words = [
            "build",
            "--file",
            f"{folder}/Containerfile",
            "--iidfile",
            f"{folder}/id",
            "--tag",
            tag_of(key),
        ]
        if self.program == "buildah":
            words.append("--layers")  # as the others do unasked
        self._do([*words, f"{folder}/context"], f"The image could not be built from {name}")
        return self._digest_in((folder / "id").read_text())

    def save(self, key: str, archive: Path) -> None:
        words = ["save", "--output", str(archive), tag_of(key)]
        if self.program == "buildah":
            words = ["push", "--quiet", tag_of(key), f"docker-archive:{archive}"]
        self._do(words, f"{self.program} could not save the image that it built")

    def push(self, folder: Path, key: str, repository: str) -> str:
        """The name, with a digest, by which the registry now has it."""
        target = f"{repository}:{key}"
        failure = f"The image could not be pushed to {repository}"
        if self.program == "docker":
            self._do(["tag", tag_of(key), target], failure)
            said = self._do(["push", target], failure).rpartition("digest:")[2]
        else:
            self._do(["push", "--digestfile", f"{folder}/pushed", tag_of(key), f"docker://{target}"], failure)
            said = (folder / "pushed").read_text()
        return f"{repository}@{self._digest_in(said)}"

    def _do(self, words: list[str], failure: str) -> str:
        code, output = self.run([self.program, *words])
        if code:
            raise BuildFailed(f"{failure}; see the log.", output)
        return output

    def _digest_in(self, text: str) -> str:
        if not (found := _DIGEST.search(text)):
            raise CannotRun(f"{self.program} gave no digest for the image, but {text[-100:]!r}.")
        return f"sha256:{found[0]}"


def tag_of(key: str) -> str:
    return f"localhost/simweb-built:{key}"


def find_builder(environ: Mapping[str, str]) -> str:
    usable = [name for name in BUILDERS if name != "docker" or has_docker_engine(environ)]
    return next((name for name in usable if shutil.which(name, path=environ.get("PATH"))), "")


def has_docker_engine(environ: Mapping[str, str]) -> bool:
    """Many machines have Docker's client, and no engine that this user may use."""
    sockets = [
        f"{folder}/docker.sock" for folder in (environ.get("XDG_RUNTIME_DIR"), DOCKER_FOLDER) if folder
    ]
    return bool(environ.get("DOCKER_HOST")) or any(os.access(path, os.W_OK) for path in sockets)
