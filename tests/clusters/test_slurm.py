"""On real Slurm."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.stack import until

pytestmark = pytest.mark.clusters

RANKS = r"""
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%s: rank %d of %d, sum %d\n", argv[1], rank, size, sum);
    return MPI_Finalize();
}
"""


def running_job(cluster):
    return until(lambda: [job for job in cluster.jobs() if job["state"] == "RUNNING"])[0]["id"]


def test_logs_are_live_and_each_way_to_end_has_its_outcome(server, beds, new_cluster):
    cluster = new_cluster("slurm").start()
    waits = f"echo up $SLURM_JOB_ID $SLURM_CPUS_ON_NODE; {cluster.gate()}"
    failing = cluster.submit(shell=f"{waits}; exit 3", resources={"cpus": 2, "memory": "1GiB"})
    cancelled = cluster.submit(shell=waits)
    outside = cluster.submit(shell=f"trap 'exit 0' TERM; {waits}")
    held = cluster.submit(run="true", cluster_options=["--partition=closed"], sweep={"count": 2})
    refused = cluster.submit(run="true", cluster_options=["--partition=nope"])
    for run in (failing, cancelled, outside):
        cluster.wait_for_log(run, "up")
    assert cluster.log(failing).split()[2] == "2"

    server.http.post(f"runs/{cancelled['id']}/cancel/").raise_for_status()
    beds.run("scancel", cluster.log(outside).split()[1])
    assert cluster.finish(outside, "cancelled")["job"]["state"] == "CANCELLED"
    until(lambda: cluster.attempts(cancelled)[0]["outcome"] == "cancelled")
    assert "invalid partition" in cluster.finish(refused, "failed")["message"].lower()

    waiting = until(lambda: [job for job in cluster.jobs() if job["reason"] == "PartitionDown"])
    assert waiting[0]["state"] == "PENDING"
    beds.run("scancel", waiting[0]["id"].partition("_")[0])
    cluster.finish(held, "cancelled")

    cluster.open_gate()
    attempt = cluster.finish(failing, "failed")
    assert (attempt["exit_code"], attempt["job"]["id"]) == (3, cluster.log(failing).split()[1])


@pytest.mark.slow
def test_a_waiting_array_task_that_is_cancelled_is_not_judged_by_what_another_printed(beds, new_cluster):
    cluster = new_cluster("slurm", setup="echo Loading modules").start()
    run = cluster.submit(shell=cluster.gate(), sweep={"count": 3}, resources={"cpus": 8})
    array = running_job(cluster).partition("_")[0]
    beds.run("scancel", f"{array}_1")
    assert until(lambda: cluster.attempts(run, 1)[0]["outcome"]) == "cancelled"


@pytest.mark.slow
def test_a_held_suspended_or_requeued_job_is_not_failed(beds, new_cluster):
    cluster = new_cluster("slurm", options=["--requeue"]).start()
    script = f'echo up; [ "$SIMWEB_ATTEMPT" = 1 ] || {cluster.gate()}'
    run = cluster.submit(shell=script, cluster_options=["--hold"])

    def listed(state):
        return until(lambda: [job for job in cluster.jobs() if job["state"] == state], what=state)[0]

    first = listed("PENDING")
    assert first["reason"].startswith("JobHeld")
    beds.run("scontrol", "release", first["id"])
    cluster.wait_for_log(run, "up")
    beds.run("scontrol", "suspend", first["id"])
    listed("SUSPENDED")
    beds.run("scontrol", "resume", first["id"])
    listed("RUNNING")
    beds.run("scontrol", "requeue", first["id"])
    second = until(lambda: [job for job in cluster.jobs() if job["id"] != first["id"]])[0]
    beds.run("scontrol", "release", second["id"])
    cluster.finish(run)
    assert [attempt["outcome"] for attempt in cluster.attempts(run)] == ["preempted", "succeeded"]
    until(lambda: not beds.run("squeue", "-h"), what="the requeued job to be cancelled")


@pytest.mark.slow
def test_slurms_own_time_limit_is_a_time_out(new_cluster):
    cluster = new_cluster("slurm", options=["--time=1"]).start()
    run = cluster.submit(shell="trap 'exit 0' TERM; sleep 600 & wait")
    cluster.stack.wait(run, 170)
    assert "TIMEOUT" in cluster.finish(run, "timed_out")["message"]


@pytest.mark.slow
def test_jobs_that_slurm_has_forgotten_are_judged_by_their_exit_files(server, beds, new_cluster):
    cluster = new_cluster("slurm").start()
    # The last task's own job id is that of the whole array.
    kill = 'scancel --signal=KILL --full "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"'
    script = f"""echo up; [ "$SIMWEB_ATTEMPT" = 0 ] || exit 0; {cluster.gate()}
        case $SIMWEB_INDEX in 1) exit 3;; 2) {kill}; sleep 60;; esac"""
    run = cluster.submit(shell=script, sweep={"count": 3})
    for index in range(3):
        cluster.wait_for_log(run, "up", index)
    cluster.kill()
    conf = Path(beds.env["SLURM_CONF"])
    usual = conf.read_text()
    try:
        conf.write_text(re.sub(r"MinJobAge=\d+", "MinJobAge=2", usual))
        beds.run("scontrol", "reconfigure")
        cluster.open_gate()
        until(lambda: not beds.run("squeue", "-h", "-t", "all"), 120, "Slurm to forget the jobs")
    finally:
        conf.write_text(usual)
        beds.run("scontrol", "reconfigure")
    cluster.start()
    server.wait(run)
    outcomes = [[attempt["outcome"] for attempt in cluster.attempts(run, index)] for index in range(3)]
    assert outcomes == [["succeeded"], ["failed"], ["lost", "succeeded"]]


def test_a_job_that_sbatch_accepts_before_timing_out_is_found_by_its_name(new_cluster):
    cluster = new_cluster("slurm")
    complaint = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    cluster.wrap("sbatch", f'"$real" "$@" >/dev/null; echo "{complaint}" >&2; exit 1')
    run = cluster.start().submit(shell=f"{cluster.count_start()}; {cluster.gate()}", sweep={"count": 2})
    running_job(cluster)
    cluster.open_gate()
    assert cluster.stack.wait(run)["state"] == "succeeded"
    assert (len(cluster.submissions()), cluster.starts()) == (1, [0, 1])


def test_packed_units_use_few_allocations_and_run_once_each(server, beds, new_cluster):
    cluster = new_cluster("slurm", pack={"cpus": 2, "allocations": 3, "idle": "2s"}).start()
    run = cluster.submit(shell=cluster.count_start(), sweep={"count": 60})
    assert server.wait(run)["state"] == "succeeded"
    assert cluster.starts() == list(range(60)) and len(cluster.submissions()) <= 3
    until(lambda: not beds.run("squeue", "-h") and not cluster.leftovers(), what="the allocations to end")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    # Debian's openmpi-bin, which other programs bring along, has mpicc but not the headers.
    probe = subprocess.run("echo '#include <mpi.h>' | mpicc -E -", shell=True, capture_output=True)
    if probe.returncode:
        subprocess.run(
            [
                "apt-get",
                "install",
                "-y",
                "-qq",
                "--no-install-recommends",
                "openmpi-bin",
                "libopenmpi-dev",
                "gcc",
            ],
            check=True,
        )
    program = tmp_path_factory.mktemp("mpi") / "ranks"
    subprocess.run(["mpicc", "-x", "c", "-", "-o", program], input=RANKS, text=True, check=True)
    return {"ranks": program.read_bytes()}


@pytest.mark.parametrize(
    "scheduler",
    ["slurm", pytest.param("oar", marks=pytest.mark.slow), pytest.param("none", marks=pytest.mark.slow)],
)
def test_open_mpi_runs_one_program_or_several_on_the_allocation(new_cluster, ranks, scheduler):
    setup = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader"
    cluster = new_cluster(scheduler, setup=setup, limits={"cpus": 8}).start()
    script = """chmod +x ranks; wc -l <"$SIMWEB_NODEFILE"
        simweb-mpirun ./ranks all | sort; simweb-mpirun -n 1 ./ranks 'o c' : -n 1 ./ranks air | sort"""
    run = cluster.submit(ranks, shell=script, resources={"cpus": 2})
    cluster.finish(run)
    lines = [line for line in cluster.log(run).splitlines() if "rank " in line or line.isdigit()]
    assert lines == [
        "2",
        *(f"{who} of 2, sum 1" for who in ("all: rank 0", "all: rank 1", "air: rank 1", "o c: rank 0")),
    ]


@pytest.mark.slow
def test_srun_starts_several_programs_in_one_launch(new_cluster):
    cluster = new_cluster("slurm", mpi="srun").start()
    say = "sh -c 'echo \"$0 $SLURM_PROCID $OMP_NUM_THREADS\"'"
    run = cluster.submit(shell=f"simweb-mpirun -n 1 {say} 'a b' : -n 2 {say} c | sort", resources={"cpus": 6})
    cluster.finish(run)
    assert cluster.log(run).endswith("a b 0 2\nc 1 2\nc 2 2\n")


@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["srun", "mpirun --allow-run-as-root --mca oob_tcp_if_include lo"])
def test_fewer_ranks_than_cpus_are_spread_over_the_nodes(new_cluster, mpi):
    cluster = new_cluster("slurm", options=["--partition=both"], mpi=mpi).start()
    say = "sh -c 'echo \"on $SLURMD_NODENAME with $OMP_NUM_THREADS\"'"
    run = cluster.submit(shell=f"simweb-mpirun -n 4 {say} | sort", resources={"nodes": 2, "cpus": 4})
    cluster.finish(run)
    assert re.findall(r"^on node(.) with 2$", cluster.log(run), re.M) == list("1122"), cluster.log(run)


@pytest.mark.slow
def test_an_array_that_meets_a_controller_in_standby_is_submitted_again(new_cluster):
    cluster = new_cluster("slurm")
    error = "sbatch: error: Batch job submission failed: Slurm backup controller in standby mode"
    once = f"if mkdir {cluster.folder}/refused 2>/dev/null; then echo '{error}' >&2; exit 1; fi"
    cluster.wrap("sbatch", f'{once}\n"$real" "$@"')
    run = cluster.start().submit(shell="true", sweep={"count": 2})
    cluster.finish(run)
    for index in range(2):
        assert [attempt["outcome"] for attempt in cluster.attempts(run, index)] == ["succeeded"]
    assert len(cluster.submissions()) >= 2


def test_a_unit_gets_its_own_gpus_or_several_nodes(new_cluster):
    cluster = new_cluster("slurm", options=["--partition=both"], limits={"gpus": 2}, mpi="srun").start()
    script = f'echo "gpu $CUDA_VISIBLE_DEVICES."; {cluster.gate()}'
    gpus = cluster.submit(shell=script, resources={"gpus": 1}, sweep={"count": 2})
    wide = cluster.submit(
        shell='cat "$SIMWEB_NODEFILE"; simweb-mpirun printenv SLURMD_NODENAME | sort',
        resources={"nodes": 2, "cpus": 2, "memory": "1GiB"},
        cluster_options=["--mem-per-cpu=512M"],
    )
    assert cluster.finish(wide)["peak_memory"] is None
    assert re.findall(r"^node(.)$", cluster.log(wide), re.M) == list("11221122")
    for index in range(2):
        cluster.wait_for_log(gpus, ".", index)
    assert {cluster.log(gpus, index) for index in range(2)} == {"gpu 0.\n", "gpu 1.\n"}
    cluster.open_gate()
    cluster.finish(gpus)


def test_check_passes_a_good_file_and_says_what_to_mend_in_a_bad_one(server, new_cluster):
    cluster = new_cluster("slurm", ssh=True, setup="true")
    good = server.cli("worker", "--cluster", cluster.file, "--check", check=True).stdout
    assert re.findall(r"^ok +([a-z ]+):", good, re.M) == [
        "file",
        "login",
        "work folder",
        "scheduler",
        "setup",
        "job",
    ]
    cluster.file.write_text(json.dumps(cluster.settings | {"options": ["--partition=nope"]}))
    bad = server.cli("worker", "--cluster", cluster.file, "--check")
    assert (
        bad.returncode == 1 and "invalid partition" in bad.stdout.lower() and 'Mend "options"' in bad.stdout
    )
    assert not list(cluster.remote.glob("simweb/check-*"))
