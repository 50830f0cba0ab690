from contextlib import ExitStack, closing

import pytest

from tests.clusters.beds import Beds, Cluster
from tests.clusters.site import Site
from tests.stack import Stack


@pytest.fixture(scope="session")
def beds():
    started = Beds()
    yield started
    started.close()


@pytest.fixture(scope="session")
def server():
    with Stack(env={"SIMWEB_HOST_TIMEOUT": "15"}) as stack:
        yield stack


@pytest.fixture
def new_cluster(server, beds):
    """`new_cluster("slurm", ssh=True, pack=...)`, with its worker not yet started."""
    with ExitStack() as clusters:

        def make(*args, **settings):
            cluster = Cluster(server, beds, *args, **settings)
            clusters.callback(cluster.close)
            return cluster

        yield make


@pytest.fixture
def new_site(tmp_path):
    """`new_site("pbs", pack=...)`, with its worker not yet started."""
    with ExitStack() as sites:
        yield lambda *args, **settings: sites.enter_context(closing(Site(tmp_path, *args, **settings)))
