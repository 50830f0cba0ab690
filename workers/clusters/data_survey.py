"""Fingerprints a `data` path on the cluster, from what `survey_data` in `scripts/data.sh` says of it."""

import base64
import logging
import os
from dataclasses import dataclass, field

from workers.clusters.login_node import Channel, call
from workers.units import data_fingerprints
from workers.units.data_fingerprints import END_BYTES, HASHED_DATA_BYTES, DataFile

log = logging.getLogger(__name__)

# Staging waits for a survey, and the login node is shared.
SURVEY_SECONDS = 300


@dataclass
class Survey:
    is_whole: bool = False
    sha256: str = ""
    ends: bytes = b""
    file: DataFile | None = None  # if the path is not a folder
    folders: dict[str, list[DataFile]] = field(default_factory=dict)  # by real path, its own first


def data_fingerprint(channel: Channel, path: str) -> str | None:
    """None if the cluster has no such path."""
    command = call("survey_data", path, HASHED_DATA_BYTES, END_BYTES, SURVEY_SECONDS)
    script = f"{call('.', f'{channel.login_node.info.scripts}/data.sh')} && {command}"
    survey = _read(b"".join(channel.stream(script)))
    if not survey.is_whole:
        log.warning("The data at %s could not be looked through, so no result will be reused for it.", path)
        return data_fingerprints.of_unknown()
    if survey.sha256:
        return data_fingerprints.of_content(survey.sha256)
    if survey.folders:
        own_path = next(iter(survey.folders))
        return data_fingerprints.of_folder(own_path, survey.folders.__getitem__)
    if survey.file:
        return data_fingerprints.of_unhashed_file(survey.file.size, survey.file.mtime_ns, survey.ends)
    return None


def _read(answer: bytes) -> Survey:
    survey = Survey()
    folder = ""
    linked_folders: dict[str, str] = {}
    fields = os.fsdecode(answer).split("\0")
    for kind, path, value in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        match kind:
            case "hash":
                survey.sha256 = value
            case "ends":
                survey.ends = base64.b64decode(value)
            case "folder":
                folder = path
                survey.folders[folder] = []
            case "link":
                linked_folders[path] = value
            case "stat":
                size, seconds = value.split()
                file = DataFile(
                    path=path.removeprefix(folder).lstrip("/"),
                    size=int(size),
                    mtime_ns=int(seconds.replace(".", "").replace(",", "")),  # nine decimals, in any locale
                    linked_folder=linked_folders.get(path, ""),
                )
                if folder:
                    survey.folders[folder].append(file)
                else:
                    survey.file = file
            case "end":
                survey.is_whole = True
    return survey
