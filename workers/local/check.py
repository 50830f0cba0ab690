"""`simweb worker --check`: what this machine would offer, and whether the server takes its token."""

import os

from workers.link.http import Refused, ServerApi, Unreachable
from workers.local.machine import cgroups
from workers.local.machine.probe import Probe
from workers.local.machine.run_as import find_account
from workers.plugins.discovery import discover
from workers.protocol.quantities import format_size
from workers.settings import Settings
from workers.units.containers.builders import find_builder
from workers.units.python_recipes import find_uv
from workers.units.variables import without_secrets


def check_host(settings: Settings) -> int:
    """Changes nothing, so it is safe beside a running worker. Gives the exit code."""
    environ = without_secrets(os.environ)
    account = find_account(settings.run_as)
    offer = Probe(settings, environ).capabilities([], set())
    gpus = [f"{gpu.id}: {gpu.model} {format_size(gpu.vram)}".replace("  ", " ") for gpu in offer.gpus]
    cgroup = settings.cgroup or cgroups.find_delegated()
    lines = {
        "CPUs": f"{offer.cpus:g} ({offer.cpu_model}, {offer.arch})",
        "Memory": f"{format_size(offer.memory)}, enforced by {'a cgroup' if cgroup else 'watching'}",
        "GPUs": ", ".join(gpus),
        "Tags": ", ".join(offer.tags),
        "Task types": ", ".join(discover(environ)),
        "Containers": offer.container_runtime,
        "Image builder": find_builder(environ) if offer.container_runtime else "",
        "uv": find_uv(),
        "Units run as": account.name if account else "the worker's user",
        "Data folder": str(settings.data),
    }
    code, lines["Server"] = _check_server(settings)
    for label, value in lines.items():
        print(f"{label:<14}{value or 'none'}")
    for folder in filter(None, (settings.data, settings.scratch)):
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            print(f"Can't make or write to {folder}; choose another folder.")
            code = code or 2
    return code


def _check_server(settings: Settings) -> tuple[int, str]:
    if not settings.url or not settings.token:
        return 2, "not tried; it needs --url, and a host token in SIMWEB_TOKEN or --token-file"
    try:
        ServerApi(settings.url, settings.token).missing([])
    except Unreachable as error:
        return 3, f"can't reach {settings.url}: {error}"
    except Refused as error:
        return 2, f"{settings.url} refuses this token as a host's: {error}"
    return 0, f"{settings.url} accepts the token"
