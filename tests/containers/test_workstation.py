"""Real Apptainer containers and real builds, on a worker's own machine."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.containers.images import BASE, SOLVER, WRAPPER, last_checkpoint
from workers.protocol.orders import Stop

pytestmark = pytest.mark.containers


def test_a_sweep_sees_its_image_its_own_folders_and_its_values_as_written(rig, store, tmp_path):
    (data := tmp_path / "a,b: c").mkdir()
    (data / "d").write_text("data\n")
    script = """
        cat /only-inside f "$SIMWEB_INPUT_a/i" "$SIMWEB_DATA_mesh/d" > "$SIMWEB_OUT/read"
        printf %s "$SIMWEB_PARAM_v$1" > "$SIMWEB_OUT/v"
    """
    work = {"run": ["sh", "-c", script, "-", "{{ v }}"], "data": {"mesh": str(data)}}
    work["environment"] = {"image": str(store.sif)}
    values = ["a,b \"$(x)'\n", "`y` \\n $HOME", ""]
    units = [{"point": {"v": value}} for value in values]
    results = rig.run(work, {"f": "f\n"}, units, inputs={"a": rig.tree({"i": "i\n"})})
    for value, result in zip(values, results, strict=True):
        assert rig.text(result) == ""
        assert rig.files(result.outputs) == {"read": b"inside\nf\ni\ndata\n", "v": value.encode() * 2}
    digest = rig.described(results[0]).facts["image"]["digest"]
    assert digest == f"sha256:{hashlib.sha256(store.sif.read_bytes()).hexdigest()}"


def test_it_has_a_home_and_a_tmp_of_its_own_and_none_of_the_workers_variables(rig, store):
    assert os.listdir(Path.home())
    script = f"[ ! -e {store.sif} ]; [ ! $WORKERS_OWN ]; ls -A ~; : > ~/left; : > /tmp/left; : > $TMPDIR/left"
    for result in rig.run({"shell": script, "environment": {"image": str(store.sif)}}, units=2):
        assert (result.outcome, rig.text(result)) == ("succeeded", "")


def test_a_preempted_solver_saves_its_checkpoint_and_resumes_from_it(rig, store):
    work = {"shell": WRAPPER, "environment": {"image": str(store.sif)}, "grace": 600}
    lease = rig.lease(work, {"solver": SOLVER})
    rig.wait_for_log(lease, "ready")
    rig.send(Stop(lease=lease.id, outcome="preempted"))
    checkpoint = last_checkpoint(rig, lease)
    assert rig.files(checkpoint) == {"saved": b"inside\n"}
    resumed = rig.run_one(work, {"solver": SOLVER}, [{"checkpoint": checkpoint}])
    assert rig.files(resumed.outputs) == {"resumed": b"inside\n"}


def test_a_pulled_image_has_its_own_id_as_its_digest_however_it_came(rig, store):
    store.run("buildah", "push", BASE, f"docker://{store.address}/base:1")
    for name in (f"{store.address}/base:1", f"docker-archive:{store.archive}"):
        work = {"run": ["cat", "/only-inside"], "environment": {"image": name}}
        first, second = rig.run(work, units=2)
        assert "pulling" in rig.text(first) and rig.text(second) == "inside\n"
        assert rig.described(first).facts["image"] == {"name": name, "digest": store.digest}


def test_an_image_is_built_once_for_each_content_of_what_it_copies(rig):
    def run(run, coefficient, notes):
        files = {
            "box/Containerfile": f"FROM {BASE}\nCOPY k /k\nRUN echo made at build time && cp /k /built\n",
            "box/k": coefficient,
            "box/notes": notes,
        }
        work = {"shell": 'cp /built "$SIMWEB_OUT"', "environment": {"build": "box/Containerfile"}}
        result = rig.run_one(work, files, run=run)
        assert rig.files(result.outputs) == {"built": coefficient.encode()}
        return rig.text(result), rig.described(result).facts["image"]["digest"]

    log, digest = run(1, "1", "a")
    assert log.startswith("[simweb: building the image from box/Containerfile]\n")
    assert "\nmade at build time\n" in log
    assert run(2, "1", "b") == ("", digest)
    log, other = run(3, "2", "b")
    assert "building" in log and other != digest


def test_a_failed_build_is_shown_and_tried_once(rig):
    files = {"Containerfile": f"FROM {BASE}\nRUN nonsense\n"}
    results = rig.run({"shell": "true", "environment": {"build": "Containerfile"}}, files, units=2)
    for result in results:
        assert result.message == "The image could not be built from Containerfile; see the log."
        assert "nonsense: not found" in rig.text(result)
    assert ["simweb: building" in rig.text(result) for result in results] == [True, False]


def test_an_image_that_cannot_start_is_told_from_a_program_that_fails(rig, store):
    broken = rig.run_one(
        {"shell": "true", "environment": {"image": "a.sif"}}, {"a.sif": "x"}, outcome="failed"
    )
    assert "could not start the image" in broken.message and "FATAL" in rig.text(broken)
    failed = rig.run_one({"shell": "exit 3", "environment": {"image": str(store.sif)}}, outcome="failed")
    assert (failed.exit_code, failed.message) == (3, "")
