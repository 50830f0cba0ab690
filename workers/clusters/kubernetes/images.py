"""`image: {build: FILE}` on Kubernetes: builds on the worker's machine, and pushes to the file's registry."""

import hashlib
import logging
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from workers.clusters.environments.image_builds import built_image
from workers.launcher import Services
from workers.link.blob_cache import Unavailable
from workers.protocol.orders import Lease
from workers.units.containers.contexts import read_context
from workers.units.endings import as_sentence
from workers.units.variables import CannotRun

log = logging.getLogger(__name__)

# Every unit of a sweep would otherwise try the same broken build again.
FAILURE_SECONDS = 60


class Pushed(NamedTuple):
    image: str = ""  # with its digest, so that no node runs an older one
    failure: str = ""
    log: str = ""  # empty if it had been pushed before


class ImagePusher:
    """It builds one image at a time, on a thread of its own."""

    def __init__(
        self, registry: str, services: Services, deliver: Callable[[Callable[[], None]], None]
    ) -> None:
        self._registry = registry
        self._services = services
        self._deliver = deliver
        self._folder = services.settings.data / "pushed"
        self._wanted: queue.SimpleQueue[tuple[Lease, Callable[[Pushed], None]]] = queue.SimpleQueue()
        self._failed: tuple[tuple[int, str, int], float, Pushed] | None = None
        if registry:
            threading.Thread(target=self._run, name="image builds", daemon=True).start()

    def provide(self, lease: Lease, done: Callable[[Pushed], None]) -> None:
        if not self._registry:
            raise CannotRun('This host builds no image, as its cluster file names no "registry".')
        self._wanted.put((lease, done))

    def forget(self, image: str) -> None:
        """One that no pod could start may have left the registry, so the next run pushes it again."""
        for note in self._folder.glob("*"):
            if note.read_text() == image:
                note.unlink()

    def _run(self) -> None:
        while True:
            lease, done = self._wanted.get()
            self._deliver(partial(done, self._once(lease)))

    def _once(self, lease: Lease) -> Pushed:
        occasion = (lease.run, lease.task, lease.units[0].attempt)
        if self._failed:
            failed_occasion, failed_at, failure = self._failed
            if failed_occasion == occasion and time.monotonic() - failed_at < FAILURE_SECONDS:
                return failure
        said: list[str] = []
        try:
            image = self._push(lease, said)
            return Pushed(image=image, log="".join(said))
        except (CannotRun, Unavailable) as error:
            message = as_sentence(error)
        except Exception as error:
            log.exception("Building an image failed")
            message = f"The worker failed while building its image: {error!r}."
        failure = Pushed(failure=message, log="".join(said))
        self._failed = (occasion, time.monotonic(), failure)
        return failure

    def _push(self, lease: Lease, said: list[str]) -> str:
        context = read_context(lease, self._services.cache)
        note = self._folder / hashlib.sha256(f"{self._registry} {context.key}".encode()).hexdigest()[:20]
        if note.exists() and (image := note.read_text()):
            return image
        with built_image(context, lease, self._services, said) as built:
            image = built.builder.push(built.folder, context.key, self._registry)
        self._folder.mkdir(exist_ok=True)
        note.write_text(image)
        return image
