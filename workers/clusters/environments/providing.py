"""Finds or builds a task's image or Python environment on the cluster, before its units are uploaded."""

import platform
import posixpath
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from workers.clusters.environments.image_builds import built_image
from workers.clusters.environments.provided import NOTHING, Provided, apptainer_of
from workers.clusters.environments.workshop import Workshop, ask
from workers.clusters.facts import FRESH_SECONDS
from workers.clusters.login_node import Channel, call, decoded
from workers.launcher import Services
from workers.link.blob_cache import BlobCache
from workers.protocol.files import EMPTY_TREE, Entry, resolve_link
from workers.protocol.orders import Lease
from workers.units import python_recipes
from workers.units.containers.apptainer import address_of, archive_of, is_file
from workers.units.containers.contexts import read_context
from workers.units.variables import BuildFailed, CannotRun

UNUSED_SECONDS = 30 * 86400
_NO_UV = 'The cluster has no uv, and the worker\'s is for another kind of machine; load one under "setup"'
# Given the worker's uv, if it was sent, and then its arguments. The cluster's own goes first.
_UV = 'uv=$(type -P uv) || uv=$0; exec "$uv" "$@"'


@dataclass
class _Known:
    asked_at: float
    provided: Provided = NOTHING
    failure: BuildFailed | None = None


class _Snapshot:
    """The first source's files, by their paths from the starting folder."""

    def __init__(self, lease: Lease, cache: BlobCache) -> None:
        self._lease = lease
        self._cache = cache
        self._entries = cache.tree(lease.id, next(iter(lease.sources.values()), EMPTY_TREE))

    def from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._lease.directory, path))

    def entry(self, path: str) -> Entry:
        if not (entry := resolve_link(self._entries, self.from_root(path))):
            raise CannotRun(f"The snapshot has no file {path!r}.")
        return entry

    def has_folder(self, path: str) -> bool:
        folder = self.from_root(path)
        return folder == "." or any(entry["path"].startswith(f"{folder}/") for entry in self._entries)

    def read_source(self, path: str) -> bytes:
        sha256 = self.entry(path)["sha256"]
        self._cache.fetch(self._lease.id, [sha256])
        return self._cache.read(sha256)


