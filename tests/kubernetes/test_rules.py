"""The parts that need no cluster: the file, a Job's shape, and how many pods there are."""

import subprocess
import sys

import pytest
import yaml

from tests.stack import ROOT
from workers.clusters.config import is_for_kubernetes
from workers.clusters.kubernetes.config import read_kubernetes_file
from workers.clusters.kubernetes.manifests import shape_of
from workers.clusters.kubernetes.sharing import Pace, has_room
from workers.clusters.kubernetes.standing import Stage, standing_of
from workers.protocol.capabilities import Capabilities, Cluster
from workers.protocol.orders import Lease
from workers.settings import CannotStart
from workers.units.variables import CannotRun

START = "scheduler: kubernetes\nkubernetes:\n  namespace: lab\n  image: base:1\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        assert is_for_kubernetes(tmp_path / "c.yaml")
        return read_kubernetes_file(tmp_path / "c.yaml")

    return read


def lease(**fields):
    return Lease(**{"id": "1", "run": 1, "task": "t", "work": {}, "units": [], **fields})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scheduler: kubernetes", '"kubernetes" is missing'),
        ("scheduler: kubernets", "c.yaml:1: scheduler: it must be 'slurm', .* or 'kubernetes'"),
        (START + "ssh: login", 'c.yaml:5: unknown key "ssh"; the keys are name, scheduler, kubernetes'),
        (START + "  queu: a", 'c.yaml:5: unknown key "kubernetes.queu"; did you mean "queue"'),
        (START + "  queue: Lab", 'c.yaml:5: kubernetes.queue: "Lab" is not a name in Kubernetes'),
        (START + "  user: 0", "c.yaml:5: kubernetes.user: write a user id above 0"),
        (START + "  kubeconfig: /no/such", "there is no file /no/such"),
        (START + "  volumes: {data: {claim: a}}", '"data" must be an absolute path'),
        (START + "  volumes: {/simweb/a: {claim: a}}", "simweb has its own volume at /simweb"),
        (START + "  priority_classes: {high: a}", "c.yaml:5: kubernetes.priority_classes.high: .* integer"),
        (
            START + "  tags:\n    big:\n      tolerations:\n        - efect: NoSchedule",
            'c.yaml:8: unknown key "kubernetes.tags.big.tolerations.efect"; did you mean "effect"',
        ),
    ],
)
def test_a_mistake_in_the_file_is_told_with_its_line_and_cause(read, text, message):
    with pytest.raises(CannotStart, match=message):
        read(text)


def test_the_shipped_and_documented_files_can_be_read(read):
    settings, _ = yaml.safe_load_all((ROOT / "deploy/kubernetes/worker.yaml").read_text())
    blocks = (ROOT / "docs/kubernetes.md").read_text().split("```")[1::2]
    texts = [block.partition("\n")[2] for block in blocks if block.startswith("yaml")]
    assert [read(text).kubernetes.namespace for text in (settings["data"]["cluster.yaml"], *texts)] == [
        "simweb"
    ] * 3


def test_units_share_a_shape_only_if_any_could_take_the_others_pod(read):
    cluster = read(START + "  tags: {a: {node_selector: {disk: ssd}}}\n  priority_classes: {500: high}")
    usual = shape_of(lease(), cluster).key
    alike = [{"task": "other"}, {"priority": 499}, {"tags": ["plain"]}, {"grant": {"time": 5}}]
    unlike = [{"run": 2}, {"priority": 500}, {"tags": ["a"]}, {"work": {"environment": {"image": "b"}}}]
    unlike += [
        {"grant": grant} for grant in ({"cpus": 2}, {"memory": 10**9}, {"gpus": ["0"]}, {"scratch": 1})
    ]
    assert {shape_of(lease(**fields), cluster).key for fields in alike} == {usual}
    assert len({usual, *(shape_of(lease(**fields), cluster).key for fields in unlike)}) == 1 + len(unlike)


def test_tags_that_no_one_node_could_suit_are_refused(read):
    cluster = read(START + "  tags: {a: {node_selector: {gpu: a100}}, h: {node_selector: {gpu: h100}}}")
    with pytest.raises(CannotRun, match='a gpu of both "a100" and "h100"'):
        shape_of(lease(tags=["a", "h"]), cluster)


@pytest.mark.parametrize(
    ("ended", "running_for", "units", "pods"),
    [
        ([], [], 2, 2),
        ([], [3], 500, 4),
        ([], [10], 500, 500),
        ([0.02, 0.03, 60], [], 500, 4),
        ([6], [], 100, 10),
        ([10], [], 100, 100),
    ],
)
def test_pods_follow_the_pace_of_units(ended, running_for, units, pods):
    pace = Pace()
    for seconds in ended:
        pace.add(seconds)
    assert pace.pods_for(units, running_for) == pods


def test_a_unit_of_unknown_length_has_a_pod_to_itself():
    unknown = Pace().expected
    assert has_room(0, 0, unknown) and has_room(1, 0.5, 0.5)
    assert not has_room(1, 0.1, unknown) and not has_room(1, unknown, 0.1)


def pod(container=None, **status):
    spec = {"nodeName": "n1", "containers": [{"name": "proxy", "image": "p"}, {"name": "unit", "image": "i"}]}
    statuses = [{"name": "proxy", "restartCount": 3}, {"name": "unit", **(container or {})}]
    return {"metadata": {}, "spec": spec, "status": {"containerStatuses": statuses, **status}}


def ended(code, reason, message=""):
    return {"state": {"terminated": {"exitCode": code, "reason": reason, "message": message}}}


READY = [{"type": "Ready", "status": "True"}]


@pytest.mark.parametrize(
    ("seen", "stage", "outcome", "failure"),
    [
        (pod({"state": {"running": {}}}, conditions=READY), Stage.READY, None, ""),
        (pod({"state": {"waiting": {"reason": "SomethingNew"}}}), Stage.WAITING, None, ""),
        (pod(phase="Failed", reason="OutOfcpu"), Stage.OVER, "lost", ""),
        (pod(ended(255, "Unknown")), Stage.ENDING, None, ""),
        (pod(ended(255, "Error", "exec /bin/bash: exec format error")), Stage.OVER, "lost", "exec format"),
        (pod(ended(0, "Completed"), phase="Succeeded"), Stage.OVER, "lost", ""),
    ],
)
def test_states_that_the_test_bed_cannot_provoke_are_read_too(seen, stage, outcome, failure):
    standing = standing_of({"metadata": {}, "spec": {}}, seen, pod_is_gone=False)
    assert (standing.stage, standing.fate and standing.fate.outcome) == (stage, outcome)
    assert failure in standing.failure and bool(failure) == bool(standing.failure)


def test_the_server_takes_it_for_a_cluster_whose_units_have_one_node():
    kind = Capabilities(cluster=Cluster(scheduler="kubernetes")).kind
    assert kind.elastic and kind.opt_in and kind.outlives_its_worker and not kind.several_nodes


def test_no_other_worker_imports_the_client_library():
    code = "import sys, workers.clusters.launcher, workers.worker; sys.exit('kubernetes' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
