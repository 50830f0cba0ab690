"""Start the parts in order, keep them alive, and stop them in order."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlencode

from simweb.client.errors import Invalid, Refused, SimwebError
from simweb.client.transport import Transport, whole
from simweb.up import addresses
from simweb.up.folder import DataFolder, read_document, read_text, write_private
from simweb.up.parts import Part, end_orphan, python, say
from simweb.up.redis import PrivateRedis

# The worker goes first, so that the server is still there to hear how its units ended.
STOP_ORDER = (("worker",), ("scheduler", "web"), ("redis",))
# Longer than a unit's default grace period.
STOP_SECONDS = 45
START_SECONDS = 120
TICK_SECONDS = 0.2
REFUSED = 2  # a worker's exit code when it can't or may not start


@dataclass(frozen=True)
class Options:
    data: str | None
    bind: str
    port: int
    redis_port: int | None
    cpus: str | None
    memory: str | None
    tag: list[str]
    no_worker: bool
    trust_units: bool
    keep_units: bool
    demo: bool


class _Signalled(Exception):
    pass


class Supervisor:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.folder = DataFolder(options.data)
        self.address = addresses.resolve(options.bind)
        self.url = f"http://{addresses.local_name(self.address)}:{options.port}"
        self.env = os.environ | {
            "DJANGO_SETTINGS_MODULE": "simweb.settings",
            "SIMWEB_DATA": str(self.folder.path),
            "SIMWEB_BIND": self.address,
            "SIMWEB_PORT": str(options.port),
        }
        self.parts: dict[str, Part] = {}
        self.signals: list[int] = []
        self.on_terminal = os.isatty(1)

    def serve(self) -> int:
        self._check_options()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: self.signals.append(received))
        with self.folder.lock():
            write_private(self.folder.pid_file("up"), f"{os.getpid()}\n")
            try:
                self._run()
            except _Signalled:
                pass
            finally:
                self._stop()
        terminal_closed = self.on_terminal and not os.isatty(1)
        if set(self.signals) == {signal.SIGHUP} and not terminal_closed:
            say("Restarting.")
            os.execv(sys.executable, python("simweb", *sys.argv[1:]))
        say("Stopped.")
        return 0

    def _check_options(self) -> None:
        options = self.options
        if not (addresses.is_loopback(self.address) or options.no_worker or options.trust_units):
            raise Refused(
                f"With --bind {options.bind} others can submit work, and a unit on this machine could read "
                "the server's data, tokens and all. Add --no-worker and start workers as another user or "
                "elsewhere, or add --trust-units if everyone with a token may act as an admin."
            )
        if options.demo and options.no_worker:
            raise Invalid("--demo needs the local worker; leave out --no-worker.")

    def _run(self) -> None:
        for names in STOP_ORDER:
            for name in names:
                end_orphan(self.folder.pid_file(name))
        if not addresses.is_free(self.address, self.options.port):
            raise Refused(f"Port {self.options.port} is in use. Stop what holds it, or give another --port.")
        say(f"Starting simweb, with its data in {self.folder.path}")
        self._start_redis()
        account = self._bootstrap()
        self._start_parts(account)
        write_private(
            self.folder.client_file, json.dumps({"url": self.url, "token": account["token"]}) + "\n"
        )
        say(f"simweb is ready at {self.url} (Ctrl-C stops it)")
        link = self.url + account["sign_in_path"]
        if self.options.demo and (runs := self._demo(account["token"])):
            landing = urlencode({"next": f"/compare/?runs={runs}"})
            say(f"See what changed (this signs you in as {account['admin']}, once):\n\n  {link}?{landing}\n")
        else:
            say(f"Sign in as {account['admin']} (this link works once):\n\n  {link}\n")
        self._supervise(until=lambda: False)

    def _start_redis(self) -> None:
        if os.environ.get("SIMWEB_REDIS_URL"):
            return
        redis = PrivateRedis(self.folder, self.address, self.options.redis_port)
        self._add("redis", redis.argv, dict(os.environ))
        self._await("Redis", redis.answers, hint=f"See {redis.log_file}.")

    def _bootstrap(self) -> dict[str, str]:
        known = {
            "token": read_document(self.folder.client_file).get("token"),
            "host_token": read_text(self.folder.host_token_file),
        }
        done = subprocess.run(
            python("simweb.bootstrap", *(["--no-worker"] if self.options.no_worker else [])),
            input=json.dumps({name: token for name, token in known.items() if token}),
            env=self.env,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C waits for a migration to finish
        )
        if done.returncode:
            raise Refused("The database or Redis could not be prepared; the reason is above.")
        return json.loads(done.stdout.splitlines()[-1])

    def _start_parts(self, account: dict[str, str]) -> None:
        server = Transport(self.url, account["token"])
        self._add("web", python("simweb.web"), self.env)
        self._add("scheduler", python("simweb.scheduler"), self.env)
        self._await("The web server", lambda: server.request("GET", "/healthz", whole) is not None)
        if not self.options.no_worker and not account["host_token"]:
            if self.options.demo:
                raise Refused(f"--demo needs the local worker. {self._shut_out()}")
            say(self._shut_out())
        elif not self.options.no_worker:
            write_private(self.folder.host_token_file, account["host_token"])
            self._add("worker", self._worker_argv(), _without_settings(self.env))
            self._await(
                "The worker", lambda: any(host["state"] == "online" for host in server.pages("hosts/"))
            )
        server.close()

    def _worker_argv(self) -> list[str]:
        flags = [
            ("url", self.url),
            ("data", self.folder.path / "worker"),
            ("token-file", self.folder.host_token_file),
            ("server-files", self.folder.path / "blobs"),
            ("cpus", self.options.cpus),
            ("memory", self.options.memory),
            *(("tag", tag) for tag in self.options.tag),
        ]
        return python("simweb", "worker", *(f"--{name}={value}" for name, value in flags if value))

    def _demo(self, token: str) -> str:
        """The demo's two run ids. It has a process of its own, so that its imports don't stay with us."""
        env = self.env | {"SIMWEB_URL": self.url, "SIMWEB_TOKEN": token}
        with subprocess.Popen(python("simweb.up.demo"), env=env, start_new_session=True) as demo:
            try:
                self._supervise(until=lambda: demo.poll() is not None)
            finally:
                demo.terminate()
        return "" if demo.returncode else ",".join(map(str, read_document(self.folder.demo_file)["runs"]))

    def _add(self, name: str, argv: list[str], env: dict[str, str]) -> None:
        self.parts[name] = Part(name, argv, env, self.folder.pid_file(name))

    def _await(self, what: str, ready: Callable[[], bool], hint: str = "The reason is above.") -> None:
        deadline = time.monotonic() + START_SECONDS
        last = ""
        while time.monotonic() < deadline:
            if self.signals:
                raise _Signalled
            for part in self.parts.values():
                if ending := part.ending():
                    raise Refused(f"The {part.name} process {ending} while starting. {hint}")
            try:
                if ready():
                    return
            except SimwebError as error:
                last = str(error)
            time.sleep(0.05)
        raise Refused(f"{what} was not ready after {START_SECONDS} s. {last}")

    def _supervise(self, until: Callable[[], bool]) -> None:
        while not until():
            if self.signals:
                raise _Signalled
            for part in list(self.parts.values()):
                if part.name == "worker" and part.has_just_exited(REFUSED) and self._is_host_token_refused():
                    self.parts.pop("worker").reap()
                    say(self._shut_out())
                else:
                    part.revive()
            time.sleep(TICK_SECONDS)

    def _is_host_token_refused(self) -> bool:
        server = Transport(self.url, read_text(self.folder.host_token_file))
        try:
            server.request("GET", "me/", whole)
        except SimwebError as error:
            return error.status == 401
        finally:
            server.close()
        return False

    def _shut_out(self) -> str:
        return (
            "This machine's host was removed, or its token revoked, so no worker runs here. "
            f"To have one again, delete {self.folder.host_token_file} and start simweb again."
        )

    def _stop(self) -> None:
        # A worker ends its units on SIGINT, and on SIGTERM leaves them for its successor to adopt.
        end_units = self.signals and self.signals[0] != signal.SIGHUP and not self.options.keep_units
        if end_units and "worker" in self.parts:
            say("Stopping, and ending the local units.")
        for names in STOP_ORDER:
            parts = [self.parts[name] for name in names if name in self.parts]
            for part in parts:
                part.process.send_signal(
                    signal.SIGINT if end_units and part.name == "worker" else signal.SIGTERM
                )
            deadline = time.monotonic() + STOP_SECONDS
            while not all(part.ending() for part in parts) and time.monotonic() < deadline:
                if self.signals.count(signal.SIGINT) > 1:
                    break
                time.sleep(0.02)
            for part in parts:
                part.reap()
        self.folder.pid_file("up").unlink(missing_ok=True)


def _without_settings(env: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if not name.startswith("SIMWEB_") and name != "DJANGO_SETTINGS_MODULE"
    }
