"""`environment.conda`, with the real micromamba or conda and a channel of packages made here."""

import hashlib
import io
import json
import os
import tarfile

import pytest

from runs.core.comparison import environments
from tests.stack import until
from workers.local.environments.conda import find_conda
from workers.local.environments.conda_recipe import read_conda_recipe
from workers.units.variables import CannotRun

needs_conda = pytest.mark.skipif(not find_conda(os.environ), reason="needs micromamba or conda")
# It holds the build up for as long as the file that GATE names exists.
POST_LINK = 'if [ -e "$GATE" ]; then touch "$GATE.reached"; fi\nwhile [ -e "$GATE" ]; do sleep 0.05; done\n'


def publish(channel, *versions):
    """The package `mesher`."""
    (folder := channel / "noarch").mkdir(parents=True, exist_ok=True)
    listed = {}
    for version in versions:
        index = {"name": "mesher", "version": version, "build": "0", "build_number": 0, "depends": []}
        index |= {"noarch": "generic", "subdir": "noarch"}
        files = {
            "bin/mesher": f'#!/bin/sh\necho "mesher {version} $MESHER_HOME $MODE"\n',
            "bin/.mesher-post-link.sh": POST_LINK,
            "etc/conda/activate.d/mesher.sh": "echo noise; export MESHER_HOME=activated\n",
        }
        files |= {"info/files": "\n".join(files), "info/index.json": json.dumps(index)}
        package = folder / f"mesher-{version}-0.tar.bz2"
        with tarfile.open(package, "w:bz2") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(text)
                member.mode = 0o755
                archive.addfile(member, io.BytesIO(text.encode()))
        content = package.read_bytes()
        listed[package.name] = index | {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": listed}))


@pytest.fixture
def channel(tmp_path):
    publish(tmp_path / "channel", "1", "2")
    return tmp_path / "channel"


@pytest.fixture
def work(tmp_path):
    own = {"MAMBA_ROOT_PREFIX": str(tmp_path / "root"), "CONDA_PKGS_DIRS": str(tmp_path / "packages")}
    own |= {"GATE": str(tmp_path / "gate"), "CONDA_OFFLINE": "true", "MAMBA_OFFLINE": "true"}
    return {"run": ["mesher"], "environment": {"conda": "environment.yml"}, "env": own}


def recipe(channel, package, more=""):
    return {"environment.yml": f"channels: [{channel}, nodefaults]\ndependencies: [{package}]\n{more}"}


@needs_conda
def test_it_is_built_once_and_activated_and_a_changed_package_is_named(rig, channel, work):
    together = [rig.lease(work, recipe(channel, "mesher=1"), run=31) for _ in range(2)]
    first, second = (rig.results(lease)[0] for lease in together)
    assert sorted("building" in rig.text(result) for result in (first, second)) == [False, True]
    assert [rig.text(result)[-20:] for result in (first, second)] == ["mesher 1 activated \n"] * 2, rig.text(
        first
    )

    renamed = recipe(channel, "mesher=1", "name: other\nvariables: {MODE: 1.10}")
    assert rig.text(rig.run_one(work, renamed, run=32)) == "mesher 1 activated 1.10\n"

    # The task runs nothing of the environment, so only the build can tell what is in it.
    locked = {
        "environment.yml": f"@EXPLICIT\r\nfile://{channel}/noarch/mesher-2-0.tar.bz2\r\n".encode("utf-16")
    }
    results = [
        rig.run_one(work | {"run": ["true"]}, files, run=33)
        for files in (recipe(channel, "mesher=1"), locked)
    ]
    before, after = (rig.described(result) for result in results)
    [change] = environments.changes(*({"a": environments.flatten(each.facts)} for each in (before, after)))
    assert (change.name, change.baseline, change.other) == ("mesher", "1 0", "2 0")
    assert before.fingerprint != after.fingerprint


@needs_conda
def test_a_failed_build_fails_each_unit_with_its_log(rig, channel, work):
    for result in rig.run(work, recipe(channel, "mesher=9"), units=2, run=34):
        assert result.outcome == "failed" and "could not be built from environment.yml" in result.message
        assert "mesher" in rig.text(result)


@needs_conda
@pytest.mark.slow
def test_a_build_that_is_cut_off_is_never_used(own_rig, channel, work, tmp_path):
    rig = own_rig
    rig.start_worker()
    (tmp_path / "gate").touch()
    lease = rig.lease(work, recipe(channel, "mesher=1"))
    until((tmp_path / "gate.reached").exists, 60)
    rig.stop_worker()
    (tmp_path / "gate.reached").unlink()
    rig.start_worker()
    other = rig.lease(work, recipe(channel, "mesher=1"))
    until((tmp_path / "gate.reached").exists, 60, "the build to start again")
    (tmp_path / "gate").unlink()
    assert rig.text(rig.results(other)[0]).endswith("mesher 1 activated \n")
    assert rig.results(lease)[0].outcome in ("succeeded", "lost")


@needs_conda
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_call_runs_in_conda_forges_python_with_the_snapshots_own_package(rig):
    dependencies = "[python=3.12, pip: [-e ., -r more.txt]]"
    files = {
        "environment.yml": f"channels: [conda-forge]\ndependencies: {dependencies}",
        "more.txt": "six",
        "pyproject.toml": '[project]\nname = "own"\nversion = "1"',
        "src/own.py": "VALUE = 7",
        "m.py": "import own, sys\ndef f(): return [own.VALUE, sys.version[:4], sys.prefix in own.__file__]",
    }
    lease = rig.lease({"call": "m.py:f", "environment": {"conda": "environment.yml"}}, files, run=35)
    [result] = until(lambda: rig.of(lease, "finished"), 800)
    assert result.outcome == "succeeded", rig.text(result)
    assert rig.summary(result) == {"result": [7, "3.12", True]}
    facts = rig.described(result).facts
    assert facts["built_conda"]["python"].startswith("3.12") and "six" in facts["python"]["packages"]


class Snapshot(dict):
    def read_source(self, path):
        return self[path].encode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependencies: [a", "is not valid YAML"),
        ("numpy=2\nscipy", "conda list --explicit"),
        ("metadata: {}\npackage: []", "conda-lock render"),
        ("dependencies: [{numpy: 2}]", "neither a package"),
        ("@EXPLICIT", "lists no packages"),
        ("channels: conda-forge\ndependencies: [a]", "`channels` as a list"),
        ("dependencies: [{pip: [-r more.txt]}]", "more.txt has an editable install"),
    ],
)
def test_a_file_that_is_no_recipe_is_refused_with_the_cause(text, message):
    with pytest.raises(CannotRun, match=message):
        read_conda_recipe("environment.yml", Snapshot({"environment.yml": text, "more.txt": "-e ."}))
