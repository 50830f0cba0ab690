"""Real Apptainer containers under real Slurm, and images that are built for clusters."""

import shlex
from collections import defaultdict

import httpx
import pytest

from tests.containers.images import BASE, SOLVER, TOOLS, WRAPPER, last_checkpoint
from tests.kubernetes.containers import Image
from tests.stack import until
from workers.protocol.orders import Stop

pytestmark = pytest.mark.containers

BUILT = {"Containerfile": f"FROM {BASE}\nCOPY k /k\nRUN echo made at build time\n", "k": "7\n"}


def settings(store):
    """Apptainer can't unpack an image for a root that lacks a capability, as in CI. It can for the root of
    a user namespace, which is what it makes of a cluster's ordinary user."""
    wrapper = store.folder / "bin/apptainer"
    wrapper.parent.mkdir(exist_ok=True)
    wrapper.write_text(f'#!/bin/sh\nexec unshare --map-root-user {TOOLS}/apptainer "$@"\n')
    wrapper.chmod(0o755)
    env = store.env | {"PATH": f"{wrapper.parent}:{store.path}"}
    variables = [f"{name}={value}" for name, value in env.items()]
    return {"setup": shlex.join(["export", *variables]), "apptainer_userns": True}


@pytest.mark.parametrize("more", [{"ssh": True}, {"pack": {"cpus": 2}}], ids=["jobs", "packed"])
def test_slurm_runs_a_sweep_in_an_image_that_is_pulled_once(server, new_cluster, store, more):
    cluster = new_cluster("slurm", **settings(store), **more).start()
    values = ["a,b", "$(x) 'y'", "c"]
    run = cluster.submit(
        shell='cat /only-inside; echo "$SIMWEB_PARAM_v"; [ ! $SLURM_JOB_ID ]; : > ~/left; : > $TMPDIR/left',
        sweep={"grid": {"v": values}},
        environment={"image": f"docker-archive:{store.archive}"},
    )
    assert server.wait(run, 300)["state"] == "succeeded", cluster.log(run)
    logs = [cluster.log(run, index) for index in range(3)]
    assert ["pulling" in log for log in logs] == [True, False, False]
    for log, value in zip(logs, values, strict=True):
        assert log.endswith(f"inside\n{value}\n")
    (attempt,) = server.get(f"runs/{run['id']}/tasks/t/units/2/")["attempts"]
    assert attempt["environment"]["image"]["digest"] == store.digest


def test_a_solver_that_slurm_preempts_saves_its_checkpoint(server, beds, new_cluster, store):
    cluster = new_cluster("slurm", **settings(store)).start()
    run = cluster.submit({"solver": SOLVER}, shell=WRAPPER, environment={"image": str(store.sif)})
    cluster.wait_for_log(run, "ready")
    job = until(lambda: [job for job in cluster.jobs() if job["state"] == "RUNNING"])[0]
    beds.run("scontrol", "update", f"job={job['id']}", "requeue=1")
    beds.run("scontrol", "requeue", job["id"])
    cluster.finish(run)
    assert [attempt["outcome"] for attempt in cluster.attempts(run)] == ["preempted", "succeeded"]


def test_a_solver_that_simweb_stops_saves_its_checkpoint(new_site, store):
    site = new_site(**settings(store)).start()
    files = {"solver": SOLVER, "images/a.sif": store.sif.read_bytes()}
    lease = site.lease({"shell": WRAPPER, "environment": {"image": "images/a.sif"}, "grace": 600}, files)
    site.wait_for_log(lease, "ready")
    site.send(Stop(lease=lease.id, outcome="preempted"))
    assert site.files(last_checkpoint(site, lease)) == {"saved": b"inside\n"}


def test_the_clusters_mpi_starts_a_container_for_each_rank(new_site, store):
    site = new_site(**settings(store), mpi="mpirun --allow-run-as-root --oversubscribe").start()
    say = ["sh", "-c", 'echo "$0 $OMPI_COMM_WORLD_RANK $OMP_NUM_THREADS $SIMWEB_TASK $(cat /only-inside)"']
    command = ["simweb-mpirun", "-n", "1", *say, "sea", ":", "-n", "1", *say, "air"]
    result = site.run_one({"run": command, "environment": {"image": str(store.sif)}}, grant={"cpus": 4})
    assert sorted(site.text(result).splitlines()) == ["air 1 2 task inside", "sea 0 2 task inside"]


def test_a_batch_clusters_worker_builds_the_image_once_and_sends_it(new_site, store):
    site = new_site(**settings(store), builds_images=True)
    site.env |= store.env
    site.start()
    work = {"run": ["cat", "/k"], "environment": {"build": "Containerfile"}}
    first = site.run_one(work, BUILT)
    assert "made at build time" in site.text(first) and site.text(first).endswith("\n7\n")
    site.stop_worker()
    site.restart_worker()
    second = site.run_one(work, BUILT, run=2)
    assert site.text(second) == "7\n"
    assert site.described(first).facts["image"] == site.described(second).facts["image"]
    failed = site.run_one(work, {"Containerfile": f"FROM {BASE}\nRUN nonsense"}, run=3, outcome="failed")
    assert "could not be built" in failed.message and "nonsense: not found" in site.text(failed)


class AnyImage(defaultdict):
    """The stand-in kubelet pulls nothing."""

    def __contains__(self, name):
        return True


def test_for_kubernetes_the_image_is_pushed_once_and_pods_name_it_by_its_digest(site, store, monkeypatch):
    repository = f"{store.address}/lab/built"
    monkeypatch.setattr(site.bed.kubelet, "images", AnyImage(Image))
    site.env |= store.env
    site.start(kubernetes={"registry": repository})
    assert site.capabilities.builds_images
    work = {"shell": "echo ran", "environment": {"build": "Containerfile"}}
    lease = site.lease(work, BUILT)
    name = until(site.namespace.pods, 180, "a pod")[0]["spec"]["containers"][0]["image"]
    digest = name.removeprefix(f"{repository}@")
    accept = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
    assert httpx.get(f"http://{store.address}/v2/lab/built/manifests/{digest}", headers=accept).is_success
    first = site.result(lease)
    assert "made at build time" in site.text(first) and site.text(first).endswith("\nran\n")

    site.stop_worker()
    site.restart_worker()
    second = site.run_one(work, BUILT, run=2)
    assert site.text(second) == "ran\n" and site.described(second).facts["image"]["name"] == name
    failed = site.run_one(work, {"Containerfile": f"FROM {BASE}\nRUN nonsense"}, run=3, outcome="failed")
    assert "could not be built" in failed.message and "nonsense: not found" in site.text(failed)
