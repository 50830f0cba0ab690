"""Where a replay can differ from what ran on the host."""

from typing import NamedTuple

from runs.core.wording import counted
from simweb.client.records import Document
from workers.protocol.orders import Lease


class Gap(NamedTuple):
    kind: str
    message: str
    needs: str = ""  # a path, absolute or from the folder, without which the script refuses to start
    variable: str = ""  # likewise


def gaps_of(order: Lease, inputs: dict[str, list[Document]], attempt: Document | None) -> list[Gap]:
    gaps = [*_absent_files(order, inputs), *_software(order)]
    for name in order.work.secrets:
        message = f"Its secret {name} is never written here. Set that variable before you run it."
        gaps.append(Gap("secret", message, variable=name))
    if order.grant.gpus:
        gaps.append(
            Gap("gpus", f"It takes {counted(len(order.grant.gpus), 'GPU')}; here it sees all of yours.")
        )
    if attempt:
        gaps += _circumstances(attempt)
    return gaps


def _absent_files(order: Lease, inputs: dict[str, list[Document]]) -> list[Gap]:
    gaps = []
    for name, path in order.work.data.items():
        gaps.append(Gap("data", f'The data "{name}" is never copied: {path} must be on this machine.', path))
    for name, entries in inputs.items():
        if kept := [entry for entry in entries if "kept_on" in entry]:
            message = (
                f'The input "{name}" lacks {counted(len(kept), "file")} that `keep: host` left on '
                f"{kept[0]['kept_on']}, such as {kept[0]['path']}. Copy what it lacks into inputs/{name}."
            )
            gaps.append(Gap("input", message, f"inputs/{name}/{kept[0]['path']}"))
    return gaps


def _software(order: Lease) -> list[Gap]:
    work = order.work
    environment = work.environment
    gaps = []
    if environment.has_image:
        message = (
            f"It ran in the image {environment.image_name}, which is not fetched. "
            "To use it, put your runtime first, as in: ./run.sh apptainer exec IMAGE"
        )
        gaps.append(Gap("image", message))
    if environment.python:
        message = f"Its Python environment is not built. Activate one that is made from {environment.python}."
        gaps.append(Gap("python", message))
    if environment.conda:
        message = f"Its conda environment is not built. Activate one that is made from {environment.conda}."
        gaps.append(Gap("conda", message))
    if environment.setup:
        gaps.append(Gap("setup", "Its `setup` lines are run, so what they load must be on this machine."))
    if work.type:
        message = f'The python3 on your PATH needs simweb, and the plugin with the task type "{work.type}".'
        gaps.append(Gap("plugin", message))
    return gaps


def _circumstances(attempt: Document) -> list[Gap]:
    gaps = []
    outcome = attempt["outcome"]
    if attempt["cached_from"]:
        message = f"Its result was taken from run {attempt['cached_from']}, whose code may differ from this."
        gaps.append(Gap("reused", message))
    if attempt["on_cluster"]:
        message = (
            f"It ran on {attempt['host']}. The cluster's setup, SIMWEB_MPI and SIMWEB_NODEFILE are absent."
        )
        gaps.append(Gap("cluster", message))
    if outcome not in (None, "succeeded", "failed"):
        gaps.append(
            Gap("limits", f"It ended as {outcome}. Here nothing stops it, or limits its time or memory.")
        )
    if outcome == "failed" and not attempt["exit_code"]:
        gaps.append(Gap("ending", f"Its command's exit code is not what failed it: {attempt['message']}"))
    return gaps
