"""What was built or found on the cluster for a task, and how a unit's command is started in it."""

from collections.abc import Iterable
from dataclasses import dataclass

from workers.clusters.jobs.packing import pool_of
from workers.clusters.login_node import LoginNode
from workers.clusters.state import OWN
from workers.protocol.orders import Lease
from workers.units.containers.apptainer import ENTRY, Apptainer

MPIRUN = "simweb-mpirun"


@dataclass(frozen=True)
class Provided:
    image: str = ""  # an absolute path, or one from the unit's folder
    digest: str = ""
    python: str = ""  # the virtual environment's folder
    imports: tuple[str, ...] = ()  # the project's own folders, from the unit's folder


NOTHING = Provided()


@dataclass(frozen=True)
class InImage:
    login_node: LoginNode
    lease: Lease
    folder: str
    cwd: str
    image: str
    variables: Iterable[str]  # the names of those that go in

    def command(self, words: list[str]) -> list[str]:
        if words[0] == MPIRUN:
            return self._each_rank(words)
        if self._must_unpack():
            return ["env", "APPTAINER_UNSQUASH=1", *self.alone(words)]
        return self.alone(words)

    def alone(self, words: list[str]) -> list[str]:
        return [*self._start("--cleanenv", "--contain"), *words]

    def _each_rank(self, words: list[str]) -> list[str]:
        """The cluster's MPI starts a container for each rank. Ranks need its variables, /tmp and devices."""
        start = self._start("--no-home")
        launch = [MPIRUN]
        program: list[str] = []
        for word in [*words[1:], ":"]:
            if word != ":":
                program.append(word)
                continue
            options = 2 if program[:1] in (["-n"], ["-np"]) else 0
            launch += [*program[:options], *start, *program[options:], ":"]
            program = []
        return launch[:-1]

    def _start(self, *isolation: str) -> list[str]:
        scripts = self.login_node.info.scripts
        folders = (self.folder, *self.lease.work.data.values())
        apptainer = apptainer_of(self.login_node)
        program, *options = apptainer.exec_words(self.cwd, folders, scripts, gpus=bool(self.lease.grant.gpus))
        start = [f"{scripts}/in-image", program, " ".join(self.variables), *options, *isolation]
        return [*start, "--", self.image, "/bin/sh", f"{scripts}/{ENTRY.name}", "apptainer"]

    def _must_unpack(self) -> bool:
        """A scheduler's SIGTERM also ends the process that serves a SIF file, and with it the unit's grace.

        Packed units are short and many, and `job.sh` stops them itself before their allocation ends.
        """
        cluster = self.login_node.cluster
        has_own_job = cluster.scheduler != "none" and pool_of(self.lease, cluster.pack) == OWN
        return cluster.apptainer_unpack and has_own_job and self.lease.work.grace > 0


def apptainer_of(login_node: LoginNode) -> Apptainer:
    cluster = login_node.cluster
    return Apptainer(cluster.container_runtime or "apptainer", cluster.apptainer_userns)
