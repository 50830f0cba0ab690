"""The same workflow on every kind of host."""

import shutil

import pytest
import yaml

from tests.stack import ROOT, until

pytestmark = pytest.mark.clusters


@pytest.fixture(scope="module")
def oscillator(server, tmp_path_factory):
    """Runs the example, with the named tasks sent to a host."""
    folder = shutil.copytree(ROOT / "examples/oscillator", tmp_path_factory.mktemp("source") / "oscillator")
    files = {path.name: path.read_bytes() for path in folder.glob("*.py")}

    def run(host=None, only=None):
        workflow = yaml.load((folder / "workflow.yaml").read_text(), yaml.BaseLoader)
        for task in workflow["tasks"]:
            if host and only in (None, task["id"]):
                task["requires"] = {"host": host}
        done = server.wait(server.submit(workflow, files))
        assert done["state"] == "succeeded", done
        return done

    run.local = run()
    return run


def hosts_of(server, run):
    return [{unit["attempts"][-1]["host"] for unit in server.units(run, task["id"])} for task in run["tasks"]]


@pytest.mark.parametrize(
    ("scheduler", "ssh"),
    [
        pytest.param("slurm", False, marks=pytest.mark.slow),
        ("slurm", True),
        pytest.param("oar", False, marks=pytest.mark.slow),
        ("none", True),
    ],
)
def test_the_ode_example_gives_the_local_workers_results(server, new_cluster, oscillator, scheduler, ssh):
    cluster = new_cluster(scheduler, ssh=ssh).start()
    run = oscillator(cluster.name)
    assert hosts_of(server, run) == [{cluster.name}] * 3
    assert run["tasks"][-1]["summary"] == oscillator.local["tasks"][-1]["summary"] != {}
    server.cli("compare", oscillator.local["id"], run["id"], "--check", check=True)
    until(lambda: not cluster.leftovers(), what="the cluster's folder to be cleaned up")


def test_a_workflow_prepares_locally_sweeps_as_a_slurm_array_and_merges_locally(
    server, new_cluster, oscillator
):
    cluster = new_cluster("slurm").start()
    run = oscillator(cluster.name, only="simulate")
    prepare, simulate, merge = hosts_of(server, run)
    assert simulate == {cluster.name} != prepare == merge
    assert run["tasks"][-1]["summary"] == oscillator.local["tasks"][-1]["summary"]
    (submission,) = cluster.submissions()
    assert "--array=0-5" in submission and "--time=10" in submission
    until(lambda: server.units(run, "simulate")[0]["attempts"][0]["job"]["state"] == "COMPLETED")
    environment = server.get(f"runs/{run['id']}/tasks/simulate/units/0/")["attempts"][0]["environment"]
    assert environment["python"]["version"] and environment["executable"]["sha256"] and environment["cpu"]
