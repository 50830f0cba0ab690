"""`environment.image`: runs a unit in a container, through Apptainer, Singularity, Podman or Docker."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workers.launcher import Services
from workers.local.environments.engines import ENGINES, Engine
from workers.local.environments.images import Images, Preparing
from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.units.containers.apptainer import ENTRY, Apptainer
from workers.units.probing import PROBE_SECONDS
from workers.units.variables import CannotRun, UnitView, after_setup

# A file in the unit's folder, by which `entry.sh` says that the kernel killed a process for memory.
_OUT_OF_MEMORY = "out-of-memory"


@dataclass(frozen=True)
class Container:
    runtime: Apptainer | Engine
    image: str  # as the runtime takes it
    facts: dict[str, str]
    tools: Path  # holds `entry.sh` and the harness

    def wrap(
        self, command: list[str], view: UnitView, workspace: Workspace, variables: dict[str, str]
    ) -> list[str]:
        """The unit's folders appear at the paths that they have outside. Only `variables` go in."""
        lease = view.lease
        temporary = workspace.temporary.path
        folders = (workspace.root, temporary, *lease.work.data.values())
        cwd = workspace.start_folder(lease)
        tools = str(self.tools)
        entry = [self.image, "/bin/sh", f"{tools}/{ENTRY.name}"]
        if isinstance(self.runtime, Engine):
            start = self.runtime.run_words(_name(view), cwd, folders, tools, variables, lease.grant)
            return [*start, *entry, "engine", f"{workspace.root}/{_OUT_OF_MEMORY}", *command]
        start = self.runtime.exec_words(cwd, folders, tools, gpus=bool(lease.grant.gpus))
        # Its home folder and /tmp are then new folders in the unit's TMPDIR, and not the worker's own.
        start += ["--cleanenv", "--contain", "--workdir", temporary]
        return [*start, *entry, "apptainer", *command]

    def passing(self, variables: dict[str, str]) -> dict[str, str]:
        """What the runtime's own environment needs, to hand `variables` on."""
        if isinstance(self.runtime, Engine):
            return {}
        return self.runtime.passing(variables)

    def cleanup(self, view: UnitView) -> list[str] | None:
        if isinstance(self.runtime, Engine):
            return [self.runtime.program, "rm", "--force", _name(view)]
        return None


class Containers:
    def __init__(
        self, program: str, services: Services, folder: Path, tools: Path, account: Account | None
    ) -> None:
        self._program = program
        self._userns = services.settings.apptainer_userns
        self._tools = tools
        self._user = (account.uid, account.gid) if account else (os.getuid(), os.getgid())
        self.images = Images(program, services, folder, account)
        self._starting: set[str] = set()  # the digests of the images that Apptainer has been seen to start

    def provide(self, view: UnitView, workspace: Workspace, steps: Steps, env: dict[str, str]) -> Container:
        if not self._program:
            raise CannotRun(
                "This host has no Apptainer, Podman or Docker, so it can't run `environment.image`."
            )
        preparing = Preparing(view, workspace, steps, env)
        name = view.lease.work.environment.image_name
        if self._program in ENGINES:
            digest = self.images.for_engine(preparing)
            engine = Engine(self._program, self._user, self._is_rootless(preparing))
            return Container(engine, digest, {"name": name, "digest": digest}, self._tools)
        apptainer = Apptainer(self._program, self._userns)
        path, digest = self.images.for_apptainer(apptainer, preparing)
        container = Container(apptainer, path, {"name": name, "digest": digest}, self._tools)
        if digest not in self._starting:
            self._try(container, preparing)
            self._starting.add(digest)
        return container

    def _is_rootless(self, preparing: Preparing) -> bool:
        if self._program == "podman":
            return self._user[0] != 0
        _, options = preparing.ask(["docker", "info", "--format", "{{.SecurityOptions}}"])
        return "name=rootless" in options

    def _try(self, container: Container, preparing: Preparing) -> None:
        """Tells a container that can't start from a program that fails, which exit codes don't."""
        view = preparing.view
        command = container.wrap(["/bin/sh", "-c", ":"], view, preparing.workspace, {})
        command = after_setup(view.lease.work.environment.setup, command)
        code, output = preparing.steps.step(command, preparing.env, PROBE_SECONDS)
        if not code:
            return
        preparing.steps.say(output)
        advice = "The image needs /bin/sh"
        if "unknown flag" in output:
            advice = "simweb needs Apptainer 1.1 or SingularityCE 3.10"
        elif not self._userns:
            advice += ", and some hosts need the worker's flag --apptainer-userns on"
        raise CannotRun(f"{self._program} could not start the image; see the log. {advice}.")


def take_memory_kill(workspace: Workspace) -> bool:
    """Whether the engine's container that has just ended ran out of memory. It says so only once."""
    with suppress(OSError):
        os.unlink(f"{workspace.root}/{_OUT_OF_MEMORY}")
        return True
    return False


def _name(view: UnitView) -> str:
    return f"simweb-{view.lease.id}-{view.unit.index}"
