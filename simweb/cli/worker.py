"""`simweb worker`: lend this machine, or a cluster behind it, to a server."""

import argparse
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workers.launcher import Launcher, Services
    from workers.settings import Settings

# Celery and redis-py import these wherever they are installed, for features that a local worker never uses.
# Hiding them from its process saves several megabytes.
UNUSED_EXTRAS = ("cffi", "cryptography", "django", "greenlet", "msgpack", "opentelemetry")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The host token comes from SIMWEB_TOKEN or --token-file. Ctrl-C ends the running units, which the "
        "server then runs again. SIGTERM leaves them running, for the next worker to take up. "
        "A cluster's jobs run on in either case."
    )
    add = parser.add_argument
    add("--url", help="the server's address (default: SIMWEB_URL)")
    add("--token-file", metavar="FILE", help="a file that holds the host token")
    add("--name", help="the host's name (default: the one that its token was made for)")
    add("--data", metavar="DIR", help="the worker's own folder (default: under ~/.local/share/simweb-worker)")
    add("--config", metavar="FILE", help="a YAML file of these settings; flags override it")
    add("--cluster", metavar="FILE", help="offer the cluster that this file describes, not this machine")
    add("--check", action="store_true", help="test the set-up, say what to mend, and exit")

    add = parser.add_argument_group("what it offers (default: what it finds)").add_argument
    add("--cpus", metavar="N")
    add("--memory", metavar="SIZE")
    add("--gpu", dest="gpus", metavar="SIZE", action="append", help="a GPU with this much VRAM; repeatable")
    add("--max-units", metavar="N", help="the most units to run at once")
    add("--tag", dest="tags", metavar="TAG", action="append", help="a tag, beside those found; repeatable")
    add("--alias", dest="aliases", metavar="NAME", action="append", help="another name; repeatable")
    add(
        "--mount",
        dest="mounts",
        metavar="DIR",
        action="append",
        help="offer data only under here; repeatable",
    )

    add = parser.add_argument_group("how it runs units").add_argument
    add("--scratch", metavar="DIR", help="where units' folders go (default: in the data folder)")
    add("--run-as", metavar="USER", help="run units as this user; the worker must be root")
    add("--cgroup", metavar="DIR", help="a delegated cgroup to enforce memory with")
    add("--container-runtime", metavar="NAME", help="apptainer, singularity, podman, docker or none")
    add("--apptainer-userns", metavar="on|off", help="run Apptainer in a user namespace (default: off)")
    add("--cache-size", metavar="SIZE", help="for snapshots and inputs (default: 20GB)")
    add("--server-files", help=argparse.SUPPRESS)  # given by `simweb up`
    add("--min-free", metavar="SIZE", help="take no work with less disk space than this (default: 200MB)")
    add("--recording", metavar="on|off", help="record what this machine's units use (default: on)")
    add("--keep-failed", metavar="TIME", help="how long failed units' folders stay (default: 3d)")
    add("--keep-time", metavar="TIME", help="for unread outputs of `keep: host` (default: for ever)")
    add("--checkpoint-interval", metavar="TIME", help="the longest time between saves (default: 5m)")


def run(args: argparse.Namespace) -> int:
    from workers.settings import CannotStart, load_settings

    try:
        settings = load_settings(vars(args), os.environ)
        if args.check:
            return _check(settings)
        if not settings.url:
            raise CannotStart("give the server's address with --url, or set SIMWEB_URL")
        if not settings.token:
            raise CannotStart(
                "set SIMWEB_TOKEN, or give --token-file; "
                "`simweb admin token create NAME --host` on the server makes a host token"
            )
        return _work(settings)
    except CannotStart as error:
        print(f"simweb worker: {error}", file=sys.stderr)
        return 2


def _is_for_kubernetes(cluster_file: Path) -> bool:
    from workers.clusters.config import is_for_kubernetes

    return is_for_kubernetes(cluster_file)


def _check(settings: "Settings") -> int:
    if settings.cluster and _is_for_kubernetes(settings.cluster):
        from workers.clusters.kubernetes.check import check_kubernetes

        return check_kubernetes(settings.cluster)
    if settings.cluster:
        from workers.clusters.check import check

        return check(settings.cluster)
    from workers.local.check import check_host

    return check_host(settings)


def _launcher(services: "Services") -> "Launcher":
    if services.settings.cluster and _is_for_kubernetes(services.settings.cluster):
        from workers.clusters.kubernetes.launcher import KubernetesLauncher

        return KubernetesLauncher(services.settings.cluster, services)
    if services.settings.cluster:
        from workers.clusters.launcher import launcher_for

        return launcher_for(services.settings.cluster, services)
    from workers.local.launcher import LocalLauncher

    return LocalLauncher(services)


def _work(settings: "Settings") -> int:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("workers").setLevel(logging.INFO)
    # The worker says in its own words when Redis is away.
    for name in ("celery", "kombu"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    for name in () if settings.cluster else UNUSED_EXTRAS:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    from workers.worker import Worker

    shutdown = Worker(settings, _launcher).run()
    if shutdown.message:
        print(f"simweb worker: {shutdown.message}", file=sys.stderr, flush=True)
    # Celery's threads would hold up an ordinary exit, and the spool is safe at any instant.
    os._exit(shutdown.exit_code)


if __name__ == "__main__":
    _parser = argparse.ArgumentParser(prog="simweb worker", description=__doc__)
    configure(_parser)
    sys.exit(run(_parser.parse_args()))
