"""What a unit sees, and what is kept of it."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.stack import until
from workers.protocol.orders import Peek

AWKWARD = ["", "two words", 'it\'s "quoted"', "$HOME `id`", "line\nbreak", "1e-3", "{{ out }}", "é☃"]


def test_a_unit_reports_its_log_outputs_and_cost(rig):
    result = rig.run_one('echo out; echo err >/dev/stderr; echo more; echo 1 > "$SIMWEB_OUT/a"')
    assert rig.log(result) == b"out\nerr\nmore\n"
    assert (result.exit_code, result.log_size, result.folder) == (0, 13, "")
    assert rig.files(result.outputs) == {"a": b"1\n"}
    assert result.cpu_seconds > 0 and result.started_at < result.ended_at


def test_a_small_program_does_not_report_the_workers_memory_as_its_peak(rig):
    assert 0 < rig.run_one({"run": ["true"]}).peak_memory < 3e6
    buffer = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1500K", "count=1"]
    assert 1.5e6 < rig.run_one({"run": buffer}).peak_memory < 6e6
    assert 100e6 < rig.run_one({"run": ["python3", "-c", "b'x' * 100_000_000"]}).peak_memory < 150e6


def test_every_value_is_one_identical_argument_and_variable(rig):
    work = {"run": ["sh", "-c", 'printf "%s|%s|%s|%s" $# "$1" "$SIMWEB_PARAM_v" "$E"', "-", "{{ v }}"]}
    results = rig.run(work | {"env": {"E": "{{ v }}"}}, units=[{"point": {"v": value}} for value in AWKWARD])
    assert [rig.text(result) for result in results] == [f"1|{value}|{value}|{value}" for value in AWKWARD]


def test_a_unit_knows_where_it_is_and_no_secret(rig):
    script = "import os, json; print(json.dumps(dict(os.environ))); "
    script += "print(open(os.environ['SIMWEB_PROVENANCE']).read())"
    result = rig.run_one(
        {"run": ["python3", "-c", script], "env": {"MKL_NUM_THREADS": "7"}},
        units=[{"replicate": 2, "attempt": 1, "seed": 99}],
        grant={"cpus": 2},
        provenance={"run": 1},
    )
    line, _, provenance = rig.text(result).partition("\n")
    expected = {
        "SIMWEB_REPLICATE": "2",
        "SIMWEB_ATTEMPT": "1",
        "SIMWEB_UNIT_SEED": "99",
        "SIMWEB_TASK": "task",
    }
    expected |= {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "7", "CUDA_VISIBLE_DEVICES": ""}
    assert json.loads(line).items() >= expected.items()
    assert json.loads(provenance) == {"run": 1}
    assert not any(secret in line for secret in ("hush", "host-token", "h1:secret", "_MP_FORK"))


def test_a_worker_given_gpus_2_and_3_hands_out_only_those(rig):
    assert [gpu.id for gpu in rig.capabilities.gpus] == ["2", "3"]
    result = rig.run_one("echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER", grant={"gpus": ["3"]})
    assert rig.text(result) == "3 PCI_BUS_ID\n"


def test_a_unit_inherits_no_descriptor_and_no_ignored_signal(rig):
    assert rig.text(rig.run_one({"run": ["sh", "-c", "ls /proc/$$/fd"]})).split() == ["0", "1", "2"]
    ignored = rig.text(rig.run_one({"run": ["grep", "SigIgn", "/proc/self/status"]})).split()[1]
    assert int(ignored, 16) & 0x7FFFFFFF == 0


def test_nothing_that_a_unit_writes_reaches_the_next(rig):
    script = """
        find . "$SIMWEB_INPUT_a" "$SIMWEB_SOURCE_lib" "$SIMWEB_OUT" "$SIMWEB_CHECKPOINT" \
            -printf '%P %m %s %l\n' | sort
        ls ../..
        cat f ../top "$SIMWEB_INPUT_a/i" "$SIMWEB_SOURCE_lib/l" "$SIMWEB_PROGRESS" "$SIMWEB_PROVENANCE"
        for file in f "$SIMWEB_INPUT_a/i" "$SIMWEB_SOURCE_lib/l" "$SIMWEB_PROVENANCE" "$SIMWEB_PROGRESS" \
            new ../../stray "$SIMWEB_OUT/o" "$SIMWEB_CHECKPOINT/c"; do echo spoilt >> "$file"; done
        rm ../top; chmod 500 .
    """
    sources = {"source": rig.tree({"dir/f": "f", "top": "t"}), "lib": rig.tree({"l": "l"})}
    results = rig.run(script, units=3, sources=sources, directory="dir", inputs={"a": rig.tree({"i": "i"})})
    assert [result.outcome for result in results] == ["succeeded"] * 3
    assert len({rig.text(result) for result in results}) == 1
    assert "spoilt" not in rig.text(results[0])


def test_folders_nested_too_deep_for_python_are_removed_all_the_same(rig):
    results = rig.run("[ ! -e d ]; [ $SIMWEB_INDEX = 1 ] || mkdir -p $(printf 'd/%.0s' {1..1500})", units=2)
    assert [result.outcome for result in results] == ["succeeded"] * 2


def test_a_snapshot_is_fetched_once_and_keeps_links_run_bits_and_any_name(rig):
    files = {
        "go": "#!/bin/sh\ncat link; ls -b",
        "link": ("link", "d/x"),
        "d/x": "x\n",
        os.fsdecode(b"\xff\n"): "?",
    }
    assert rig.text(rig.run_one({"run": ["./go"]}, files)) == "x\n" + "".join(
        f"{name}\n" for name in rig.text(rig.run_one("ls -b", files)).split()
    )
    before = len(rig.requests)
    assert "\\377\\n" in rig.text(rig.run_one("ls -b", files))
    assert not any(route.startswith("leases/") for route in rig.requests[before:])


def test_a_tree_that_would_be_written_outside_its_folder_is_refused(rig):
    result = rig.run_one("true", {"out": ("link", str(rig.folder)), "out/escaped": "x"}, outcome="failed")
    assert "nothing can lie under it" in result.message
    assert not (rig.folder / "escaped").exists()


def test_a_file_that_the_server_lacks_fails_the_unit_with_the_cause(rig):
    assert "has the file" in rig.run_one("true", sources={"source": "a" * 64}, outcome="failed").message


def test_templates_are_filled_for_each_unit_in_any_encoding(rig):
    files = {"deck": b'\xe9 {{ r }} {{ "{{" }} {{ index }}\r\n'}
    results = rig.run(
        {"run": ["cat", "deck"], "templates": ["deck"]}, files, [{"point": {"r": r}} for r in "ab"]
    )
    assert [rig.log(result) for result in results] == [b"\xe9 a {{ 0\r\n", b"\xe9 b {{ 1\r\n"]
    assert rig.log(rig.run_one({"run": ["cat", "deck"]}, files)) == files["deck"]


def test_each_unit_gets_its_own_inputs_and_checkpoint(rig):
    units = [{"inputs": {"a": rig.entries({f"{n}": n})}, "checkpoint": rig.entries({"c": n})} for n in "xy"]
    results = rig.run('cat "$SIMWEB_INPUT_a"/* "$SIMWEB_CHECKPOINT"/*', units=units)
    assert [rig.text(result) for result in results] == ["xx", "yy"]


def test_outputs_keep_globs_run_bits_and_inner_links_but_nothing_from_outside(rig):
    script = """
        mkdir -p a/b plots; echo 1 > a/b/r.dat; echo 2 > top.dat; echo 3 > plots/p
        echo no > other; ln -s other last.dat; ln -s /etc a/etc
        cd "$SIMWEB_OUT"; echo x > tool; chmod +x tool; mkfifo pipe; head -c 300000 /dev/zero > big
        ln -s tool inner; ln -s /etc/passwd outer; ln -s . here; ln -s here/.. climb
        ln -s "$OLDPWD/other" own
    """
    result = rig.run_one({"shell": script, "outputs": ["**/*.dat", "plots", "a/etc/*", "*.none"]})
    assert rig.files(result.outputs) == {
        "a/b/r.dat": b"1\n",
        "top.dat": b"2\n",
        "plots/p": b"3\n",
        "tool": b"x\n",
        "big": bytes(300000),
        "inner": "tool",
        "here": ".",
        "own": b"no\n",
        "last.dat": b"no\n",
    }
    assert [entry["path"] for entry in result.outputs if entry.get("executable")] == ["tool"]
    for name in ("outer", "climb", "pipe", "*.none", "a/etc/*"):
        assert any(repr(name) in warning for warning in result.warnings)


def test_thousands_of_small_outputs_all_arrive(rig):
    result = rig.run_one('cd "$SIMWEB_OUT"; for i in {1..3000}; do printf %100d $i > $i; done')
    assert rig.files(result.outputs) == {str(n): b"%100d" % n for n in range(1, 3001)}


def test_an_output_over_the_limit_fails_the_unit_and_points_to_keep_host(rig):
    result = rig.run_one('seq 1000 > "$SIMWEB_OUT/big"', limits={"upload": 100}, outcome="failed")
    assert "'big'" in result.message and "keep: host" in result.message


def test_a_failed_units_outputs_and_folder_are_kept(rig):
    result = rig.run_one('echo clue > core; echo 1 > "$SIMWEB_OUT/a"; exit 3', {"f": "f"}, outcome="failed")
    assert (result.exit_code, rig.files(result.outputs)) == (3, {"a": b"1\n"})
    assert rig.text(rig.run_one("ls", {"f": "f"})) == "f\n"
    assert (Path(result.folder) / "core").read_text() == "clue\n"


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("no-such-solver", 127, "not on this host's PATH"),
        ("./data", 126, "run bit"),
        ("a\0b", 126, "null byte"),
    ],
)
def test_a_command_that_cannot_start_says_why(rig, command, code, cause):
    result = rig.run_one({"run": [command]}, {"data": "x"}, outcome="failed")
    assert result.exit_code == code and cause in result.message


def test_a_log_is_kept_byte_for_byte(rig):
    content = bytes(range(256)) * 40000
    assert rig.log(rig.run_one({"run": ["cat", "f"]}, {"f": content})) == content


def test_a_log_past_its_limit_keeps_its_head_and_tail_and_says_so(rig):
    result = rig.run_one("seq 100000", limits={"log": 10000})
    log = rig.text(result)
    assert log.startswith("1\n2\n") and log.endswith("99999\n100000\n") and len(log) <= 10000
    assert "left out" in log and "left out" in result.warnings[0]
    assert rig.log(rig.run_one("head -c 10000 /dev/zero", limits={"log": 10000})) == bytes(10000)


def test_log_progress_checkpoint_and_files_show_while_it_runs(rig, tmp_path):
    lease = rig.lease(f"""
        echo hello; echo '{{"t": 1}}' >> "$SIMWEB_PROGRESS"; echo 5 > "$SIMWEB_CHECKPOINT/step"
        echo half > partial
        ln -s /etc/passwd link; until [ -e {tmp_path}/go ]; do sleep 0.02; done
        echo '{{"t": 2}}' >> "$SIMWEB_PROGRESS"
    """)
    (saved,) = until(lambda: rig.of(lease, "checkpointed"))
    assert rig.files(saved.files) == {"step": b"5\n"}
    assert (rig.text(lease), rig.log(lease, stream="progress")) == ("hello\n", b'{"t": 1}\n')

    def peek(path):
        rig.send(order := Peek(id=f"{lease.id}{path}", lease=lease.id, index=0, path=path))
        return until(
            lambda: [event for event in rig.events if event.kind == "peeked" and event.id == order.id]
        )[0]

    assert peek("").files == [{"path": "work/partial", "size": 5}]
    assert peek("work/partial").content == b"half\n"
    assert peek("work/link").error and peek("work/../provenance.json").error
    (tmp_path / "go").touch()
    rig.results(lease)
    assert rig.log(lease, stream="progress") == b'{"t": 1}\n{"t": 2}\n'


def test_short_units_are_reported_in_batches(rig):
    before = rig.reports
    assert len(rig.run({"run": ["true"]}, units=200)) == 200
    assert rig.reports - before < 100


def test_large_summaries_go_a_few_to_a_report(rig, tmp_path, monkeypatch):
    last = tmp_path / "29"
    # The server is away until the last unit runs, so that the others' results wait together.
    monkeypatch.setattr(rig, "refuse", lambda route: 503 if "report" in route and not last.exists() else None)
    before = rig.reports
    script = f"head -c 50000 /dev/zero > $SIMWEB_OUT/summary.json; touch {tmp_path}/$SIMWEB_INDEX"
    assert len(rig.run(script, units=30)) == 30
    assert rig.reports - before >= 7


def test_facts_name_the_executable_and_change_with_it_and_with_the_data(rig, tmp_path):
    tool, data = tmp_path / "tool", tmp_path / "data"
    data.mkdir()

    def describe(tool_text):
        tool.write_text(tool_text)
        tool.chmod(0o755)
        return rig.described(rig.run_one({"run": [str(tool)], "data": {"mesh": str(data)}}))

    first = describe("#!/bin/sh\n#1")
    assert first.facts["executable"] == {
        "path": str(tool),
        "sha256": hashlib.sha256(b"#!/bin/sh\n#1").hexdigest(),
    }
    assert describe("#!/bin/sh\n#1").fingerprint == first.fingerprint
    assert describe("#!/bin/sh\n#2").fingerprint != first.fingerprint
    (data / "new").touch()
    assert describe("#!/bin/sh\n#1").fingerprint != first.fingerprint


def test_facts_list_pythons_packages_and_notice_an_upgrade(rig, tmp_path):
    def packages():
        result = rig.run_one({"shell": "python3 -c pass", "env": {"PYTHONPATH": str(tmp_path)}})
        return rig.described(result).facts["python"]["packages"]

    (tmp_path / "My_Solver-1.0.dist-info").mkdir()
    assert packages()["my-solver"] == "1.0"
    (tmp_path / "My_Solver-1.0.dist-info").rename(tmp_path / "My_Solver-2.0.dist-info")
    assert packages()["my-solver"] == "2.0"


def test_a_unit_with_a_result_whose_dependencies_hold_is_reused_and_not_run(rig):
    holding = rig.described(rig.run_one("echo ran", cached=True)).dependencies
    offers = {"same": holding, "other": {"fingerprint": "another"}}
    units = [{"results": ["other", "same"]}, {"results": ["other"]}]
    lease = rig.lease("echo ran", units=units, dependencies=offers)
    assert [result.index for result in rig.results(lease)] == [1]
    assert [event.index for event in rig.of(lease, "reused")] == [0]
