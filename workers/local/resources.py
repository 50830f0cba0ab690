"""The parts of the local launcher that all attempts on this host share."""

from collections.abc import Callable
from dataclasses import dataclass

from workers.launcher import Services
from workers.local.environments.commands import Commands
from workers.local.facts import Describer
from workers.local.machine.cgroups import Delegated
from workers.local.machine.run_as import Account
from workers.local.tracing import Tracing
from workers.local.workspace.scratch import Scratch


@dataclass(frozen=True)
class HostResources:
    services: Services
    scratch: Scratch
    commands: Commands
    describer: Describer
    tracing: Tracing
    account: Account | None
    cgroup: Delegated | None
    make_room: Callable[[], None]  # removes all that is only kept in case it is wanted
