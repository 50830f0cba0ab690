import json
import logging

from django.db import OperationalError, connection
from prometheus_client.parser import text_string_to_metric_families

from simweb.log_format import HideSignInLinks, JSONFormatter


def test_metrics_count_runs_units_and_what_each_host_has_booked(admin, api_for, fleet, client):
    host = fleet.add(cpus=2)
    admin.submit("tasks: [{id: a, run: 'true', sweep: {count: 5}}]")
    for lease in host.leases():
        host.start(lease)
    text = api_for("prometheus", read_only=True).get("/metrics").content.decode()
    families = text_string_to_metric_families(text)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert found["simweb_runs", "running"] == found["simweb_host_online", "box"] == 1
    assert (found["simweb_units", "running"], found["simweb_units", "queued"]) == (2, 3)
    assert found["simweb_host_used_cpus", "box"] == found["simweb_host_cpus", "box"] == 2
    assert client.get("/metrics").status_code == 401


def test_healthz_names_the_part_that_is_unwell_and_fails_only_without_the_database(server, client, settings):
    settings.MIN_FREE_DISK = 2**62
    reply = client.get("/healthz")
    assert reply.status_code == 200
    assert reply.json() == {"ok": False, "database": True, "scheduler": False, "redis": False, "disk": False}

    def refuse(*_):
        raise OperationalError("down")

    with connection.execute_wrapper(refuse):
        assert client.get("/healthz").status_code == 503


def test_a_json_log_line_holds_its_traceback_and_no_sign_in_link():
    error = ValueError("two\nlines")
    path = "/sign-in/" + "s" * 43 + "/"
    record = logging.LogRecord("runs", logging.ERROR, "", 0, "at %s", (path,), (ValueError, error, None))
    HideSignInLinks().filter(record)
    [line] = JSONFormatter().format(record).splitlines()
    assert json.loads(line)["message"] == "at /sign-in/…/"
    assert (json.loads(line)["level"], json.loads(line)["traceback"]) == ("error", "ValueError: two\nlines")
