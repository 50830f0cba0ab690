"""Each way in which Kubernetes can end a unit, or keep it waiting."""

import pytest

from tests.kubernetes.bed import name_of
from tests.kubernetes.containers import IMAGES, PLAIN
from tests.kubernetes.kubelet import KILLS_ONE_PROCESS
from tests.stack import until
from workers.protocol.orders import Stop

pytestmark = pytest.mark.kubernetes

SAVES = """trap 'echo saved >"$SIMWEB_CHECKPOINT/c"; echo bye; exit 0' TERM; sleep 600 & echo up; wait"""
# tail keeps a whole line in memory.
GROWS = 'echo saved >"$SIMWEB_CHECKPOINT/c"; echo last words; { head -c 300M /dev/zero; sleep 600; } | tail'


def running(site, work=SAVES, **fields):
    lease = site.lease(work, **fields)
    site.wait_for_log(lease, "up")
    return lease, site.pod_of(lease)


def assert_saved(site, lease, outcome, message):
    result = site.result(lease, outcome)
    assert message in result.message
    assert site.files(result.checkpoint) == {"c": b"saved\n"}
    assert site.text(result) == "up\nbye\n"


def job_path(site, pod):
    return f"{site.namespace.jobs_path}/{pod.manifest['metadata']['ownerReferences'][0]['name']}"


# Endings


def test_a_container_that_is_killed_for_memory_still_gives_its_log_and_checkpoint(site):
    result = site.start().run_one(GROWS, grant={"memory": 100 * 1024**2}, outcome="out_of_memory")
    assert result.message == "Its pod ran out of memory (OOMKilled)."
    assert (site.text(result), site.files(result.checkpoint)) == ("last words\n", {"c": b"saved\n"})
    until(site.namespace.is_tidy)


def test_a_unit_that_waits_in_a_pod_is_not_blamed_for_the_memory_of_the_one_before(site, tmp_path):
    site.start(kubernetes=site.share(tmp_path) | {"memory": "100MB", "idle": "10m"}).run_one("true")
    greedy = site.make_lease(GROWS)
    modest = site.make_lease(f"echo >>{tmp_path}/ran")
    site.send(greedy, modest)
    site.result(greedy, "out_of_memory")
    site.result(modest)
    assert (tmp_path / "ran").read_text() == "\n"


def test_one_process_that_is_killed_for_memory_is_told_from_any_other_kill(site):
    site.start(kubernetes=site.bed.add_node(labels={KILLS_ONE_PROCESS: "yes"}) | {"memory": "100MB"})
    site.run_one("tail < <(head -c 300M /dev/zero; sleep 600)", outcome="out_of_memory")
    assert "signal 9" in site.run_one("kill -KILL $$", outcome="failed").message


@pytest.mark.short_part
def test_a_unit_that_is_evicted_as_by_a_drain_saves_its_checkpoint(site):
    lease, pod = running(site.start())
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    site.bed.admin.post(f"{site.namespace.path}/pods/{pod.name}/eviction", json=eviction).raise_for_status()
    assert_saved(site, lease, "preempted", "Its pod was evicted (EvictionByEvictionAPI")
    until(site.namespace.is_tidy)


def test_a_unit_that_its_node_evicts_saves_its_checkpoint(site):
    lease, pod = running(site.start())
    pod.evict("The node was low on resource: memory.", grace=120)
    assert_saved(site, lease, "preempted", "evicted by its node (The node was low on resource: memory)")


def test_a_unit_that_is_evicted_for_its_own_use_of_disk_fails(site):
    lease, pod = running(site.start())
    pod.evict("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.", grace=0)
    assert "too much disk space" in site.result(lease, "failed").message


def test_the_scheduler_preempts_a_unit_for_one_of_a_higher_priority(site):
    classes = {0: site.bed.add_priority_class(10), 500: site.bed.add_priority_class(1000)}
    site.start(kubernetes=site.bed.add_node(cpu="1") | {"priority_classes": classes})
    lease, _ = running(site)
    urgent = site.lease("true", run=2, priority=500)
    assert_saved(site, lease, "preempted", "Its pod was preempted (PreemptionByScheduler")
    site.result(urgent)


def test_a_unit_whose_node_falls_silent_is_lost_and_the_next_goes_elsewhere(site):
    node = site.bed.add_node()
    # By default a pod is given five minutes.
    node["tolerations"].append(
        {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "seconds": 0}
    )
    lease, _ = running(site.start(kubernetes={"tags": {"doomed": node}}), tags=["doomed"])
    site.bed.lose_node(name_of(node))
    assert site.result(lease, "lost").message == f"Its pod's node, {name_of(node)}, was lost."
    site.run_one("true")
    until(lambda: not site.namespace.jobs())


def test_a_pod_that_reaches_its_deadline_times_out(site):
    lease, pod = running(site.start(limits={"time": "1h"}))
    assert pod.manifest["spec"]["activeDeadlineSeconds"] == 5400
    site.bed.patch(f"{site.namespace.path}/pods/{pod.name}", {"spec": {"activeDeadlineSeconds": 1}})
    assert_saved(site, lease, "timed_out", "Its pod reached its deadline")


