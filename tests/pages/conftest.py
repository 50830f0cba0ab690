import pytest
from django.test import Client

from tests.server.conftest import admin, api_for, fleet, server

__all__ = ["admin", "api_for", "fleet", "server"]


@pytest.fixture
def browser_of(server):
    """A test client that is signed in as the identity of an `api_for`."""

    def sign_in(api):
        client = Client()
        client.force_login(api.identity)
        return client

    return sign_in


@pytest.fixture
def web(browser_of, admin):
    return browser_of(admin)
