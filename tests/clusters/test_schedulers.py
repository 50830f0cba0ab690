"""Adapters, on replies as Slurm 22.05 and OAR 2.5 give them, and as the other schedulers document them."""

import json
import shlex

import pytest

from workers.clusters.schedulers import SCHEDULERS
from workers.clusters.schedulers.adapter import NoAnswer, Reply, Request, is_refusal

BIG = Request(
    "simweb-0", "/w", cpus=4, memory=8 * 10**9, gpus=2, time=5401, nodes=3, count=10, options=["-q", "a b"]
)


@pytest.mark.parametrize(
    ("scheduler", "terms"),
    [
        (
            "slurm",
            "--nodes=3 --ntasks-per-node=4 --mem=7630M --gres=gpu:2 --time=91 --array=0-9 --no-requeue",
        ),
        ("oar", "/nodes=3/gpu=2,walltime=1:31:00 --array 10"),
        ("pbs", "select=3:ncpus=4:mpiprocs=4:mem=7630mb:ngpus=2 place=scatter walltime=01:31:00 -J 0-9"),
        ("torque", "nodes=3:ppn=4:gpus=2 mem=22890mb walltime=01:31:00 -t 0-9"),
        ("lsf", "12 'span[ptile=4] rusage[mem=7630MB]' 7630MB num=2 1:31 simweb-0[1-10]"),
    ],
)
def test_resources_become_the_schedulers_own_terms(scheduler, terms):
    assert {*shlex.split(terms), "a b"} <= set(shlex.split(SCHEDULERS[scheduler].submit(BIG)))


@pytest.mark.parametrize(
    ("scheduler", "own"), [("oar", "gpu=1"), ("pbs", "select=2:ncpus=1"), ("torque", "nodes=n1")]
)
def test_a_resource_list_among_the_options_replaces_simwebs(scheduler, own):
    words = shlex.split(SCHEDULERS[scheduler].submit(Request("n", "/w", options=["-l", own])))
    assert words.count("-l") == 1 and own in words


@pytest.mark.parametrize(
    ("scheduler", "out", "ids"),
    [
        ("slurm", "12\n", ["12"]),
        ("slurm", "Your quota: 90%\n12;cobra\nsee you in 2027\n", ["12;cobra"]),
        ("slurm", "Submitted batch job 12 on cluster cobra\n", ["12;cobra"]),
        ("slurm", "12;cobra\n", ["12_0;cobra", "12_1;cobra"]),
        ("oar", "[ADMISSION RULE] x\nOAR_JOB_ID=4\nOAR_JOB_ID=5\nOAR_ARRAY_ID=4\n", ["4", "5"]),
        ("pbs", "Notice 1\n123.head.example\n", ["123.head.example"]),
        ("torque", "123[].head\n", ["123[0].head", "123[1].head"]),
        ("lsf", "esub says <1>\nJob <123> is submitted to default queue <normal>.\n", ["123[1]", "123[2]"]),
    ],
)
def test_job_ids_are_found_among_site_notices(scheduler, out, ids):
    assert SCHEDULERS[scheduler].accepted(Reply(0, out), len(ids)) == ids


@pytest.mark.parametrize(
    ("scheduler", "reply", "final"),
    [
        ("slurm", Reply(1, "", "sbatch: error: invalid partition specified: x"), True),
        ("slurm", Reply(1, "", "sbatch: error: QOSMaxWallDurationPerJobLimit"), True),
        ("slurm", Reply(1, "", "sbatch: error: QOSMaxSubmitJobPerUserLimit"), False),
        (
            "slurm",
            Reply(1, "", "Batch job submission failed: Socket timed out on send/recv operation"),
            False,
        ),
        ("slurm", Reply(124, ""), False),
        ("slurm", Reply(0, "all is well"), False),
        ("oar", Reply(8, "There are not enough resources for your request\nOAR_JOB_ID=-5\n"), True),
        ("oar", Reply(254, "", "[ADMISSION RULE] no"), True),
        ("lsf", Reply(0, "Job <0> is submitted"), False),
    ],
)
def test_only_a_clear_refusal_is_taken_to_have_made_no_job(scheduler, reply, final):
    assert (SCHEDULERS[scheduler].accepted(reply, 1), is_refusal(reply)) == ([], final)


