"""Builds a cluster's images on the worker's own machine, since clusters seldom let their users build."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from workers.launcher import Services
from workers.link.blob_cache import Unavailable
from workers.protocol.orders import Lease
from workers.units.containers.builders import Builder, find_builder
from workers.units.containers.contexts import Context
from workers.units.variables import CannotRun

# Nothing else would end a build that hangs, and others wait behind it.
BUILD_SECONDS = 4 * 3600
LOG_BYTES = 1_000_000


class Built(NamedTuple):
    builder: Builder
    folder: Path  # for the files of the steps that follow


@contextmanager
def built_image(context: Context, lease: Lease, services: Services, log: list[str]) -> Iterator[Built]:
    """Raises CannotRun. All that the builder says is added to `log`."""
    program = find_builder(services.environ)
    if not program:
        raise CannotRun("The worker's machine has no buildah, Podman or Docker, so it can't build an image.")

    def run(command: list[str]) -> tuple[int, str]:
        # A file, since a process that a build leaves behind would keep a pipe open.
        with tempfile.TemporaryFile() as output:
            done = subprocess.run(
                ["timeout", str(BUILD_SECONDS), *command],
                env=services.environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            output.seek(max(output.seek(0, 2) - LOG_BYTES, 0))
            log.append(output.read().decode(errors="replace"))
        return done.returncode, log[-1]

    name = lease.work.environment.build
    log.append(f"[simweb: building the image from {name}]\n")
    with tempfile.TemporaryDirectory(prefix="simweb-image-") as temporary:
        builder = Builder(program, run)
        try:
            context.lay_out(Path(temporary), lease, services.cache, None)
            builder.build(Path(temporary), context.key, name)
        except (OSError, Unavailable) as error:
            raise CannotRun(f"The image could not be built from {name}: {error}") from None
        yield Built(builder, Path(temporary))
