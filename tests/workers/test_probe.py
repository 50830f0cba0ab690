"""What a host advertises. A plain folder stands in for cgroups."""

import signal

import pytest

from tests.stack import until
from workers.local.machine import cgroups, probe
from workers.local.machine.probe import cpu_share, memory_share
from workers.settings import CannotStart, Settings, load_settings
from workers.units.containers import builders


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


@pytest.mark.parametrize(
    "files",
    [
        {
            "self": "0::/a/b",
            "a/cpu.max": "150000 100000",
            "a/b/cpu.max": "max 100000",
            "a/b/memory.max": "4096",
        },
        {
            "self": "4:memory:/seen/from/outside\n3:cpu,cpuacct:/a",
            "cpu,cpuacct/a/cpu.cfs_quota_us": "150000",
            "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "4096",
        },
    ],
)
def test_a_worker_in_a_container_finds_its_share(tmp_path, files):
    write(tmp_path, files)
    assert cgroups.cpu_limit(tmp_path, tmp_path / "self") == 1.5
    assert cgroups.memory_limit(tmp_path, tmp_path / "self") == 4096
    assert cgroups.find_delegated(tmp_path, tmp_path / "self") is None


def test_a_worker_in_a_batch_job_advertises_the_jobs_share():
    job = {"SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_CPU": "100"}
    assert (cpu_share(job), memory_share(job)) == (1, 100 * 1024**2)


def test_a_delegated_cgroup_limits_the_unit_and_its_count_of_kills_is_the_evidence(own_rig, tmp_path):
    write(tmp_path, {"cgroup.controllers": "cpu memory", "slot-0/memory.events": "oom 0\noom_kill 2\n"})
    own_rig.start_worker("--cgroup", tmp_path)
    assert own_rig.capabilities.memory_enforcement == "cgroup"
    grant = {"memory": 5000, "enforce_memory": True}
    script = f"cd {tmp_path}/slot-0; [ $(cat cgroup.procs) = $$ ]; [ $(cat memory.max) = 5000 ]; sleep 0.1;"
    own_rig.run_one(script, grant=grant)
    own_rig.run_one(script + "kill -9 $$", grant=grant, outcome="failed")
    own_rig.run_one(
        script + "echo oom_kill 3 > memory.events; kill -9 $$", grant=grant, outcome="out_of_memory"
    )


def test_a_restarted_worker_sets_again_the_limits_that_were_lifted_for_it_to_start(own_rig, tmp_path):
    write(tmp_path, {"cgroup.controllers": "memory"})
    own_rig.start_worker("--cgroup", tmp_path)
    script = f"echo ready; until [ -e {tmp_path}/end ]; do sleep 0.05; done"
    lease = own_rig.lease(script, grant={"memory": 5000, "enforce_memory": True})
    own_rig.wait_for_log(lease, "ready")
    own_rig.stop_worker(signal.SIGTERM)
    limit = tmp_path / "slot-0/memory.max"
    write(tmp_path, {"cgroup.subtree_control": "", "slot-0/memory.max": "max"})
    own_rig.start_worker("--cgroup", tmp_path)
    until(lambda: limit.read_text() == "5000")
    assert (tmp_path / "cgroup.subtree_control").read_text() == "+memory"
    (tmp_path / "end").touch()
    assert own_rig.results(lease)[0].outcome == "succeeded"


def test_flags_beat_the_file_and_paths_are_kept_current_within_the_mounts(own_rig, tmp_path):
    write(tmp_path, {"worker.yaml": f"cpus: 3\nmemory: 2GB\ntags: [lab]\ngpus: [24GB]\nmounts: [{tmp_path}]"})
    own_rig.check_paths = [str(tmp_path / "mesh"), "/etc"]
    own_rig.start_worker(
        "--config", tmp_path / "worker.yaml", "--cpus", "5", "--alias", "big", "--max-units", "2"
    )
    offer = own_rig.capabilities
    assert (offer.cpus, offer.memory, offer.aliases, offer.max_units) == (5, 2 * 10**9, ["big"], 2)
    assert {"lab", "python3", "cuda", "cuda-24gb"} <= set(offer.tags) and offer.scratch > 0
    until(lambda: own_rig.capabilities.paths == {str(tmp_path / "mesh"): False, "/etc": False})
    (tmp_path / "mesh").touch()
    until(lambda: own_rig.capabilities.paths[str(tmp_path / "mesh")])


def test_dockers_client_alone_is_no_container_runtime(tmp_path, monkeypatch):
    monkeypatch.setattr(builders, "DOCKER_FOLDER", str(tmp_path))
    (tmp_path / "docker").touch(0o755)
    assert probe.container_runtime(Settings(tmp_path), {"PATH": str(tmp_path)}) == ""
    (tmp_path / "docker.sock").touch()
    assert probe.container_runtime(Settings(tmp_path), {"PATH": str(tmp_path)}) == "docker"


def test_check_lists_the_offer_and_tries_the_token(own_rig):
    assert own_rig.start_worker("--check", "--cpus", "3", wait=False).wait(60) == 0
    assert "accepts the token" in own_rig.worker_log() and not own_rig.data.exists()
    assert own_rig.start_worker("--check", env={"SIMWEB_TOKEN": "wrong"}, wait=False).wait(60) == 2


@pytest.mark.parametrize(
    ("flags", "file", "cause"),
    [
        ({"memory": "16"}, "", '--memory: "16" is not a size'),
        ({"cpus": "0"}, "", "must be above zero"),
        ({"url": "server:8000"}, "", "not a server's address"),
        ({"token_file": "/no/such/file"}, "", "can't read /no/such/file"),
        ({}, "memroy: 2GB", 'unknown key "memroy"; did you mean "memory"'),
        ({}, "cpus: [1, 2]", "give one value"),
        ({}, "cpus: [", "not valid YAML"),
    ],
)
def test_a_bad_setting_is_refused_with_its_place(tmp_path, flags, file, cause):
    write(tmp_path, {"worker.yaml": file})
    with pytest.raises(CannotStart, match=cause):
        load_settings({"config": tmp_path / "worker.yaml", **flags}, {})
