"""The leases that are open, and what the server is told of them while no pod has a say."""

import time
from dataclasses import dataclass, field

from workers.clusters.kubernetes.jobs import KubeJob
from workers.clusters.kubernetes.manifests import Shape
from workers.link.spool import Spool
from workers.protocol import reports
from workers.protocol.orders import Lease
from workers.units.endings import Ending, FinalReport

TaskKey = tuple[int, str]  # its run and its name


@dataclass(eq=False)
class Held:
    lease: Lease
    shape: Shape | None  # None while it is in the pod that an earlier worker gave it to
    arrived_at: float = field(default_factory=time.monotonic)
    job: KubeJob | None = None  # whose pod has it
    left: set[str] = field(default_factory=set)  # the Jobs whose pods gave it back, and can't run it again
    build_log: str = ""  # of its image, if that was built for it
    is_stopped: bool = False
    told: tuple[str, str] = ("", "")

    @property
    def task(self) -> TaskKey:
        return self.lease.run, self.lease.task

    @property
    def shape_key(self) -> str:
        if self.shape:
            return self.shape.key
        return self.job.shape if self.job else ""


class HeldLeases:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self.by_id: dict[str, Held] = {}  # in the order of their arrival
        self.building: dict[str, Held] = {}  # those that wait for their image, and are not among the others

    def find(self, lease: str) -> Held | None:
        return self.by_id.get(lease) or self.building.get(lease)

    def tell(self, held: Held, job: str, state: str, reason: str) -> None:
        if held.told != (state, reason):
            held.told = (state, reason)
            self._spool.add(reports.Job(lease=held.lease.id, id=job, state=state, reason=reason))

    def fail(self, lease: Lease, message: str, log: str = "") -> None:
        said = log.encode()
        if said:
            self._spool.append(lease.id, lease.units[0].index, "log", said)
        now = time.time()
        report = FinalReport(Ending("failed", message), now, now)
        self._spool.add(report.event(lease.id, lease.units[0].index, log_size=len(said)))
        self.close(lease)

    def release(self, lease: Lease) -> None:
        self._spool.add(reports.Released(lease=lease.id, indexes=[lease.units[0].index]))
        self.close(lease)

    def close(self, lease: Lease) -> None:
        self.by_id.pop(lease.id, None)
        self.building.pop(lease.id, None)
        self._spool.add(reports.Closed(lease=lease.id))
