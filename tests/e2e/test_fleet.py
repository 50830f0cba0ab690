"""Unequal machines, shared by people: real workers on one real server."""

import os
import random
from datetime import datetime

import pytest

from tests.network import PrivateNetwork, remote_worker
from tests.stack import Stack, until

GB = 10**9
HOSTS = {
    "big": {"cpus": 2, "vram": 32 * GB, "slots": 99, "tags": {"fast"}},
    "small": {"cpus": 2, "vram": 8 * GB, "slots": 99, "tags": {"old"}},
    "shared": {"cpus": 8, "vram": 24 * GB, "slots": 3, "tags": {"fast", "old"}},
    "plain": {"cpus": 2, "vram": 0, "slots": 99, "tags": {"matlab"}},
}


@pytest.fixture(scope="module")
def lab():
    with Stack("--no-worker") as stack:
        for name, has in HOSTS.items():
            flags = [
                "--cpus",
                has["cpus"],
                "--max-units",
                has["slots"],
                *(f"--tag={tag}" for tag in has["tags"]),
            ]
            gpu = ["--gpu", f"{has['vram']}B"] if has["vram"] else []
            stack.add_worker(name, *flags, *gpu, env={"CUDA_VISIBLE_DEVICES": ""} if not gpu else None)
        stack.ada, stack.bob = stack.token_for("ada"), stack.token_for("bob")
        yield stack


def one(**keys):
    return {"tasks": [{"id": "a", **keys}]}


def attempts(lab, run, index=0):
    return lab.units(run, "a")[index]["attempts"]


def running(lab, run):
    return lab.run(run)["tasks"][0]["counts"].get("running", 0)


def fits(job, name):
    has = HOSTS[name]
    return job["vram"] <= has["vram"] and job["tags"] <= has["tags"] and job["pin"] in (None, name)


@pytest.mark.slow
def test_a_seeded_mix_lands_on_hosts_that_fit_and_overcommits_none(lab):
    dice, jobs = random.Random(3), []
    while len(jobs) < 40:
        job = {
            "cpus": dice.choice([1, 1, 2]),
            "vram": dice.choice([0, 0, 1, 6 * GB, 12 * GB, 30 * GB]),  # 1 stands for a whole GPU
            "tags": set(dice.sample(["fast", "old", "matlab"], dice.choice([0, 0, 1]))),
            "pin": dice.choice([None, None, None, *HOSTS]),
        }
        if any(fits(job, name) for name in HOSTS):
            gpu = {0: {}, 1: {"gpus": 1}}.get(job["vram"], {"vram": f"{job['vram']}B"})
            requires = {"tags": sorted(job["tags"])} | ({"host": job["pin"]} if job["pin"] else {})
            script = 'date +%s.%N; sleep 0.2; echo "gpu=$CUDA_VISIBLE_DEVICES"; date +%s.%N'
            run = lab.submit(one(shell=script, resources={"cpus": job["cpus"]} | gpu, requires=requires))
            jobs.append(job | {"run": run})
    for job in jobs:
        assert lab.wait(job["run"])["state"] == "succeeded"
        [attempt] = attempts(lab, job["run"])
        start, gpu, end = lab.unit_log(job["run"], "a").split()
        job |= {"host": attempt["host"], "start": float(start), "end": float(end)}
        assert fits(job, job["host"])
        assert (gpu != b"gpu=") == bool(job["vram"])
    for job in jobs:
        has = HOSTS[job["host"]]
        beside = [j for j in jobs if j["host"] == job["host"] and j["start"] <= job["start"] < j["end"]]
        assert len(beside) <= has["slots"]
        assert sum(j["cpus"] for j in beside) <= has["cpus"]
        assert sum(has["vram"] if j["vram"] == 1 else j["vram"] for j in beside) <= has["vram"]
    assert {job["host"] for job in jobs} == set(HOSTS)


def test_another_persons_task_takes_a_slot_from_a_sweep_that_fills_the_fleet(lab):
    sweep = lab.submit(one(shell="trap '' TERM; sleep 600", grace="2s", sweep={"count": 20}), token=lab.ada)
    until(lambda: running(lab, sweep) == 9)
    assert lab.wait(lab.submit(one(run="true"), token=lab.bob))["state"] == "succeeded"
    outcomes = [a["outcome"] for unit in lab.units(sweep, "a") for a in unit["attempts"] if a["outcome"]]
    assert outcomes == ["preempted"]
    lab.http.post(f"runs/{sweep['id']}/cancel/")
    assert lab.wait(sweep)["state"] == "cancelled"


