"""The caller's own secrets. No route here gives a value."""

from django.http import HttpResponseBase
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import PAGING, View, route
from runs.bodies import Body
from runs.queries import shapes
from runs.secrets import keeping


class SecretValue(Body):
    value: str = Field(repr=False)


class Secrets(View):
    @route("list_secrets", "Your secrets' names", {200: shapes.page_of(shapes.Secret)}, query=PAGING)
    def get(self, request: Request) -> HttpResponseBase:
        return self.slice(map(keeping.describe, keeping.secrets_of(self.caller)))


class OneSecret(View):
    @route("set_secret", "Set or replace a secret", {200: shapes.Secret}, SecretValue)
    def put(self, request: Request, name: str) -> HttpResponseBase:
        secret = keeping.set_secret(name, self.body(SecretValue).value, self.caller)
        return Response(keeping.describe(secret))

    @route("delete_secret", "Delete a secret", {204: None})
    def delete(self, request: Request, name: str) -> HttpResponseBase:
        keeping.delete_secret(name, self.caller)
        return Response(status=204)
