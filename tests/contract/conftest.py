"""Every test in this folder runs once for each kind of launcher, through a real worker process.

To add a launcher, write a function that gives a `Rig` whose worker has started with it, and name it in
`LAUNCHERS`. Its units must see the tests' temporary folders, at the same paths. The tests give it only
leases of one unit, and ask only what `workers/launcher.py` promises of every launcher.

Those with Kubernetes run under `make test-kubernetes`. Tables of cases meet the cluster in `make test-all`.
"""

import shutil
import tempfile
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import pytest

from tests.clusters.site import Site
from tests.workers.rig import Rig


def local(folder, shared):
    rig = Rig(folder)
    rig.start_worker()
    return rig


def cluster(folder, shared):
    return Site(folder, scheduler="none").start()


def kubernetes(folder, shared):
    from tests.kubernetes.bed import KubeSite
    from tests.kubernetes.containers import PYTHON

    site = KubeSite(folder)
    return site.start(kubernetes={"image": PYTHON, "idle": "5s", **site.share(shared)})


LAUNCHERS = {"local": local, "cluster": cluster, "kubernetes": kubernetes}
NEEDS_THE_BED = pytest.mark.kubernetes


def pytest_itemcollected(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    is_table_of_cases = len(params) > 1
    if params.get("host") == "cluster" and is_table_of_cases and item.path.name != "test_launchers.py":
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module")
def host_named(tmp_path_factory):
    """Starts each host when it is first asked for."""
    with ExitStack() as stack:

        @cache
        def start(name):
            # A short path, for Redis's socket.
            folder = Path(tempfile.mkdtemp(prefix="simweb-contract-")).resolve()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            return stack.enter_context(closing(LAUNCHERS[name](folder, tmp_path_factory.getbasetemp())))

        yield start


@pytest.fixture(params=["local+cluster", pytest.param("local+cluster+kubernetes", marks=NEEDS_THE_BED)])
def hosts(request, host_named):
    """A host of each kind, by name, for the tests that compare them."""
    return {name: host_named(name) for name in request.param.split("+")}


@pytest.fixture(params=["local", "cluster", pytest.param("kubernetes", marks=NEEDS_THE_BED)])
def host(request, host_named):
    return host_named(request.param)
