"""`environment.image`: runs a unit in a container, through Apptainer, Singularity, Podman or Docker."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from workers.local.environments.builds import BuildFailed, Builds
from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.units.folders import signature, walk
from workers.units.variables import CannotRun, UnitView, after_setup

_DAEMONS = ("podman", "docker")


@dataclass(frozen=True)
class Container:
    runtime: str
    image: str  # as the runtime takes it
    facts: dict[str, str]
    user: tuple[int, int]

    def wrap(
        self, command: list[str], view: UnitView, workspace: Workspace, variables: dict[str, str], tools: Path
    ) -> list[str]:
        """The unit's folders appear at the paths that they have outside. Only `variables` go in."""
        folders = (workspace.root, workspace.temporary.path, *view.lease.work.data.values())
        mounts = [f"{path}:{path}" for path in folders]
        mounts.append(f"{tools}:{tools}:ro")
        cwd = workspace.start_folder(view.lease)
        if self.runtime in _DAEMONS:
            start = self._daemon_run(view, cwd, mounts, variables)
        else:
            start = self._apptainer_exec(view, cwd, mounts)
        return [*start, self.image, *command]

    def _apptainer_exec(self, view: UnitView, cwd: str, mounts: list[str]) -> list[str]:
        words = [self.runtime, "exec", "--cleanenv", "--no-eval", "--pwd", cwd]
        for mount in mounts:
            words += ["--bind", mount]
        if view.lease.grant.gpus:
            words.append("--nv")
        return words

    def _daemon_run(
        self, view: UnitView, cwd: str, mounts: list[str], variables: dict[str, str]
    ) -> list[str]:
        grant = view.lease.grant
        words = [self.runtime, "run", "--rm", "--init", "--name", self._name(view)]
        words += ["--workdir", cwd, "--entrypoint", ""]
        for mount in mounts:
            words += ["--volume", mount]
        for name in variables:
            if name != "CUDA_VISIBLE_DEVICES":  # the container sees only its own GPUs, numbered afresh
                words += ["--env", name]  # the runtime takes the value from its own environment
        if self.runtime == "docker":
            uid, gid = self.user
            words += ["--user", f"{uid}:{gid}"]
            if grant.gpus:
                words += ["--gpus", f'"device={",".join(grant.gpus)}"']
        else:
            for gpu in grant.gpus:
                words += ["--device", f"nvidia.com/gpu={gpu}"]
        if grant.enforce_memory and grant.memory:
            words += ["--memory", str(grant.memory)]
        return words

    def passing(self, variables: dict[str, str]) -> dict[str, str]:
        """What the runtime's own environment needs, to hand `variables` on."""
        if self.runtime in _DAEMONS:
            return {}
        return {f"{self.runtime.upper()}ENV_{name}": value for name, value in variables.items()}

    def cleanup(self, view: UnitView) -> list[str] | None:
        return [self.runtime, "rm", "--force", self._name(view)] if self.runtime in _DAEMONS else None

    def _name(self, view: UnitView) -> str:
        return f"simweb-{view.lease.id}-{view.unit.index}"


class Containers:
    def __init__(self, runtime: str, folder: Path, account: Account | None) -> None:
        self._runtime = runtime
        self.builds = Builds(folder, account)
        self._user = (account.uid, account.gid) if account else (os.getuid(), os.getgid())
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}

    def provide(self, view: UnitView, workspace: Workspace, steps: Steps, env: dict[str, str]) -> Container:
        name = view.lease.work.environment.image
        if not self._runtime:
            raise CannotRun(
                "This host has no Apptainer, Podman or Docker, so it can't run `environment.image`."
            )
        if name.startswith("-"):
            raise CannotRun(f"{name!r} is not the name of an image.")
        path = os.path.normpath(os.path.join(workspace.start_folder(view.lease), os.path.expanduser(name)))
        is_file = name.endswith((".sif", ".simg")) or name.startswith(("/", ".", "~"))
        if self._runtime in _DAEMONS:
            if is_file:
                raise CannotRun(f"The image {name} needs Apptainer, and this host has {self._runtime}.")
            image = digest = self._inspect(name.removeprefix("docker://"), view, steps, env)
        elif is_file and not os.path.exists(path):
            raise CannotRun(f"This host has no image at {name}.")
        else:
            image = path if is_file else self._pull(name, view, steps, env)
            entry = workspace.entry(image.removeprefix(f"{workspace.root}/"))
            digest = f"sha256:{entry['sha256']}" if entry and "sha256" in entry else self._digest(image)
        return Container(self._runtime, image, {"name": name, "digest": digest}, self._user)

    def _inspect(self, name: str, view: UnitView, steps: Steps, env: dict[str, str]) -> str:
        """The image's id, pulling it if need be. Units run by id, since a tag can move."""
        setup = view.lease.work.environment.setup
        inspect = after_setup(setup, [self._runtime, "image", "inspect", "--format", "{{.Id}}", name])
        code, output = steps.step(inspect, env, 120)
        if code:
            self._fetch(name, [self._runtime, "pull", name], view, steps, env)
            code, output = steps.step(inspect, env, 120)
        if code or not (found := re.findall(r"[0-9a-f]{64}", output)):
            raise CannotRun(f"{self._runtime} can't inspect the image {name}: {output.strip()[-300:]}")
        return f"sha256:{found[-1]}"

    def _pull(self, name: str, view: UnitView, steps: Steps, env: dict[str, str]) -> str:
        address = name if re.match(r"[a-z-]+://|(docker|oci)-(archive|daemon):", name) else f"docker://{name}"

        def build(folder: Path) -> None:
            self._fetch(name, [self._runtime, "pull", str(folder / "image.sif"), address], view, steps, env)

        key = hashlib.sha256(address.encode()).hexdigest()[:20]
        return str(self.builds.provide(key, (view.lease.run, view.unit.attempt), steps, build) / "image.sif")

    def _fetch(
        self, name: str, command: list[str], view: UnitView, steps: Steps, env: dict[str, str]
    ) -> None:
        steps.say(f"[simweb: pulling the image {name}]\n")
        code, output = steps.step(after_setup(view.lease.work.environment.setup, command), env)
        steps.say(output)
        if code:
            raise BuildFailed(f"{self._runtime} could not pull the image {name}; see the log.", output)

    def _digest(self, path: str) -> str:
        if os.path.isdir(path):
            listing = sorted((name, info.st_size, info.st_mtime_ns) for name, info in walk(path))
            return f"listing:{hashlib.sha256(ascii(listing).encode()).hexdigest()}"
        now = signature(os.stat(path))
        if self._digests.get(path, ((), ""))[0] != now:
            with open(path, "rb") as file:
                self._digests[path] = (now, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")
        return self._digests[path][1]
