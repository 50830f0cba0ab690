import pytest
from django.test import Client

from tests.server.conftest import admin, api_for, fleet, server

__all__ = ["admin", "api_for", "fleet", "server"]

ONE_TASK = "params: {dt: 0.1}\ntasks: [{id: a, run: solve}]"


@pytest.fixture
def host(fleet):
    return fleet.add()


@pytest.fixture
def ran(admin, host):
    """`ran(summary)` gives the id of a run that has ended. A result may be a function of the unit."""

    def run(summary=None, workflow=ONE_TASK, files=None, *, facts=None, on=host, result=None, **fields):
        number = admin.submit(workflow, files, **fields)
        while leases := on.leases():
            for lease in leases:
                told = {"programs": {}} | (facts or {})
                on.report({"kind": "described", "lease": lease.id, "facts": told, "fingerprint": "f"})
                on.finish(lease, summary=summary, **(result or {}))
        return number

    return run


@pytest.fixture
def compare(admin):
    def get(*runs, route="compare/", **options):
        return admin.get(f"/api/v1/{route}", {"runs": ",".join(map(str, runs)), **options}).json()

    return get


@pytest.fixture
def browse(admin):
    """A page's text, as a person who is signed in gets it."""
    client = Client()
    client.force_login(admin.identity)

    def get(path, status=200):
        response = client.get(path)
        assert response.status_code == status, response.text
        return response.text

    return get
