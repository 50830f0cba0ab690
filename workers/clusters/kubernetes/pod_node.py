"""A pod, in the part that a cluster's login node plays."""

from contextlib import closing, suppress
from typing import NamedTuple, Self

from workers.clusters.config import ClusterFile, Pack
from workers.clusters.kubernetes.api import Api
from workers.clusters.kubernetes.config import POD_FOLDER, KubernetesFile
from workers.clusters.kubernetes.manifests import Object
from workers.clusters.kubernetes.shells import PodSession
from workers.clusters.kubernetes.standing import image_digest, image_name
from workers.clusters.login_node import LoginNode
from workers.clusters.transports.session import OutOfReach, ScriptFailed, Session
from workers.protocol.orders import Lease

FOR_EVER = 10 * 365 * 86400
# These files tell `pod.sh` that the worker is there, and that it is done with the pod.
NEED = f": >{POD_FOLDER}/needed"
RELEASE = f": >{POD_FOLDER}/released"
# An image seldom has a home folder for the user that it is run as.
_LOGIN_SETUP = f"[[ -d $HOME && -w $HOME ]] || {{ export HOME={POD_FOLDER}/home && mkdir -p ~; }}"


class Address(NamedTuple):
    """Which pod a unit was given to. It is stored in the spool, for the next worker."""

    job: str
    pod: str
    node: str
    image: str
    digest: str

    @classmethod
    def of(cls, job: str, pod: Object) -> Self:
        return cls(job, pod["metadata"]["name"], pod["spec"]["nodeName"], image_name(pod), image_digest(pod))


class PodNode(LoginNode):
    is_lasting = False

    def __init__(self, api: Api, cluster: KubernetesFile, address: Address, cpus: float) -> None:
        """`cpus` are those of each of its units."""
        super().__init__(_as_one_machine(cluster, cpus), {}, "worker")
        self.name = address.pod
        # Without a digest nothing says that another pod has the same image, so no result is reused there.
        digest = address.digest or f"unknown:{address.pod}"
        self.facts = {"image": {"name": address.image, "digest": digest}}
        self._api = api
        self._longest_time = cluster.limits.time
        self._sessions: list[PodSession] = []

    def new_session(self) -> Session:
        session = PodSession(self._api, self.name, _LOGIN_SETUP)
        self._sessions.append(session)
        return session

    def cut_off(self) -> None:
        for session in self._sessions:
            session.cut_off()

    def adapted(self, lease: Lease) -> Lease:
        """Seen from inside, the task's image is simply the machine."""
        environment = lease.work.environment.model_copy(update={"image": "", "build": "", "context": ""})
        work = lease.work.model_copy(update={"environment": environment})
        grant = lease.grant.model_copy(update={"time": lease.grant.time or self._longest_time})
        return lease.model_copy(update={"work": work, "grant": grant})


def release(api: Api, pod: str) -> None:
    """Let a pod end at once. If it can't be told, it ends when its grace is over."""
    with closing(PodSession(api, pod, "")) as session, suppress(OutOfReach, ScriptFailed):
        session.run(RELEASE)


def _as_one_machine(cluster: KubernetesFile, cpus: float) -> ClusterFile:
    # An allocation with just one unit's CPUs has one lane. So the pod's limits are always one unit's own.
    pack = Pack.model_construct(cpus=cpus, time=FOR_EVER, allocations=1, idle=0)  # type: ignore[arg-type]
    return ClusterFile.model_construct(
        scheduler="none",
        work_dir=POD_FOLDER,
        setup=cluster.setup,
        mpi=cluster.mpi,
        pack=pack,
        poll=1,
        file_delay=1,
    )
