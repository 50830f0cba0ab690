"""A worker takes up the files of release 0.1.0.

`state-0.1.0` is the spool of that release's worker, killed with three units under way, and the plans,
tickets and `started` files of its folder on the cluster. Never edit it.
"""

import os
import shutil
from pathlib import Path

import pytest

from workers.clusters import recovery
from workers.clusters.config import ClusterFile, Pack
from workers.clusters.jobs.polling import Poller
from workers.clusters.jobs.submitting import Submitter
from workers.clusters.login_node import Channel, LoginNode
from workers.clusters.phases import Phase
from workers.clusters.unit_lifecycle import UnitLifecycle
from workers.launcher import Services
from workers.link.spool import Spool
from workers.settings import Settings

STORED = Path(__file__).with_name("state-0.1.0")
PACK, OWN_JOB = "simweb-4e231566", "simweb-1f76f322"


@pytest.fixture
def take_up(tmp_path):
    """Gives the board after recovery and one poll, under a cluster file with the given `pack`."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for job in (PACK, OWN_JOB):
        (tmp_path / "cluster/jobs" / job / "tried").mkdir()  # git keeps no empty folder
    spool = Spool(tmp_path / "spool")
    channels = []

    def take_up(pack):
        cluster = ClusterFile(scheduler="lsf", work_dir=str(tmp_path), pack=pack)
        login_node = LoginNode(cluster, os.environ, "cluster")
        lifecycle = UnitLifecycle(login_node, Services(Settings(tmp_path), spool, None, {}), None)
        for recovered in spool.recover():
            recovery.readmit(lifecycle, recovered)
        channels.append(channel := Channel(login_node))
        channel.open()
        recovery.reconcile(channel, lifecycle)
        Poller(channel, Submitter(login_node, lifecycle.board), lifecycle.streams).poll()
        return lifecycle.board

    yield take_up
    for channel in channels:
        channel.session.close()


def test_each_unit_resumes_in_its_phase_with_its_job_notes_and_log(take_up):
    board = take_up(Pack(cpus=1))
    packed, queued, stopping = (board.units[lease] for lease in ("packed", "queued", "stopping"))
    assert (packed.phase, packed.job.plan.name, packed.stop) == (Phase.RUNNING, PACK, None)
    assert (stopping.phase, stopping.job.plan.name, stopping.stop) == (Phase.RUNNING, OWN_JOB, "cancelled")
    assert packed.copied["log"] == stopping.copied["log"] == len("up\n")
    assert queued.is_waiting and queued.pool == packed.job.plan.pool
    assert queued.facts["arch"] == "x86_64"


def test_a_waiting_unit_is_withdrawn_if_the_cluster_file_no_longer_packs_it(take_up):
    board = take_up(None)
    assert board.units["queued"].phase is Phase.WITHDRAWN
    assert board.units["packed"].phase is Phase.RUNNING
