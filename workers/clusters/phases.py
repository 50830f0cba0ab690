"""The phases of a unit on a cluster, and the moves between them. See docs/design/cluster-units.md."""

from enum import StrEnum


class Phase(StrEnum):
    NEW = "new"  # its files have yet to be uploaded
    UPLOADING = "uploading"
    QUEUED = "queued"  # on the cluster, where no job has started it
    CLAIMED = "claimed"  # its `started` file is there, but doesn't show yet who wrote it
    RUNNING = "running"
    WITHDRAWN = "withdrawn"  # the worker wrote `started` first, so no job can run it
    EXITED = "exited"  # its `exit` file has been read
    COLLECTING = "collecting"  # its outputs and checkpoint are being downloaded
    LINGERING = "lingering"  # it has a result, and waits for its job's last state
    CLOSED = "closed"


TRANSITIONS: dict[Phase, set[Phase]] = {
    # Straight to QUEUED if it may be on the cluster already: a poll then finds how far it got.
    Phase.NEW: {Phase.UPLOADING, Phase.QUEUED, Phase.CLOSED},
    Phase.UPLOADING: {Phase.NEW, Phase.QUEUED, Phase.CLOSED},
    # A shared file system may show the `exit` file before the content of `started`.
    Phase.QUEUED: {Phase.CLAIMED, Phase.RUNNING, Phase.WITHDRAWN, Phase.EXITED, Phase.CLOSED},
    Phase.CLAIMED: {Phase.RUNNING, Phase.WITHDRAWN, Phase.EXITED, Phase.COLLECTING, Phase.CLOSED},
    # A job that is killed leaves no `exit` file, but may leave a checkpoint to collect.
    Phase.RUNNING: {Phase.EXITED, Phase.COLLECTING, Phase.CLOSED},
    Phase.WITHDRAWN: {Phase.CLOSED},
    Phase.EXITED: {Phase.COLLECTING, Phase.LINGERING, Phase.CLOSED},
    # A download that fails, or comes too early, returns the unit to where it was.
    Phase.COLLECTING: {Phase.CLAIMED, Phase.RUNNING, Phase.EXITED, Phase.LINGERING, Phase.CLOSED},
    Phase.LINGERING: {Phase.CLOSED},
    Phase.CLOSED: set(),
}

# The phases in which each poll reads the unit's folder. In the others, a transfer may be using it.
POLLED = frozenset({Phase.QUEUED, Phase.CLAIMED, Phase.RUNNING, Phase.WITHDRAWN, Phase.EXITED})


class IllegalTransition(Exception):
    """A fault in the worker. Nothing that a cluster or a user does should lead to it."""
