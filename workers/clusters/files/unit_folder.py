"""A unit's folder on the cluster, and its `unit.sh`, in which every value is quoted text and never code."""

import hashlib
import json
import math
import os
import posixpath
import re
import shlex
from collections.abc import Mapping

from workers.clusters.environments.provided import NOTHING, InImage, Provided
from workers.clusters.files.results import job_globs
from workers.clusters.login_node import LoginNode, call
from workers.protocol.files import EMPTY_TREE, is_inside
from workers.protocol.orders import Lease
from workers.units import working_trees
from workers.units.call_request import PYTHONS, call_request
from workers.units.variables import (
    PINNING_VARIABLES,
    THREAD_VARIABLES,
    UNPINNED,
    CannotRun,
    Layout,
    UnitView,
    after_setup,
    share_variables,
)

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def times_tree(lease: Lease, source: str) -> str:
    """The name under which the cluster keeps a source's times. They mean nothing without its paths."""
    return hashlib.sha256(f"{lease.sources[source]} {lease.times_of(source)}".encode()).hexdigest()


class UnitFiles:
    """Raises CannotRun."""

    def __init__(
        self, login_node: LoginNode, lease: Lease, folder: str = "", provided: Provided = NOTHING
    ) -> None:
        self.provided = provided
        self.login_node = login_node
        self.lease = lease
        self.order = lease.units[0]
        self.folder = folder or f"{login_node.info.root}/units/{lease.id}"
        self.start = posixpath.normpath(f"work/{lease.directory}")
        if not f"{self.start}/".startswith("work/"):
            raise CannotRun(f"The starting folder {lease.directory!r} is not in the snapshot.")
        self.view = UnitView(lease, self.order, self._layout())
        self.command = self._command()
        self._imports: dict[str, str] = {}
        if not provided.image:  # an image has packages of its own
            self._imports = working_trees.import_variables(lease, self.view.layout.sources)
        # A scheduler gives each job cores of its own. `job.sh` sees to the units that share an allocation.
        self._shares_cores = login_node.cluster.scheduler == "none"

    def variables(self) -> dict[str, str]:
        lease = self.lease
        chosen = self.view.env()
        cluster = {
            "SIMWEB_NODEFILE": f"{self.folder}/nodes",
            "SIMWEB_NODES": str(lease.grant.nodes),
            "SIMWEB_MPI": shlex.join(self.login_node.cluster.mpi),
            "SIMWEB_THREAD_VARIABLES": " ".join(name for name in THREAD_VARIABLES if name not in chosen),
        }
        for name in chosen:
            if not _VARIABLE.fullmatch(name):
                raise CannotRun(f"A batch job can't be given a variable named {name!r}.")
        given = share_variables(lease, gpus=False) | working_trees.version_variables(lease, self.folder)
        if self._shares_cores:
            given |= UNPINNED
        if self.provided.python:
            given["VIRTUAL_ENV"] = self.provided.python
        return given | self._imports | self.view.variables() | cluster | chosen

    @property
    def in_image(self) -> InImage | None:
        if not self.provided.image:
            return None
        image = posixpath.join(self.folder, self.provided.image)
        names = [name for name in self.variables() if _VARIABLE.fullmatch(name)]
        return InImage(self.login_node, self.lease, self.folder, f"{self.folder}/{self.start}", image, names)

    def setup(self) -> str:
        """The task's lines, which must not hide the import hook or a built environment."""
        lines = self.lease.work.environment.setup
        if lines:
            return f"{lines}\n{self._put_own_first()}"
        return lines

    def exports(self) -> str:
        unwanted = list(working_trees.FOREIGN_VARIABLES)
        if self._shares_cores:
            unwanted += PINNING_VARIABLES
        assignments = [f"{name}={value}" for name, value in self.variables().items()]
        return "; ".join([call("unset", *unwanted), call("export", *assignments), self._put_own_first()])

    def lay_out(self, trees: Mapping[str, str]) -> str:
        """Commands that fill the folder. `trees` is by the place that each is copied to."""
        root = self.login_node.info.root
        folder = self.folder
        steps = [
            call("copy_tree", f"{root}/trees/{tree}", f"{folder}/{place}")
            for place, tree in trees.items()
            if tree != EMPTY_TREE
        ]
        for name, copy in self.view.layout.sources.items():
            if self.lease.times_of(name):
                steps.append(call("set_times", f"{root}/trees/{times_tree(self.lease, name)}", copy))
        if self.start != "work":
            start = shlex.quote(f"{folder}/{self.start}")
            steps.append(f"{{ [[ -d {start} ]] || mkdir -p {start}; }}")
        return " &&\n    ".join(steps) or ":"

    def script(self, trees: Mapping[str, str]) -> bytes:
        """Its times are milliseconds."""
        grant = self.lease.grant
        work = self.lease.work
        lay_out = self.lay_out(trees)
        if work.templates:
            filled = f"{self.folder}/templates"
            lay_out += " && " + call("cp", "-RT", "--remove-destination", filled, f"{self.folder}/work")
        command = self.command
        if in_image := self.in_image:
            # The auditor would only record Apptainer itself.
            command = ["env", "-u", "LD_AUDIT", *in_image.command(command)]
        text = f"""\
unit_cpus={math.ceil(grant.cpus)}
unit_nodes={grant.nodes}
unit_time={math.ceil((grant.time or 0) * 1000)}
unit_idle={math.ceil((grant.idle_time or 0) * 1000)}
unit_grace={math.ceil(work.grace * 1000)}
unit_start={shlex.quote(self.start)}
unit_outputs=({shlex.join(work.outputs)})
unit_results=({shlex.join(job_globs(self.lease))})
lay_out() {{
    {lay_out}
}}
run() {{
    {self.exports()}
    {call("launch", *after_setup(self.setup(), command))}
}}
"""
        if "\0" in text:
            raise CannotRun("A value holds a NUL character, which no program can be given.")
        return os.fsencode(text)

    def _put_own_first(self) -> str:
        imports = [f"{self.login_node.info.scripts}/{working_trees.IMPORT_HOOK_FOLDER}"]
        imports += [posixpath.normpath(f"{self.folder}/{path}") for path in self.provided.imports]
        lines = [working_trees.put_first("PYTHONPATH", ":".join(imports))]
        if self.provided.image:
            lines = [":"]
        if self.provided.python:
            lines.append(working_trees.put_first("PATH", f"{self.provided.python}/bin"))
        return "; ".join(lines)

    def _layout(self) -> Layout:
        folder = self.folder
        lease = self.lease
        for name in (*lease.sources, *lease.inputs, *self.order.inputs):
            if "/" in name or not is_inside(name):
                raise CannotRun(f"{name!r} can't be the name of a folder.")
        sources = {name: f"{folder}/sources/{name}" for name in lease.sources}
        sources |= dict.fromkeys(list(sources)[:1], f"{folder}/work")
        inputs = {name: f"{folder}/inputs/{name}" for name in (*lease.inputs, *self.order.inputs)}
        out = f"{folder}/out"
        checkpoint = f"{folder}/checkpoint"
        return Layout(
            out, checkpoint, f"{folder}/progress.jsonl", f"{folder}/provenance.json", sources, inputs
        )

    def _command(self) -> list[str]:
        work = self.lease.work
        environment = work.environment
        if work.type or environment.conda:
            raise CannotRun("A cluster runs no plugins or conda environments; use `environment.setup`.")
        if work.call:
            harness = f"{self.login_node.info.scripts}/simweb_harness.py"
            return [PYTHONS[0], harness, "--request", json.dumps(call_request(self.view))]
        command = self.view.command()
        if not command or not command[0]:
            raise CannotRun("Its command is empty.")
        return command
