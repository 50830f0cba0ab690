"""Every test in this folder runs once for each kind of launcher, through a real worker process.

To add a launcher, write a function that gives a `Rig` whose worker has started with it, and name it in
`LAUNCHERS`. Its units must see the tests' temporary folders, at the same paths. The tests give it only
leases of one unit, and ask only what `workers/launcher.py` promises of every launcher.
"""

import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from tests.clusters.site import Site
from tests.workers.rig import Rig


def local(folder):
    rig = Rig(folder)
    rig.start_worker()
    return rig


def cluster(folder):
    return Site(folder, scheduler="none").start()


LAUNCHERS = {"local": local, "cluster": cluster}


@contextmanager
def started(launcher):
    # A short path, for Redis's socket.
    folder = Path(tempfile.mkdtemp(prefix="simweb-contract-")).resolve()
    try:
        with closing(launcher(folder)) as rig:
            yield rig
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def hosts():
    """A host of each kind, by name, for the tests that compare them."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(started(launcher)) for name, launcher in LAUNCHERS.items()}


@pytest.fixture(params=LAUNCHERS)
def host(request, hosts):
    return hosts[request.param]
