"""Installs simweb as users do, into an environment of its own: from a release, or from this checkout."""

import subprocess
import sys

import pytest

from tests.client.repositories import git, write
from tests.stack import ROOT

# Add each release here. Every later version must upgrade from it, and serve its clients and workers.
RELEASES = ["a8703ea"]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def checkout_files():
    """{path: bytes} of the working tree, without what git ignores."""
    names = git(ROOT, "-c", "safe.directory=*", "ls-files", "-z", "-co", "--exclude-standard").split("\0")
    return {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}


def copy_of_checkout(folder):
    return write(folder, checkout_files())


def copy_of_release(commit, folder):
    if git(ROOT, "-c", "safe.directory=*", "rev-parse", "--is-shallow-repository") == "true":
        pytest.skip("A shallow clone lacks the releases. Run `git fetch --unshallow`.")
    folder.mkdir()
    git(ROOT, "-c", "safe.directory=*", "archive", "--output", folder / "release.tar", commit)
    subprocess.run(["tar", "-xf", "release.tar"], cwd=folder, check=True)
    return folder


def install(source, environment):
    """Install or upgrade, with the dependencies that the source pins. Gives the `simweb` command."""
    if not environment.exists():
        uv("venv", "--python", sys.executable, environment)
    pinned = ["--requirements", source / "requirements.txt"]
    uv("pip", "install", "--python", environment, "--reinstall-package", "simweb", *pinned, source)
    return [str(environment / "bin/simweb")]