def test_a_job_that_reaches_its_deadline_times_out(site):
    lease, pod = running(site.start())
    site.bed.patch(job_path(site, pod), {"spec": {"activeDeadlineSeconds": 1}})
    assert_saved(site, lease, "timed_out", "Its Job reached its deadline")


def test_a_unit_with_no_time_gets_the_files_limit(site):
    result = site.start(limits={"time": "1s"}).run_one("sleep 600", outcome="timed_out")
    assert result.message == "It passed its time limit of 1 s."


def test_a_job_that_is_deleted_outside_simweb_preempts_its_unit(site):
    lease, pod = running(site.start())
    site.bed.admin.delete(job_path(site, pod), params={"propagationPolicy": "Background"})
    assert_saved(site, lease, "preempted", "deleted outside simweb")


def test_a_unit_whose_pod_is_removed_by_force_is_not_left_running(site):
    lease, pod = running(site.start())
    site.bed.admin.delete(f"{site.namespace.path}/pods/{pod.name}", params={"gracePeriodSeconds": 0})
    assert site.result(lease, "preempted").message == "Its pod was deleted outside simweb."
    until(site.namespace.is_tidy)


# Waiting, and never starting


def test_a_unit_waits_for_an_image_that_comes_and_fails_for_one_that_does_not(site):
    name = "bed.invalid/late:1"
    lease = site.start(kubernetes={"image": name}).lease("true")
    assert name in site.waiting(lease, "Pending ImagePullBackOff").reason
    site.bed.kubelet.images[name] = IMAGES[PLAIN]
    site.result(lease)

    site.stop_worker()
    result = site.start(kubernetes={"image": "bed.invalid/none:1", "pull_time": "1s"}).run_one(
        "true", outcome="failed"
    )
    assert result.message.startswith("Its image could not be pulled in 1 s (ImagePullBackOff: ")
    until(site.namespace.is_tidy)


def test_an_image_that_can_never_work_fails_its_units_and_says_why(site):
    causes = {
        "bed.invalid/no-tar:1": "the image lacks GNU tar",
        "bed.invalid/scratch:1": "An image needs bash",
        "bed.invalid/Capitals:1": "InvalidImageName",
        "solver.sif": "only images from a registry",
    }
    site.start()
    leases = {image: site.lease({"shell": "true", "environment": {"image": image}}) for image in causes}
    for image, lease in leases.items():
        assert causes[image] in site.result(lease, "failed").message
    until(site.namespace.is_tidy)


@pytest.mark.parametrize("limited", ["requests.cpu", "count/jobs.batch"])
def test_a_unit_waits_for_a_full_quota(site, limited):
    quota = f"{site.namespace.path}/resourcequotas/lab"
    site.namespace.add("ResourceQuota", {"hard": {limited: "0"}})
    until(lambda: site.bed.admin.get(quota).json()["status"])
    lease = site.start().lease("true")
    assert site.waiting(lease, "exceeded quota").reason.startswith(
        f"exceeded quota: lab, requested: {limited}=1"
    )
    assert not site.trouble
    site.bed.patch(quota, {"spec": {"hard": {limited: "1"}}})
    site.result(lease)


def test_a_pod_that_would_always_be_refused_fails_its_units(site):
    site.namespace.add("LimitRange", {"limits": [{"type": "Container", "max": {"cpu": "2"}}]})
    site.start(
        kubernetes={"priority_classes": {500: "none"}, "tags": {"odd": {"node_selector": {"a b": "c"}}}}
    )
    causes = {
        "maximum cpu usage per Container is 2": site.lease("true", grant={"cpus": 3}),
        "no PriorityClass with name none": site.lease("true", priority=500),
        "Kubernetes refused its Job": site.lease("true", tags=["odd"]),
    }
    for cause, lease in causes.items():
        assert cause in site.result(lease, "failed").message
    until(site.namespace.is_tidy)


def test_a_unit_that_cannot_be_placed_says_why_and_can_be_cancelled(site):
    lease = site.start().lease("true", grant={"cpus": 100})
    assert "Insufficient cpu" in site.waiting(lease, "Pending Unschedulable").reason
    site.send(Stop(lease=lease.id, outcome="cancelled"))
    assert site.results(lease) == []
    assert site.of(lease, "released")[0].indexes == [0]
    until(site.namespace.is_tidy)


def test_with_a_queue_a_job_waits_to_be_admitted_and_can_be_preempted(site):
    """The test plays Kueue, which does both by setting `suspend`."""
    lease = site.start(kubernetes={"queue": "lab"}).lease(SAVES)
    told = site.waiting(lease, "Suspended Kueue has yet to admit it from the queue lab")
    (job,) = site.namespace.jobs()
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "lab"
    assert not site.namespace.pods()
    site.bed.patch(f"{site.namespace.jobs_path}/{told.id}", {"spec": {"suspend": False}})
    site.wait_for_log(lease, "up")
    site.bed.patch(f"{site.namespace.jobs_path}/{told.id}", {"spec": {"suspend": True}})
    assert_saved(site, lease, "preempted", "Its Job was suspended")
    until(site.namespace.is_tidy)


def test_a_setup_that_fails_fails_the_unit_with_its_words(site):
    result = site.start(setup="echo no such module; false").run_one("true", outcome="failed")
    assert "no such module" in result.message
