"""From the server to a worker. Sizes are bytes and times are seconds."""

from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation

from workers.protocol.dependencies import Dependencies
from workers.protocol.message import Message
from workers.protocol.results import Kept, Rule

# A list of `files.Entry`. It may hold names that aren't Unicode, so a message that has one is
# written with `json.dumps(message.model_dump(...))` and read with `model_validate(json.loads(...))`.
Entries = SkipValidation[list[Any]]


class Environment(Message):
    setup: str = ""
    python: str = ""  # relative to the unit's starting folder
    image: str = ""
    conda: str = ""  # like `python`
    # In place of `image`, a Containerfile, and the folder that it copies from if that isn't its own.
    build: str = ""
    context: str = ""

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.build)

    @property
    def image_name(self) -> str:
        return self.image or f"built from {self.build}"


class Work(Message):
    """What each unit of a task does. Placeholders in `run`, `env` and `settings` are still unfilled.

    `templates` and `outputs` are relative to the unit's starting folder.
    """

    run: list[str] | None = None
    shell: str | None = None
    call: str | None = None
    type: str | None = None
    settings: dict[str, Any] = {}
    # A parallel task type is three tasks. "count" writes `units.csv` with the column `part` to its
    # outputs; "compute" sweeps over that; "merge" gets the computed units as the input `parts`.
    phase: Literal["", "count", "compute", "merge"] = ""
    env: dict[str, str] = {}
    secrets: list[str] = []  # only names: see `workers.protocol.secrets`
    templates: list[str] = []
    outputs: list[str] = []
    results: dict[str, Rule] = {}
    watched: bool = False  # its `results` are wanted while a unit runs, and from one that is cancelled
    data: dict[str, str] = {}
    keep: Literal["server", "host"] = "server"
    environment: Environment = Environment()
    reuse_process: bool = False
    grace: float = 30
    cluster_options: list[str] = []
    restartable: bool = True  # false keeps it out of any queue whose jobs can be killed for others


class Grant(Message):
    """The share of the host that a lease holds, used by one unit at a time."""

    cpus: float = 1
    memory: int = 0
    enforce_memory: bool = False  # false for a learned figure, which is only booked
    gpus: list[str] = []  # on a cluster only their number matters
    vram: int = 0  # of each GPU; 0 is the whole of it
    scratch: int = 0
    time: float | None = None
    idle_time: float | None = None
    nodes: int = 1
    licences: dict[str, int] = {}  # seats by pool; only the server counts them


class Limits(Message):
    log: int = 4 * 1024**3
    summary: int = 16 * 1024**2
    upload: int = 64 * 1024**3


class UnitOrder(Message):
    index: int
    replicate: int = 0
    attempt: int = 0
    seed: int = 0
    point: dict[str, str] = {}  # overrides the lease's params
    inputs: dict[str, Entries] = {}  # its own inputs, from `each`
    checkpoint: Entries = []
    # Keys of the lease's `dependencies`, newest first. If one still holds, report `Reused` and run nothing.
    # Release 0.1.0 had `reusable` here, which checked less. That name must never be sent again.
    results: list[str] = []
    kept: dict[str, Kept] = {}  # for those of `results` that lack some of `Work.results`
    on_host: dict[str, Entries] = {}  # under `keep: host`, the files of each that the host must still have


class PythonProject(Message):
    path: str = ""  # its folder in the source
    name: str = ""
    version: str = ""  # only where its build would ask git for one


class WorkingTree(Message):
    """What a source's snapshot doesn't say of the folder that it was taken from."""

    times: str = ""  # the blob of its `file_times.FileTimes`
    folder: str = ""  # on the submitter's machine
    commit: str = ""
    version: str = ""  # as `git describe --tags --always --dirty` gives it
    projects: list[PythonProject] = []


class Lease(Message):
    """Run these units, one after another. A cluster's leases hold one unit each."""

    kind: Literal["lease"] = "lease"
    id: str  # random hex, never used again
    run: int
    task: str
    work: Work
    grant: Grant = Grant()
    # Leases that name the same slot have one grant between them, so the host runs one at a time. It closes
    # any that would wait long for its turn. Only a host with `Capabilities.shares_slots` is sent such.
    slot: str = ""
    # For a host that has machines and a queue of its own to choose by them.
    tags: list[str] = []  # those that the task requires
    priority: int = 0  # the run's
    params: dict[str, str] = {}
    sources: dict[str, str] = {}  # name to tree; units start in the first, or in an empty folder
    working_trees: dict[str, WorkingTree] = {}  # by source, where they are known
    directory: str = ""
    inputs: dict[str, str] = {}  # name to tree
    provenance: dict[str, Any] = {}  # the content of $SIMWEB_PROVENANCE
    limits: Limits = Limits()
    cached: bool = False  # its results may be reused, so `Described.dependencies` is wanted
    dependencies: dict[str, Dependencies] = {}  # of the results that its units are offered
    units: list[UnitOrder]

    def times_of(self, source: str) -> str:
        known = self.working_trees.get(source)
        return known.times if known else ""


class Stop(Message):
    """End the running unit with this outcome, and release the unstarted ones.

    A lease that the host has never seen is reported `Closed`, and ignored if it arrives later.
    """

    kind: Literal["stop"] = "stop"
    lease: str
    outcome: Literal["cancelled", "preempted"]
    indexes: list[int] | None = None  # only these units; the lease goes on


class Recall(Message):
    """Release all but the next `keep` unstarted units. Always answered with `Released`, even if empty."""

    kind: Literal["recall"] = "recall"
    lease: str
    keep: int = 0


class Peek(Message):
    """Show a running unit's files. Answered with `Peeked`."""

    kind: Literal["peek"] = "peek"
    id: str
    lease: str
    index: int
    path: str = ""  # empty lists them, as `out/...` and `work/...`; one of those paths reads it
    offset: int = 0


Order = Annotated[Lease | Stop | Recall | Peek, Field(discriminator="kind")]


class Orders(Message):
    orders: list[Order]
