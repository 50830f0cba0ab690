"""A worker and its keepers may be of different releases, either way round."""

import os
import shutil

import pytest

from tests.installs import RELEASES, copy_of_release
from tests.stack import ROOT, is_alive, until
from workers.local.keeper import messages
from workers.local.keeper.link import KeeperGone, KeeperLink, last_error
from workers.protocol.orders import Stop


def gate(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    """A folder of that release's code."""
    return copy_of_release(request.param, tmp_path / "release")


def start_worker_of(release, rig):
    rig.start_worker(env={"PYTHONPATH": str(release)})


def keeper_of(rig, lease, index=0):
    """For a unit whose log starts with `echo $PPID`."""
    return int(rig.wait_for_log(lease, "\n", index).split()[0])


def command_line(pid):
    with open(f"/proc/{pid}/cmdline") as file:
        return file.read()


def test_a_new_worker_takes_over_an_earlier_releases_keepers_and_exit_files(own_rig, release, tmp_path):
    rig = own_rig
    start_worker_of(release, rig)
    ended = rig.lease(f"echo $PPID; {gate(tmp_path / 'early')}; echo 1 >$SIMWEB_OUT/o; echo bye; exit 3")
    running = rig.lease(f"echo $PPID; {gate(tmp_path / 'late')}; echo bye", units=2)
    stopped = rig.lease("echo $PPID; exec sleep 600")
    keepers = [keeper_of(rig, lease) for lease in (ended, running, stopped)]
    assert all(str(release) in command_line(pid) for pid in keepers)
    rig.stop_worker()
    (tmp_path / "early").touch()
    until(lambda: not is_alive(keepers[0]))

    rig.start_worker()
    (result,) = rig.results(ended)
    assert (result.exit_code, rig.files(result.outputs)) == (3, {"o": b"1\n"})
    assert rig.text(result) == f"{keepers[0]}\nbye\n"
    rig.send(Stop(lease=stopped.id, outcome="cancelled"))
    assert rig.results(stopped)[0].outcome == "cancelled"
    (tmp_path / "late").touch()
    first, second = rig.results(running)
    assert (first.outcome, second.outcome) == ("succeeded", "succeeded")
    assert rig.text(first) == f"{keepers[1]}\nbye\n"
    # The earlier release's keeper would ignore any field that a job has gained since.
    assert str(release) not in command_line(keeper_of(rig, running, index=1))


def test_an_earlier_releases_worker_works_on_when_its_code_is_upgraded_under_it(own_rig, release, tmp_path):
    rig = own_rig
    start_worker_of(release, rig)
    holder = rig.lease(f"echo $PPID; {gate(tmp_path / 'go')}")  # takes the keeper that was kept ready
    assert str(release) in command_line(keeper_of(rig, holder))
    shutil.rmtree(release / "workers")
    shutil.copytree(ROOT / "workers", release / "workers")

    files = {"model.py": "def run():\n    return {'answer': 42}\n"}
    assert rig.summary(rig.run_one({"call": "model:run"}, files=files)) == {"answer": 42}
    stopped = rig.lease("echo $PPID; exec sleep 600")
    assert keeper_of(rig, stopped) != keeper_of(rig, holder)
    rig.stop_worker()
    rig.start_worker()
    rig.send(Stop(lease=stopped.id, outcome="preempted"))
    (tmp_path / "go").touch()
    assert rig.results(stopped)[0].outcome == "preempted"
    assert rig.results(holder)[0].outcome == "succeeded"


def test_a_keeper_refuses_a_job_that_is_newer_than_itself(tmp_path):
    job = messages.Job(
        version=messages.VERSION + 1,
        token="job",
        argv=["touch", "ran"],
        env={"PATH": os.defpath},
        cwd=str(tmp_path),
        user=None,
        log=str(tmp_path / "log"),
        log_limit=1000,
        progress="",
        grace=0,
    )
    keeper = KeeperLink.start(tmp_path)
    keeper.send(job)
    result = keeper.wait_for_result()
    keeper.close()
    assert "needs a restart" in result.error
    assert not (tmp_path / "ran").exists()


def test_a_keeper_that_cannot_start_leaves_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr("workers.local.keeper.link._IMPORT_ROOT", tmp_path / "removed")
    monkeypatch.chdir(tmp_path)
    keeper = KeeperLink.start(tmp_path)
    with pytest.raises(KeeperGone):
        keeper.wait_for_result()
    keeper.close()
    assert last_error(tmp_path) == "ModuleNotFoundError: No module named 'workers'"
