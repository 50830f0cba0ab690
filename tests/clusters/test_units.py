"""What a unit sees and leaves on a cluster, through the real job scripts."""

import hashlib
import json
import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.clusters.site import Site
from tests.stack import is_alive, until
from workers.protocol.files import manifest_lines
from workers.protocol.orders import Environment, Grant, Limits, Peek, Stop

AWKWARD = [
    "",
    "1e-3",
    "a b",
    "it's",
    '"q"',
    "$HOME `id` $(id)",
    "two\nlines\n",
    "\\",
    "*",
    "-n",
    "é☃",
    "%j !!",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"), setup="export FROM_SITE=site")) as shared:
        yield shared.start("--checkpoint-interval", "0.5s")


def test_each_value_is_one_identical_argument_and_variable(site):
    params = {f"p{n}": value for n, value in enumerate(AWKWARD)}
    script = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    work = {
        "run": ["python3", "-c", script, *(f"{{{{ {name} }}}}" for name in params)],
        "env": {"MINE": "{{ p5 }}"},
    }
    arguments, environ = json.loads(site.log(site.run_one(work, params=params, grant=Grant(cpus=2))))
    assert arguments == AWKWARD == [environ[f"SIMWEB_PARAM_{name}"] for name in params]
    assert (environ["MINE"], environ["OMP_NUM_THREADS"], environ["FROM_SITE"]) == (AWKWARD[5], "2", "site")
    assert "SIMWEB_TOKEN" not in environ


def test_a_unit_gets_a_private_copy_of_its_sources_inputs_and_templates(site):
    odd = os.fsdecode(b"odd \xff\n-name")
    files = {
        "sub/run": "#!/bin/sh\necho ran\n",
        "sub/deck": "x={{ x }}\n",
        odd: "odd\n",
        "sub/to": ("link", "run"),
    }
    script = './to; cat deck ../odd* "$SIMWEB_INPUT_a/f" "$SIMWEB_INPUT_b/g"; test -L to; echo spoilt >>run'
    fields = {"directory": "sub", "params": {"x": "1e-3"}, "inputs": {"a": site.tree({"f": "a\n"})}}
    units = [{"inputs": {"b": site.entries({"g": "b\n"})}}]
    for _ in range(2):
        result = site.run_one({"shell": script, "templates": ["deck"]}, files, units, **fields)
        assert site.text(result) == "ran\nx=1e-3\nodd\na\nb\n"


def test_a_file_is_uploaded_once_whatever_snapshot_holds_it(site):
    mesh = os.urandom(300_000)
    site.run_one("test -s mesh", {"mesh": mesh, "code": "1"})
    (blob,) = site.remote.glob(f"*/blobs/{hashlib.sha256(mesh).hexdigest()}")
    before = blob.stat().st_ino
    site.run_one("test -s mesh", {"mesh": mesh, "code": "2"})
    assert blob.stat().st_ino == before


def test_outputs_come_back_with_run_bits_links_and_any_name(site):
    script = r"""
        echo glob >a.dat; echo home >elsewhere; mkdir -p d/e; echo deep >d/e/b.dat; cd "$SIMWEB_OUT"
        printf '#!x' >tool; chmod +x tool; echo odd >$'-o\\dd\n\xff'; echo dot >.hidden
        head -c 3000000 /dev/zero >big
        ln -s tool inside; ln -s ../work/elsewhere near; ln -s /dev/null far; mkfifo pipe
    """
    result = site.run_one({"shell": script, "outputs": ["**/*.dat", "*.none"]})
    assert site.files(result.outputs) == {
        "tool": b"#!x",
        os.fsdecode(b"-o\\dd\n\xff"): b"odd\n",
        ".hidden": b"dot\n",
        "big": bytes(3000000),
        "inside": "tool",
        "near": b"home\n",
        "a.dat": b"glob\n",
        "d/e/b.dat": b"deep\n",
    }
    assert [entry["path"] for entry in result.outputs if entry.get("executable")] == ["tool"]
    assert [any(word in text for text in result.warnings) for word in ("far", "pipe", "*.none")] == [True] * 3


def test_logs_and_progress_arrive_byte_for_byte_while_it_runs(site):
    lease = site.lease(
        rf"""printf 'a\xff\0\r'; echo err >&2; echo '{{"t": 1}}' >>"$SIMWEB_PROGRESS"; {site.gate("logs")}
        seq 200000"""
    )
    until(
        lambda: site.log(lease) == b"a\xff\0\rerr\n" and site.log(lease, stream="progress") == b'{"t": 1}\n'
    )
    assert site.of(lease, "started") and not site.of(lease, "finished")
    site.open_gate("logs")
    result = site.result(lease)
    assert site.log(lease)[8:] == "".join(f"{n + 1}\n" for n in range(200000)).encode()
    assert result.log_size == len(site.log(lease)) and result.cpu_seconds > 0


def test_peak_memory_adds_up_processes_and_counts_what_they_share_once(site):
    script = """import os, sys, time
shared = b"x" * 100_000_000
for _ in range(3):
    if not os.fork():
        own = b"y" * 20_000_000
        break
time.sleep(2)
"""
    assert 155e6 < site.run_one({"run": ["python3", "-c", script]}).peak_memory < 220e6
    assert site.run_one("true").peak_memory in (None, pytest.approx(0, abs=20e6))


def test_a_log_past_its_limit_keeps_its_head_and_tail(site):
    result = site.run_one("seq 100000", limits=Limits(log=20000))
    text = site.text(result)
    assert text.startswith("1\n2\n") and text.endswith("99999\n100000\n") and "were left out" in text
    assert len(text) <= 20000 and result.warnings


def test_a_failed_unit_keeps_its_outputs_checkpoint_and_folder(site):
    script = 'echo o >"$SIMWEB_OUT/o"; echo 2 >>"$SIMWEB_CHECKPOINT/c"; echo core >core; exit 3'
    result = site.run_one(script, units=[{"checkpoint": site.entries({"c": "1\n"})}], outcome="failed")
    assert (result.exit_code, site.files(result.outputs)) == (3, {"o": b"o\n"})
    assert site.files(result.checkpoint) == {"c": b"1\n2\n"}
    until((Path(result.folder) / "closed").exists)
    assert (Path(result.folder) / "work/core").exists()


def test_a_checkpoint_is_saved_and_files_can_be_seen_while_it_runs(site):
    lease = site.lease(
        f'echo 1 >"$SIMWEB_CHECKPOINT/c"; echo half >"$SIMWEB_OUT/f"; echo up; {site.gate("peek")}'
    )
    site.wait_for_log(lease, "up")
    assert site.files(until(lambda: site.of(lease, "checkpointed"))[0].files) == {"c": b"1\n"}

    def peek(path):
        site.send(Peek(id=f"id{path}", lease=lease.id, index=0, path=path))
        return until(lambda: [e for e in site.events if e.kind == "peeked" and e.id == f"id{path}"])[0]

    assert peek("").files == [{"path": "out/f", "size": 5}]
    assert peek("out/f").content == b"half\n"
    assert peek("out/none").error and peek("out/../unit.sh").error
    site.open_gate("peek")
    site.result(lease)


def test_stopping_ends_every_process_and_reads_cancelled_whatever_the_exit_code(site):
    script = """
        (trap '' TERM; exec sleep 600) & echo $!
        setsid sleep 600 & echo $!
        trap 'echo saved; exit 0' TERM; echo up; wait
    """
    lease = site.lease({"shell": script, "grace": 2})
    pids = site.wait_for_log(lease, "up").split()[:2]
    site.send(Stop(lease=lease.id, outcome="cancelled"))
    assert "saved" in site.text(site.result(lease, "cancelled"))
    until(lambda: not any(is_alive(int(pid)) for pid in pids))


def test_the_log_survives_reopening_and_a_child_that_holds_it_holds_up_nothing(site):
    result = site.run_one("echo one; echo two >/dev/stderr; setsid sleep 600 & echo $!; exec >&- 2>&-")
    one, two, pid = site.text(result).split()
    assert (one, two) == ("one", "two")
    until(lambda: not is_alive(int(pid)))
    assert site.run_one("exec >&- 2>&-; sleep 0.7; exit 4", outcome="failed").exit_code == 4


def test_a_child_gets_its_grace_although_the_script_above_it_dies_at_once(site):
    child = "trap 'sleep 1; echo saved; exit' TERM; echo up; sleep 600 & wait"
    lease = site.lease(f'bash -c "{child}"; true')
    site.wait_for_log(lease, "up")
    site.send(Stop(lease=lease.id, outcome="preempted"))
    assert site.text(site.result(lease, "preempted")) == "up\nsaved\n"


@pytest.mark.parametrize("limit", ["time", "idle_time"])
def test_a_limit_ends_a_unit_that_ignores_sigterm(site, limit):
    work = {"shell": "trap '' TERM; sleep 600", "grace": 0}
    assert "1 s" in site.run_one(work, grant=Grant(**{limit: 1}), outcome="timed_out").message


def test_a_call_runs_under_the_tasks_own_setup(site):
    files = {
        "m.py": "import os\ndef f(x: float):\n    return {'y': 2 * x, 'e': os.environ['E']}\n",
        "env.sh": "export E=e",
    }
    work = {"call": "m.py:f", "environment": Environment(setup=". ./env.sh")}
    result = site.run_one(work, files, params={"x": "1.5"})
    assert site.summary(result) == {"y": 3.0, "e": "e"}
    assert "pytest" in site.described(result).facts["python"]["packages"]


def test_a_unit_is_reused_until_its_data_changes(site):
    data = site.folder / "data.bin"
    data.write_text("1")
    work = {"run": ["./tool"], "data": {"d": str(data)}}
    files = {"tool": "#!/bin/sh\n"}
    result = site.run_one(work, files, run=10, cached=True)
    described = site.described(result)
    assert described.facts["executable"] == {"path": "./tool", "sha256": site.blob(b"#!/bin/sh\n")}
    assert site.is_reused(result, work, files)
    data.write_text("2")
    assert not site.is_reused(result, work, files)


def test_kept_outputs_never_leave_the_cluster_and_feed_the_next_task(site):
    script = 'cd "$SIMWEB_OUT"; head -c 100000 /dev/urandom >field; echo {} >summary.json'
    outputs = site.run_one({"shell": script, "keep": "host"}).outputs
    assert [entry["sha256"] in site.blobs for entry in outputs] == [False, True]
    tree = site.blob(b"".join(manifest_lines(outputs)))
    result = site.run_one('sha256sum <"$SIMWEB_INPUT_a/field"', inputs={"a": tree})
    assert site.text(result).split()[0] == outputs[0]["sha256"]
    next(site.remote.glob(f"kept/{outputs[0]['sha256']}")).unlink()
    assert "work_dir/kept" in site.run_one("true", inputs={"a": tree}, outcome="failed").message


def test_paths_are_checked_on_the_cluster(site):
    site.check_paths = [str(site.remote), "/no/such folder"]
    until(lambda: site.capabilities.paths == {str(site.remote): True, "/no/such folder": False})


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ({"run": ["no-such-program"]}, "not on the job's PATH"),
        ({"run": ["true"], "data": {"d": "/no/such"}}, "has no /no/such"),
        ({"run": ["true"], "templates": ["deck"]}, "has no file 'deck'"),
        ({"shell": "kill -SEGV $$"}, "signal 11"),
    ],
)
def test_a_failure_names_its_cause(site, work, cause):
    assert cause in site.run_one(work, task=cause, outcome="failed").message
