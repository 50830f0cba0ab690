"""Where the server listens, and how to reach it there."""

import errno
import ipaddress
import secrets
import socket

from simweb.client.errors import Invalid

# Below the ports that the kernel gives to outgoing connections, which could take one during a restart.
_STEADY_PORTS = range(20000, 32768)
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def resolve(bind: str) -> str:
    try:
        found = socket.getaddrinfo(bind.strip("[]"), None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise Invalid(f'--bind "{bind}" is not an address; try 127.0.0.1, or 0.0.0.0 for all.') from None
    return str(min(found, key=lambda entry: entry[0])[4][0])


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def local_name(address: str) -> str:
    """What a program on this machine connects to, as a URL spells it."""
    host = _WILDCARDS.get(address, address)
    return f"[{host}]" if ":" in host else host


def is_free(address: str, port: int) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((address, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            raise Invalid(f"Can't listen on {address}, port {port}: {error.strerror}.") from None
    return True


def free_port(address: str = "127.0.0.1") -> int:
    while not is_free(address, port := secrets.choice(_STEADY_PORTS)):
        pass
    return port
