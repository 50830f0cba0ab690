"""The system's `ssh`, so that the user's config, jump hosts, agent and control master all work."""

from workers.clusters.config import Ssh

_OPTIONS = (
    "BatchMode=yes",  # nobody is there to answer a prompt
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)


def command(ssh: Ssh) -> list[str]:
    # A login shell, because many sites put the scheduler on the PATH only in /etc/profile.
    options = [word for option in _OPTIONS for word in ("-o", option)]
    return ["ssh", "-T", "-x", *options, *destination(ssh), "bash -l -s"]


def destination(ssh: Ssh) -> list[str]:
    return [*(["-F", ssh.config] if ssh.config else []), "--", ssh.host]


def is_refusal(message: str) -> bool:
    """Whether the login was turned away, which sites count against the account."""
    signs = ("Permission denied", "Host key verification failed", "authentication failures")
    return any(sign in message for sign in signs)
