"""One adapter a scheduler. Adapters build commands and parse replies, and run nothing."""

from workers.clusters.schedulers.adapter import Scheduler
from workers.clusters.schedulers.lsf import Lsf
from workers.clusters.schedulers.none import NoScheduler
from workers.clusters.schedulers.oar import Oar
from workers.clusters.schedulers.pbs import Pbs
from workers.clusters.schedulers.slurm import Slurm
from workers.clusters.schedulers.torque import Torque

SCHEDULERS: dict[str, Scheduler] = {
    "slurm": Slurm(),
    "oar": Oar(),
    "pbs": Pbs(),
    "torque": Torque(),
    "lsf": Lsf(),
    "none": NoScheduler(),
}
