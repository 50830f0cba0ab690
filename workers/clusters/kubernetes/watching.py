"""Follows one kind of object: a list, then a watch, which goes on after a break from where it was."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Protocol

from workers.clusters.kubernetes.api import Api, Refused, Unreachable
from workers.clusters.kubernetes.manifests import Object
from workers.protocol.backoff import Backoff

log = logging.getLogger(__name__)

FIRST_PAUSE = 0.2
LONGEST_PAUSE = 10
# Connections drop now and then. It is only worth reporting if the next try fails too.
FAILURES_TO_REPORT = 2


class Follower(Protocol):
    def listed(self, kind: str, items: list[Object]) -> None: ...

    def changed(self, kind: str, item: Object, is_deleted: bool) -> None: ...


class Watch:
    def __init__(
        self,
        api: Api,
        kind: str,
        selector: Mapping[str, str],
        follower: Follower,
        deliver: Callable[[Callable[[], None]], None],
    ) -> None:
        """`deliver` runs a call of the follower on the follower's own thread."""
        self._api = api
        self._kind = kind
        self._selector = selector
        self._follower = follower
        self._deliver = deliver
        self._version = ""  # empty until it has been listed
        self._failures = 0
        self._backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        self.trouble = ""

    def run(self) -> None:
        while True:
            self.follow()
            time.sleep(self._backoff.next_pause())

    def follow(self) -> None:
        """Until the watch ends or breaks."""
        try:
            if not self._version:
                self._list()
            self._watch()
        except Refused as error:
            if error.status == HTTPStatus.GONE:
                log.info("The watch of %s has missed too much, so they are listed again.", self._kind)
                self._version = ""
            else:
                self._failed(f"Kubernetes refuses the worker: {error}")
        except Unreachable as error:
            if "Too large resource version" in str(error):
                self._version = ""  # as after etcd was restored from a backup
            self._failed(f"Kubernetes is unreachable at {self._api.host}: {error}")
        except Exception as error:
            log.exception("Watching %s failed", self._kind)
            self._version = ""
            self._failed(f"the worker can't follow Kubernetes: {error!r}")

    def _list(self) -> None:
        listing = self._api.list(self._kind, self._selector)
        self._deliver(lambda: self._follower.listed(self._kind, listing.items))
        self._version = listing.version

    def _watch(self) -> None:
        changes = self._api.watch(self._kind, self._selector, self._version, began=self._succeeded)
        for change, item in changes:
            self._backoff.reset()
            self._version = item["metadata"]["resourceVersion"]
            if change != "BOOKMARK":
                self._deliver(partial(self._follower.changed, self._kind, item, change == "DELETED"))

    def _succeeded(self) -> None:
        self._failures = 0
        self.trouble = ""

    def _failed(self, trouble: str) -> None:
        self._failures += 1
        if self._failures >= FAILURES_TO_REPORT:
            self.trouble = trouble