class Provider:
    """For one thread."""

    def __init__(self, channel: Channel, services: Services) -> None:
        self._channel = channel
        self._services = services
        self._known: dict[tuple[int, str, int], _Known] = {}
        self._digests: dict[str, tuple[str, str]] = {}  # by path, each with the file's state then

    def provide(self, lease: Lease, sources: Mapping[str, str]) -> tuple[Provided, str]:
        """And what building said, if it built anything. Raises CannotRun."""
        environment = lease.work.environment
        if not environment.has_image and not environment.python:
            return NOTHING, ""
        if environment.has_image and environment.python:
            raise CannotRun(
                "`environment.python` can't be used with `environment.image`; put what it needs in the image."
            )
        now = time.monotonic()
        self._known = {key: each for key, each in self._known.items() if now - each.asked_at < FRESH_SECONDS}
        key = (lease.run, lease.task, lease.units[0].attempt)
        workshop = Workshop(self._channel, lease, sources)
        if key not in self._known:
            self._known[key] = self._make(lease, workshop)
        known = self._known[key]
        if known.failure:
            raise BuildFailed(str(known.failure), known.failure.output)
        return known.provided, "".join(workshop.log)

    def prune(self) -> None:
        ask(self._channel, call("prune_builds", UNUSED_SECONDS))

    def _make(self, lease: Lease, workshop: Workshop) -> _Known:
        snapshot = _Snapshot(lease, self._services.cache)
        environment = lease.work.environment
        try:
            if environment.python:
                provided = self._python(lease, snapshot, workshop)
            elif environment.build:
                provided = self._built_image(lease, workshop)
            elif is_file(environment.image):
                provided = self._image_file(environment.image, snapshot, workshop)
            else:
                provided = self._pulled_image(environment.image, snapshot, workshop)
        except BuildFailed as error:
            return _Known(time.monotonic(), failure=BuildFailed(str(error), "".join(workshop.log)))
        return _Known(time.monotonic(), provided)

    # Images

    def _image_file(self, name: str, snapshot: _Snapshot, workshop: Workshop) -> Provided:
        if not name.startswith(("/", "~/")):
            entry = snapshot.entry(name)
            return Provided(image=f"work/{entry['path']}", digest=f"sha256:{entry['sha256']}")
        quoted = shlex.quote(name) if name.startswith("/") else f"~/{shlex.quote(name[2:])}"
        script = f"""
            path=$(readlink -e -- {quoted}) || exit 0
            echo "$(printf %s "$path" | encoded) $(stat -c %F:%i:%s:%y:%z -- "$path" | tr -d ' ')"
        """
        found = workshop.ask(script)
        if not found:
            raise CannotRun(f"The cluster has no image at {name}.")
        path = decoded(found[0][0])
        state = found[0][1]
        is_sandbox = state.startswith("directory")  # its own state says nothing of what is inside
        if is_sandbox or self._digests.get(path, ("", ""))[0] != state:
            _, code, said = workshop.ask(call("patiently", "image_digest", path))[-1]
            if code != "0":
                raise CannotRun(f"The image {name} can't be read: {decoded(said)[-200:]}")
            self._digests[path] = (state, decoded(said).split()[0])
        return Provided(image=path, digest=self._digests[path][1])

    def _pulled_image(self, name: str, snapshot: _Snapshot, workshop: Workshop) -> Provided:
        apptainer = apptainer_of(workshop.login_node)
        address = address_of(name)
        content = ""
        if archive := archive_of(name):
            content = self._image_file(archive, snapshot, workshop).digest

        def pull(folder: str) -> None:
            workshop.log.append(f"[simweb: pulling the image {name}]\n")
            failure = f"{apptainer.program} could not pull the image {name} on the login node"
            workshop.run(apptainer.fetch_command(address, folder), failure)

        build = workshop.once(["pulled", address, content], pull)
        return Provided(image=f"{build.folder}/image.sif", digest=build.digest)

    def _built_image(self, lease: Lease, workshop: Workshop) -> Provided:
        if not workshop.login_node.cluster.builds_images:
            raise CannotRun('This cluster builds no image, as its file lacks "builds_images: true".')
        apptainer = apptainer_of(workshop.login_node)
        context = read_context(lease, self._services.cache)

        def make(folder: str) -> None:
            with built_image(context, lease, self._services, workshop.log) as built:
                built.builder.save(context.key, built.folder / "image.tar")
                workshop.send(built.folder / "image.tar", folder)
            failure = f"{apptainer.program} could not read the built image on the login node"
            workshop.run(apptainer.fetch_command(f"docker-archive:{folder}/image.tar", folder), failure)
            workshop.ask(call("rm", f"{folder}/image.tar"))

        build = workshop.once(["built", context.key], make)
        return Provided(image=f"{build.folder}/image.sif", digest=build.digest)

    # Python

    def _python(self, lease: Lease, snapshot: _Snapshot, workshop: Workshop) -> Provided:
        name = lease.work.environment.python
        recipe = python_recipes.read_recipe(name, snapshot)

        def make(folder: str) -> None:
            workshop.log.append(f"[simweb: building the Python environment from {name}]\n")
            settings = [f"{key}={value}" for key, value in python_recipes.uv_variables(folder).items()]
            uv = ["env", "-u", "VIRTUAL_ENV", *settings, "bash", "-c", _UV, self._uv(workshop)]
            failure = f"The Python environment could not be built from {name} on the login node"
            for arguments in recipe.uv_arguments(folder):
                workshop.run([*uv, *arguments], failure)

        build = workshop.once(["python", recipe.key_parts(lease), workshop.login_node.cluster.setup], make)
        own = [snapshot.from_root(path) for path in recipe.own_folders if snapshot.has_folder(path)]
        return Provided(python=build.folder, imports=tuple(f"work/{path}" for path in own))

    def _uv(self, workshop: Workshop) -> str:
        """The worker's own uv is one file, so a cluster needs none."""
        own = python_recipes.find_uv()
        if not own or workshop.login_node.info.arch != platform.machine():
            workshop.run(["bash", "-c", "type -P uv"], _NO_UV)
            return "uv"
        file = Path(own)
        build = workshop.once(["uv", file.stat().st_size], partial(workshop.send, file))
        return f"{build.folder}/{file.name}"
