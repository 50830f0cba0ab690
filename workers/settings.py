"""A worker's settings, from its flags and its `--config` file."""

import difflib
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from workers.protocol.quantities import parse_size, parse_time

CONTAINER_RUNTIMES = ("apptainer", "singularity", "podman", "docker")


class CannotStart(Exception):
    """The worker can't run as it is set up. The message says what to change."""


@dataclass(frozen=True)
class Settings:
    data: Path
    url: str = ""
    token: str = field(default="", repr=False)
    name: str = ""
    cluster: Path | None = None
    cpus: float | None = None
    memory: int | None = None
    gpus: tuple[int, ...] | None = None  # each one's VRAM, in place of the probe's
    max_units: int | None = None
    tags: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ("/",)
    scratch: Path | None = None
    run_as: str = ""
    cgroup: Path | None = None
    container_runtime: str = ""
    server_files: Path | None = None  # the store of the server that started this worker
    apptainer_userns: bool = False
    cache_size: int = 20 * 1000**3
    min_free: int = 200 * 1000**2
    keep_failed: float = 3 * 86400
    keep_time: float | None = None
    checkpoint_interval: float = 300
    recording: bool = True


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f'"{text}" is not a number') from None


def _whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f'"{text}" is not a whole number') from None


def _positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def read(text: str) -> float:
        value = parse(text)
        if not 0 < value < float("inf"):
            raise ValueError(f'"{text}" must be above zero')
        return value

    return read


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f'"{text}" is not a server\'s address, such as https://simweb.example.org')
    return text.rstrip("/")


def _runtime(text: str) -> str:
    if text not in (*CONTAINER_RUNTIMES, "none"):
        raise ValueError(f'"{text}" is not one of {", ".join(CONTAINER_RUNTIMES)} or none')
    return text


def _on_or_off(text: str) -> bool:
    if text not in ("on", "off"):
        raise ValueError(f'"{text}" is neither on nor off')
    return text == "on"


_READERS: dict[str, Callable[[str], Any]] = {
    "url": _url,
    "token_file": _path,
    "name": str,
    "data": _path,
    "cluster": _path,
    "cpus": _positive(_number),
    "memory": _positive(parse_size),
    "gpus": _positive(parse_size),
    "max_units": _positive(_whole_number),
    "tags": str,
    "aliases": str,
    "mounts": lambda text: os.path.abspath(os.path.expanduser(text)),
    "scratch": _path,
    "run_as": str,
    "cgroup": _path,
    "container_runtime": _runtime,
    "server_files": _path,
    "apptainer_userns": _on_or_off,
    "cache_size": parse_size,
    "min_free": parse_size,
    "keep_failed": parse_time,
    "keep_time": _positive(parse_time),
    "checkpoint_interval": _positive(parse_time),
    "recording": _on_or_off,
}
# The keys that take a list, and the flag that gives one item of each.
_LIST_FLAGS = {"gpus": "gpu", "tags": "tag", "aliases": "alias", "mounts": "mount"}


def load_settings(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Settings:
    """A flag beats the file, which beats `SIMWEB_URL` and `SIMWEB_TOKEN`."""
    values = _read_file(flags["config"]) if flags.get("config") else {}
    for key in _READERS:
        if flags.get(key) is not None:
            values[key] = _read(key, flags[key], "--" + _LIST_FLAGS.get(key, key).replace("_", "-"))
    if "url" not in values and environ.get("SIMWEB_URL"):
        values["url"] = _read("url", environ["SIMWEB_URL"], "SIMWEB_URL")
    token_file = values.pop("token_file", None)
    token = (_read_text(token_file) if token_file else environ.get("SIMWEB_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise CannotStart(f"{token_file or 'SIMWEB_TOKEN'} must hold the host token alone, on one line")
    values.setdefault("data", _default_folder(values, environ))
    return Settings(token=token, **values)


def _default_folder(values: Mapping[str, Any], environ: Mapping[str, str]) -> Path:
    # Named for the machine, since a lab's machines often share their home folders.
    label = values.get("name") or (values["cluster"].stem if "cluster" in values else "")
    name = "-".join(filter(None, (socket.gethostname(), label.replace("/", "-"))))
    return _path(environ.get("XDG_DATA_HOME") or "~/.local/share") / "simweb-worker" / name


def _read(key: str, value: object, place: str) -> object:
    """`place` names where the value was given, for a message."""
    if key not in _LIST_FLAGS:
        return _read_item(key, value, place, wanted="one value")
    items = value if isinstance(value, list) else [value]
    return tuple(_read_item(key, item, place, wanted="a list of values") for item in items)


def _read_item(key: str, item: object, place: str, wanted: str) -> object:
    if not isinstance(item, str):
        raise CannotStart(f"{place}: give {wanted}")
    try:
        return _READERS[key](item)
    except ValueError as error:
        raise CannotStart(f"{place}: {error}") from None


def _read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise CannotStart(f"can't read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None


def _read_file(path: str) -> dict[str, Any]:
    import yaml

    try:
        document = yaml.load(_read_text(path), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise CannotStart(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document, dict):
        raise CannotStart(f'{path} must hold lines such as "cpus: 8"')
    for key in document:
        if key not in _READERS:
            nearest = difflib.get_close_matches(str(key), _READERS, n=1)
            hint = f'did you mean "{nearest[0]}"?' if nearest else f"the keys are {', '.join(_READERS)}"
            raise CannotStart(f'{path}: unknown key "{key}"; {hint}')
    return {key: _read(key, value, f"{path}: {key}") for key, value in document.items()}
