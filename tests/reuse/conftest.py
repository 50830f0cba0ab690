import pytest

from tests.server.conftest import admin, api_for, fleet, server  # noqa: F401


@pytest.fixture
def host(fleet):  # noqa: F811
    return fleet.add()
