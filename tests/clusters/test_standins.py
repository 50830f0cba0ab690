"""PBS, Torque and LSF, against stand-ins for their commands."""

import subprocess

import pytest

from tests.stack import until
from workers.protocol.orders import Grant, Stop

TIME_LIMIT = {
    "pbs": "-29",
    "torque": "-11",
    "lsf": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
}
SUBMIT = {"pbs": "qsub", "torque": "qsub", "lsf": "bsub"}


def end_job(site, job, status=None):
    if status:
        (site.standin / "ends" / job.id).write_text(status)
    subprocess.run(
        [site.standin / ("bkill" if site.settings["scheduler"] == "lsf" else "qdel"), job.id], check=True
    )


@pytest.mark.parametrize("scheduler", ["pbs", "torque", "lsf"])
def test_a_sweep_goes_as_an_array_and_each_job_ends_in_its_own_outcome(new_site, scheduler):
    site = new_site(scheduler).start()
    script = f'echo "unit $SIMWEB_INDEX"; case $SIMWEB_INDEX in 0) ;; 1) exit 3;; *) {site.gate()};; esac'
    leases = site.sweep(5, script, grant=Grant(cpus=2, memory=2**30, gpus=["0"], time=600))
    for index, lease in enumerate(leases):
        site.wait_for_log(lease, f"unit {index}", index)
    end_job(site, site.job(leases[2], "R"), TIME_LIMIT[scheduler])
    end_job(site, site.job(leases[3], "R"))
    site.send(Stop(lease=leases[4].id, outcome="cancelled"))
    outcomes = [site.results(lease)[0].outcome for lease in leases]
    assert outcomes == ["succeeded", "failed", "timed_out", "cancelled", "cancelled"]
    assert len(site.calls(SUBMIT[scheduler])) == 1

    refused = site.run_one({"run": ["true"], "cluster_options": ["-q", "nope"]}, outcome="failed")
    assert "refused" in refused.message and "queue" in refused.message

    (site.standin / "hold").touch()
    waiting = site.lease("true")
    assert "ot " in site.job(waiting, "PEND" if scheduler == "lsf" else "Q").reason
    site.send(Stop(lease=waiting.id, outcome="cancelled"))
    assert site.results(waiting) == [] and site.of(waiting, "released")
    until((site.standin / "ends" / site.job(waiting).id).exists, what="the job to be deleted")


def test_pbs_lists_its_jobs_although_it_keeps_no_history(new_site):
    site = new_site("pbs", file_delay="0s")
    (site.standin / "forget").touch()
    lease = site.start().lease(site.gate())
    site.job(lease, "R (running)")
    site.open_gate()
    site.result(lease)


@pytest.mark.slow
def test_a_silent_scheduler_fails_no_job_and_a_forgotten_one_is_judged_by_its_files(new_site):
    site = new_site("pbs").start()
    good, bad, killed = site.sweep(3, f'echo up; {site.gate()}; [ "$SIMWEB_INDEX" = 0 ]')
    for index, lease in enumerate((good, bad, killed)):
        site.wait_for_log(lease, "up", index)
    (site.standin / "down").touch()
    until(lambda: "PBS doesn't answer: cannot connect" in site.trouble)
    assert not any(site.of(lease, "closed") for lease in (good, bad, killed))
    site.stop_worker()

    site.open_gate()
    until(lambda: len(list(site.standin.glob("*.status"))) == 3)
    (site.unit_folder(killed) / "exit").unlink()
    (site.standin / "forget").touch()
    (site.standin / "down").unlink()
    site.start()
    site.result(good)
    assert site.result(bad, "failed").exit_code == 1
    assert "without leaving a result" in site.result(killed, "lost").message


@pytest.mark.parametrize("scheduler", ["torque", pytest.param("lsf", marks=pytest.mark.slow)])
def test_a_job_that_is_accepted_though_its_command_times_out_is_not_submitted_again(new_site, scheduler):
    site = new_site(scheduler)
    command = site.standin / SUBMIT[scheduler]
    command.rename(site.standin / "real")
    command.write_text(
        f'#!/bin/sh\n{site.standin}/real "$@" >/dev/null\necho "Connection timed out" >&2\nexit 1\n'
    )
    command.chmod(0o755)
    leases = site.start().sweep(2, site.gate())
    assert len({site.job(lease, "R").id for lease in leases}) == 2
    site.open_gate()
    assert [site.result(lease).index for lease in leases] == [0, 1]
    assert len(site.calls(SUBMIT[scheduler])) == 1


def test_a_unit_whose_job_was_never_taken_goes_back_to_the_server(new_site):
    site = new_site("pbs", file_delay="1s").start()
    (site.standin / "qsub").write_text("#!/bin/sh\necho 'qsub: would exceed queue limit' >&2\nexit 38\n")
    lease = site.lease("true")
    assert site.results(lease) == [] and site.of(lease, "released")
    assert "would exceed" in site.of(lease, "job")[0].reason
    until(site.is_tidy)


def test_a_failing_setup_fails_the_unit_with_its_words(new_site):
    site = new_site("lsf", setup="echo no module named solver >&2; false").start()
    assert "no module named solver" in site.run_one("true", outcome="failed").message
