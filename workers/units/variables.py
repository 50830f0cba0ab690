"""What a unit is told: the values of its placeholders, its variables, and its command."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, AnyStr

from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.placeholders import fill, fill_file

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
# An MPI library takes the machine to be its own, so it would bind each unit's ranks to the same first cores.
UNPINNED = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # Open MPI 4
    "PRTE_MCA_hwloc_default_binding_policy": "none",  # Open MPI 5
    "I_MPI_PIN": "0",
    "MV2_ENABLE_AFFINITY": "0",
    "MVP_ENABLE_AFFINITY": "0",
}
# In a worker's environment, these would do the same to each unit's threads.
PINNING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY", "HYDRA_BINDING")
BASH = ("bash", "-e", "-o", "pipefail", "-c")
# `module` is a shell function, which a service's environment lacks.
_MODULES = (
    "type module >/dev/null 2>&1 || for f in /etc/profile.d/{lmod,modules}.sh; "
    'do if [ -r "$f" ]; then . "$f"; break; fi; done; '
)


class CannotRun(Exception):
    """A unit fails before its command starts. The message is a sentence for its page."""


class BuildFailed(CannotRun):
    """Its environment or image could not be made. `output` is for its log."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


@dataclass(frozen=True)
class Layout:
    """Where a unit's files are, by absolute path on the machine that runs it."""

    out: str
    checkpoint: str
    progress: str
    provenance: str
    sources: Mapping[str, str]
    inputs: Mapping[str, str]


def without_secrets(environ: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in environ.items() if not name.startswith("SIMWEB_")}
    if kept.get("DJANGO_SETTINGS_MODULE", "").startswith("simweb."):
        del kept["DJANGO_SETTINGS_MODULE"]
    return kept


def share_variables(lease: Lease, gpus: bool = True) -> dict[str, str]:
    """Its share of the host. Where a batch scheduler hands out the GPUs, leave those to it."""
    variables = dict.fromkeys(THREAD_VARIABLES, str(max(math.floor(lease.grant.cpus), 1)))
    variables["PYTHONUNBUFFERED"] = "1"
    if gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(lease.grant.gpus)
    if gpus and lease.grant.gpus:
        # The ids are NVML's. Left to itself, CUDA numbers unequal GPUs from the fastest down.
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return variables


class UnitView:
    """One unit's parameters, placeholders and variables."""

    def __init__(self, lease: Lease, unit: UnitOrder, layout: Layout) -> None:
        self.lease = lease
        self.unit = unit
        self.layout = layout
        self.params = lease.params | unit.point
        self.secrets: Mapping[str, str] = {}  # for its process alone, and never for a placeholder
        self._values: dict[str, str] | None = None

    def fill(self, text: str, place: str = "The task") -> str:
        if "{{" not in text:
            return text
        return self._filled(fill, text, place)

    def fill_template(self, content: bytes, path: str) -> bytes:
        return self._filled(fill_file, content, f"The template {path!r}")

    def _filled(self, filler: Callable[[AnyStr, dict[str, str]], AnyStr], text: AnyStr, place: str) -> AnyStr:
        if self._values is None:
            self._values = self._placeholder_values()
        try:
            return filler(text, self._values)
        except KeyError as error:
            raise CannotRun(f"{place} has the unknown placeholder {{{{ {error.args[0]} }}}}.") from None

    def fill_settings(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.fill_settings(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill_settings(item) for item in value]
        return self.fill(value) if isinstance(value, str) else value

    def env(self) -> dict[str, str]:
        """The task's own `env`, which beats all else."""
        return {name: self.fill(value) for name, value in self.lease.work.env.items()}

    def variables(self) -> dict[str, str]:
        """The `SIMWEB_*` variables."""
        lease = self.lease
        unit = self.unit
        layout = self.layout
        variables = {
            "SIMWEB_RUN": str(lease.run),
            "SIMWEB_TASK": lease.task,
            "SIMWEB_INDEX": str(unit.index),
            "SIMWEB_REPLICATE": str(unit.replicate),
            "SIMWEB_UNIT_SEED": str(unit.seed),
            "SIMWEB_ATTEMPT": str(unit.attempt),
            "SIMWEB_OUT": layout.out,
            "SIMWEB_CHECKPOINT": layout.checkpoint,
            "SIMWEB_PROGRESS": layout.progress,
            "SIMWEB_PROVENANCE": layout.provenance,
        }
        for prefix, values in (
            ("SIMWEB_PARAM_", self.params),
            ("SIMWEB_INPUT_", layout.inputs),
            ("SIMWEB_DATA_", lease.work.data),
            ("SIMWEB_SOURCE_", layout.sources),
        ):
            for name, value in values.items():
                variables[prefix + name] = value
        return variables

    def varying(self) -> list[str]:
        """The names of those variables that tell it from the task's other units."""
        names = ["SIMWEB_INDEX", "SIMWEB_REPLICATE", "SIMWEB_UNIT_SEED", "SIMWEB_ATTEMPT"]
        names += [f"SIMWEB_PARAM_{name}" for name in self.unit.point]
        return names + [f"SIMWEB_INPUT_{name}" for name in self.unit.inputs]

    def command(self) -> list[str]:
        """The command of a `run` or `shell` task."""
        work = self.lease.work
        if work.shell is not None:
            return [*BASH, work.shell, self.lease.task]
        return [self.fill(word) for word in work.run or []]

    def _placeholder_values(self) -> dict[str, str]:
        unit = self.unit
        layout = self.layout
        values = self.params | {
            "index": str(unit.index),
            "replicate": str(unit.replicate),
            "unit_seed": str(unit.seed),
            "out": layout.out,
        }
        for prefix, paths in (
            ("inputs", layout.inputs),
            ("data", self.lease.work.data),
            ("sources", layout.sources),
        ):
            values |= {f"{prefix}.{name}": path for name, path in paths.items()}
        return values


def after_setup(setup: str, command: list[str]) -> list[str]:
    """The command, run by the shell that has run the `setup` lines."""
    if not setup:
        return command
    # Scripts such as conda's `activate` read the positional arguments, so those are put aside.
    start = f'_simweb_command=("$@"); set --; {_MODULES if "module" in setup else ""}set -e -o pipefail; '
    return ["bash", "-c", f'{start}{setup}\nexec -- "${{_simweb_command[@]}}"', "setup", *command]
