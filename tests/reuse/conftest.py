from tests.server.conftest import admin, api_for, fleet, server  # noqa: F401
