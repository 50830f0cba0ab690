"""A stand-in for the kubelets of the test bed's nodes, as a real one would need this machine's cgroups.

It runs each pod that the scheduler binds, serves `exec`, and reports in the words of a real kubelet.
It measures memory where the kernel would limit it, and limits no CPU.
"""

import asyncio
import json
import shutil
import signal
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import httpx
from kubernetes.utils import parse_quantity
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.kubernetes.containers import IMAGES, Container
from tests.kubernetes.control_plane import API

PORT = 10250
HEARTBEAT_SECONDS = 3
MERGE = {"Content-Type": "application/strategic-merge-patch+json"}
# A node with this label kills only the largest process when memory runs out, as under cgroups v1.
KILLS_ONE_PROCESS = "bed.invalid/kills-one-process"


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Kubelet:
    """Its coroutines run on the control plane's thread."""

    def __init__(self, control_plane):
        self.control_plane = control_plane
        self.images = dict(IMAGES)
        self.nodes = {}  # those that are alive
        self.pods = {}  # by uid, all that it has ever run
        self._tasks = set()

    async def start(self):
        self.api = httpx.AsyncClient(**self.control_plane.client_settings(API))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.control_plane.certificate, self.control_plane.key)
        options = {"subprotocols": ["v4.channel.k8s.io"], "ping_interval": None, "max_size": None}
        self._server = await serve(self._exec, "127.0.0.1", PORT, ssl=tls, **options)
        self.spawn(self._watch_pods())
        self.spawn(self._beat())

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        for pod in self.pods.values():
            await pod.kill()
        self._server.close()
        await self.api.aclose()

    def spawn(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def call(self, method, path, body=None):
        """Waits out an outage of the API server, which also refuses some calls while it starts."""
        while True:
            with suppress(httpx.TransportError):
                headers = MERGE if method == "PATCH" else {}
                response = await self.api.request(method, path, json=body, headers=headers)
                if response.status_code < 500 and response.status_code not in (401, 403, 429):
                    assert response.is_success or response.status_code in (404, 409), response.text
                    return response.json()
            await asyncio.sleep(0.5)

    async def add_node(self, name, labels, taints, capacity):
        labels = {"kubernetes.io/hostname": name, **labels}
        capacity = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "500", **capacity}
        status = {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}},
        }
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": status}
        await self.call("POST", "/api/v1/nodes", node)
        self.nodes[name] = node
        await self._say_ready(name)

    async def lose_node(self, name):
        """As in a power cut: its containers die, and nothing more is heard of it."""
        del self.nodes[name]
        for pod in self.pods.values():
            if pod.node == name:
                pod.task.cancel()
                await pod.kill()

    async def _beat(self):
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            for name in list(self.nodes):
                await self._say_ready(name)

    async def _say_ready(self, name):
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now()}
        await self.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [ready]}})

    async def _watch_pods(self):
        while True:
            # With no version, a watch begins with all that there is.
            with suppress(httpx.TransportError):
                async with self.api.stream("GET", "/api/v1/pods?watch=1", timeout=None) as response:
                    async for line in response.aiter_lines():
                        change = json.loads(line)
                        if change.get("type") in ("ADDED", "MODIFIED", "DELETED"):
                            self._pod_changed(change["object"], change["type"] == "DELETED")
            await asyncio.sleep(0.5)

    def _pod_changed(self, manifest, is_deleted):
        uid = manifest["metadata"]["uid"]
        if pod := self.pods.get(uid):
            pod.manifest = manifest
            pod.is_removed = is_deleted
        elif manifest["spec"].get("nodeName") in self.nodes and not is_deleted:
            pod = self.pods[uid] = Pod(self, manifest)
            pod.task = self.spawn(pod.run())

    async def _exec(self, socket):
        address = urlsplit(socket.request.path)
        _, _, namespace, name, _ = address.path.split("/")
        pod = next(
            (pod for pod in self.pods.values() if (pod.namespace, pod.name) == (namespace, name)), None
        )
        with suppress(ConnectionClosed):
            if pod and pod.node not in self.nodes:
                await socket.wait_closed()
            elif not pod or not pod.is_running:
                await socket.send(b"\3" + json.dumps({"message": 'container not found ("unit")'}).encode())
            else:
                await self._relay(socket, pod, await pod.container.exec(parse_qs(address.query)["command"]))

    async def _relay(self, socket, pod, process):
        async def send(number, stream):
            with suppress(ConnectionClosed):
                await socket.send(number)
                while block := await stream.read(1 << 15):
                    await socket.send(number + block)
            while await stream.read(1 << 15):
                pass

        async def receive():
            with suppress(ConnectionClosed, OSError):
                async for message in socket:
                    process.stdin.write(message[1:])
                    await process.stdin.drain()
            process.stdin.close()

        receiving = self.spawn(receive())
        await asyncio.gather(send(b"\1", process.stdout), send(b"\2", process.stderr), process.wait())
        receiving.cancel()
        if pod.node not in self.nodes:
            await socket.wait_closed()  # a machine that has gone closes no connection
        status = {"status": "Success"}
        if process.returncode:
            status = {"status": "Failure", "message": "command terminated with non-zero exit code"}
        await socket.send(b"\3" + json.dumps(status).encode())


