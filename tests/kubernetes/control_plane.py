"""A real etcd, API server, controller manager and scheduler, in a network namespace that has only loopback.

Nothing here reads a kubeconfig that it didn't write. The way in is a `Door`: a port outside the namespace.
"""

import asyncio
import base64
import ctypes
import json
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.network import CLONE_NEWNET, ip
from tests.stack import ROOT, until

TOOLS = ROOT / ".tools-kubernetes/bin"
API_PORT = 6443
API = f"https://127.0.0.1:{API_PORT}"
ETCD = "http://127.0.0.1:2379"
CONTROLLERS = (
    "job,garbagecollector,serviceaccount,resourcequota,ttl-after-finished,nodelifecycle,"
    "taint-eviction-controller,podgc,persistentvolume-binder,statefulset"
)
# The real defaults are 50 s and 5 s.
NODE_GRACE = ["--node-monitor-grace-period=30s", "--node-monitor-period=1s"]


class Door:
    """Passes connections from a port of this machine's loopback to the API server."""

    def __init__(self, control_plane):
        self._run = control_plane.run
        self._writers = set()
        self.is_open = True
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        self._server = self._run(asyncio.start_server(self._pass, sock=listener))

    def shut(self):
        """Breaks every connection, and takes no more until `is_open` is set."""

        async def shut():
            self.is_open = False
            for writer in self._writers:
                writer.transport.abort()

        self._run(shut())

    def close(self):
        self.shut()
        self._server.get_loop().call_soon_threadsafe(self._server.close)

    async def _pass(self, reader, writer):
        writers = {writer}
        with suppress(OSError):
            inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", API_PORT)
            writers.add(inner_writer)
            self._writers |= writers
            if self.is_open:
                await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))
        self._writers -= writers
        for each in writers:
            each.transport.abort()


async def _copy(reader, writer):
    with suppress(OSError):
        while block := await reader.read(1 << 18):
            writer.write(block)
            await writer.drain()
    writer.close()


class ControlPlane(ExitStack):
    def __enter__(self):
        super().__enter__()
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def run(self, coroutine):
        """On the thread that is inside the namespace."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(120)

    def kubeconfig(self, path, server, token):
        cluster = {
            "server": server,
            "certificate-authority-data": base64.b64encode(self.certificate.read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "bed", "cluster": cluster}],
            "users": [{"name": "bed", "user": {"token": token}}],
            "contexts": [{"name": "bed", "context": {"cluster": "bed", "user": "bed"}}],
            "current-context": "bed",
        }
        path.write_text(json.dumps(config))
        return path

    def client_settings(self, server):
        """For an httpx client that may do anything."""
        return {
            "base_url": server,
            "headers": {"Authorization": f"Bearer {self._token}"},
            "verify": ssl.create_default_context(cafile=self.certificate),
            "trust_env": False,
            "timeout": 60,
        }

    def kill_api_server(self):
        self._api_server.kill()
        self._api_server.wait()

    def start_api_server(self):
        key = self.folder / "accounts.key"
        self._api_server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            f"--secure-port={API_PORT}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--anonymous-auth=false",
            "--service-account-issuer=https://bed.invalid",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--kubelet-preferred-address-types=InternalIP",
        )
        until(self._is_ready, 240, "the API server")

    def _is_ready(self):
        assert self._api_server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-3000:]
        # It writes its key after its certificate.
        if not self.key.exists():
            return False
        if not self.admin:
            self.admin = self.enter_context(httpx.Client(**self.client_settings(self._door.url)))
        return self.admin.get("/readyz").is_success

    def _start(self):
        assert TOOLS.exists(), "run these tests with `make test-kubernetes`, which installs the control plane"
        self.folder = Path(tempfile.mkdtemp(prefix="simweb-kubernetes-"))
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.certificate = self.folder / "apiserver.crt"
        self.key = self.folder / "apiserver.key"
        self.admin = None
        self._write_secrets()
        self._enter_namespace()
        self._door = Door(self)
        self.callback(self._door.close)
        self._spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
            "--listen-peer-urls=http://127.0.0.1:2380",
        )
        self.start_api_server()
        kubeconfig = self.kubeconfig(self.folder / "admin.json", API, self._token)
        shared = [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self._spawn("kube-controller-manager", *shared, f"--controllers={CONTROLLERS}", *NODE_GRACE)
        self._spawn("kube-scheduler", *shared)

    def _write_secrets(self):
        self._token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)

    def _enter_namespace(self):
        """One thread moves there, and so is all that it starts."""

        async def enter():
            libc = ctypes.CDLL(None, use_errno=True)
            if libc.unshare(CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "a network namespace needs root")
            ip("link set lo up")

        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, name="kubernetes", daemon=True).start()
        self.run(enter())

    def _spawn(self, name, *flags):
        async def spawn():
            argv = [shutil.which("setpriv"), "--pdeathsig=KILL", TOOLS / name, *flags]
            with (self.folder / f"{name}.log").open("ab") as log:
                # With no variables, none of them can take itself to be inside another cluster.
                return subprocess.Popen(argv, env={}, cwd=self.folder, stdout=log, stderr=log)

        process = self.run(spawn())
        self.callback(process.wait)
        self.callback(process.kill)
        return process
