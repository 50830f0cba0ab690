"""The route of `simweb open`."""

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import View, route
from runs.open_files import FileReply, FileReport, OpenFile


class OneOpenFile(View):
    @route(
        "report_open_file",
        "Report on a file that you edit in a browser, and get orders",
        {200: FileReply},
        FileReport,
    )
    def put(self, request: Request, name: str) -> HttpResponseBase:
        return Response(OpenFile(self.caller, name).report(self.body(FileReport)).model_dump())

    @route("close_file", "Say that the file is no longer open", {204: None})
    def delete(self, request: Request, name: str) -> HttpResponseBase:
        OpenFile(self.caller, name).close()
        return Response(status=204)