class Pod:
    def __init__(self, kubelet, manifest):
        self._kubelet = kubelet
        self.manifest = manifest
        self.is_removed = False
        self.namespace = manifest["metadata"]["namespace"]
        self.name = manifest["metadata"]["name"]
        self.node = manifest["spec"]["nodeName"]
        self.container = None
        self._spec = manifest["spec"]["containers"][0]
        self._path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self._folder = kubelet.control_plane.folder / "pods" / manifest["metadata"]["uid"]
        self._status = {
            "name": self._spec["name"],
            "image": self._spec["image"],
            "imageID": "",
            "restartCount": 0,
        }
        self._started_at = time.monotonic()
        self._verdict = {}  # why the kubelet itself ends it
        self._grace = None

    @property
    def is_running(self):
        return bool(self.container) and self.container.process.returncode is None

    def evict(self, message, grace):
        disruption = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        self._grace = grace
        self._verdict = {"reason": "Evicted", "message": message, "conditions": [disruption]}

    async def kill(self):
        if self.container:
            self.container.send(signal.SIGKILL)
            await self.container.process.wait()

    async def run(self):
        self._folder.mkdir(parents=True)
        await self._report("Pending", {"waiting": {"reason": "ContainerCreating"}}, startTime=now())
        ended = None
        while not self._must_end():
            if problem := self._problem():
                await self._report("Pending", {"waiting": problem})
                await asyncio.sleep(1)
                continue
            if ended:
                self._status["restartCount"] += 1
                self._status["lastState"] = {"terminated": ended}
            ended = await self._run_container()
            if not ended["exitCode"] or self.manifest["spec"]["restartPolicy"] == "Never":
                break
            if not self._must_end():
                await self._report("Running", {"terminated": ended})
                await asyncio.sleep(1)
        phase = "Succeeded" if ended and not ended["exitCode"] and not self._verdict else "Failed"
        ended = ended or {"exitCode": 137, "reason": "ContainerStatusUnknown"}
        await self._report(phase, {"terminated": ended}, **self._verdict)
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
        while not self._is_deleted():
            await asyncio.sleep(0.2)
        await self._kubelet.call("DELETE", f"{self._path}?gracePeriodSeconds=0")

    def _is_deleted(self):
        return self.is_removed or "deletionTimestamp" in self.manifest["metadata"]

    def _must_end(self):
        deadline = self.manifest["spec"].get("activeDeadlineSeconds")
        if deadline and time.monotonic() - self._started_at > deadline:
            message = "Pod was active on the node longer than the specified deadline"
            self._verdict = {"reason": "DeadlineExceeded", "message": message}
        return self._is_deleted() or bool(self._verdict)

    def _problem(self):
        name = self._spec["image"]
        if name != name.lower():
            return {"reason": "InvalidImageName", "message": f'couldn\'t parse image name "{name}"'}
        if name not in self._kubelet.images:
            return {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{name}": not found'}
        if "runAsUser" not in self.manifest["spec"]["securityContext"]:
            message = "container has runAsNonRoot and image will run as root"
            return {"reason": "CreateContainerConfigError", "message": message}
        return None

    async def _run_container(self):
        """Gives its `terminated` state."""
        image = self._kubelet.images[self._spec["image"]]
        self._status["imageID"] = f"{self._spec['image'].rpartition(':')[0]}@{image.digest}"
        container = Container(self.manifest, image, self._folder, await self._volumes())
        await container.start()
        self.container = container
        ran_out = await self._supervise()
        code = container.process.returncode
        said = container.log.read_text()
        if said.startswith("bwrap: "):
            return {"exitCode": 128, "reason": "StartError", "message": said}
        if ran_out:
            return {"exitCode": 137, "reason": "OOMKilled"}
        if code:
            return {"exitCode": code, "reason": "Error", "message": said}
        return {"exitCode": 0, "reason": "Completed"}

    async def _supervise(self):
        """Until the container ends. Whether that was for lack of memory."""
        running = {"running": {"startedAt": now()}}
        kill_at = None
        ran_out = False
        reported_at = 0
        while self.is_running:
            if not reported_at or (not self._is_shown_ready() and time.monotonic() - reported_at > 2):
                await self._report("Running", running)
                reported_at = time.monotonic()
            if not kill_at and self._must_end():
                self.container.send(signal.SIGTERM)
                kill_at = time.monotonic() + self._grace_seconds()
            ran_out = ran_out or self._limit_memory()
            if ran_out or self.is_removed or (kill_at and time.monotonic() > kill_at):
                await self.kill()
            await asyncio.sleep(0.1)
        return ran_out

    def _is_shown_ready(self):
        """The node controller takes that back when it misses a node's heartbeats."""
        conditions = self.manifest["status"].get("conditions", [])
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    def _grace_seconds(self):
        if self._grace is not None:
            return self._grace
        usual = self.manifest["spec"]["terminationGracePeriodSeconds"]
        return self.manifest["metadata"].get("deletionGracePeriodSeconds", usual)

    def _limit_memory(self):
        """Whether the whole container is to be killed."""
        limit = self._spec.get("resources", {}).get("limits", {}).get("memory")
        if not limit:
            return False
        used = self.container.memory()
        if sum(used.values()) <= parse_quantity(limit):
            return False
        if KILLS_ONE_PROCESS not in self._kubelet.nodes[self.node]["metadata"]["labels"]:
            return True
        self.container.kill_one_for_memory(max(used, key=used.get))
        return False

    async def _volumes(self):
        folders = {}
        for volume in self.manifest["spec"]["volumes"]:
            if claim := volume.get("persistentVolumeClaim"):
                path = f"/api/v1/namespaces/{self.namespace}/persistentvolumeclaims/{claim['claimName']}"
                name = (await self._kubelet.call("GET", path))["spec"]["volumeName"]
                bound = await self._kubelet.call("GET", f"/api/v1/persistentvolumes/{name}")
                folders[volume["name"]] = bound["spec"]["hostPath"]["path"]
            else:
                folders[volume["name"]] = self._folder / volume["name"]
                folders[volume["name"]].mkdir(exist_ok=True)
        return folders

    async def _report(self, phase, state, conditions=(), **more):
        is_ready = "running" in state
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(is_ready)}, *conditions],
            "containerStatuses": [self._status | {"state": state, "ready": is_ready}],
            **more,
        }
        await self._kubelet.call("PATCH", f"{self._path}/status", {"status": status})
