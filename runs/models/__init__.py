from runs.models.basis import Basis
from runs.models.bisection import Bisection, Trial
from runs.models.event import Event
from runs.models.host import Host
from runs.models.identity import Identity, SignInLink, Token
from runs.models.lease import Attempt, Lease, Platform
from runs.models.notification import Delivery, WebhookAddress
from runs.models.policy import Fleet, LicencePool, Profile, Project
from runs.models.readings import Readings
from runs.models.run import Run, RunValue, Snapshot
from runs.models.secret import Secret
from runs.models.task import History, Task, TaskChange, Unit

__all__ = [
    "Attempt",
    "Basis",
    "Bisection",
    "Delivery",
    "Event",
    "Fleet",
    "History",
    "Host",
    "Identity",
    "Lease",
    "LicencePool",
    "Platform",
    "Profile",
    "Project",
    "Readings",
    "Run",
    "RunValue",
    "Secret",
    "SignInLink",
    "Snapshot",
    "Task",
    "TaskChange",
    "Token",
    "Trial",
    "Unit",
    "WebhookAddress",
]
