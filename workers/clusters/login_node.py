"""The worker's folder on the cluster, and channels that run the functions of `scripts/login.sh` in it."""

import base64
import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from workers.clusters.config import ClusterFile
from workers.clusters.files.archive import Archive
from workers.clusters.transports import local, ssh
from workers.clusters.transports.session import NOTHING, Payload, ScriptFailed, Session
from workers.units.call_request import HARNESS
from workers.units.containers.apptainer import ENTRY
from workers.units.probing import Facts
from workers.units.recording.trace import AUDITORS
from workers.units.working_trees import IMPORT_HOOK, IMPORT_HOOK_FOLDER, IMPORT_HOOK_NAME

SCRIPTS = Path(__file__).with_name("scripts")

# Jobs that are under way keep the scripts that they were submitted with, so each version has its folder.
# Sites purge scratch space file by file, so that folder's being there proves nothing.
_OPEN = """
cd ~ && mkdir -p -- {work_dir} && cd -P -- {work_dir} || exit
mkdir -p -m 700 kept {folder} && cd {folder} && mkdir -p blobs trees queue units jobs scripts || exit
for name in {names}; do
    [[ ! -s scripts/{version}/$name ]] || continue
    mkdir -p scripts/$$ scripts/{version}/{hook} && tar -xm --no-same-owner -C scripts/$$ -f - || exit
    mv -f -t scripts/{version}/{hook} scripts/$$/{hook}/* && rmdir scripts/$$/{hook} || exit
    mv -f -t scripts/{version} scripts/$$/* && rmdir scripts/$$ || exit
done
read -r _ memory _ </proc/meminfo
[[ ! -r /etc/os-release ]] || . /etc/os-release
unset OMP_NUM_THREADS OMP_THREAD_LIMIT
printf '%s\\0' "$PWD" "$PATH" "$(uname -m)" "$(uname -s)" "$PRETTY_NAME" "$(nproc)" "${{memory:-0}}"
"""


@dataclass(frozen=True)
class NodeInfo:
    """What the login node says of itself. Compute nodes are taken to be alike."""

    root: str
    scripts: str
    path: str
    arch: str
    os: str
    os_release: str
    cpus: int
    memory: int


class LoginNode:
    # Whether its disk outlasts the units. A pod's doesn't, so nothing is left there.
    is_lasting = True

    def __init__(self, cluster: ClusterFile, environ: Mapping[str, str], folder: str) -> None:
        self.cluster = cluster
        self.environ = environ
        self.folder = folder  # the worker's own, inside `work_dir`
        self.found: NodeInfo | None = None
        self.facts: Facts = {}  # that hold for all of its units, and that no probe could find
        self.build_logs: dict[str, str] = {}  # by lease, what its log opens with

    def new_session(self) -> Session:
        command = ssh.command(self.cluster.ssh) if self.cluster.ssh else local.command()
        return Session(command, self.environ, self.cluster.login_setup)

    @property
    def info(self) -> NodeInfo:
        assert self.found, "Channel.open comes first"
        return self.found


class Channel:
    """For one thread at a time."""

    def __init__(self, login_node: LoginNode) -> None:
        self.login_node = login_node
        self.session = login_node.new_session()

    def open(self) -> NodeInfo:
        """Make the worker's folder and put the scripts there, if need be."""
        files = {path.name: path.read_bytes() for path in sorted(SCRIPTS.iterdir())}
        files["simweb_harness.py"] = HARNESS.read_bytes()
        files[ENTRY.name] = ENTRY.read_bytes()
        files[IMPORT_HOOK_NAME] = IMPORT_HOOK.read_bytes()
        files |= {f"auditor-{path.name}": path.read_bytes() for path in sorted(AUDITORS.glob("*.so"))}
        version = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
        archive = Archive()
        for name, content in files.items():
            archive.add_file(name, content, executable=content.startswith(b"#!"))
        work_dir = shlex.quote(self.login_node.cluster.work_dir)
        script = _OPEN.format(
            work_dir=work_dir,
            folder=self.login_node.folder,
            version=version,
            names=shlex.join(files),
            hook=IMPORT_HOOK_FOLDER,
        )
        fields = os.fsdecode(self.session.run(script, archive.payload())).split("\0")
        root, path, arch, system, release, cpus, kibibytes = fields[:7]
        if not (root.startswith("/") and cpus.isdigit()):
            raise ScriptFailed("the login node lacks bash 4.2, GNU coreutils or tar")
        scripts = f"{root}/scripts/{version}"
        self.login_node.found = NodeInfo(
            root=root,
            scripts=scripts,
            path=path,
            arch=arch,
            os=system.lower(),
            os_release=release or system,
            cpus=int(cpus),
            memory=int(kibibytes) * 1024,
        )
        return self.login_node.found

    def stream(self, script: str, payload: Payload = NOTHING) -> Iterator[bytes]:
        info = self.login_node.info
        start = f"cd {shlex.quote(info.root)} && . {shlex.quote(info.scripts)}/login.sh || exit"
        return self.session.stream(f"{start}\n{script}", payload)

    def ask(self, script: str, payload: Payload = NOTHING) -> list[list[str]]:
        """The words of each line of the answer."""
        answer = b"".join(self.stream(script, payload)).decode(errors="replace")
        return [line.split(" ") for line in answer.split("\n") if line]


def call(function: str, *arguments: object) -> str:
    return shlex.join([function, *map(str, arguments)])


def as_payload(content: bytes) -> Payload:
    return Payload(len(content), [content])


def decoded(text: str) -> str:
    return base64.b64decode(text).decode(errors="replace")
