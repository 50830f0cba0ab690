"""Real programs give in a unit what they give by hand, and a change to one shows and misses the cache."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.client.repositories import repository
from tests.programs import MAIN, build_library, install_package, make_venv

MELT = """
lattice fcc 0.8442
region box block 0 3 0 3 0 3
create_box 1 box
create_atoms 1 box
mass 1 1
velocity all create 3 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1 1
fix 1 all nve
run 20
print "energy $(etotal)"
"""


class Ran(NamedTuple):
    id: int
    log: str
    reused_from: list[int]


class Project:
    """A working tree with one cached task."""

    def __init__(self, stack, folder, files, script, **keys):
        self.stack = stack
        self.script = script
        workflow = json.dumps({"tasks": [{"id": "t", "cache": True, "shell": script, **keys}]})
        texts = files | {"w.yaml": workflow}
        folder.mkdir()
        self.folder = repository(folder, {path: text.encode() for path, text in texts.items()})

    def submit(self):
        done = self.stack.cli("submit", self.folder / "w.yaml", "--wait", "--json", check=True)
        run = json.loads(done.stdout)
        log = self.stack.http.get(f"runs/{run['id']}/tasks/t/units/0/log/").text
        return Ran(run["id"], log, [reuse["run"] for reuse in run["tasks"][0]["reused_from"]])

    def by_hand(self, setup=""):
        command = ["bash", "-c", f"{setup}\n{self.script}"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True).stdout

    def verdict(self, baseline, other):
        return json.loads(self.stack.cli("compare", baseline.id, other.id, "--json", check=True).stdout)[
            "verdict"
        ]


def test_a_c_project_follows_its_source_and_its_shared_library(stack, tmp_path):
    build_library(tmp_path, 1)
    makefile = f"solver: m.c\n\tcc m.c -o solver -L{tmp_path} -lk -Wl,-rpath,{tmp_path}\n"
    files = {"m.c": MAIN, "Makefile": makefile, ".gitignore": "solver\n"}
    project = Project(stack, tmp_path / "tree", files, "make -s && ./solver")
    first = project.submit()
    assert first.log == project.by_hand() == "1\n"

    again = project.submit()
    assert again.reused_from == [first.id]
    verdict = project.verdict(first, again)
    assert "the same code, parameters and environment" in verdict
    assert f"reused 1 unit from run {first.id}" in verdict
    assert f"reused from run {first.id}" in stack.cli("status", again.id, check=True).stdout
    assert f"reused from run {first.id}" in stack.cli("units", again.id, "t", check=True).stdout
    stack.cli("export", again.id, tmp_path / "crate.zip", check=True)
    with zipfile.ZipFile(tmp_path / "crate.zip") as crate:
        assert f"reused from run {first.id}" in crate.read("README.md").decode()
        assert "libk.so" in crate.read("provenance.json").decode()

    build_library(tmp_path, 2)
    rebuilt = project.submit()
    assert rebuilt.log == project.by_hand() == "2\n"
    assert "libk.so differs" in project.verdict(first, rebuilt)

    (project.folder / "m.c").write_text(MAIN.replace("k())", "k() + 10)"))
    edited = project.submit()
    assert edited.log == project.by_hand() == "12\n"
    assert "in 1 file (m.c, +1 −1)." in project.verdict(rebuilt, edited)


def test_a_python_project_follows_a_package_that_is_installed_from_elsewhere(stack, tmp_path):
    venv = make_venv(tmp_path / "venv")
    module = install_package(venv, tmp_path / "lib", "editable")
    setup = f"source {venv}/bin/activate"
    files = {"go.py": "import model; print(model.K)"}
    project = Project(stack, tmp_path / "tree", files, "python3 go.py", environment={"setup": setup})
    first = project.submit()
    assert first.log == project.by_hand(setup) == "1\n"
    assert project.submit().reused_from == [first.id]

    module.write_text("K = 222\n")
    edited = project.submit()
    assert edited.log == project.by_hand(setup) == "222\n"
    assert "model differs" in project.verdict(first, edited)


@pytest.mark.skipif(not shutil.which("lmp"), reason="LAMMPS is not installed")
def test_lammps_follows_the_library_behind_its_stub(stack, tmp_path):
    linked = subprocess.run(["ldd", shutil.which("lmp")], capture_output=True, text=True).stdout
    installed = Path(next(word for word in linked.split() if "/liblammps.so" in word))
    private = Path(shutil.copy(installed, tmp_path))
    script = f"LD_LIBRARY_PATH={tmp_path} lmp -log none -in in.melt | grep ^energy"
    project = Project(stack, tmp_path / "tree", {"in.melt": MELT}, script)
    first = project.submit()
    assert first.log == project.by_hand()
    assert first.log.startswith("energy -2.")
    assert project.submit().reused_from == [first.id]

    with private.open("ab") as file:
        file.write(b"rebuilt")
    changed = project.submit()
    assert not changed.reused_from
    assert "liblammps.so differs" in project.verdict(first, changed)
