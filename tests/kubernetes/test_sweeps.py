"""Whole runs, under a real server."""

import shutil
import signal

import pytest
import yaml

from tests.kubernetes.bed import Namespace
from tests.kubernetes.containers import PYTHON
from tests.stack import ROOT, Stack, until

pytestmark = pytest.mark.kubernetes


@pytest.fixture(scope="module")
def server():
    with Stack() as stack:
        yield stack


class Cloud:
    def __init__(self, server, folder):
        self._server = server
        self._folder = folder
        self.namespace = Namespace(folder)
        self.name = self.namespace.name

    def start(self, **kubernetes):
        cluster_file = self.namespace.cluster_file(self._folder / "cloud.yaml", kubernetes)
        self.worker = self._server.add_worker(self.name, "--cluster", cluster_file, env=self.namespace.env)
        return self

    def sweep(self, count, command):
        task = {
            "id": "sweep",
            "sweep": {"count": count},
            "shell": command,
            "requires": {"host": self.name},
        }
        return self._server.submit({"name": "sweep", "tasks": [task]}, {})


@pytest.fixture
def cloud(server, tmp_path_factory):
    made = Cloud(server, tmp_path_factory.mktemp("cloud"))
    yield made
    made.worker.kill()
    made.namespace.close()


@pytest.mark.short_part
def test_the_ode_example_agrees_with_a_local_run(server, cloud, tmp_path):
    folder = shutil.copytree(ROOT / "examples/oscillator", tmp_path / "oscillator")
    files = {path.name: path.read_bytes() for path in folder.glob("*.py")}
    workflow = yaml.load((folder / "workflow.yaml").read_text(), yaml.BaseLoader)
    local = server.submit(workflow, files)
    cloud.start(image=PYTHON)
    for task in workflow["tasks"]:
        task["requires"] = {"host": cloud.name}
    in_pods = server.submit(workflow, files)
    for run in (local, in_pods):
        assert server.wait(run)["state"] == "succeeded"
    server.cli("compare", local["id"], in_pods["id"], "--check", "--outputs", check=True)

    for task in workflow["tasks"]:
        for unit in server.units(in_pods, task["id"]):
            (attempt,) = unit["attempts"]
            assert attempt["host"] == cloud.name and attempt["job"]["state"].startswith("in pod simweb-")
    environment = server.get(f"runs/{in_pods['id']}/tasks/simulate/units/0/")["attempts"][0]["environment"]
    assert environment["image"]["name"] == PYTHON and environment["python"]["version"]
    until(cloud.namespace.is_tidy)


def test_a_tasks_tags_and_its_runs_priority_reach_its_pod(server, cloud):
    bed = cloud.namespace.bed
    node = bed.add_node()
    classes = {0: bed.add_priority_class(1), 7: bed.add_priority_class(2), 8: bed.add_priority_class(3)}
    cloud.start(tags={"fast": node}, priority_classes=classes)
    task = {"id": "one", "run": "true", "requires": {"tags": ["fast"]}}
    assert server.wait(server.submit({"tasks": [task]}, {}, priority=7))["state"] == "succeeded"
    (pod,) = cloud.namespace.pods_ever_run()
    assert pod.manifest["spec"]["nodeSelector"] == node["node_selector"]
    assert pod.manifest["spec"]["priorityClassName"] == classes[7]


def test_why_gives_the_reason_for_which_a_pod_waits(server, cloud):
    task = {"id": "one", "run": "true", "requires": {"host": cloud.name}, "resources": {"cpus": 100}}
    cloud.start()
    run = server.submit({"tasks": [task]}, {})
    sentence = f"On {cloud.name}, it is Pending (Unschedulable: "
    until(lambda: sentence in server.cli("why", run["id"]).stdout)
    server.cli("cancel", run["id"], check=True)
    assert server.wait(run)["state"] == "cancelled"
    until(cloud.namespace.is_tidy)


def test_500_short_units_use_at_most_8_pods(server, cloud):
    run = server.wait(cloud.start().sweep(500, "true"), 600)
    assert run["state"] == "succeeded"
    assert [len(unit["attempts"]) for unit in server.units(run, "sweep")] == [1] * 500
    print("pods:", len(cloud.namespace.pods_ever_run()))
    assert len(cloud.namespace.pods_ever_run()) <= 8
    until(cloud.namespace.is_tidy)


def test_killing_the_worker_and_the_api_server_loses_no_unit_and_repeats_none(server, cloud, tmp_path):
    volumes = {"/shared": {"claim": cloud.namespace.add_volume(tmp_path), "read_only": False}}
    control_plane = cloud.namespace.bed.control_plane
    ran = tmp_path / "ran"
    ran.touch()
    # Each unit waits for its turn, so that every kill falls within the sweep.
    command = """
        echo $SIMWEB_INDEX | tee -a /shared/ran "$SIMWEB_OUT/index"
        until [ -e /shared/turn.$((SIMWEB_INDEX / 40)) ]; do sleep 0.1; done; sleep 0.1
    """
    run = cloud.start(volumes=volumes).sweep(160, command)

    def let_run(turn):
        (tmp_path / f"turn.{turn}").touch()
        until(lambda: len(ran.read_text().split()) >= 40 * turn + 15, 240)

    def kill_worker():
        cloud.worker.send_signal(signal.SIGKILL)
        cloud.worker.wait()

    let_run(0)
    kill_worker()
    cloud.start(volumes=volumes)
    let_run(1)
    control_plane.kill_api_server()
    until(lambda: "unreachable" in server.host(cloud.name)["trouble"])
    control_plane.start_api_server()
    let_run(2)
    control_plane.kill_api_server()
    kill_worker()
    control_plane.start_api_server()
    cloud.start(volumes=volumes)
    let_run(3)

    assert server.wait(run, 300)["state"] == "succeeded"
    assert sorted(map(int, ran.read_text().split())) == list(range(160))
    for unit in server.units(run, "sweep"):
        assert [attempt["outcome"] for attempt in unit["attempts"]] == ["succeeded"]
        assert server.unit_log(run, "sweep", unit["index"]) == f"{unit['index']}\n".encode()
    until(cloud.namespace.is_tidy, 120)
