import shutil
import tempfile
from pathlib import Path

import pytest

from tests.clusters.conftest import beds, new_cluster, new_site, server  # noqa: F401
from tests.containers.images import Store
from tests.kubernetes.conftest import site  # noqa: F401
from tests.workers.conftest import new_rig


@pytest.fixture(scope="session")
def store():
    folder = Path(tempfile.mkdtemp(prefix="simweb-images-"))
    made = Store(folder)
    made.add_small_base()
    with made.registry():
        yield made
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def rig(store):
    with new_rig() as rig:
        flags = ["--container-runtime", "apptainer", "--apptainer-userns", "on"]
        rig.start_worker(*flags, env=store.env | {"PATH": store.path, "WORKERS_OWN": "x"})
        yield rig
