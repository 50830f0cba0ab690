"""Starts a keeper's children, each in a session of its own."""

from __future__ import annotations

import _signal as signal
import os

from workers.local.keeper.messages import Job

# Ignored by Python, or by whoever started the worker, and a unit must not inherit that.
_RESET = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)


def spawn(job: Job, argv: list[str], output: int, cgroup: str, channel: int | None = None) -> int:
    """Start `argv` writing to `output`, with `channel` as its standard input if there is one."""
    os.chdir(job.cwd)
    os.putenv("PATH", job.env.get("PATH", os.defpath))
    if job.user or cgroup:
        return _fork(job, argv, output, cgroup, channel)
    actions = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
    if channel is not None:
        actions.append((os.POSIX_SPAWN_DUP2, channel, 0))
    try:
        return os.posix_spawnp(argv[0], argv, job.env, file_actions=actions, setsid=True, setsigdef=_RESET)
    except NotImplementedError:  # `setsid`, in a Python built for an old C library, as conda-forge's is
        return _fork(job, argv, output, cgroup, channel)


def _fork(job: Job, argv: list[str], output: int, cgroup: str, channel: int | None) -> int:
    """Slower than `posix_spawn`, which can neither change user nor join a cgroup."""
    os.get_exec_path(job.env)  # does the import that `execvpe` needs, which another user may not read
    # The child writes its errno here if it fails. A successful exec closes the pipe with nothing in it.
    failure, report = os.pipe()
    if pid := os.fork():
        os.close(report)
        number = os.read(failure, 16)
        os.close(failure)
        if number:
            os.waitpid(pid, 0)
            raise OSError(int(number), os.strerror(int(number)))
        return pid
    try:
        os.setsid()
        for number in _RESET:
            signal.signal(number, signal.SIG_DFL)
        if cgroup:
            with open(cgroup + "/cgroup.procs", "w") as members:
                members.write(str(os.getpid()))
        if job.user:
            uid, gid, groups = job.user
            os.fchown(output, uid, gid)  # or it couldn't open /dev/stderr
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
            os.chdir(job.cwd)  # again, since a link may have led root where this user can't go
        if channel is not None:
            os.dup2(channel, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.execvpe(argv[0], argv, job.env)
    except BaseException as error:
        os.write(report, b"%d" % (getattr(error, "errno", None) or 22))
    finally:
        os._exit(127)
