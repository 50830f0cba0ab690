"""On real OAR."""

import re

import pytest

from tests.stack import until

pytestmark = pytest.mark.clusters


def job_of(cluster, run, index=0):
    cluster.wait_for_log(run, "up", index)
    return cluster.log(run, index).split()[1]


def test_the_hybrid_mode_finishes_a_sweep_whose_best_effort_jobs_are_killed(server, beds, new_cluster):
    hybrid = {"container": "core=2,walltime=0:20:00", "inner_jobs": 2, "besteffort_every": 2, "idle": "1s"}
    cluster = new_cluster("oar", hybrid=hybrid).start()
    run = cluster.submit(shell=f"echo up $OAR_JOB_ID; {cluster.gate()}", sweep={"count": 4})
    types = [
        re.search("types = (.*)", beds.run("oarstat", "-f", "-j", job_of(cluster, run, n)))[1]
        for n in range(4)
    ]
    assert [kind.partition("=")[0].strip() for kind in types] == [
        "inner",
        "besteffort",
        "inner",
        "besteffort",
    ]

    beds.run("oarsub", "-l", "core=6,walltime=0:01:00", "-O", "/dev/null", "-E", "/dev/null", "true")
    until(
        lambda: all(cluster.attempts(run, n)[0]["outcome"] == "preempted" for n in (1, 3)), what="preemption"
    )
    cluster.open_gate()
    assert server.wait(run)["state"] == "succeeded"
    assert [len(cluster.attempts(run, n)) for n in range(4)] == [1, 2, 1, 2]
    until(lambda: not beds.run("oarstat").strip() and not cluster.leftovers(), what="no job to be left")


@pytest.mark.slow
def test_the_container_is_renewed_in_time_and_deleted_when_the_run_is_cancelled(server, beds, new_cluster):
    hybrid = {"container": "core=2,walltime=0:02:00", "inner_jobs": 2, "idle": "1s"}
    cluster = new_cluster("oar", hybrid=hybrid, limits={"jobs": 4}).start("--max-units", "1")
    run = cluster.submit(shell="echo up $OAR_JOB_ID; sleep 10", sweep={"count": 100})

    def containers():
        return list(dict.fromkeys(re.findall(r"inner=(\d+)", "\n".join(cluster.submissions()))))

    first, _ = until(lambda: len(containers()) == 2 and containers(), 120, "a second container")
    until(
        lambda: "FRAG_JOB_REQUEST" in beds.run("oarstat", "-f", "-j", first), what="the first to be deleted"
    )
    assert "WALLTIME:" not in beds.run("oarstat", "-f", "-j", first)
    server.http.post(f"runs/{run['id']}/cancel/").raise_for_status()
    until(lambda: not beds.run("oarstat").strip(), what="no job to be left")
    outcomes = {attempt["outcome"] for unit in server.units(run, "t") for attempt in unit["attempts"]}
    assert "succeeded" in outcomes and outcomes <= {"succeeded", "cancelled"}


@pytest.mark.slow
def test_each_way_to_end_has_its_outcome(beds, new_cluster):
    cluster = new_cluster("oar").start()
    failing = cluster.submit(shell="exit 3")
    deleted = cluster.submit(shell='echo 1 >"$SIMWEB_OUT/f"; echo up $OAR_JOB_ID; sleep 600')
    refused = cluster.submit(run="true", resources={"cpus": 9})
    short = cluster.submit(run="sleep 600", cluster_options=["-l", "core=1,walltime=0:00:05"])
    beds.run("oardel", job_of(cluster, deleted))
    assert cluster.finish(failing, "failed")["exit_code"] == 3
    cluster.finish(deleted, "cancelled")
    assert cluster.stack.http.get(f"runs/{deleted['id']}/tasks/t/units/0/outputs/f").text == "1\n"
    assert "not enough resources" in cluster.finish(refused, "failed")["message"]
    assert "WALLTIME" in cluster.finish(short, "timed_out")["message"]


@pytest.mark.slow
def test_a_unit_is_warned_before_its_walltime_and_goes_on_from_its_checkpoint(new_cluster):
    cluster = new_cluster("oar", setup='[ -z "${OAR_JOB_ID-}" ] || sleep 8').start()
    script = """cd "$SIMWEB_CHECKPOINT"; [ "$SIMWEB_ATTEMPT" = 0 ] || exec test -s saved
        trap 'echo 1 >saved; exit' TERM; sleep 600 & wait"""
    run = cluster.submit(shell=script, resources={"time": "1m"}, resume_on_timeout=1)
    cluster.stack.wait(run, 170)
    assert [attempt["outcome"] for attempt in cluster.attempts(run)] == ["timed_out", "succeeded"]


@pytest.mark.slow
def test_the_container_is_not_held_for_a_unit_that_has_an_ordinary_job(server, beds, new_cluster):
    hybrid = {"container": "core=2,walltime=0:20:00", "inner_jobs": 2, "idle": "1s"}
    cluster = new_cluster("oar", hybrid=hybrid).start()
    long = cluster.submit(shell=f"echo up $OAR_JOB_ID; {cluster.gate()}", resources={"time": "1h"})
    job = job_of(cluster, long)
    cluster.finish(cluster.submit(run="true"))
    until(lambda: re.findall(r"^\d+", beds.run("oarstat"), re.M) == [job], what="the container to go")
    cluster.open_gate()
    cluster.finish(long)


@pytest.mark.slow
def test_packed_units_share_an_oar_job(server, beds, new_cluster):
    cluster = new_cluster("oar", pack={"cpus": 4, "idle": "2s"}).start()
    assert (
        server.wait(cluster.submit(shell=cluster.count_start(), sweep={"count": 20}))["state"] == "succeeded"
    )
    assert cluster.starts() == list(range(20)) and len(cluster.submissions()) == 1
    until(lambda: not beds.run("oarstat").strip(), what="the allocation to end")
