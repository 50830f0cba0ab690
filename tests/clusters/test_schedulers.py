"""Adapters, on replies as Slurm 22.05, OAR 2.5 and OAR 3 give them, and as the others document them."""

import dataclasses
import json
import shlex
import subprocess

import pytest

from workers.clusters.schedulers import SCHEDULERS
from workers.clusters.schedulers.adapter import NoAnswer, Reply, Request, is_queue_full, is_refusal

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
    ("scheduler", "own", "ours"),
    [
        ("slurm", ["--mem-per-cpu=2G"], "--mem="),
        ("slurm", ["--gpus-per-node=a100:2"], "--gres"),
        ("slurm", ["--cpus-per-task=4"], "--ntasks-per-node"),
        ("lsf", ["-R", "span[block=4]"], "ptile"),
        ("lsf", ["-R", "rusage[tmp=1:mem=2G/host]"], "rusage[mem"),
        ("lsf", ["-gpu", "num=2:mode=exclusive_process"], "num=2 "),
    ],
)
def test_a_term_that_would_clash_with_an_option_is_left_out(scheduler, own, ours):
    submit = SCHEDULERS[scheduler].submit
    assert ours in submit(BIG) and ours not in submit(dataclasses.replace(BIG, options=own))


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


@pytest.mark.parametrize(
    "error",
    [
        "Unexpected message received",
        "Message receive failure",
        "Slurm backup controller in standby mode",
        "Controller is in standby mode, try a different controller",
        "Rate limit exceeded, please retry momentarily",
        "System submissions disabled",
        "MaxJobCount limit reached",
    ],
)
def test_slurms_passing_errors_fail_no_unit(error):
    reply = Reply(1, "", f"sbatch: error: Batch job submission failed: {error}")
    assert not is_refusal(reply)
    assert is_queue_full(reply) == error.startswith("MaxJobCount")


def asked(scheduler, ids, **programs):
    """Runs the adapter's query, with each of the scheduler's programs as a shell function."""
    functions = "".join(f"{name}() {{\n{body}\n}}\n" for name, body in programs.items())
    script = functions + SCHEDULERS[scheduler].query(ids, [], [])
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    reply = Reply(done.returncode, done.stdout, done.stderr)
    return {seen.id: seen for seen in SCHEDULERS[scheduler].parse(reply)}


@pytest.mark.parametrize("where", ["", ";cobra"])
def test_a_federated_job_has_the_state_that_it_has_on_the_cluster_that_took_it(where):
    squeue = """
        if [[ $1 == --sibling ]]; then
            echo '67108900|TIMEOUT|a|TimeLimit'
        fi
        printf '%s|REVOKED|a|None\\n' 67108900 67108901
    """
    seen = asked("slurm", [f"67108900{where}", f"67108901{where}"], squeue=squeue)
    assert seen[f"67108900{where}"].outcome == "timed_out"
    assert seen[f"67108901{where}"].phase == "active"  # its cluster doesn't answer
    assert "--sibling" not in SCHEDULERS["slurm"].query(["12", "67108900_1"], [], [])


def oarstat_3(events, *states):
    """As OAR 3 prints them: padded to the terminal's width, and with events only on request."""
    listing = ""
    for number, state in enumerate(states, 1):
        fields = [f"state = {state}", f"array_index = {number}", "name = simweb-0"]
        listing += f"id: {number}\n" + "".join(f"    {field:<76}\n" for field in fields) + "\n"
    return f"if [[ $1 == -e ]]; then {events}; else echo '{listing}'; fi"


def test_oar_3_is_asked_for_the_events_of_jobs_that_have_ended():
    events = {"1": [{"type": "WALLTIME"}, {"type": "FRAG_JOB_REQUEST"}], "2": [{"type": "BESTEFFORT_KILL"}]}
    oarstat = oarstat_3(f"echo '{json.dumps(events)}'", "Error", "Error", "Waiting")
    seen = asked("oar", ["1", "2", "3"], oarstat=oarstat).values()
    assert [(job.name, job.element, job.phase, job.outcome) for job in seen] == [
        ("simweb-0", 0, "over", "timed_out"),
        ("simweb-0", 1, "over", "preempted"),
        ("simweb-0", 2, "queued", None),
    ]
    assert asked("oar", ["1"], oarstat=oarstat_3("false", "Running"))["1"].phase == "active"
    assert "--name simweb-0" in SCHEDULERS["oar"].submit(BIG)  # it has no -n


@pytest.mark.parametrize("events", ["false", "echo nonsense"])
def test_oar_3_has_not_answered_until_it_has_told_why_a_job_ended(events):
    with pytest.raises(NoAnswer):
        asked("oar", ["1"], oarstat=oarstat_3(events, "Error"))


def listed(scheduler, *reply):
    return {seen.id: (seen.phase, seen.outcome) for seen in SCHEDULERS[scheduler].parse(Reply(*reply))}


def test_slurm_states_map_to_outcomes_and_an_unheard_of_one_is_not_the_end():
    out = """@
1|CANCELLED by 1000|simweb-1
2|OUT_OF_MEMORY|simweb-2
9|RUNNING|simweb-only-in-sacct
10_[0,2-3]|CANCELLED by 0|simweb-10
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
        **dict.fromkeys(["10_0", "10_2", "10_3"], ("over", "cancelled")),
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
    query = slurm.query(["1;cobra", "2_3;cobra"], ["2_3;cobra"], [])
    assert " -j 2 " in query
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


def qstat_record(job, state, **fields):
    lines = "".join(f"    {name.replace('__', '.')} = {value}\n" for name, value in fields.items())
    return f"Job Id: {job}\n    job_state = {state}\n{lines}\n"


def test_the_same_exit_status_means_different_things_to_pbs_and_torque():
    out = qstat_record("1.h", "F", Exit_status=-11) + qstat_record("2.h", "F", Exit_status=-27)
    out += qstat_record("3.h", "S", Variable_List='A=005,B="\\$,\n\tjob_state = F') + qstat_record(
        "4[].h", "B"
    )
    assert listed("pbs", 153, f"notice\n{out}", "qstat: Unknown Job Id 9.h") == {
        "1.h": ("over", "preempted"),
        "2.h": ("over", "out_of_memory"),
        "3.h": ("active", None),
    }
    out = qstat_record("1.h", "C", exit_status=-11)
    assert listed("torque", 153, out, "qstat: Unknown Job Id Error 9.h") == {"1.h": ("over", "timed_out")}


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"Exit_status": 271, "resources_used__walltime": "01:00:32"}, "timed_out"),
        ({"Exit_status": 271, "resources_used__walltime": "00:59:00"}, "cancelled"),
        ({"Exit_status": 143, "comment": "Job run at 08:00 on (n1) and termi\n\tnated by me@h"}, "cancelled"),
        ({"comment": "Not Running: Queue not started. and terminated"}, "cancelled"),
        ({"Exit_status": 1, "comment": "Job run at 08:00 on (n1) and failed"}, None),
    ],
)
def test_pbs_tells_the_end_of_the_walltime_from_a_deletion(fields, outcome):
    out = qstat_record("1.h", "F", Resource_List__walltime="01:00:00", **fields)
    assert listed("pbs", 0, out) == {"1.h": ("over", outcome)}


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