def test_a_merged_result_is_the_same_with_and_without_preemption(lab, tmp_path):
    gate = tmp_path / "gate"
    unit = f"echo $SIMWEB_ATTEMPT >> trace; until [ -e {gate} ]; do sleep 0.05; done"
    unit += "; wc -l < trace > $SIMWEB_OUT/x"
    workflow = one(shell=f"{unit}; echo $SIMWEB_UNIT_SEED >> $SIMWEB_OUT/x", sweep={"count": 12})
    workflow["tasks"].append({"id": "merge", "inputs": {"a": "a"}, "shell": "cat $SIMWEB_INPUT_a/*/x"})
    disturbed = lab.submit(workflow, token=lab.ada)
    until(lambda: running(lab, disturbed) == 9)
    lab.wait(lab.submit(one(run="true", resources={"cpus": 2}), token=lab.bob))
    gate.touch()
    calm = lab.wait(lab.wait(disturbed) and lab.submit(workflow, token=lab.ada))
    assert any(len(unit["attempts"]) > 1 for unit in lab.units(disturbed, "a"))
    assert len(lab.unit_log(calm, "merge").split()) == 24
    assert lab.unit_log(disturbed, "merge") == lab.unit_log(calm, "merge")


RESUMES = """
if [ -e "$SIMWEB_CHECKPOINT/step" ]; then echo "resumed at $(cat "$SIMWEB_CHECKPOINT/step")"; exit; fi
trap 'echo 41 > "$SIMWEB_CHECKPOINT/step"; exit 1' TERM
echo ready; sleep 600 & wait
"""


@pytest.mark.parametrize("outcome", ["preempted", "timed_out"])
def test_a_checkpointing_job_resumes_on_another_worker(lab, outcome):
    keys = {"preemptible": True} if outcome == "preempted" else {"resume_on_timeout": 1}
    resources = {"cpus": 2} | ({"time": "5s"} if outcome == "timed_out" else {})
    lab.http.post("hosts/shared/drain/")
    run = lab.submit(
        one(shell=RESUMES, resources=resources, requires={"tags": ["fast"]}, **keys), token=lab.ada
    )
    until(lambda: lab.unit_log(run, "a"))
    lab.http.post("hosts/shared/resume/")
    if outcome == "preempted":
        lab.wait(lab.submit(one(run="sleep 1", resources={"cpus": 2}, requires={"host": "big"})))
    else:
        lab.http.post("hosts/big/drain/")
    assert lab.wait(run)["state"] == "succeeded"
    lab.http.post("hosts/big/resume/")
    assert [(a["host"], a["outcome"]) for a in attempts(lab, run)] == [
        ("big", outcome),
        ("shared", "succeeded"),
    ]
    assert lab.unit_log(run, "a") == b"resumed at 41\n"


def test_a_reserved_host_runs_nothing_else(lab):
    alone = lab.submit(one(run="sleep 1"), reserve="plain", token=lab.ada)
    until(lambda: lab.units(alone, "a")[0]["attempts"])
    other = lab.wait(lab.submit(one(run="true", requires={"host": "plain"}), token=lab.bob))
    [first], [second] = attempts(lab, alone), attempts(lab, other)
    assert datetime.fromisoformat(first["ended_at"]) <= datetime.fromisoformat(second["started_at"])
    assert lab.host("plain")["reserved_by"] is None


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
def test_a_worker_on_another_host_needs_only_the_url_and_a_token(tmp_path):
    env = {"SIMWEB_DATABASE_URL": ""}  # a test's PostgreSQL lies outside this network
    with PrivateNetwork() as network, Stack("--bind", "0.0.0.0", "--trust-units", env=env) as stack:
        remote_worker(stack, network, "far", "--cpus", "2")
        workflow = one(
            shell="sleep 0.1; cat given > $SIMWEB_OUT/x; echo $SIMWEB_INDEX >> $SIMWEB_OUT/x",
            sweep={"count": 20},
        )
        merge = "for i in $(seq 0 19); do cat $SIMWEB_INPUT_a/$i/x; done"
        workflow["tasks"].append({"id": "merge", "inputs": {"a": "a"}, "shell": merge})
        run = stack.wait(stack.submit(workflow, files={"given": "unit "}))
        assert stack.unit_log(run, "merge").decode() == "".join(f"unit {i}\n" for i in range(20))
        hosts = {unit["attempts"][-1]["host"] for unit in stack.units(run, "a")}
        assert "far" in hosts and len(hosts) == 2
