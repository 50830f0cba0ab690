import os
import queue
import time
from types import SimpleNamespace

import pytest

from workers.clusters.files.transfers import Transfers
from workers.clusters.login_node import as_payload
from workers.clusters.reachability import MAX_PAUSE, REFUSED_PAUSE, Reachability
from workers.clusters.transports import session as sessions
from workers.clusters.transports.session import OutOfReach, ScriptFailed, Session


@pytest.fixture
def session():
    noisy = Session(["bash", "-c", "printf 'Welcome'; echo Notice >&2; exec bash -s"], os.environ)
    yield noisy
    noisy.close()


def test_any_bytes_pass_both_ways_and_noise_stays_out(session):
    data = os.urandom(3_000_000)
    assert session.run("cat", as_payload(data)) == data
    assert session.run("echo unread", as_payload(data)) == b"unread\n"


def test_a_failed_script_gives_its_last_words_and_keeps_the_login(session):
    shell = session.run("echo $$")
    with pytest.raises(ScriptFailed, match="disk full"):
        session.run("echo disk full >&2; exit 255")
    assert session.run("echo $$") == shell


def test_a_dead_or_silent_login_is_out_of_reach_and_the_next_script_logs_in_again(session, monkeypatch):
    with pytest.raises(OutOfReach):
        session.run("kill -KILL 0")
    with monkeypatch.context() as patch, pytest.raises(OutOfReach, match="no answer"):
        patch.setattr(sessions, "SILENCE_SECONDS", 0.1)
        session.run("while kill -0 $$; do sleep 0.1; done")
    assert session.run("echo back") == b"back\n"


def test_logins_back_off_and_a_long_outage_shows_its_last_contact(monkeypatch):
    clock, reach, pauses = [1000.0], Reachability(), []
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    reach.succeeded()
    reach.failed("unreachable", "Connection reset")
    assert not reach.trouble
    while clock[0] < 4 * 3600:
        clock[0] = reach.retry_at
        reach.failed("unreachable", "Connection refused")
        pauses.append(reach.retry_at - clock[0])
    assert pauses[0] == 1 and pauses[-1] == pytest.approx(MAX_PAUSE)
    assert len(pauses) < 70 and "(last contact 2" in reach.trouble

    reach.succeeded()
    reach.failed("unreachable", "me@login: Permission denied (publickey)")
    assert reach.trouble and reach.retry_at - clock[0] == pytest.approx(REFUSED_PAUSE)


def test_transfers_back_off_too_when_their_login_is_refused():
    refused = Session(["bash", "-c", "echo 'Permission denied (gssapi).' >&2; exit 255"], os.environ)
    inbox, errors = queue.SimpleQueue(), []
    transfers = Transfers(SimpleNamespace(session=refused), inbox.put)
    transfers.start(lambda: refused.run("true"), pytest.fail, errors.append)
    began = time.monotonic()
    inbox.get(timeout=60)()
    assert errors and not transfers.is_ready and transfers.backoff.retry_at >= began + REFUSED_PAUSE
