"""`environment`. Packages are wheels made here, so no index is needed. Docker is a stand-in script."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from workers.local.environments.builds import Builds
from workers.units.python_recipes import find_uv

STAND_IN_DOCKER = """#!/bin/bash
echo "$*" >> "$0.calls"
case $1 in
  image) [ -e "$0.pulled" ] && printf 'sha256:%064d\\n' 7 ;;
  pull) [ "$2" = solver:1 ] && touch "$0.pulled" ;;
  run) while [[ $1 != sha256:* ]]; do shift; done; shift; exec "$@" ;;
esac
"""
STAND_IN_APPTAINER = """#!/bin/bash
echo "$*" >> "$0.calls"
while [[ $1 != *.sif ]]; do shift; done; shift; exec "$@"
"""


@pytest.fixture
def offline(tmp_path):
    """Variables that make uv see only the package `meshlib`, in versions 1 and 2."""
    (wheels := tmp_path / "wheels").mkdir()
    for version in "12":
        with zipfile.ZipFile(wheels / f"meshlib-{version}-py3-none-any.whl", "w") as wheel:
            info = f"meshlib-{version}.dist-info"
            wheel.writestr("meshlib.py", f"VERSION = {version}")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: meshlib\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    (tmp_path / "uv.toml").write_text(f'no-index = true\noffline = true\nfind-links = ["{wheels}"]')
    return {"UV_CONFIG_FILE": str(tmp_path / "uv.toml"), "UV_CACHE_DIR": str(tmp_path / "cache")}


def test_setup_lines_come_first_and_their_program_is_the_one_recorded(rig, tmp_path):
    (tmp_path / "solver").write_text('#!/bin/sh\necho "$MODE [$1]"; ls')
    (tmp_path / "solver").chmod(0o755)
    environment = {"setup": f"export PATH={tmp_path}:$PATH MODE=fast\necho >> once; [ $(wc -l < once) = 1 ]"}
    result = rig.run_one({"run": ["solver", "a $b"], "environment": environment})
    assert rig.text(result) == "fast [a $b]\nonce\n"
    assert rig.described(result).facts["executable"]["path"] == str(tmp_path / "solver")
    code = {"m.py": "import os\ndef f(): return os.environ['MODE']"}
    assert rig.summary(rig.run_one({"call": "m:f", "environment": environment}, code, run=2)) == {
        "result": "fast"
    }


def test_a_program_that_setup_chooses_by_a_parameter_is_recorded_for_each_value(rig, tmp_path):
    work = {"run": ["solver"], "environment": {"setup": f"PATH={tmp_path}/$SIMWEB_PARAM_version:$PATH"}}
    for version in "12":
        (solver := tmp_path / version / "solver").parent.mkdir()
        solver.symlink_to(shutil.which("true"))
        result = rig.run_one(work, params={"version": version}, run=21)
        assert rig.described(result).facts["executable"]["path"] == str(solver)


def test_a_failing_setup_line_fails_the_unit(rig):
    result = rig.run_one({"shell": "echo ran", "environment": {"setup": "nonsense\ntrue"}}, outcome="failed")
    assert "nonsense: command not found" in rig.text(result) and "ran" not in rig.text(result)


def test_a_python_environment_is_built_once_for_each_set_of_dependencies(rig, offline):
    def run(run, pin, code):
        work = {"call": "m.py:f", "environment": {"python": "requirements.txt"}, "env": offline}
        files = {
            "requirements.txt": "-r more.txt",
            "more.txt": pin,
            "m.py": f"import meshlib\ndef f(): {code}",
        }
        result = rig.run_one(work, files, run=run)
        packages = rig.described(result).facts["python"]["packages"]
        return rig.summary(result)["result"], packages["meshlib"], "building" in rig.text(result)

    assert run(11, "meshlib==1", "return meshlib.VERSION") == (1, "1", True)
    assert run(12, "meshlib==1", "return -meshlib.VERSION") == (-1, "1", False)
    assert run(13, "meshlib==2", "return meshlib.VERSION") == (2, "2", True)


def test_a_python_environment_comes_before_the_paths_of_setup_and_env(rig, offline):
    files = {
        "pyproject.toml": '[project]\nname = "p"\nversion = "1"\ndependencies = ["meshlib"]',
        "src/own.py": "",
        "lib1/extra.py": "",
    }
    work = {"run": ["python3", "-c", "import meshlib, own, extra"]}
    env = offline | {"PATH": rig.env["PATH"], "PYTHONPATH": "lib{{ index }}"}
    for setup in ("", f"export PATH={os.path.dirname(sys.executable)}:$PATH"):
        environment = {"python": "pyproject.toml", "setup": setup}
        results = rig.run(work | {"environment": environment, "env": env}, files, units=2, run=14)
        assert "No module named 'extra'" in rig.text(results[0])
        assert results[1].outcome == "succeeded"


@pytest.mark.parametrize("locked", [False, True])
def test_a_project_gets_its_dependencies_and_its_own_code_from_the_snapshot(rig, offline, tmp_path, locked):
    files = {"pyproject.toml": '[project]\nname = "p"\nversion = "1"\ndependencies = ["meshlib"]'}
    if locked:
        (tmp_path / "pyproject.toml").write_text(files["pyproject.toml"])
        subprocess.run(
            [find_uv(), "lock", "-qP", "meshlib==1"], cwd=tmp_path, env=rig.env | offline, check=True
        )
        files["uv.lock"] = (tmp_path / "uv.lock").read_text()
    files["src/p.py"] = "import meshlib; print('version', meshlib.VERSION)"
    result = rig.run_one(
        {"run": ["python", "-m", "p"], "environment": {"python": "."}, "env": offline}, files
    )
    assert rig.text(result).endswith(f"version {1 if locked else 2}\n")


def test_a_failed_build_is_shown_as_such_and_tried_once(rig, offline):
    work = {"shell": "echo ran", "environment": {"python": "r.txt"}, "env": offline}
    results = rig.run(work, {"r.txt": "meshlib==9"}, units=2)
    for result in results:
        assert "could not be built" in result.message and "meshlib==9" in rig.text(result)
    assert ["building" in rig.text(result) for result in results] == [True, False]


def test_a_build_that_a_killed_worker_left_unfinished_is_removed(tmp_path):
    for name in ("unfinished", "finished"):
        (tmp_path / name).mkdir()
    (tmp_path / "finished.ready").touch()
    Builds(tmp_path, None).tidy(short_of_space=False)
    assert sorted(os.listdir(tmp_path)) == ["finished", "finished.ready"]


def test_a_host_without_a_runtime_refuses_an_image(rig):
    result = rig.run_one({"shell": "true", "environment": {"image": "solver:1"}}, outcome="failed")
    assert "no Apptainer, Podman or Docker" in result.message and not rig.capabilities.container_runtime


def test_docker_runs_the_image_by_its_id_and_removes_a_stopped_container(own_rig, tmp_path):
    (tmp_path / "docker").write_text(STAND_IN_DOCKER)
    (tmp_path / "docker").chmod(0o755)
    rig = own_rig
    rig.start_worker("--container-runtime", "docker", env={"PATH": f"{tmp_path}:{rig.env['PATH']}"})
    work = {"call": "m:f", "environment": {"image": "solver:1"}}
    result = rig.run_one(work, {"m.py": "def f(x): return x"}, params={"x": "2"})
    assert rig.summary(result) == {"result": 2}
    assert rig.described(result).facts["image"] == {"name": "solver:1", "digest": f"sha256:{7:064}"}
    stopped = rig.run_one(
        {"run": ["sleep", "600"], "environment": work["environment"], "grace": 0.2},
        grant={"time": 0.5},
        outcome="timed_out",
    )
    calls = (tmp_path / "docker.calls").read_text()
    assert "--env SIMWEB_PARAM_x " in calls and calls.endswith(f"rm --force simweb-{stopped.lease}-0\n")


def test_apptainer_is_given_the_units_folders_and_variables_and_the_images_hash_is_recorded(
    own_rig, tmp_path
):
    (tmp_path / "apptainer").write_text(STAND_IN_APPTAINER)
    (tmp_path / "apptainer").chmod(0o755)
    own_rig.start_worker(
        "--container-runtime", "apptainer", env={"PATH": f"{tmp_path}:{own_rig.env['PATH']}"}
    )
    work = {"run": ["printenv", "APPTAINERENV_SIMWEB_PARAM_v"], "environment": {"image": "solver.sif"}}
    result = own_rig.run_one(work, {"solver.sif": "image"}, params={"v": "a,b"})
    assert own_rig.text(result) == "a,b\n"
    assert (
        own_rig.described(result).facts["image"]["digest"] == f"sha256:{hashlib.sha256(b'image').hexdigest()}"
    )
    assert f"source={own_rig.data}/scratch/slots/0," in (tmp_path / "apptainer.calls").read_text()
