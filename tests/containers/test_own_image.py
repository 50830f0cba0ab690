"""simweb's Containerfile, built by simweb on a Debian base made from this machine's apt sources."""

import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.ports import free_port
from tests.stack import ROOT, until
from workers.protocol.orders import Stop

pytestmark = [pytest.mark.containers, pytest.mark.slow, pytest.mark.timeout(4500)]


def debian(store):
    """It trusts the certificates that this machine does, as a lab's mirror of packages may need."""
    root = store.folder / "debian"
    sources = [
        *Path("/etc/apt").glob("sources.list"),
        *Path("/etc/apt/sources.list.d").glob("debian.sources"),
    ]
    store.run("mmdebstrap", "--variant=apt", "--skip=chroot/mount", "bookworm", root, *sources)
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/trusted.pem")
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/trusted.pem\n")
    (root / "etc/apt/apt.conf.d/trusted").write_text('Acquire::https::CAInfo "/etc/trusted.pem";\n')
    store.add_base("localhost/debian:12", root)
    return "localhost/debian:12"


def test_simwebs_own_image_is_built_and_serves_the_demo(rig, store):
    listed = subprocess.check_output(["git", "ls-files", "-z", ":!tests", ":!docs"], cwd=ROOT)
    files = {path: (ROOT / path).read_bytes() for path in os.fsdecode(listed).split("\0") if path}
    recipe = files["Containerfile"].decode()
    files["Containerfile"] = re.sub(r"ARG BASE=.*", f"ARG BASE={debian(store)}", recipe)
    # Here already, as a file that is added later would be a new context, and so a second build.
    files["where.py"] = "import sys\ndef f(): return sys.prefix"
    environment = {"build": "Containerfile"}
    port = free_port()
    serve = f'exec simweb up --demo --port {port} --data "$TMPDIR/data"'
    lease = rig.lease({"shell": serve, "environment": environment}, files)

    until(lambda: "See what changed" in rig.text(lease) or rig.of(lease, "finished"), 3600, "the demo")
    assert not rig.of(lease, "finished"), rig.text(lease)[-5000:]
    link = re.search(r"See what changed.*?(http\S+)", rig.text(lease), re.S)[1]
    with httpx.Client(follow_redirects=True, timeout=120) as browser:
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(link).text)[1]
        page = browser.post(link, data={"csrfmiddlewaretoken": token})
    assert page.is_success and "solver.py" in page.text
    rig.send(Stop(lease=lease.id, outcome="cancelled"))
    rig.results(lease)

    work = {"call": "where.py:f", "environment": environment}
    result = rig.run_one(work, files, run=2)
    assert rig.summary(result) == {"result": "/opt/simweb"}
