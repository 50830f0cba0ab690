"""What only a worker's own machine does to record units. tests/contract/test_recording.py has the rest."""

import hashlib

import pytest

from tests.programs import build_library, compile_c, write_script
from workers.units.recording.trace import AUDITORS, Footprint


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_the_committed_auditor_was_built_from_its_source(arch):
    source = hashlib.sha256((AUDITORS / "auditor.c").read_bytes()).hexdigest()
    assert source.encode() in (AUDITORS / f"{arch}.so").read_bytes(), "run `make auditor`"


@pytest.mark.parametrize("trace", [b"c/\0p/bin/sh\0", b"c/\0\0\0\0l/libc.so\0.\0"])
def test_a_trace_that_is_cut_or_overwritten_is_not_taken_for_whole(trace):
    footprint = Footprint()
    footprint.add_trace(trace, "/unit")
    assert not footprint.is_whole


def facts_by_unit(rig, lease):
    found = {}
    for event in rig.events:
        if event.kind == "described" and event.lease == lease.id:
            facts = event.facts
        elif event.kind == "finished" and event.lease == lease.id:
            found[event.index] = facts
    return found


def test_each_unit_of_a_lease_has_its_own_record(rig, tmp_path):
    scripts = [str(write_script(tmp_path / str(index), "true")) for index in range(2)]
    lease = rig.lease(f"{tmp_path}/$SIMWEB_INDEX", units=2)
    rig.results(lease)
    found = facts_by_unit(rig, lease)
    assert [[path for path in scripts if path in found[index]["programs"]] for index in range(2)] == [
        scripts[:1],
        scripts[1:],
    ]


def test_what_a_warm_process_loaded_counts_for_each_of_its_units(rig, tmp_path):
    library = build_library(tmp_path, 1)
    files = {"m.py": f"import ctypes\nk = ctypes.CDLL({str(library)!r}).k\ndef f():\n    return k()"}
    for _ in range(2):
        result = rig.run_one({"call": "m.py:f"}, files, run=50)
        assert str(library) in rig.described(result).facts["libraries"]


def test_a_static_program_that_nothing_names_is_found_while_it_runs(rig, tmp_path):
    source = "#include <unistd.h>\nint main(void) { return sleep(2); }"
    solver = compile_c(source, tmp_path / "solver", "-static")
    result = rig.run_one({"shell": '"$SOLVER"; true', "env": {"SOLVER": str(solver)}})
    assert str(solver) in rig.described(result).facts["programs"]


def test_a_unit_that_outlives_its_worker_keeps_its_record(own_rig, tmp_path):
    own_rig.start_worker()
    script = write_script(tmp_path / "first", "echo begun")
    lease = own_rig.lease(f"{script}; until [ -e {tmp_path}/go ]; do sleep 0.05; done", cached=True)
    own_rig.wait_for_log(lease, "begun")
    own_rig.stop_worker()
    own_rig.restart_worker()
    (tmp_path / "go").touch()
    [result] = own_rig.results(lease)
    assert str(script) in own_rig.described(result).dependencies.files
