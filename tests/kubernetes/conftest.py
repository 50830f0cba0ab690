import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A machine that can't run these tests must not seem to pass them."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report


@pytest.fixture
def site():
    """Its worker is not yet started."""
    from tests.kubernetes.bed import KubeSite

    # A short path, for Redis's socket.
    folder = Path(tempfile.mkdtemp(prefix="simweb-kube-"))
    with closing(KubeSite(folder)) as made:
        yield made
    shutil.rmtree(folder, ignore_errors=True)
