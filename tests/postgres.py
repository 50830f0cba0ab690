"""A throw-away PostgreSQL server. `python -m tests.postgres COMMAND...` runs a command against one."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.ports import free_port
from tests.stack import until


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(debian[-1]) if debian else shutil.which(name)


class Postgres:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="simweb-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port, password = free_port(), secrets.token_hex(12)
        self.url = f"postgresql://simweb:{password}@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(password)
        options = ["--username=simweb", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        self._run("initdb", "--pgdata=data", "--no-sync", "--no-locale", *options)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -k '' -c listen_addresses=127.0.0.1 -c max_connections=300"
        self._run("pg_ctl", "start", "--pgdata=data", "--wait", "--log=log", f"--options={options}")

    def crash(self):
        self._run("pg_ctl", "stop", "--pgdata=data", "--wait", "--mode=immediate")

    def _run(self, name, *args):
        subprocess.run(
            [program(name), *args], cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )


class PgBouncer:
    """In transaction mode. It wipes each session after every transaction, so nothing can rely on one."""

    def __init__(self, database):
        self.database = database
        self.port = free_port()
        self.url = database.url.replace(f":{database.port}/", f":{self.port}/")

    def __enter__(self):
        folder = self.database.folder
        (folder / "users").write_text(f'"simweb" "{(folder / "password").read_text()}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.database.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "server_reset_query_always = 1\n"
        )
        binary = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        self.process = subprocess.Popen([binary, "-q", "pgbouncer.ini"], cwd=folder, user=self.database.user)
        until(self._listens, what="PgBouncer")
        return self

    def _listens(self):
        with socket.socket() as line:
            return line.connect_ex(("127.0.0.1", self.port)) == 0

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    with Postgres() as server:
        status = subprocess.call(sys.argv[1:], env=os.environ | {"SIMWEB_TEST_DATABASE_URL": server.url})
    sys.exit(status)
