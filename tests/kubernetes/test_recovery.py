"""The worker is killed, or loses the API server, and no unit is lost or repeated."""

import shutil

import pytest

from tests.contract.test_launchers import gate
from tests.stack import until

pytestmark = pytest.mark.kubernetes


@pytest.mark.short_part
def test_a_restarted_worker_makes_no_job_twice(site):
    lease = site.start(kubernetes={"queue": "lab"}).lease("true")
    name = site.waiting(lease, "Suspended").id
    site.stop_worker()
    told = len(site.of(lease, "job"))
    site.restart_worker()
    until(lambda: len(site.of(lease, "job")) > told)
    site.bed.patch(f"{site.namespace.jobs_path}/{name}", {"spec": {"suspend": False}})
    assert site.pod_of(lease).name.startswith(name)
    assert {job["metadata"]["name"] for job in site.namespace.jobs()} <= {name}
    site.result(lease)


def test_a_restarted_worker_deletes_the_jobs_that_it_no_longer_needs(site):
    # With so long a grace, a pod ends in time only if it is told that its folders aren't wanted.
    lease = site.start(kubernetes={"idle": "10m"}).lease({"shell": "echo up; sleep 600", "grace": 600})
    site.wait_for_log(lease, "up")
    site.stop_worker()
    shutil.rmtree(site.data / "spool")
    assert site.namespace.jobs()
    site.start()
    until(site.namespace.is_tidy)


def test_a_unit_whose_pod_went_while_the_worker_was_down_is_not_run_again_unseen(site, tmp_path):
    lease = site.start(kubernetes=site.share(tmp_path)).lease(f"echo >>{tmp_path}/ran; echo up; sleep 600")
    site.wait_for_log(lease, "up")
    pod = site.pod_of(lease)
    site.stop_worker()
    site.bed.admin.delete(f"{site.namespace.path}/pods/{pod.name}", params={"gracePeriodSeconds": 0})
    until(lambda: pod.name not in [each["metadata"]["name"] for each in site.namespace.pods()])
    site.restart_worker()
    assert site.result(lease, "lost").message == "Its pod is gone, and Kubernetes doesn't say why."
    until(site.namespace.is_tidy)
    assert (tmp_path / "ran").read_text() == "\n"


def test_watches_and_logs_go_on_after_a_break(site, tmp_path):
    lease = site.start(kubernetes=site.share(tmp_path)).lease(
        f"echo before; {gate(tmp_path / 'go')}; echo after"
    )
    site.wait_for_log(lease, "before")
    site.namespace.door.shut()
    until(lambda: "Kubernetes is unreachable" in site.trouble)
    (tmp_path / "go").touch()
    site.namespace.door.is_open = True
    assert site.text(site.result(lease)) == "before\nafter\n"
    site.run_one("true", run=2)
    until(lambda: not site.trouble)
    assert "listed again" not in site.worker_log()


def test_a_watch_that_is_too_old_is_replaced_by_a_list_which_shows_what_was_missed(site):
    lease = site.start().lease("echo up; sleep 600")
    site.wait_for_log(lease, "up")
    pod = site.pod_of(lease)
    site.namespace.door.shut()
    site.bed.admin.delete(f"{site.namespace.path}/pods/{pod.name}", params={"gracePeriodSeconds": 0})
    # A new API server knows no earlier versions.
    site.bed.control_plane.kill_api_server()
    site.bed.control_plane.start_api_server()
    site.namespace.door.is_open = True
    site.result(lease, "lost")
    assert "The watch of pods has missed too much" in site.worker_log()
    site.run_one("true")
    until(site.namespace.is_tidy, 120)
