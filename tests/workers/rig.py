"""A real worker process and a real Redis, with a scripted server that sends a test's exact orders."""

import hashlib
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import tarfile
import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import redis
from celery import Celery

from tests.ports import free_port
from tests.stack import isolated_env, until
from workers.protocol import ORDERS_TASK, QUEUE, celery_settings
from workers.protocol.files import manifest_lines
from workers.protocol.orders import Lease, Orders, UnitOrder, Work
from workers.protocol.reports import Hello, Reply, Report, Welcome

TOKEN = "host-token-for-tests"
RUNS = itertools.count(1000)
PREFIX = "h:1:"
COMMANDS = "+ping +hello +select +brpop +lpush +llen +exists +sadd +smembers +multi +exec"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        rig, route = self.server.rig, self.path.removeprefix("/api/v1/host/")
        status = rig.refuse(route) or (self.headers["Authorization"] != f"Bearer {TOKEN}" and 401)
        with rig.lock:
            answer = (
                json.dumps({"detail": "the test says no"}).encode() if status else rig.answer(route, body)
            )
        with suppress(OSError):
            self.send_response(status or 200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


class Rig:
    def __init__(self, folder, redis_flags=(), scheme="redis"):
        self.folder, self.data = folder, folder / "worker"
        self.lock = threading.RLock()
        self.blobs, self.events, self.streams = {}, [], defaultdict(bytearray)
        self.reports, self.requests = 0, []
        self.secrets = {}  # what any lease that asks is given
        self.held, self.unknown, self.check_paths = [], [], []
        self.capabilities = self.trouble = self.worker = None
        self.refuse = lambda route: None
        self.env = isolated_env(folder) | {"SIMWEB_TOKEN": TOKEN, "TEST_RIG": str(folder)}
        self.env["PATH"] = f"{os.path.dirname(sys.executable)}:{self.env['PATH']}"
        self._redis_flags, self._scheme = redis_flags, scheme
        self.redis_port = free_port()
        self.start_redis()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.rig, self._http.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        self._celery = Celery(fixups=[], set_as_current=False)
        self._celery.conf.update(celery_settings(f"redis+socket://{folder}/redis.sock", PREFIX))

    def start_redis(self):
        port = ["--port", "0", "--tls-port"] if self._scheme == "rediss" else ["--port"]
        argv = ["redis-server", "--bind", "127.0.0.1", *port, str(self.redis_port), "--save", ""]
        argv += ["--unixsocket", "redis.sock", *self._redis_flags]
        self.redis_process = subprocess.Popen(argv, cwd=self.folder, stdout=subprocess.DEVNULL)
        self.redis = redis.Redis(unix_socket_path=str(self.folder / "redis.sock"))
        until(lambda: (self.folder / "redis.sock").exists(), what="Redis")

    def stop_redis(self):
        self.redis_process.kill()
        self.redis_process.wait()
        self.redis.close()
        (self.folder / "redis.sock").unlink(missing_ok=True)

    def start_worker(self, *flags, env=None, wait=True, prefix=()):
        argv = [
            *prefix,
            sys.executable,
            "-P",
            "-m",
            "simweb.cli.worker",
            "--url",
            self.url,
            "--data",
            self.data,
        ]
        self.trouble = None
        self._flags = flags
        with (self.folder / "worker.log").open("ab") as log:
            self.worker = subprocess.Popen(
                [*argv, "--container-runtime", "none", *map(str, flags)],
                env=self.env | (env or {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if wait:
            until(lambda: self.trouble is not None or self.worker.poll() is not None, what="the worker")
            assert self.worker.poll() is None, self.worker_log()
        return self.worker

    def stop_worker(self, how=signal.SIGKILL):
        self.worker.send_signal(how)
        return self.worker.wait(60)

    def restart_worker(self):
        """After `stop_worker`, with the flags that it had."""
        return self.start_worker(*self._flags)

    def worker_log(self):
        return (self.folder / "worker.log").read_text()

    def processes(self):
        """The worker, its keepers and its units."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                keeper = any(word.startswith(f"{self.data}/slots/") for word in process.cmdline())
                if keeper or process.environ().get("TEST_RIG") == str(self.folder):
                    found.append(process)
        return found

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        if self.worker:
            self.worker.wait()
            print(self.worker_log())
        self._celery.close()
        self.stop_redis()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, route, body):
        self.requests.append(route)
        if route == "register/":
            self.capabilities = Hello.model_validate_json(body).capabilities
            with suppress(redis.RedisError):
                self.redis.execute_command(
                    "ACL", "SETUSER", "h1", "on", ">secret", f"~{PREFIX}*", *COMMANDS.split()
                )
            url = f"{self._scheme}://h1:secret@:{self.redis_port}/0"
            return (
                Welcome(name="rig", release="0.1.0", redis_url=url, key_prefix=PREFIX)
                .model_dump_json()
                .encode()
            )
        if route == "report/":
            return self._apply(Report.model_validate(json.loads(body))).model_dump_json().encode()
        if route.endswith("/secrets/"):
            return json.dumps({"secrets": self.secrets}).encode()
        if route == "blobs/missing/":
            return json.dumps({"missing": sorted(set(json.loads(body)["sha256"]) - set(self.blobs))}).encode()
        if route.startswith("blobs/"):
            self.blob(body)
            return b"{}"
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for sha256 in set(json.loads(body)["sha256"]) & set(self.blobs):
                member = tarfile.TarInfo(sha256)
                member.size = len(self.blobs[sha256])
                tar.addfile(member, io.BytesIO(self.blobs[sha256]))
        return archive.getvalue()

    def _apply(self, report):
        self.reports += 1
        self.capabilities = report.capabilities or self.capabilities
        rewind = []
        for chunk in report.chunks:
            stream = self.streams[chunk.lease, chunk.index, chunk.stream]
            if chunk.offset > len(stream):
                rewind.append({**chunk.model_dump(exclude={"data"}), "offset": len(stream)})
            else:
                stream += chunk.data[len(stream) - chunk.offset :]
        for content in report.blobs.values():
            self.blob(content)
        if not rewind:
            self.events += report.events
        self.held, self.trouble = report.held, report.trouble
        return Reply(rewind=rewind, unknown=self.unknown, check_paths=self.check_paths)

    def blob(self, content):
        self.blobs[sha256 := hashlib.sha256(content).hexdigest()] = content
        return sha256

    def entries(self, files):
        """From {path: text, bytes or ("link", target)}. A file that starts with #! is executable."""
        entries = []
        for path, content in sorted(files.items()):
            if isinstance(content, tuple):
                entries.append({"path": path, "link": content[1]})
                continue
            data = content.encode() if isinstance(content, str) else content
            entries.append(
                {"path": path, "sha256": self.blob(data), "size": len(data), "executable": data[:2] == b"#!"}
            )
        return entries

    def tree(self, files):
        return self.blob(b"".join(manifest_lines(self.entries(files))))

    def send(self, *orders):
        document = json.dumps(Orders(orders=list(orders)).model_dump())
        self._celery.send_task(ORDERS_TASK, [document], queue=QUEUE)

    def make_lease(self, work, files=None, units=1, **fields):
        """`work` is a shell script or the fields of a `Work`; `units` is a count or their fields."""
        units = [{}] * units if isinstance(units, int) else units
        if files is not None:
            fields["sources"] = {"source": self.tree(files)}
        return Lease(
            **{"id": uuid.uuid4().hex, "run": 1, "task": "task", **fields},
            work=Work(shell=work) if isinstance(work, str) else Work(**work),
            units=[UnitOrder(index=index, **unit) for index, unit in enumerate(units)],
        )

    def lease(self, *args, **fields):
        self.send(lease := self.make_lease(*args, **fields))
        return lease

    def of(self, lease, kind):
        return [event for event in self.events[:] if event.kind == kind and event.lease == lease.id]

    def results(self, lease):
        """Each unit's `Finished`, once the lease has closed."""
        until(lambda: self.of(lease, "closed"), 120, "the lease to close")
        return list({event.index: event for event in self.of(lease, "finished")}.values())

    def run(self, *args, **fields):
        return self.results(self.lease(*args, **fields))

    def run_one(self, *args, outcome="succeeded", **fields):
        (result,) = self.run(*args, **fields)
        assert result.outcome == outcome, (result, self.log(result))
        return result

    def log(self, of, index=0, stream="log"):
        key = (of.id, index) if isinstance(of, Lease) else (of.lease, of.index)
        return bytes(self.streams[*key, stream])

    def text(self, of, index=0):
        return self.log(of, index).decode()

    def wait_for_log(self, lease, text, index=0):
        until(lambda: text in self.text(lease, index), what=f"{text!r} in the log")
        return self.text(lease, index)

    def files(self, entries):
        return {entry["path"]: entry.get("link") or self.blobs[entry["sha256"]] for entry in entries}

    def summary(self, result):
        return json.loads(self.files(result.outputs)["summary.json"])

    def is_reused(self, result, *args, **fields):
        """Whether a later run of this work takes `result`, which ran with `cached=True`. If not, it runs."""
        offer = {"earlier": self.described(result).dependencies}
        units = [{"results": ["earlier"]}]
        lease = self.lease(*args, units=units, dependencies=offer, cached=True, run=next(RUNS), **fields)
        return not self.results(lease) and [event.result for event in self.of(lease, "reused")] == ["earlier"]

    def described(self, result):
        return [event for event in self.events if event.kind == "described" and event.lease == result.lease][
            -1
        ]
