"""A host's disk: too small, full, or left in a state that the worker can't clean up."""

import os
import shutil
import subprocess

import pytest

from tests.stack import until


@pytest.fixture
def small(own_rig):
    """A worker on a disk of 8 MiB, in a mount namespace of its own."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    own_rig.data.mkdir()
    mount = f'mount -t tmpfs -o size=8m none {own_rig.data} && exec "$@"'
    own_rig.start_worker("--min-free", "1MB", prefix=["unshare", "-rm", "sh", "-c", mount, "-"])
    return own_rig


def test_a_full_disk_is_trouble_that_passes(small):
    rig = small
    lease = rig.lease("cat /dev/zero > huge", units=3)
    (result,) = rig.results(lease)
    assert result.outcome == "failed" and "disk is full" in result.message
    assert rig.of(lease, "released")[0].indexes == [1, 2]
    rig.run_one(f"head -c 7500000 /dev/zero > {rig.data}/filler")
    until(lambda: "disk is full" in rig.trouble)
    lease = rig.lease("true", {"mesh": bytes(2_000_000)})
    assert rig.results(lease) == [] and rig.of(lease, "released")[0].indexes == [0]
    os.unlink(f"/proc/{rig.worker.pid}/root{rig.data}/filler")
    until(lambda: rig.trouble == "")


def test_a_unit_gets_the_room_that_caches_hold_and_fails_only_if_its_files_can_never_fit(small):
    rig = small
    for _ in range(3):
        rig.run_one("true", {"mesh": os.urandom(3_000_000)})
    for files in ({"mesh": bytes(9_000_000)}, {str(n): os.urandom(500_000) for n in range(20)}):
        assert "don't fit" in rig.run_one("true", files, outcome="failed").message
    rig.run_one("true")


def test_a_log_goes_on_once_a_full_disk_has_room_again(small, tmp_path):
    rig = small
    lease = rig.lease(f"""
        cat /dev/zero > filler 2>&- || seq 700000; rm filler
        until [ -e {tmp_path}/go ]; do echo alive; sleep 0.02; done
    """)
    rig.wait_for_log(lease, "700000\nalive\n")
    (tmp_path / "go").touch()
    (result,) = rig.results(lease)
    assert "No space left" in result.warnings[0] and rig.text(lease).count("left out") == 1


def test_what_a_unit_leaves_that_cannot_be_removed_spoils_no_other(small):
    """A mount stands for such things as the files that a Docker daemon writes as root."""
    results = small.run("[ ! -e stuck ]; mkdir stuck; mount -t tmpfs none stuck", units=3)
    assert [result.outcome for result in results] == ["succeeded"] * 3


def test_a_scratch_folder_that_is_cleaned_out_under_the_worker_is_made_again(own_rig, tmp_path):
    rig = own_rig
    rig.start_worker("--scratch", tmp_path / "scratch")
    for run in (1, 2):
        result = rig.run_one({"call": "m:f"}, {"m.py": "def f(): return 1"}, run=run)
        assert rig.summary(result) == {"result": 1}
        shutil.rmtree(tmp_path / "scratch")
