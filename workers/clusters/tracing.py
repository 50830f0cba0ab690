"""Says what a cluster's units ran, from the traces that their jobs left, and checks results before reuse."""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

from workers.clusters.files.unit_folder import UnitFiles
from workers.clusters.host_files import ClusterFiles
from workers.clusters.login_node import Channel, call
from workers.protocol.orders import Lease
from workers.units.probing import Facts
from workers.units.recording.host_files import UNIT
from workers.units.recording.recorder import IN_IMAGE, Place, Recorder, Recording
from workers.units.recording.trace import Footprint, Process, places_on_path

ON_NODES = "files on the compute nodes' own disks, for which the login node's stood in"
# Only this much of a trace is fetched. It has room for some 10,000 processes.
TRACE_BYTES = 16 * 1024**2


class Ran(NamedTuple):
    lease: Lease
    facts: Facts  # as known before it ran


class Tracing:
    """For one thread."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._files = ClusterFiles(channel)
        self._recorder = Recorder(self._files)

    def look_afresh(self) -> None:
        self._files.look_afresh()

    def reusable_result(self, lease: Lease, facts: Facts) -> str:
        """The first of the offered results whose dependencies still hold, if any."""
        for result in lease.units[0].results:
            if self._recorder.holds(lease.dependencies[result], facts, self._place(lease)):
                return result
        return ""

    def record(self, units: Sequence[Ran]) -> dict[str, Recording]:
        """By lease. Units that ran the same share the work."""
        self.look_afresh()
        script = "\n".join(call("send_trace", lease.id, TRACE_BYTES + 1) for lease, _ in units)
        traces = {lease: base64.b64decode(data) for _, lease, data in self._channel.ask(script)}
        starts = self._files.stamps([self._start_file(lease) for lease, _ in units])
        made: dict[tuple[int, str], tuple[Footprint, Recording]] = {}  # the last of each task
        recordings = {}
        for lease, facts in units:
            if lease.work.environment.has_image:
                recordings[lease.id] = Recording(unseen=[IN_IMAGE])
                continue
            trace = traces.get(lease.id, b"")
            footprint = self._footprint(lease, facts, trace)
            last_footprint, recording = made.get((lease.run, lease.task), (None, Recording()))
            if footprint != last_footprint:
                recording = self._recorder.record(footprint, self._place(lease))
                if self._channel.login_node.cluster.scheduler != "none":
                    recording.unseen.append(ON_NODES)
                made[lease.run, lease.task] = (footprint, recording)
            # By the file system's own clock, which the worker's may not match.
            start = starts.get(self._start_file(lease))
            recordings[lease.id] = recording.since(start.changed_at if start else -math.inf)
        return recordings

    def _footprint(self, lease: Lease, facts: Facts, trace: bytes) -> Footprint:
        folder = self._place(lease).folder
        footprint = Footprint(is_whole=len(trace) <= TRACE_BYTES)
        footprint.add_trace(trace, folder)
        if not footprint.was_traced and "executable" in facts:
            # The command stands in for what the auditor would have written.
            files = UnitFiles(self._channel.login_node, lease)
            [program] = places_on_path(facts["executable"]["path"], f"{UNIT}/work", "")
            arguments = [word.replace(folder, UNIT) for word in files.command]
            variables = facts.get("variables", {})
            start = f"{UNIT}/{files.start}"
            footprint.add_process(Process(program, start, arguments, variables, tells_libraries=False))
        return footprint

    def _place(self, lease: Lease) -> Place:
        return Place(lease.run, f"{self._channel.login_node.info.root}/units/{lease.id}", lease.cached)

    def _start_file(self, lease: Lease) -> str:
        return f"{self._place(lease).folder}/started"
