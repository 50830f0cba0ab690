"""Real Apptainer and buildah, with a store of their own, and base images made from this machine's files."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx

from tests.ports import free_port
from tests.stack import ROOT, until

TOOLS = ROOT / ".tools-containers/bin"
BASE = "localhost/base:1"
PROGRAMS = ("sh", "bash", "cat", "sleep", "ls", "printenv", "cp")

# It saves only if it can still read its image, a file of which it hasn't touched before.
SOLVER = """
if [ -e "$SIMWEB_CHECKPOINT/saved" ]; then cp "$SIMWEB_CHECKPOINT/saved" "$SIMWEB_OUT/resumed"; exit; fi
trap 'sleep 1; cp /only-inside "$SIMWEB_CHECKPOINT/saved"; exit 1' TERM
echo ready
while :; do sleep 0.1; done
"""
# The shell of these lines dies at once on SIGTERM.
WRAPPER = "bash solver\necho done"


def last_checkpoint(rig, lease):
    """A result leaves it out if a periodic save has sent it already."""
    (result,) = rig.results(lease)
    assert result.outcome == "preempted", (result, rig.text(result))
    saves = [event.files for event in rig.of(lease, "checkpointed")]
    assert result.checkpoint or saves, rig.text(result)
    return result.checkpoint or saves[-1]


class Store:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'
        (folder / "storage.conf").write_text(storage)
        (folder / "registries.conf").write_text(
            f'[[registry]]\nlocation = "{self.address}"\ninsecure = true\n'
        )
        self.env = {
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
            "BUILDAH_ISOLATION": "chroot",
            "APPTAINER_CACHEDIR": str(folder / "cache"),
            "APPTAINER_CONFIGDIR": str(folder / "settings"),
            "APPTAINER_NOHTTPS": "1",
        }
        self.path = f"{os.environ['PATH']}:{TOOLS}"
        self.archive = folder / "base.tar"
        self.sif = folder / "base.sif"

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def run(self, *argv):
        env = os.environ | self.env | {"PATH": self.path}
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout.strip()

    def add_base(self, name, files):
        """From a folder or a tar file. Gives its id."""
        container = self.run("buildah", "from", "scratch")
        self.run("buildah", "add", container, files, "/")
        return "sha256:" + self.run("buildah", "commit", "--quiet", "--rm", container, name)

    def add_small_base(self):
        root = self.folder / "root"
        programs = [shutil.which(name) for name in PROGRAMS]
        copies = {path: path for path in re.findall(r"(/\S+) \(", self.run("ldd", *programs))}
        copies |= {path: f"/bin/{name}" for name, path in zip(PROGRAMS, programs, strict=True)}
        for source, target in copies.items():
            (root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / target[1:])
        (root / "only-inside").write_text("inside\n")
        self.digest = self.add_base(BASE, root)
        self.run("buildah", "push", BASE, f"docker-archive:{self.archive}")
        self.run("apptainer", "build", self.sif, f"docker-archive:{self.archive}")

    @contextmanager
    def registry(self):
        """A real one, on loopback."""
        storage = f"storage: {{filesystem: {{rootdirectory: {self.folder}/registry}}}}"
        (self.folder / "registry.yml").write_text(
            f"version: 0.1\n{storage}\nhttp: {{addr: '{self.address}'}}\n"
        )
        command = ["docker-registry", "serve", self.folder / "registry.yml"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                until(self._answers, what="the registry")
                yield
            finally:
                process.kill()

    def _answers(self):
        try:
            return httpx.get(f"http://{self.address}/v2/").is_success
        except httpx.TransportError:
            return False
