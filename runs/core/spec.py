"""A workflow as resolved: checked, with its defaults applied and the run's parameters known.

Runs store these as JSON, so a field is never renamed or dropped, and a new one has a default.
Sizes are bytes and times are seconds.
"""

from typing import Literal

from runs.core.derivation import Derivation
from runs.core.notes import Note
from workers.protocol.message import Message
from workers.protocol.orders import Work

# Where resources are kept as written, a pool's seats are under this and its name.
SEATS = "licences."


class Resources(Message):
    cpus: float = 1
    memory: int | None = None
    gpus: int = 0  # at least 1 where `vram` or `requires.gpu` is given
    vram: int | None = None  # of each GPU, which may then be shared
    scratch: int | None = None
    time: float | None = None
    idle_time: float | None = None
    nodes: int = 1
    licences: dict[str, int] = {}  # seats, by pool


class Requires(Message):
    tags: list[str] = []
    host: str = ""
    arch: str = ""
    os: str = ""
    gpu: bool | None = None  # false asks for a host that has none
    paths: list[str] = []


class Input(Message):
    task: str
    folder: str = ""


class Range(Message):
    low: float
    high: float
    scale: Literal["linear", "log", "integer"] = "linear"


class Sample(Message):
    method: Literal["random", "lhs", "sobol"] = "random"
    n: int
    seed: int = 0
    ranges: dict[str, Range]


class Table(Message):
    """A file of the first source (by its path from that source's root), or of `task`'s outputs."""

    path: str
    task: str = ""
    columns: dict[str, str] = {}  # header to parameter
    names: list[str] = []  # or the parameters of all its columns, in order
    options: dict[str, str] = {}  # what settles an ambiguous file, such as its decimal mark or sheet


class Sweep(Message):
    """The product of its parts: `each` varies slowest, and the others in the order of these fields."""

    table: Table | None = None
    from_task: Table | None = None
    zip: dict[str, list[str]] = {}
    sample: Sample | None = None
    grid: dict[str, list[str]] = {}
    count: int = 1
    each: str = ""
    by: list[str] | None = None  # gathers the units of `each` that agree in these parameters

    @property
    def axes(self) -> "Sweep":
        """Its own parts, which multiply what `each` gives."""
        return self.model_copy(update={"each": "", "by": None})

    @property
    def multiplies(self) -> bool:
        return bool(self.table or self.from_task or self.zip or self.sample or self.grid or self.count > 1)


class FromRun(Message):
    """The task of an earlier run that a task stands for."""

    run: int
    task: str
    named: str = ""  # the run as the workflow named it, which may be by an alias that has moved since
    params: dict[str, str] = {}  # of that run
    units: int = 0


class TaskSpec(Message):
    id: str
    line: int | None = None
    work: Work
    inputs: dict[str, Input] = {}
    previous: dict[str, Input] = {}  # further inputs, which are tasks of the round before
    depends_on: list[str] = []  # from `inputs`, `after`, `from` and `each`
    sweep: Sweep | None = None
    resources: Resources = Resources()
    # Resources that name a swept parameter, as written. They override `resources` unit by unit.
    unit_resources: dict[str, str] = {}
    requires: Requires = Requires()
    retries: int = 0
    restartable: bool = True
    resume_on_timeout: int = 0
    on_failure: Literal["continue", "stop"] = "continue"
    tolerate: int = 0
    tolerate_percent: float = 0
    preemptible: bool | None = None
    split: Literal["fastest", "single-host"] = "fastest"
    max_parallel: int | None = None
    cache: bool = False
    cache_files: list[str] | None = None  # globs, from the unit's starting folder; None is every file
    cache_params: list[str] | None = None  # the only parameters of the run that its units get; None is all
    from_run: FromRun | None = None
    when: str = ""
    only_for_when: list[str] = []  # those of `depends_on` that nothing but `when` names
    stop_when: str = ""
    on_stop: Literal["leave_out", "succeed"] = "leave_out"
    derivation: Derivation | None = None  # of values that differ between its units

    @property
    def names_licences(self) -> bool:
        return bool(self.resources.licences) or any(key.startswith(SEATS) for key in self.unit_resources)

    @property
    def stems_from(self) -> str:
        """The task that its `each` names. An input from that task differs from unit to unit."""
        return self.sweep.each if self.sweep else ""

    @property
    def gathers(self) -> bool:
        return self.sweep is not None and self.sweep.by is not None

    def derived(self, point: dict[str, str]) -> dict[str, str]:
        """Raises Invalid, though never for the point of a unit that has been written."""
        return self.derivation.given_values(point) if self.derivation else {}

    def varying(self, point: dict[str, str]) -> dict[str, str]:
        """The parameters that a unit has of its own: swept, and derived from those."""
        return point | self.derived(point)

    def known_at(self, point: dict[str, str]) -> dict[str, str]:
        """The same with those that `cache.params` withholds, for what the server decides about the unit."""
        return point | self.derivation.values(point) if self.derivation else point

    def given(self, params: dict[str, str]) -> dict[str, str]:
        """What its units have of the run's parameters, before their points override them."""
        if self.from_run:
            return self.from_run.params
        if self.cache_params is None:
            return params
        return {name: params[name] for name in self.cache_params}


class ToleranceRule(Message):
    pattern: str
    rtol: float = 0
    atol: float = 0
    ignore: bool = False


class Repeat(Message):
    until: str = ""  # without one, all the rounds run
    max: int


class Workflow(Message):
    name: str
    params: dict[str, str] = {}  # the defaults, with the overrides applied, and what is derived from them
    seed: str = "0"
    reserve: str = ""
    include: list[str] = []
    tolerances: list[ToleranceRule] = []
    repeat: Repeat | None = None
    tasks: list[TaskSpec]  # each after those that it depends on, and otherwise in the file's order
    notes: list[Note] = []
