"""What a unit's pod is, and what it can see."""

import random

import pytest

from tests.kubernetes.bed import name_of
from tests.kubernetes.containers import IMAGES, PLAIN, PYTHON, Image
from tests.stack import ROOT, until

pytestmark = pytest.mark.kubernetes


@pytest.mark.short_part
def test_a_unit_runs_with_no_python_no_token_and_none_of_the_workers_folders(site):
    script = f"""
        cat model.txt; id -u
        ! python3 -c '' 2>/dev/null || echo python
        for path in {site.folder} {ROOT}/workers /var/run/secrets; do [ ! -e $path ] || echo $path; done
        echo made >"$SIMWEB_OUT/result"
    """
    lease = site.start().lease(script, files={"model.txt": "model\n"})
    result = site.result(lease)
    assert site.text(result) == "model\n1000\n"
    assert site.files(result.outputs) == {"result": b"made\n"}
    assert site.described(result).facts["image"] == {"name": PLAIN, "digest": IMAGES[PLAIN].digest}
    # The API server would have added a volume for a token.
    assert [volume["name"] for volume in site.pod_of(lease).manifest["spec"]["volumes"]] == ["work", "shm"]
    until(site.namespace.is_tidy, what="its Job and pod to be deleted")


def test_resources_tags_and_priority_choose_the_pod_and_its_node(site):
    gpu_node = site.bed.add_node(**{"nvidia.com/gpu": "2"})
    low = site.bed.add_priority_class(10)
    high = site.bed.add_priority_class(1000)
    site.start(kubernetes={"tags": {"a100": gpu_node}, "priority_classes": {0: low, 500: high}})
    assert site.capabilities.tags == ["a100"]
    grant = {"cpus": 1.5, "memory": 2 * 1024**3, "gpus": ["0", "1"], "scratch": 10**9}
    work = {"run": ["python3", "-c", "print(6 * 7)"], "environment": {"image": f"docker://{PYTHON}"}}
    lease = site.lease(work, grant=grant, tags=["a100"], priority=700)
    plain = site.lease("echo $NVIDIA_VISIBLE_DEVICES", priority=499)
    assert site.text(site.result(lease)) == "42\n"
    assert site.text(site.result(plain)) == "void\n"

    spec = site.pod_of(lease).manifest["spec"]
    limits = {"cpu": "1500m", "memory": "2147483648", "nvidia.com/gpu": "2"}
    resources = spec["containers"][0]["resources"]
    assert resources == {"limits": limits, "requests": limits | {"ephemeral-storage": "1G"}}
    assert (spec["nodeName"], spec["priorityClassName"]) == (name_of(gpu_node), high)
    spec = site.pod_of(plain).manifest["spec"]
    assert (spec["nodeName"], spec["priorityClassName"]) == ("main", low)


def test_data_comes_from_a_volume_that_is_read_only_unless_the_file_says_so(site, tmp_path):
    (tmp_path / "mesh").write_text("cells\n")
    site.check_paths = ["/data/mesh", "/etc"]
    site.start(kubernetes={"volumes": {"/data": {"claim": site.namespace.add_volume(tmp_path)}}})
    work = {"shell": 'cat "$SIMWEB_DATA_mesh"; ! touch /data/new 2>/dev/null', "data": {"mesh": "/data/mesh"}}
    assert site.text(site.run_one(work)) == "cells\n"
    until(lambda: site.capabilities.paths == {"/data/mesh": True, "/etc": False})


def test_a_new_image_under_the_same_name_is_not_taken_for_the_old(site):
    name = "bed.invalid/moving:latest"
    site.bed.kubelet.images[name] = Image(version=1)
    result = site.start(kubernetes={"image": name}).run_one("true", cached=True)
    assert site.is_reused(result, "true")
    site.bed.kubelet.images[name] = Image(version=2)
    assert not site.is_reused(result, "true")


def test_large_files_go_in_and_out_whole(site):
    content = random.Random(1).randbytes(40 * 1024**2)
    result = site.start().run_one('cp field "$SIMWEB_OUT"', files={"field": content})
    assert site.files(result.outputs) == {"field": content}


def test_a_checkpoint_is_saved_while_its_unit_runs(site):
    lease = site.start("--checkpoint-interval", "1s").lease('echo 1 >"$SIMWEB_CHECKPOINT/c"; sleep 600')
    saved = until(lambda: site.of(lease, "checkpointed"))[0]
    assert site.files(saved.files) == {"c": b"1\n"}


def test_units_of_two_runs_never_share_a_pod(site):
    site.start(kubernetes={"idle": "10m"})
    names = [site.text(site.run_one("echo $HOSTNAME", run=run)) for run in (1, 1, 2)]
    assert names[0] == names[1] != names[2]


def test_an_idle_pod_gives_way_when_jobs_are_limited(site):
    site.start(kubernetes={"idle": "10m"}, limits={"jobs": 1})
    site.run_one("true", run=1)
    site.run_one("true", run=2)
    until(lambda: [job["metadata"]["labels"]["simweb/run"] for job in site.namespace.jobs()] == ["2"])


def test_long_units_get_a_pod_each(site):
    site.start()
    leases = [site.lease("echo up; sleep 600") for _ in range(6)]
    for lease in leases:
        site.wait_for_log(lease, "up")
    assert len({site.pod_of(lease) for lease in leases}) == len(site.namespace.jobs()) == 6


def test_a_unit_that_waits_behind_a_long_one_moves_and_runs_once(site, tmp_path):
    site.start(kubernetes=site.share(tmp_path) | {"idle": "10m"})
    site.run_one("true")
    long = site.make_lease("echo up; sleep 600")
    short = site.make_lease(f"echo >>{tmp_path}/ran")
    site.send(long, short)
    site.result(short)
    assert (tmp_path / "ran").read_text() == "\n"
    assert site.pod_of(short) != site.pod_of(long)


def test_the_shipped_worker_is_admitted_under_restricted(site):
    for manifest in site.namespace.shipped("worker.yaml"):
        assert "Warning" not in site.namespace.create(manifest).headers
    (pod,) = until(site.namespace.pods)
    assert pod["spec"]["serviceAccountName"] == "simweb-worker"
