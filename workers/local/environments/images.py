"""Gets a task's image onto this host, by pulling or building it once, and says what its digest is."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workers.launcher import Services
from workers.local.environments.builds import Builds
from workers.local.environments.engines import ENGINES
from workers.local.environments.steps import Steps
from workers.local.machine.run_as import Account
from workers.local.workspace.layout import Workspace
from workers.units.containers.apptainer import Apptainer, address_of, archive_of, is_file
from workers.units.containers.builders import Builder, find_builder, tag_of
from workers.units.containers.contexts import Context, read_context
from workers.units.folders import remove, signature, walk
from workers.units.variables import BuildFailed, CannotRun, UnitView, after_setup

ASK_SECONDS = 120


@dataclass(frozen=True)
class Preparing:
    """The unit that needs the image. Commands run after its `setup`, which may load the runtime."""

    view: UnitView
    workspace: Workspace
    steps: Steps
    env: dict[str, str]

    def ask(self, command: list[str], seconds: float | None = ASK_SECONDS) -> tuple[int, str]:
        return self.steps.step(
            after_setup(self.view.lease.work.environment.setup, command), self.env, seconds
        )

    def run(self, command: list[str]) -> tuple[int, str]:
        """For as long as it takes, and with its output in the unit's log."""
        code, output = self.ask(command, seconds=None)
        self.steps.say(output)
        return code, output

    def path_of(self, name: str) -> str:
        start = self.workspace.start_folder(self.view.lease)
        path = os.path.normpath(os.path.join(start, os.path.expanduser(name)))
        if not os.path.exists(path):
            raise CannotRun(f"This host has no image at {name}.")
        return path


class Images:
    def __init__(self, runtime: str, services: Services, folder: Path, account: Account | None) -> None:
        self._runtime = runtime
        self._cache = services.cache
        self.builds = Builds(folder, account)
        # An engine runs only what is in its own store.
        self.builder = runtime
        if runtime and runtime not in ENGINES:
            self.builder = find_builder(services.environ)
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}

    def for_engine(self, preparing: Preparing) -> str:
        """The image's id. Units run by id, since a tag can move."""
        environment = preparing.view.lease.work.environment
        if environment.build:
            return self._built_for_engine(preparing)
        if is_file(environment.image):
            raise CannotRun(
                f"The image {environment.image} needs Apptainer, and this host has {self._runtime}."
            )
        name = environment.image.removeprefix("docker://")
        found = self._inspect(name, preparing)
        if not found:
            self._pull(name, [self._runtime, "pull", name], preparing)
            found = self._inspect(name, preparing)
        if not found:
            raise CannotRun(f"{self._runtime} can't find the image {name}, which it has just pulled.")
        return found

    def for_apptainer(self, apptainer: Apptainer, preparing: Preparing) -> tuple[str, str]:
        """The image's path, and its digest."""
        environment = preparing.view.lease.work.environment
        if environment.build:
            folder = self._built_for_apptainer(apptainer, preparing)
        elif is_file(environment.image):
            path = preparing.path_of(environment.image)
            return path, self._digest(path, preparing.workspace)
        else:
            folder = self._pulled_for_apptainer(apptainer, environment.image, preparing)
        return str(folder / "image.sif"), (folder / "digest").read_text().strip()

    def _pulled_for_apptainer(self, apptainer: Apptainer, name: str, preparing: Preparing) -> Path:
        address = address_of(name)
        content = ""
        if archive := archive_of(name):
            content = self._digest(preparing.path_of(archive), preparing.workspace)
        key = hashlib.sha256(f"{address} {content}".encode()).hexdigest()[:20]

        def pull(folder: Path) -> None:
            self._pull(name, apptainer.fetch_command(address, str(folder)), preparing)

        return self._provide(key, preparing, pull)

    def _built_for_apptainer(self, apptainer: Apptainer, preparing: Preparing) -> Path:
        context = self._context(preparing)

        def build(folder: Path) -> None:
            builder = self._build(context, folder, preparing)
            archive = folder / "image.tar"
            builder.save(context.key, archive)
            code, output = preparing.run(apptainer.fetch_command(f"docker-archive:{archive}", str(folder)))
            if code:
                raise BuildFailed(f"{apptainer.program} could not read the built image; see the log.", output)
            archive.unlink()

        return self._provide(context.key, preparing, build)

    def _built_for_engine(self, preparing: Preparing) -> str:
        context = self._context(preparing)
        tag = tag_of(context.key)

        def build(folder: Path) -> None:
            self._build(context, folder, preparing)

        def is_in_store() -> bool:  # someone may have pruned it
            return bool(self._inspect(tag, preparing))

        self._provide(f"{self._runtime}-{context.key}", preparing, build, is_in_store)
        if not (found := self._inspect(tag, preparing)):
            raise CannotRun(f"{self._runtime} can't find the image {tag}, which it has built.")
        return found

    def _context(self, preparing: Preparing) -> Context:
        if not self.builder:
            raise CannotRun("This host has no buildah, Podman or Docker, so it can't build an image.")
        return read_context(preparing.view.lease, self._cache, preparing.steps.interrupt)

    def _build(self, context: Context, folder: Path, preparing: Preparing) -> Builder:
        lease = preparing.view.lease
        name = lease.work.environment.build
        preparing.steps.say(f"[simweb: building the image from {name}]\n")
        context.lay_out(folder, lease, self._cache, preparing.steps.interrupt)
        builder = Builder(self.builder, preparing.run)
        builder.build(folder, context.key, name)
        remove(folder / "context")
        return builder

    def _provide(
        self,
        key: str,
        preparing: Preparing,
        build: Callable[[Path], None],
        is_whole: Callable[[], bool] = lambda: True,
    ) -> Path:
        view = preparing.view
        return self.builds.provide(key, (view.lease.run, view.unit.attempt), preparing.steps, build, is_whole)

    def _inspect(self, name: str, preparing: Preparing) -> str:
        code, output = preparing.ask([self._runtime, "image", "inspect", "--format", "{{.Id}}", name])
        found = re.findall(r"[0-9a-f]{64}", output)
        if code or not found:
            return ""
        return f"sha256:{found[-1]}"

    def _pull(self, name: str, command: list[str], preparing: Preparing) -> None:
        preparing.steps.say(f"[simweb: pulling the image {name}]\n")
        code, output = preparing.run(command)
        if code:
            raise BuildFailed(f"{self._runtime} could not pull the image {name}; see the log.", output)

    def _digest(self, path: str, workspace: Workspace) -> str:
        entry = workspace.entry(path.removeprefix(f"{workspace.root}/"))
        if entry and "sha256" in entry:
            return f"sha256:{entry['sha256']}"
        if os.path.isdir(path):
            listing = sorted((name, info.st_size, info.st_mtime_ns) for name, info in walk(path))
            return f"listing:{hashlib.sha256(ascii(listing).encode()).hexdigest()}"
        now = signature(os.stat(path))
        if self._digests.get(path, ((), ""))[0] != now:
            with open(path, "rb") as file:
                self._digests[path] = (now, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")
        return self._digests[path][1]
