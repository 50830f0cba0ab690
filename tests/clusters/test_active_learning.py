"""The active-learning example, with its labels computed by Slurm."""

import signal

import pytest
import yaml

from tests.clusters.beds import Cluster
from tests.stack import ROOT, Stack, until

pytestmark = [pytest.mark.clusters, pytest.mark.slow, pytest.mark.timeout(900)]

EXAMPLE = ROOT / "examples/active-learning"
# Before the example's own lines: note each start, and hold round 1 until the server has been restarted.
PROLOGUE = """
import os, time
with open({ledger!r}, "a") as ledger:
    print(os.environ["SIMWEB_PARAM_round"], os.environ["SIMWEB_INDEX"], file=ledger)
while os.environ["SIMWEB_PARAM_round"] == "1" and not os.path.exists({gate!r}):
    time.sleep(0.1)
"""


def test_it_converges_through_a_crash_of_the_server_in_the_middle_of_a_round(beds, tmp_path):
    ledger = tmp_path / "ledger"
    gate = tmp_path / "gate"
    files = {path.name: path.read_text() for path in EXAMPLE.glob("*.py")}
    files["label.py"] = PROLOGUE.format(ledger=str(ledger), gate=str(gate)) + files["label.py"]
    workflow = yaml.load((EXAMPLE / "workflow.yaml").read_text(), yaml.BaseLoader)
    with Stack() as server:
        cluster = Cluster(server, beds, "slurm")
        try:
            cluster.start()
            for task in workflow["tasks"]:
                local = next(
                    host["name"] for host in server.get("hosts/")["results"] if host["name"] != cluster.name
                )
                task["requires"] = {"host": cluster.name if task["id"] == "label" else local}
            first = server.submit(workflow, files)
            until(lambda: ledger.exists() and "\n1 " in ledger.read_text(), 180, "a label of round 1")
            server.stop(signal.SIGKILL)
            gate.touch()
            server.start()
            last = server.wait(first, 600)
            rounds = server.get(f"runs/{first['id']}/rounds/")["rounds"]
            labelled = [unit for one in rounds for unit in server.units(one["run"], "label")]
            made = server.get("runs/")["results"]
        finally:
            cluster.close()
    assert last["state"] == "succeeded", last["message"]
    trained = last["tasks"][-1]["summary"]
    assert trained["error"] < 0.02 < rounds[-2]["results"]["train.error"]
    assert trained["barrier"] == pytest.approx(1, abs=0.02)
    assert [run["round"] for run in reversed(made)] == list(range(last["round"] + 1))
    assert {unit["attempts"][-1]["host"] for unit in labelled} == {cluster.name}
    starts = ledger.read_text().splitlines()
    assert len(set(starts)) == len(starts) == len(labelled) == trained["labels"]
