"""The API server, through Kubernetes' own Python client. Objects stay the JSON that it sends."""

import json
import logging
import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlencode

from workers.clusters.kubernetes.config import Kubernetes
from workers.clusters.kubernetes.manifests import CONTAINER, Object
from workers.settings import CannotStart

try:
    import kubernetes
    import urllib3
    from kubernetes.client.rest import should_bypass_proxies
except ImportError:
    raise CannotStart(
        "`scheduler: kubernetes` needs Kubernetes' client: in simweb's folder, pip install '.[kubernetes]'"
    ) from None

CONNECT_SECONDS = 10
ANSWER_SECONDS = 30
# The API server ends each watch after this long, so one that stays silent for longer is broken.
WATCH_SECONDS = 240
PAGE = 500

_GROUPS = {"jobs": "/apis/batch/v1", "pods": "/api/v1", "events": "/api/v1"}


class Unreachable(Exception):
    """No answer came. What was asked may have been done, or not."""


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_for_lack_of_rights(self) -> bool:
        return self.status == HTTPStatus.UNAUTHORIZED or bool(re.search(r" cannot \w+ resource ", str(self)))


class Listing(NamedTuple):
    items: list[Object]
    version: str


class ExecAddress(NamedTuple):
    """All that a WebSocket needs to start a command in a pod."""

    url: str
    headers: dict[str, str]
    proxy: str | None
    tls: dict[str, Any]


class Api:
    """Any thread may call it. Raises CannotStart if there is no telling where the API server is."""

    def __init__(self, settings: Kubernetes, environ: Mapping[str, str], folder: str | None = None) -> None:
        """The client copies a kubeconfig's certificates to `folder`, as /tmp is purged now and then."""
        self.namespace = settings.namespace
        self._configuration = _configuration(settings, environ, folder)
        self._configuration.retries = False
        self._client = kubernetes.client.ApiClient(self._configuration)
        self.host: str = self._configuration.host
        # It would log each call that fails, and the worker says so in its own words.
        logging.getLogger("urllib3").setLevel(logging.ERROR)

    def version(self) -> str:
        return self._call("GET", "/version")["gitVersion"]

    def may(self, verb: str, group: str, resource: str) -> bool:
        kind, _, part = resource.partition("/")
        asked = {
            "namespace": self.namespace,
            "verb": verb,
            "group": group,
            "resource": kind,
            "subresource": part,
        }
        review = {"spec": {"resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return self._call("POST", path, body=review)["status"]["allowed"]

    def create_job(self, job: Object) -> None:
        """It can be repeated, as an answer may be lost."""
        try:
            self._call("POST", self._path("jobs"), body=job)
        except Refused as error:
            if error.status != HTTPStatus.CONFLICT or "already exists" not in str(error):
                raise

    def delete_job(self, name: str) -> None:
        try:
            # By default a Job's pods would stay.
            self._call("DELETE", f"{self._path('jobs')}/{name}", {"propagationPolicy": "Background"})
        except Refused as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def list(self, kind: str, selector: Mapping[str, str]) -> Listing:
        items: list[Object] = []
        query = {**selector, "limit": str(PAGE)}
        while True:
            page = self._call("GET", self._path(kind), query)
            items += page["items"]
            if not page["metadata"].get("continue"):
                return Listing(items, page["metadata"]["resourceVersion"])
            query["continue"] = page["metadata"]["continue"]

    def watch(
        self, kind: str, selector: Mapping[str, str], version: str, began: Callable[[], None]
    ) -> Iterator[tuple[str, Object]]:
        """Each change since that version, as its type and the object. A 410 means that it is too old."""
        query = {**selector, "watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(WATCH_SECONDS)
        with self._request("GET", self._path(kind), query, None, WATCH_SECONDS + ANSWER_SECONDS) as response:
            began()
            for line in response:
                change = json.loads(line)
                if change["type"] == "ERROR":
                    raise _refusal(change["object"].get("code", 500), change["object"].get("message", ""))
                yield change["type"], change["object"]

    def exec_address(self, pod: str, command: tuple[str, ...]) -> ExecAddress:
        configuration = self._configuration
        query = [("container", CONTAINER), *(("command", word) for word in command)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        url = f"{self.host.replace('http', 'ws', 1)}{self._path('pods')}/{pod}/exec?{urlencode(query)}"
        # Asking renews a token that has expired.
        headers = {each["key"]: each["value"] for each in configuration.auth_settings().values()}
        proxy = configuration.proxy
        if proxy and should_bypass_proxies(self.host, configuration.no_proxy or ""):
            proxy = None
        return ExecAddress(url, headers, proxy, self._tls() if url.startswith("wss:") else {})

    def _tls(self) -> dict[str, Any]:
        configuration = self._configuration
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        if not configuration.verify_ssl:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file)
        if configuration.tls_server_name:
            return {"ssl": context, "server_hostname": configuration.tls_server_name}
        return {"ssl": context}

    def _path(self, kind: str) -> str:
        return f"{_GROUPS[kind]}/namespaces/{self.namespace}/{kind}"

    def _call(self, method: str, path: str, query: Mapping[str, str] = {}, body: Object | None = None) -> Any:
        with self._request(method, path, query, body, ANSWER_SECONDS) as response:
            return json.loads(response.data)

    @contextmanager
    def _request(
        self, method: str, path: str, query: Mapping[str, str], body: Object | None, patience: float
    ) -> Iterator[Any]:
        request = self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = self._client.call_api(*request, _request_timeout=(CONNECT_SECONDS, patience)).response
            try:
                if response.status >= HTTPStatus.BAD_REQUEST:
                    raise _refusal(response.status, message_in(response.data))
                yield response
            finally:
                if not response.isclosed():
                    response.close()
                response.release_conn()
        except kubernetes.client.ApiException as error:
            raise Unreachable(" ".join(str(error.reason).split())) from None
        except (urllib3.exceptions.HTTPError, OSError, json.JSONDecodeError) as error:
            raise Unreachable(_first_cause(error)) from None


def message_in(body: bytes) -> str:
    """The API server answers with a Status object, and a proxy before it with anything."""
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return " ".join(body.decode(errors="replace").split())[:300]


def _refusal(status: int, message: str) -> Exception:
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
        return Unreachable(message or f"it answers with status {status}")
    return Refused(status, message)


def _first_cause(error: BaseException) -> str:
    while cause := error.__cause__:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _configuration(settings: Kubernetes, environ: Mapping[str, str], folder: str | None) -> Any:
    configuration = kubernetes.client.Configuration()
    named = settings.kubeconfig or environ.get("KUBECONFIG")
    is_inside = "KUBERNETES_SERVICE_HOST" in environ and not named and not settings.context
    path = named or os.path.expanduser("~/.kube/config")
    try:
        if is_inside:
            kubernetes.config.load_incluster_config(configuration)
        else:
            kubernetes.config.load_kube_config(
                path, settings.context or None, configuration, persist_config=False, temp_file_path=folder
            )
    except Exception as error:  # the client lets the errors of YAML, base64 and missing keys through
        source = "this pod's service account" if is_inside else f"the kubeconfig {path}"
        cause = " ".join(str(error).split()).rstrip(".")
        raise CannotStart(f'can\'t use {source}: {cause}. See "kubeconfig" and "context".') from None
    return configuration
