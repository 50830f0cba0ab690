"""The stand-in kubelet's containers: bubblewrap, with new user, mount, process and network namespaces.

An image is a choice of this machine's folders, mounted read-only. A container sees those and its pod's
volumes, and nothing else. Its user is mapped to root outside, with no capabilities. No cgroup is used.
"""

import asyncio
import glob
import hashlib
import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import psutil

from tests.kubernetes.control_plane import TOOLS

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
SETTINGS = ("alternatives", "ld.so.cache", "os-release", "hosts", "openmpi", "python3*")


@dataclass(frozen=True)
class Image:
    folders: tuple[str, ...] = (*SYSTEM, *(path for name in SETTINGS for path in glob.glob(f"/etc/{name}")))
    without: tuple[str, ...] = ()  # globs of programs
    path: str = SYSTEM_PATH
    version: int = 1

    @property
    def digest(self):
        return f"sha256:{hashlib.sha256(repr(self).encode()).hexdigest()}"


PLAIN = "bed.invalid/plain:1"
PYTHON = "bed.invalid/python:1"
IMAGES = {
    PLAIN: Image(without=("/usr/bin/python*", "/usr/local/bin/python*")),
    # The tests' own Python and its packages. simweb is not among them, as it is installed by a link.
    PYTHON: Image(
        (*Image.folders, sys.base_prefix, sys.prefix), path=f"{os.path.dirname(sys.executable)}:{SYSTEM_PATH}"
    ),
    "bed.invalid/no-tar:1": Image(without=("/usr/bin/tar",)),
    "bed.invalid/scratch:1": Image(folders=()),
}


def expand(word):
    """As a kubelet does in a command. simweb names no variable there, so there is none to fill in."""
    return re.sub(r"\$\$", "$", word)


class Container:
    def __init__(self, pod, image, folder, volumes):
        """`volumes` has the folder of each, by name."""
        self._pod = pod
        self._spec = pod["spec"]["containers"][0]
        self._image = image
        self._folder = folder
        self._volumes = volumes
        self.log = folder / "log"
        self.env = {"PATH": image.path, "HOME": "/", "HOSTNAME": pod["metadata"]["name"]}
        self.env |= {each["name"]: each["value"] for each in self._spec.get("env", [])}

    async def start(self):
        self.count_oom_kills(0)
        reading, writing = os.pipe()
        argv = [TOOLS / "bwrap", "--info-fd", str(writing), *self._isolation(), *self._mounts()]
        with self.log.open("wb") as log:
            self.process = await asyncio.create_subprocess_exec(
                *argv,
                "--",
                *map(expand, self._spec["command"]),
                env=self.env,
                stdin=DEVNULL,
                stdout=log,
                stderr=STDOUT,
                pass_fds=[writing],
            )
        os.close(writing)
        with open(reading) as info:
            self.pid = json.loads(await asyncio.to_thread(info.read))["child-pid"]
        while self.process.returncode is None and not self._has_begun():
            await asyncio.sleep(0.01)

    async def exec(self, command):
        enter = [shutil.which("nsenter"), f"--target={self.pid}", "--preserve-credentials", "--root", "--wd"]
        enter += ["--user", "--mount", "--pid", "--net", "--ipc", "--uts"]
        return await asyncio.create_subprocess_exec(
            *enter, "--", *command, env=self.env, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )

    def send(self, number):
        """To its first process, whose death is the death of all."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def memory(self):
        """Each process's bytes, by its id."""
        found = {}
        with suppress(OSError):
            own = os.readlink(f"/proc/{self.pid}/ns/pid")
            for pid in psutil.pids():
                with suppress(OSError, psutil.Error):
                    if os.readlink(f"/proc/{pid}/ns/pid") == own:
                        usage = psutil.Process(pid).memory_info()
                        found[pid] = usage.rss - usage.shared
        return found

    def count_oom_kills(self, count):
        self.oom_kills = count
        (self._folder / "cgroup").mkdir(exist_ok=True)
        (self._folder / "cgroup/memory.events").write_text(
            f"oom {count}\noom_kill {count}\noom_group_kill 0\n"
        )

    def kill_one_for_memory(self, pid):
        self.count_oom_kills(self.oom_kills + 1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    def _has_begun(self):
        """A first process ignores a signal that it doesn't catch yet, and would then wait out its grace."""
        with suppress(OSError):
            caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{self.pid}/status").read_text())[1]
            return bool(int(caught, 16) >> (signal.SIGTERM - 1) & 1)
        return False

    def _isolation(self):
        user = str(self._pod["spec"]["securityContext"]["runAsUser"])
        (self._folder / "passwd").write_text(f"unit:x:{user}:{user}::/:/bin/sh\n")
        return [
            *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
            *("--uid", user, "--gid", user, "--cap-drop", "ALL", "--hostname", "localhost"),
            *("--as-pid-1", "--die-with-parent", "--new-session", "--chdir", "/"),
        ]

    def _mounts(self):
        mounts = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in self._image.folders:
            if os.path.islink(path) and path in SYSTEM:
                mounts += ["--symlink", os.readlink(path), path]
            else:
                mounts += ["--ro-bind-try", path, path]
        (self._folder / "nothing").touch()
        for pattern in self._image.without:
            for path in glob.glob(pattern):
                if not os.path.islink(path):
                    mounts += ["--ro-bind", self._folder / "nothing", path]
        mounts += ["--ro-bind", self._folder / "passwd", "/etc/passwd"]
        mounts += ["--ro-bind", self._folder / "cgroup", "/sys/fs/cgroup"]
        for mount in self._spec["volumeMounts"]:
            how = "--ro-bind" if mount.get("readOnly") else "--bind"
            mounts += [how, self._volumes[mount["name"]], mount["mountPath"]]
        return mounts
