"""What each kind of host can do. The server asks for a property, never for the kind."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class HostKind:
    # Another scheduler finds the machines. The host's CPUs, memory and GPUs then bound each job
    # rather than their sum, and don't count towards anyone's fair share of the lab's own machines.
    elastic: bool
    # It takes only the tasks that ask for it, by name or by a tag that no other host has.
    opt_in: bool
    # The server doesn't batch units, since the worker packs them into jobs itself.
    one_unit_a_lease: bool
    # Stopping a unit there frees room for another.
    preemptible: bool
    # Its units go on when their worker falls silent, and the worker finds them again.
    outlives_its_worker: bool
    # A unit may ask for several nodes.
    several_nodes: bool
    # What messages call the things that it runs at once.
    slot_noun: str


MACHINE = HostKind(
    elastic=False,
    opt_in=False,
    one_unit_a_lease=False,
    preemptible=True,
    outlives_its_worker=False,
    several_nodes=False,
    slot_noun="unit",
)
BATCH_CLUSTER = HostKind(
    elastic=True,
    opt_in=True,
    one_unit_a_lease=True,
    preemptible=False,
    outlives_its_worker=True,
    several_nodes=True,
    slot_noun="job",
)
OVERFLOW_CLUSTER = replace(BATCH_CLUSTER, opt_in=False)
KUBERNETES = replace(BATCH_CLUSTER, several_nodes=False)
OVERFLOW_KUBERNETES = replace(KUBERNETES, opt_in=False)
