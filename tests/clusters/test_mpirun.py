"""`simweb-mpirun` with real Open MPI across two nodes. Both are this machine: a stand-in for ssh and oarsh
starts Open MPI's daemon as a login would, with none of the job's variables."""

import os
import shutil
import subprocess
import sys

import pytest

from workers.clusters.login_node import SCRIPTS

pytestmark = pytest.mark.skipif(not shutil.which("ompi_info"), reason="needs Open MPI")

LOGIN = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
mkdir -p "$0.$1"
exec env -i PATH=/usr/bin:/bin HOME="$0.$1" TMPDIR="$0.$1" sh -c "${*:2}"
"""
A, B = "127.0.0.2", "127.0.0.3"
VALUE = "a 'b' $c;d"


@pytest.fixture
def mpirun(tmp_path):
    for name in ("ssh", "oarsh"):
        (tmp_path / name).write_text(LOGIN)
        (tmp_path / name).chmod(0o755)

    def run(slots, *words, **job):
        (tmp_path / "nodes").write_text("".join(f"{node}\n" for node in slots))
        env = job | {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "HOME": str(tmp_path),
            "SIMWEB_NODEFILE": str(tmp_path / "nodes"),
            "SIMWEB_MPI": "mpirun --allow-run-as-root --mca oob_tcp_if_include lo",
            "SIMWEB_THREAD_VARIABLES": "OMP_NUM_THREADS",
            "SIMWEB_PARAM_v": VALUE,
        }
        command = ["bash", SCRIPTS / "simweb-mpirun", *words]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert not done.returncode, done.stderr
        return sorted(done.stdout.splitlines())

    return run


def say(text):
    """The stand-in's TMPDIR names the node."""
    return ["sh", "-c", f'echo "$OMPI_COMM_WORLD_RANK ${{TMPDIR##*/*sh.}} {text}"']


@pytest.mark.parametrize("job", ["OAR_JOB_ID", "PBS_JOBID", "LSB_JOBID"])
def test_ranks_are_spread_over_the_nodes_and_get_the_units_variables(mpirun, job):
    lines = mpirun([A, A, B, B], "-n", "2", *say("$OMP_NUM_THREADS $SIMWEB_PARAM_v"), **{job: "1"})
    assert lines == [f"0 {A} 2 {VALUE}", f"1 {B} 2 {VALUE}"]


def test_each_of_several_programs_gets_them_and_no_node_has_more_threads_than_cpus(mpirun):
    sea = ["-n", "1", *say("sea $OMP_NUM_THREADS")]
    air = ["-n", "2", *say("air $OMP_NUM_THREADS")]
    lines = mpirun([A] * 3 + [B] * 3, *sea, ":", *air, OAR_JOB_ID="1")
    assert lines == [f"0 {A} sea 1", f"1 {A} air 1", f"2 {B} air 1"]


def test_a_rank_with_threads_is_not_bound_to_one_core(mpirun):
    allowed = "import os; print(sorted(os.sched_getaffinity(0)))"
    lines = mpirun([A, A, B, B], "-n", "2", sys.executable, "-Sc", allowed, OAR_JOB_ID="1")
    assert lines == [str(sorted(os.sched_getaffinity(0)))] * 2


def test_a_rank_finds_the_program_that_the_units_path_puts_first(mpirun, tmp_path):
    (tmp_path / "uname").write_text("#!/bin/sh\necho own\n")
    (tmp_path / "uname").chmod(0o755)
    assert mpirun([A, B], "uname", OAR_JOB_ID="1") == ["own"] * 2
    assert mpirun([A, B], "sh", "-c", "uname", OAR_JOB_ID="1") == ["own"] * 2