def listed(scheduler, *reply):
    return {seen.id: (seen.phase, seen.outcome) for seen in SCHEDULERS[scheduler].parse(Reply(*reply))}


def test_slurm_states_map_to_outcomes_and_an_unheard_of_one_is_not_the_end():
    out = """@
1|CANCELLED by 1000|simweb-1
2|OUT_OF_MEMORY|simweb-2
Down on 12|13 March
3_7|PENDING|simweb-3|JobHeldUser
4|SUSPENDED|x|None
5|HIBERNATING|x|None
6|NODE_FAIL|x|NodeDown
7|PREEMPTED|x|None
8|COMPLETING|x|None
@cobra
CLUSTER: cobra
1|TIMEOUT|a|b|TimeLimit
"""
    assert listed("slurm", 0, out) == {
        "1": ("over", "cancelled"),
        "2": ("over", "out_of_memory"),
        "3_7": ("queued", None),
        "4": ("active", None),
        "5": ("active", None),
        "6": ("over", "lost"),
        "7": ("over", "preempted"),
        "8": ("active", None),
        "1;cobra": ("over", "timed_out"),
    }


def test_slurm_is_asked_about_a_job_on_the_cluster_that_has_it():
    slurm = SCHEDULERS["slurm"]
    assert slurm.cancel(["1;cobra", "2_3;cobra"]) == "scancel --clusters=cobra 1 2_3"
    query = slurm.query(["1;cobra", "2;cobra"], ["2;cobra"], [])
    assert query.count("squeue --clusters=cobra") == query.count("sacct --clusters=cobra") == 1


def test_oar_errors_are_told_apart_by_their_events_in_any_order():
    def job(number, state, *events):
        lines = "".join(f"\n2026-01-01 07:10:29> {event}:text" for event in events)
        return f"Job_Id: {number}\n    job_array_index = 1\n    state = {state}\n    events = {lines}\n\n"

    out = job(1, "Error", "FRAG_JOB_REQUEST", "WALLTIME") + job(
        2, "Error", "FRAG_JOB_REQUEST", "BESTEFFORT_KILL"
    )
    out += job(3, "Error", "FRAG_JOB_REQUEST") + job(4, "Terminated", "FRAG_JOB_REQUEST")
    out += job(5, "Hold") + job(6, "toLaunch") + job(7, "Error")
    assert list(listed("oar", 0, out).values()) == [
        ("over", "timed_out"),
        ("over", "preempted"),
        ("over", "cancelled"),
        ("over", None),
        ("queued", None),
        ("active", None),
        ("over", None),
    ]


def test_the_same_exit_status_means_different_things_to_pbs_and_torque():
    jobs = {"1.h": {"job_state": "F", "Exit_status": -11}, "2.h": {"job_state": "F", "Exit_status": -27}}
    out = json.dumps({"Jobs": jobs | {"3.h": {"job_state": "S", "Variable_List": "PS1=@"}}}).replace(
        "@", r"\$"
    )
    assert listed("pbs", 153, f"notice\n{out}", "qstat: Unknown Job Id 9.h") == {
        "1.h": ("over", "preempted"),
        "2.h": ("over", "out_of_memory"),
        "3.h": ("active", None),
    }
    xml = "<Data><Job><Job_Id>1.h</Job_Id><job_state>C</job_state><exit_status>-11</exit_status></Job></Data>"
    assert listed("torque", 153, xml, "qstat: Unknown Job Id Error 9.h") == {"1.h": ("over", "timed_out")}


def test_lsf_is_judged_by_its_exit_reason_and_an_unknown_id_is_left_out():
    records = [
        {"JOBID": "1", "JOBINDEX": "2", "STAT": "EXIT", "EXIT_REASON": "TERM_MEMLIMIT: job killed"},
        {"JOBID": "2", "JOBINDEX": "0", "STAT": "EXIT", "EXIT_REASON": ""},
        {"JOBID": "3", "STAT": "UNKWN"},
        {"JOBID": "4", "ERROR": "Job <4> is not found"},
    ]
    assert listed("lsf", 0, json.dumps({"RECORDS": records})) == {
        "1[2]": ("over", "out_of_memory"),
        "2": ("over", None),
        "3": ("active", None),
    }


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_failed_query_is_no_news_rather_than_an_empty_queue(scheduler):
    with pytest.raises(NoAnswer, match="no server"):
        listed(scheduler, 1, "", "no server")
