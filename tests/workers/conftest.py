import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.workers.rig import Rig


@contextmanager
def new_rig(**options):
    # A short path, for Redis's socket, and one that another user can enter.
    folder = Path(tempfile.mkdtemp(prefix="simweb-rig-")).resolve()
    folder.chmod(0o755)
    rig = Rig(folder, **options)
    try:
        yield rig
    finally:
        rig.close()
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def rig():
    """A running worker, for tests that leave it as they found it."""
    with new_rig() as rig:
        rig.start_worker(
            "--gpu", "8GB", "--gpu", "8GB", env={"SIMWEB_SECRET_KEY": "hush", "CUDA_VISIBLE_DEVICES": "2,3"}
        )
        yield rig


@pytest.fixture
def make_rig(request):
    def make(**options):
        manager = new_rig(**options)
        request.addfinalizer(lambda: manager.__exit__(None, None, None))
        return manager.__enter__()

    return make


@pytest.fixture
def own_rig(make_rig):
    """One whose worker the test starts itself."""
    return make_rig()
