"""Each unit records exactly one result, whatever dies or lags."""

import os
import shutil
import signal
import subprocess

from tests.stack import is_alive, until
from workers.protocol.orders import Grant, Stop


def test_a_restarted_worker_adopts_running_units_and_repeats_no_log_byte(new_site):
    site = new_site(limits={"cpus": 2}).start()
    leases = site.sweep(
        4, f"echo $SIMWEB_INDEX >>{site.folder}/starts; echo before; {site.gate()}; echo after"
    )
    for index in (0, 1):
        site.wait_for_log(leases[index], "before", index)
    site.stop_worker()
    assert sorted((site.folder / "starts").read_text().split()) == ["0", "1"]
    site.start().send(*leases, Stop(lease=leases[3].id, outcome="cancelled"))
    assert site.results(leases[3]) == []
    site.open_gate()
    assert [site.text(site.result(lease)) for lease in leases[:3]] == ["before\nafter\n"] * 3
    assert sorted((site.folder / "starts").read_text().split()) == ["0", "1", "2"]
    until(site.is_tidy)


def test_a_worker_killed_during_a_submit_command_submits_nothing_twice(new_site):
    site = new_site("pbs")
    (site.standin / "qsub").rename(site.standin / "real")
    script = f'#!/bin/bash\ntouch {site.folder}/entered\n{site.gate()}\nexec {site.standin}/real "$@"\n'
    (site.standin / "qsub").write_text(script)
    (site.standin / "qsub").chmod(0o755)
    lease = site.start().lease("echo once")
    until((site.folder / "entered").exists)
    site.stop_worker()
    site.start()
    site.open_gate()
    assert site.text(site.result(lease)) == "once\n"
    assert len(site.calls("qsub")) == 1


def test_a_job_that_runs_twice_starts_its_unit_once(new_site):
    site = new_site().start()
    lease = site.lease(f"echo once; {site.gate()}")
    site.wait_for_log(lease, "once")
    (script,) = site.remote.glob("*/jobs/*/script")
    subprocess.run(["bash", script], check=True, timeout=60)
    site.open_gate()
    assert site.text(site.result(lease)) == "once\n"


def test_an_exit_file_that_shows_before_the_outputs_and_log_is_waited_on(new_site):
    site = new_site(file_delay="2m").start()
    lease = site.lease(f'echo up; {site.gate()}; echo whole >"$SIMWEB_OUT/f"; echo end')
    site.wait_for_log(lease, "up")
    site.stop_worker()
    site.open_gate()
    folder = site.unit_folder(lease)
    until((folder / "exit").exists)
    (folder / "log").write_text("up\n")
    (folder / "out/f").write_text("\0" * 6)
    site.start()
    site.job(lease, "ended")
    (folder / "log").write_text("up\nend\n")
    site.wait_for_log(lease, "end")
    until(
        lambda: any(path.read_bytes() == bytes(6) for path in (site.data / "cache").iterdir()), what="a fetch"
    )
    assert not site.of(lease, "finished")
    (folder / "out/f").write_text("whole\n")
    assert site.files(site.result(lease).outputs) == {"f": b"whole\n"}


def test_a_lease_that_the_server_disowns_is_killed_and_removed(new_site):
    site = new_site().start()
    lease = site.lease("echo $$ up; exec sleep 600")
    pid = int(site.wait_for_log(lease, "up").split()[0])
    site.unknown = [lease.id]
    until(lambda: not is_alive(pid) and site.is_tidy())


def test_a_killed_job_is_lost_with_its_checkpoint_saved_and_nothing_left_running(new_site):
    site = new_site(file_delay="0s").start()
    lease = site.lease('echo 1 >"$SIMWEB_CHECKPOINT/c"; echo $$ up; exec sleep 600')
    pid = int(site.wait_for_log(lease, "up").split()[0])
    os.kill(int(site.job(lease, "running").id), signal.SIGKILL)
    assert site.files(site.result(lease, "lost").checkpoint) == {"c": b"1\n"}
    until(lambda: not is_alive(pid))


def test_a_purged_work_folder_loses_its_units_and_is_made_again(new_site):
    site = new_site(file_delay="0s").start()
    lease = site.lease("echo up; sleep 600", {"f": "x"})
    site.wait_for_log(lease, "up")
    (root,) = site.remote.glob("worker-*")
    shutil.rmtree(root.rename(site.folder / "purged"), ignore_errors=True)
    site.result(lease, "lost")
    site.run_one("test -s f", {"f": "x"})


def test_snapshots_and_failed_folders_are_removed_when_their_time_is_up(new_site):
    site = new_site(cache_time="2s").start("--keep-failed", "1s")
    site.run_one("test -s f; false", {"f": "x"}, outcome="failed")
    until(lambda: site.is_tidy() and not [*site.remote.glob("*/blobs/*"), *site.remote.glob("*/trees/*")])


def test_kept_outputs_are_removed_only_if_the_worker_is_given_a_time(new_site):
    site = new_site(cache_time="1s").start()
    site.run_one({"shell": 'cp f "$SIMWEB_OUT"; echo field >"$SIMWEB_OUT/g"', "keep": "host"}, {"f": "x"})
    until(lambda: not list(site.remote.glob("*/blobs/*")))
    assert len(list(site.remote.glob("kept/*"))) == 2
    site.stop_worker()
    site.start("--keep-time", "1s")
    until(lambda: not list(site.remote.glob("kept/*")))


def test_files_that_the_site_has_purged_one_by_one_are_uploaded_again(new_site):
    site = new_site().start()
    site.run_one("test -s f", {"f": "x"})
    site.stop_worker()
    for path in [*site.remote.glob("*/blobs/*"), *site.remote.glob("*/scripts/*/job.sh")]:
        path.unlink()
    site.start().run_one("test -s f", {"f": "x"})


def test_a_unit_that_cannot_be_uploaded_can_be_cancelled_and_then_holds_up_no_other(new_site):
    site = new_site(file_delay="2m").start()
    stuck = site.lease("true", {"n" * 300: "a name that no file system takes"})
    until(lambda: "can't be copied to the cluster" in site.trouble)
    other = site.lease("true")
    site.send(Stop(lease=stuck.id, outcome="cancelled"))
    assert site.results(stuck) == []
    site.result(other)
    until(lambda: not site.trouble)


def test_a_plain_machine_hands_each_gpu_to_one_unit(new_site):
    site = new_site(limits={"cpus": 8, "gpus": 2}).start()
    leases = site.sweep(3, f'echo "gpu $CUDA_VISIBLE_DEVICES."; {site.gate()}', grant=Grant(gpus=["0"]))
    assert [site.wait_for_log(leases[n], ".", n) for n in (0, 1)] == ["gpu 0.\n", "gpu 1.\n"]
    assert not site.log(leases[2], 2)
    site.open_gate()
    site.result(leases[2])
    assert site.text(site.run_one('echo "[$CUDA_VISIBLE_DEVICES]"')) == "[]\n"
