"""The real product for tests: `simweb up` on free ports, in a temporary folder."""

import hashlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.ports import free_port

ROOT = Path(__file__).parent.parent
SIMWEB = [sys.executable, "-P", "-m", "simweb"]
FINAL = ("succeeded", "failed", "cancelled")


def until(condition, timeout=60, what=""):
    """The first true value that `condition()` gives. A server that is restarting counts as false."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def isolated_env(folder):
    """This process's environment, without simweb's settings or the developer's own saved login."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SIMWEB_", "DJANGO_", "PYTEST_"))}
    return env | {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in ("CONFIG", "DATA", "CACHE")}


class Stack:
    """Use as `with Stack("--no-worker", env={...}) as stack`. The local worker has 2 CPUs by default."""

    def __init__(self, *flags, env=None, command=SIMWEB):
        self.folder = Path(tempfile.mkdtemp(prefix="simweb-test-"))
        self.data = self.folder / "server"
        self.log_file = self.folder / "up.log"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.flags = [*([] if "--cpus" in flags else ["--cpus", "2"]), *map(str, flags)]
        self.command = command
        # Every process that the stack starts inherits this, so that none can be left behind.
        self.plain_env = isolated_env(self.folder) | {"TEST_STACK": self.folder.name}
        self.server_env = self.plain_env | (env or {})
        self.process = None
        self.workers = {}
        self._host_tokens = {}
        self._cleanup = ExitStack()

    def __enter__(self):
        try:
            self._make_database()
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Start `simweb up`, or start it again on the same folder and port."""
        seen = len(self.log())
        argv = [*self.command, "up", "--data", str(self.data), "--port", str(self.port), *self.flags]
        self.process = self._spawn(argv, self.server_env, self.log_file)
        until(lambda: "simweb is ready" in self.log()[seen:] or self.process.poll() is not None, 150, "up")
        assert self.process.poll() is None, self.log()
        self.token = json.loads((self.data / "client.json").read_text())["token"]
        self.http = self.http_as(self.token)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(90)

    def close(self):
        if self.process:
            self.process.kill()  # first, or it would restart its parts
        while left := self.processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.02)
        self._cleanup.close()
        if log := self.log():
            print(log[-20000:])
        shutil.rmtree(self.folder, ignore_errors=True)

    def processes(self):
        """All that is alive of this stack: parts, workers and units."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                # Redis overwrites its environment with its title.
                redis = process.cwd() == str(self.data / "run")
                if redis or process.environ().get("TEST_STACK") == self.folder.name:
                    found.append(process)
        return found

    def log(self):
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def pid(self, part):
        """Of "web", "scheduler", "worker", "redis" or "up"."""
        return int((self.data / "run" / f"{part}.pid").read_text())

    @property
    def env(self):
        """The environment of a client that is signed in as the first admin."""
        return self.plain_env | {"SIMWEB_URL": self.url, "SIMWEB_TOKEN": self.token}

    def http_as(self, token):
        """An httpx client whose relative paths lie under /api/v1/."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.Client(base_url=f"{self.url}/api/v1/", headers=headers, timeout=60, trust_env=False)
        return self._cleanup.enter_context(client)

    def get(self, path, **query):
        response = self.http.get(path, params=query or None)
        assert response.status_code == 200, response.text
        return response.json()

    def cli(self, *args, token=None, env=None, check=False, **options):
        """Run `simweb ARGS` to its end. Options, such as `cwd`, `input` and `text`, go to subprocess.run."""
        env = self.env | ({"SIMWEB_TOKEN": token} if token else {}) | (env or {})
        options = {"cwd": self.folder, "text": True, "timeout": 150, "capture_output": True} | options
        done = subprocess.run([*self.command, *map(str, args)], env=env, **options)
        assert not (check and done.returncode), f"{done.stdout}\n{done.stderr}"
        return done

    def admin(self, *args, check=True, **options):
        return self.cli("admin", "--data", self.data, *args, env=self.server_env, check=check, **options)

    def token_for(self, name, *flags, agent_of=None, host=False):
        kind = ["--host"] if host else ["--agent-of", agent_of] if agent_of else []
        return self.admin("token", "create", name, *kind, *flags).stdout.strip()

    def add_worker(self, name, *flags, env=None, prefix=(), wait=True):
        """Start a worker, and give its Popen. The same name again restarts it, with its folder and token."""
        if name not in self._host_tokens:
            self._host_tokens[name] = self.token_for(name, host=True)
        argv = [*prefix, *self.command, "worker", "--url", self.url, "--data", self.folder / name, *flags]
        env = self.plain_env | {"SIMWEB_TOKEN": self._host_tokens[name]} | (env or {})
        worker = self.workers[name] = self._spawn(argv, env, self.log_file)
        if wait:
            until(lambda: self.host(name).get("state") == "online" or worker.poll() is not None, 90, name)
            assert worker.poll() is None, self.log()
        return worker

    def host(self, name):
        return next((host for host in self.get("hosts/")["results"] if host["name"] == name), {})

    def snapshot(self, files):
        """Upload {path: text or bytes}. A file that starts with #! is executable."""
        entries = []
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            sha256 = hashlib.sha256(data).hexdigest()
            self.http.put(f"blobs/{sha256}/", content=data).raise_for_status()
            entries.append({"path": path, "sha256": sha256, "executable": data.startswith(b"#!")})
        response = self.http.post("snapshots/", json={"files": entries})
        assert response.is_success, response.text
        return response.json()["id"]

    def submit(self, workflow, files=None, token=None, **fields):
        """Submit YAML text or a mapping over the API, and give the run."""
        if files is not None:
            fields["sources"] = [{"name": "source", "snapshot": self.snapshot(files)}]
        headers = {"Authorization": f"Bearer {token or self.token}"}
        response = self.http.post("runs/", json={"workflow": workflow, **fields}, headers=headers)
        assert response.status_code == 201, response.text
        return response.json()

    def run(self, run):
        return self.get(f"runs/{_id(run)}/")

    def wait(self, run, timeout=120):
        """The run, once it has ended, however it did."""

        def ended():
            now = self.get(f"runs/{_id(run)}/wait/", timeout=5)
            return now["state"] in FINAL and now

        return until(ended, timeout, f"run {_id(run)} to end")

    def units(self, run, task):
        return self.get(f"runs/{_id(run)}/tasks/{task}/units/", limit=1000)["results"]

    def unit_log(self, run, task, index=0):
        """Its bytes so far; none before it starts."""
        response = self.http.get(f"runs/{_id(run)}/tasks/{task}/units/{index}/log/")
        return response.content if response.is_success else b""

    until = staticmethod(until)

    def _spawn(self, argv, env, log_file):
        with log_file.open("ab") as log:
            process = subprocess.Popen(
                list(map(str, argv)),
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def _make_database(self):
        server = os.environ.get("SIMWEB_TEST_DATABASE_URL")
        if not server or "SIMWEB_DATABASE_URL" in self.server_env:
            return
        import psycopg

        def execute(statement):
            with psycopg.connect(server, autocommit=True) as connection:
                connection.execute(statement)

        name = f"simweb_{secrets.token_hex(6)}"
        execute(f"CREATE DATABASE {name}")
        self._cleanup.callback(execute, f"DROP DATABASE {name} WITH (FORCE)")
        parts = urlsplit(server)
        query = f"?{parts.query}" if parts.query else ""
        self.server_env["SIMWEB_DATABASE_URL"] = f"{parts.scheme}://{parts.netloc}/{name}{query}"


def _id(run):
    return run["id"] if isinstance(run, dict) else run


@pytest.fixture(scope="session")
def stack():
    """Shared by many tests: leave its parts alone, and leave nothing running on it."""
    with Stack() as shared:
        yield shared


@pytest.fixture
def new_stack():
    """Starts stacks of the test's own: `new_stack(*flags, env={...})`."""
    with ExitStack() as stacks:
        yield lambda *flags, **options: stacks.enter_context(Stack(*flags, **options))
