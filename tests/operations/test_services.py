"""A database or Redis that can't serve is named, at start and in the log."""

import subprocess
from types import SimpleNamespace

import pytest
from django.db import OperationalError

from runs.core.problems import Invalid
from runs.operations import services
from runs.store import blobs
from tests.ports import free_port
from tests.stack import SIMWEB, isolated_env


@pytest.mark.parametrize("version", ["5.0.3", "6.0.16"])
def test_an_old_redis_is_refused_with_its_version(db, monkeypatch, version):
    old = SimpleNamespace(info=lambda _: {"redis_version": version})
    monkeypatch.setattr(services.notices, "client", lambda: old)
    with pytest.raises(Invalid, match=f"version {version}, and simweb needs 6.2"):
        services.require_usable()


def test_a_database_that_cannot_be_opened_stops_the_start_with_its_reason(tmp_path):
    env = isolated_env(tmp_path) | {"SIMWEB_DATABASE_URL": f"sqlite:///{tmp_path}/absent/simweb.sqlite3"}
    argv = [*SIMWEB, "up", "--data", tmp_path / "data", "--port", str(free_port())]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "The database can't be used: unable to open" in done.stderr and "Traceback" not in done.stderr


def test_the_cause_of_a_503_is_logged(admin, monkeypatch, caplog):
    def fail(_):
        raise OperationalError('near "RETURNING": syntax error')

    monkeypatch.setattr(blobs, "missing", fail)
    # The test's own transaction would count as a sign that the connection is to be closed.
    monkeypatch.setattr("django.db.connection.close_if_unusable_or_obsolete", lambda: None)
    admin.call("POST", "blobs/missing/", {"sha256": []}, expect=503)
    assert 'near "RETURNING"' in caplog.text
