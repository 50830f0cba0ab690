"""Docker is a stand-in, which does as an engine does: it runs the command below an init, in namespaces of
its own, passes SIGTERM to that alone, and kills all that is left when it ends."""

import os
import subprocess

import pytest

from tests.containers.images import SOLVER, WRAPPER, last_checkpoint
from tests.kubernetes.control_plane import TOOLS
from tests.workers.conftest import new_rig
from workers.protocol.orders import Stop

pytestmark = pytest.mark.containers

DOCKER = f"""#!/bin/bash
case $1 in
image) printf 'sha256:%064d\\n' 7 ;;
run)
    while [[ $1 != sha256:* ]]; do shift; done
    # The keeper signals all that it can see, and can't see an engine's children.
    printf '%q ' env -C "$PWD" {TOOLS}/bwrap --dev-bind / / --bind "$0.cgroup" /sys/fs/cgroup \\
        --unshare-pid --proc /proc --as-pid-1 --info-fd 3 -- tini -- "${{@:2}}" > "$0.command"
    export -p > "$0.variables"
    trap 'kill -TERM $(tr -d " ," < "$0.info" | sed -n "s/.child-pid.://p")' TERM
    echo > "$0.start"
    (trap '' TERM; exec cat "$0.output") &
    until wait; do :; done
    exit "$(cat "$0.code")" ;;
esac
"""
ENGINE = """
while read -r < "$0.start"; do
    (. "$0.variables"; . "$0.command" 3> "$0.info"; echo $? > "$0.code") &> "$0.output"
done
"""


@pytest.fixture
def engine(tmp_path):
    docker = tmp_path / "docker"
    docker.write_text(DOCKER)
    docker.chmod(0o755)
    os.mkfifo(tmp_path / "docker.start")
    os.mkfifo(tmp_path / "docker.output")
    (tmp_path / "docker.cgroup").mkdir()
    (tmp_path / "docker.cgroup/memory.events").write_text("oom 0\noom_kill 0\n")
    with new_rig() as rig, subprocess.Popen(["bash", "-c", ENGINE, docker]) as process:
        try:
            rig.start_worker("--container-runtime", "docker", env={"PATH": f"{tmp_path}:{rig.env['PATH']}"})
            yield rig
        finally:
            process.kill()


def test_a_solver_has_its_grace_though_its_wrapper_dies(engine):
    work = {"shell": WRAPPER, "environment": {"image": "solver:1"}, "grace": 600}
    lease = engine.lease(work, {"solver": SOLVER.replace("/only-inside", "f"), "f": "state"})
    engine.wait_for_log(lease, "ready")
    engine.send(Stop(lease=lease.id, outcome="preempted"))
    assert engine.files(last_checkpoint(engine, lease)) == {"saved": b"state"}


def test_a_kill_is_for_memory_only_if_the_containers_cgroup_counts_it(engine, tmp_path):
    work = {"environment": {"image": "solver:1"}}
    count = f"echo oom_kill 1 > {tmp_path}/docker.cgroup/memory.events"
    engine.run_one(work | {"shell": f"{count}; kill -9 $$"}, outcome="out_of_memory")
    engine.run_one(work | {"shell": "kill -9 $$"}, outcome="failed")
