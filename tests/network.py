"""Hosts of the test's own, each in a network namespace, on a network that leads nowhere. Needs root."""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack

CLONE_NEWNET = 0x40000000
SERVER = "10.77.0.1"
_libc = ctypes.CDLL(None, use_errno=True)


def tool(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


def ip(words, prefix=()):
    subprocess.run([*prefix, tool("ip"), *words.split()], check=True)


class PrivateNetwork(ExitStack):
    """Moves this thread, and so all that it starts, into a new namespace, where it has the address SERVER."""

    def __enter__(self):
        super().__enter__()
        outside = self.enter_context(open("/proc/thread-self/ns/net"))
        if _libc.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "a network namespace needs root")
        self.callback(_libc.setns, outside.fileno(), CLONE_NEWNET)
        ip("link set lo up")
        ip("link add lab type bridge")
        ip(f"address add {SERVER}/24 dev lab")
        ip("link set lab up")
        self.prefixes = {}
        return self

    def add_host(self, name):
        """Gives the words that run a command on it."""
        number = len(self.prefixes) + 2
        argv = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.callback(holder.kill)
        holder.stdout.readline()
        prefix = self.prefixes[name] = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        ip(f"link add to{number} type veth peer name eth0 netns {holder.pid}")
        ip(f"link set to{number} master lab up")
        for words in ("link set lo up", f"address add 10.77.0.{number}/24 dev eth0", "link set eth0 up"):
            ip(words, prefix)
        return prefix

    def cut(self, name):
        """Its packets vanish, in both directions, as when a cable is pulled."""
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; }}\n"
            for hook in ("input", "output")
        )
        self._nft(name, f"table inet cut {{\n{''.join(chains)}}}")

    def mend(self, name):
        self._nft(name, "flush ruleset")

    def _nft(self, name, rules):
        subprocess.run(
            [*self.prefixes[name], tool("nft"), "-f", "-"], input=rules + "\n", text=True, check=True
        )


def remote_worker(stack, network, name, *flags):
    """A worker on a host of its own, which can't see the server's data folder."""
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', stack.data]
    prefix = network.prefixes.get(name) or network.add_host(name)
    return stack.add_worker(name, "--url", f"http://{SERVER}:{stack.port}", *flags, prefix=[*prefix, *hide])
