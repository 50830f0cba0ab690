"""The test bed as tests use it: namespaces made from the shipped manifests, and workers in them."""

import atexit
import itertools
import json
from contextlib import ExitStack
from functools import cache

import yaml

from tests.kubernetes.containers import PLAIN
from tests.kubernetes.control_plane import ControlPlane, Door
from tests.kubernetes.kubelet import MERGE, Kubelet
from tests.stack import ROOT, until
from tests.workers.rig import Rig

MANIFESTS = ROOT / "deploy/kubernetes"
NUMBERS = itertools.count(1)
CLUSTER_WIDE = ("Namespace", "PersistentVolume", "PriorityClass")


class Bed(ExitStack):
    def start(self):
        self.control_plane = self.enter_context(ControlPlane())
        self.admin = self.control_plane.admin
        self.kubelet = Kubelet(self.control_plane)
        self.control_plane.run(self.kubelet.start())
        self.callback(lambda: self.control_plane.run(self.kubelet.stop()))
        self.add_node("main", is_shared=True)

    def create(self, manifest, namespace=""):
        version = manifest["apiVersion"]
        path = "/api/v1" if version == "v1" else f"/apis/{version}"
        if manifest["kind"] not in CLUSTER_WIDE:
            path += f"/namespaces/{namespace}"
        kind = manifest["kind"].lower()
        response = self.admin.post(f"{path}/{kind}{'es' if kind.endswith('s') else 's'}", json=manifest)
        assert response.is_success, response.text
        return response

    def patch(self, path, change):
        response = self.admin.patch(path, json=change, headers=MERGE)
        assert response.is_success, response.text

    def add_node(self, name="", labels=None, is_shared=False, **capacity):
        """Unless it is shared, it takes only pods that ask for it. Gives the settings by which they do."""
        name = name or f"node-{next(NUMBERS)}"
        taints = [] if is_shared else [{"key": "for", "value": name, "effect": "NoSchedule"}]
        self.control_plane.run(self.kubelet.add_node(name, labels or {}, taints, capacity))
        return {
            "node_selector": {"kubernetes.io/hostname": name},
            "tolerations": [{"key": "for", "value": name}],
        }

    def add_priority_class(self, value):
        name = f"priority-{next(NUMBERS)}"
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        self.create(kind | {"metadata": {"name": name}, "value": value})
        return name

    def lose_node(self, name):
        self.control_plane.run(self.kubelet.lose_node(name))


def name_of(node):
    return node["node_selector"]["kubernetes.io/hostname"]


@cache
def shared_bed():
    """One for all of a run's tests, started by the first that needs it."""
    bed = Bed()
    atexit.register(bed.close)
    bed.start()
    return bed


class Namespace:
    """The shipped one under another name, with a kubeconfig for its worker's account."""

    def __init__(self, folder):
        self.bed = shared_bed()
        self.admin = self.bed.admin
        self.name = f"simweb-{next(NUMBERS)}"
        self.path = f"/api/v1/namespaces/{self.name}"
        self.jobs_path = f"/apis/batch/v1/namespaces/{self.name}/jobs"
        for name in ("namespace.yaml", "role.yaml"):
            for manifest in self.shipped(name):
                self.create(manifest)
        until(lambda: self.admin.get(f"{self.path}/serviceaccounts/default").is_success, 180, "its account")
        self.door = Door(self.bed.control_plane)
        self.kubeconfig = self.kubeconfig_of("simweb-worker", folder / "kubeconfig")
        # For its workers, so that nothing in this machine's own settings can send one anywhere else.
        self.env = {"KUBECONFIG": str(self.kubeconfig), "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}

    def shipped(self, name):
        text = (MANIFESTS / name).read_text().replace("namespace: simweb", f"namespace: {self.name}")
        return list(yaml.safe_load_all(text.replace("name: simweb\n", f"name: {self.name}\n")))

    def create(self, manifest):
        return self.bed.create(manifest, self.name)

    def kubeconfig_of(self, account, path):
        request = {"spec": {"expirationSeconds": 86400}}
        answer = self.admin.post(f"{self.path}/serviceaccounts/{account}/token", json=request).json()
        return self.bed.control_plane.kubeconfig(path, self.door.url, answer["status"]["token"])

    def cluster_file(self, path, kubernetes=None, **settings):
        own = {"namespace": self.name, "kubeconfig": str(self.kubeconfig), "image": PLAIN, "idle": "2s"}
        path.write_text(
            json.dumps({"scheduler": "kubernetes", "kubernetes": own | (kubernetes or {}), **settings})
        )
        return path

    def add_volume(self, folder):
        """Gives the name of a claim to that folder."""
        name = f"volume-{next(NUMBERS)}"
        size = {"storage": "1Gi"}
        both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        specs = {
            "PersistentVolume": both | {"capacity": size, "hostPath": {"path": str(folder)}},
            "PersistentVolumeClaim": both | {"resources": {"requests": size}, "volumeName": name},
        }
        for kind, spec in specs.items():
            self.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
        return name

    def add(self, kind, spec):
        self.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": "lab"}, "spec": spec})

    def jobs(self):
        return self.admin.get(self.jobs_path).json()["items"]

    def pods(self):
        return self.admin.get(f"{self.path}/pods").json()["items"]

    def pods_ever_run(self):
        return [pod for pod in list(self.bed.kubelet.pods.values()) if pod.namespace == self.name]

    def is_tidy(self):
        return not self.jobs() and not self.pods()

    def close(self):
        self.door.close()
        self.admin.delete(self.jobs_path, params={"propagationPolicy": "Background"})
        self.admin.delete(f"{self.path}/pods", params={"gracePeriodSeconds": 0})


class KubeSite(Rig):
    """A real worker under the scripted server, with a namespace of its own."""

    def __init__(self, folder):
        self.namespace = Namespace(folder)
        self.bed = self.namespace.bed
        super().__init__(folder)
        self.env |= self.namespace.env

    def start(self, *flags, kubernetes=None, **settings):
        cluster_file = self.namespace.cluster_file(self.folder / "cluster.yaml", kubernetes, **settings)
        self.start_worker("--cluster", cluster_file, *flags)
        return self

    def close(self):
        super().close()
        self.namespace.close()

    def share(self, folder):
        """The settings by which pods see that folder, at the same path."""
        return {"volumes": {str(folder): {"claim": self.namespace.add_volume(folder), "read_only": False}}}

    def result(self, lease, outcome="succeeded"):
        (result,) = self.results(lease)
        assert result.outcome == outcome, (result, self.log(result))
        return result

    def waiting(self, lease, text):
        """The latest word of its Job, once that has this text."""

        def told():
            events = self.of(lease, "job")
            return events and text in f"{events[-1].state} {events[-1].reason}" and events[-1]

        return until(told, 120, f"its Job to say {text!r}")

    def pod_of(self, lease):
        """As the stand-in kubelet has it."""
        name = self.waiting(lease, "in pod").state.split()[-1]
        return next(pod for pod in self.namespace.pods_ever_run() if pod.name == name)
