"""A worker loses nothing, and repeats nothing, whichever part goes away."""

import io
import os
import random
import signal
import subprocess

import psutil
import pytest

from tests.ports import free_port
from tests.stack import is_alive, until
from workers.link.blob_cache import BlobCache


def gate(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_restarted_worker_adopts_its_units_with_log_exit_code_and_time_limit(own_rig, tmp_path, how):
    rig = own_rig
    rig.start_worker()
    ending = f"echo a; {gate(tmp_path / 'early')}; echo b; echo $$ > {tmp_path}/pid; "
    ending += "echo 1 > $SIMWEB_OUT/o; exit 3"
    early = rig.lease(ending)
    late = rig.lease(f"echo a; {gate(tmp_path / 'late')}; echo b; echo >> {tmp_path}/ran", units=2)
    endless = rig.lease(f"echo a $$; {gate(tmp_path / 'never')}", grant={"time": 2})
    for lease in (early, late, endless):
        rig.wait_for_log(lease, "a")
    rig.stop_worker(how)
    (tmp_path / "early").touch()
    until(lambda: (tmp_path / "pid").exists() and not is_alive(int(rig.text(endless).split()[1])))
    rig.start_worker()
    (tmp_path / "late").touch()
    (result,) = rig.results(early)
    assert (result.exit_code, rig.text(result), rig.files(result.outputs)) == (3, "a\nb\n", {"o": b"1\n"})
    assert [(result.outcome, rig.text(result)) for result in rig.results(late)] == [
        ("succeeded", "a\nb\n")
    ] * 2
    assert (tmp_path / "ran").read_text() == "\n\n"
    assert rig.results(endless)[0].outcome == "timed_out"


@pytest.mark.parametrize("kills", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_kills_at_any_moment_neither_lose_nor_repeat_a_unit(own_rig, tmp_path, kills):
    rig, chance, count = own_rig, random.Random(1), kills * 60
    rig.start_worker()
    script = f'echo $SIMWEB_TASK $SIMWEB_INDEX | tee -a {tmp_path}/ran "$SIMWEB_OUT/o"'
    leases = [rig.lease(script, units=count, task=task) for task in "ab"]
    for _ in range(kills):
        mark = min(len(rig.of(leases[0], "finished")) + chance.randrange(1, 30), count)
        until(lambda mark=mark: len(rig.of(leases[0], "finished")) >= mark)
        rig.stop_worker()
        rig.start_worker()
    for lease in leases:
        lines = [f"{lease.task} {index}\n".encode() for index in range(count)]
        assert [(rig.log(result), rig.files(result.outputs)) for result in rig.results(lease)] == [
            (line, {"o": line}) for line in lines
        ]
    assert len((tmp_path / "ran").read_text().splitlines()) == 2 * count


def test_results_wait_out_the_servers_absence_and_a_kill_during_it(own_rig, tmp_path):
    rig = own_rig
    rig.refuse = lambda route: 503
    rig.start_worker(wait=False)
    until(lambda: "Can't reach" in rig.worker_log())
    rig.refuse = lambda route: None
    lease = rig.lease(f'echo a; {gate(tmp_path / "go")}; seq 100000 | tee "$SIMWEB_OUT/big"', units=2)
    rig.wait_for_log(lease, "a")
    rig.refuse = lambda route: 507
    (tmp_path / "go").touch()
    until(lambda: '"closed"' in (rig.data / f"spool/{lease.id}.journal").read_text())
    rig.stop_worker()
    rig.refuse = lambda route: None
    rig.start_worker()
    numbers = "".join(f"{n}\n" for n in range(1, 100001)).encode()
    assert [(rig.log(result), rig.files(result.outputs)) for result in rig.results(lease)] == [
        (b"a\n" + numbers, {"big": numbers})
    ] * 2
    until(lambda: os.listdir(rig.data / "spool") == ["seen"])


def test_after_a_reboot_open_leases_are_dropped_rather_than_run_again(own_rig):
    rig = own_rig
    rig.start_worker()
    lease = rig.lease("echo up; sleep 600", units=2)
    rig.wait_for_log(lease, "up")
    rig.stop_worker()
    (rig.data / "boot").write_text("an earlier boot")
    rig.start_worker()
    until(lambda: rig.held == [])
    assert not rig.of(lease, "closed") and not rig.text(lease, 1)


def test_a_worker_will_not_move_its_scratch_folder_from_under_running_units(own_rig, tmp_path):
    rig = own_rig
    rig.start_worker()
    lease = rig.lease(f'echo up; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo 1 > "$SIMWEB_OUT/a"')
    rig.wait_for_log(lease, "up")
    rig.stop_worker()
    (tmp_path / "go").touch()
    moved = rig.start_worker("--scratch", tmp_path, wait=False)
    until(lambda: moved.poll() is not None or rig.of(lease, "finished"))
    assert moved.poll() == 2 and f"{rig.data}/scratch" in rig.worker_log()
    rig.start_worker()
    assert rig.files(rig.results(lease)[0].outputs) == {"a": b"1\n"}


def test_ctrl_c_preempts_its_units_and_leaves_no_process(own_rig):
    rig = own_rig
    rig.start_worker()
    lease = rig.lease("trap '' TERM; echo up; sleep 600", units=2)
    rig.wait_for_log(lease, "up")
    assert rig.stop_worker(signal.SIGINT) == 0
    assert [result.outcome for result in rig.results(lease)] == ["preempted"]
    assert rig.processes() == []


def test_a_revoked_token_ends_the_units_and_the_worker(own_rig):
    rig = own_rig
    worker = rig.start_worker()
    rig.wait_for_log(rig.lease("while sleep 0.1; do echo up; done"), "up")
    rig.refuse = lambda route: 401
    assert worker.wait(60) == 2
    assert "doesn't accept this host token" in rig.worker_log() and rig.processes() == []


def test_a_refusal_to_register_and_a_folder_in_use_are_told_plainly(own_rig):
    rig = own_rig
    first = rig.start_worker()
    assert rig.start_worker(wait=False).wait(60) == 2
    assert f"another worker (process {first.pid}) is using" in rig.worker_log()
    rig.refuse = lambda route: 409
    assert first.wait(60) == 2
    assert "refuses this worker: the test says no" in rig.worker_log()


@pytest.mark.slow
def test_the_consumer_hears_again_after_redis_is_flushed_restarted_or_moved(own_rig):
    rig = own_rig
    rig.start_worker()
    rig.run_one("true")
    rig.redis.flushall()
    rig.run_one("true")
    for port in (rig.redis_port, free_port()):
        rig.stop_redis()
        until(lambda: "can't hear Redis" in rig.trouble)
        rig.redis_port = port
        rig.start_redis()
        until(lambda: rig.trouble == "")
        rig.run_one("true")


def test_redis_over_tls_is_used_only_with_a_trusted_certificate(make_rig, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    flags = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    rig = make_rig(redis_flags=flags, scheme="rediss")
    rig.start_worker()
    until(lambda: "certificate" in rig.trouble)
    rig.stop_worker()
    rig.start_worker(env={"SSL_CERT_FILE": str(certificate)})
    rig.run_one("true")


def test_an_upload_that_is_refused_fails_its_unit_and_blocks_no_other(own_rig):
    rig = own_rig
    rig.start_worker()
    rig.refuse = lambda route: 413 if len(route) > 64 and route.startswith("blobs/") else None
    results = rig.run('[ $SIMWEB_INDEX = 1 ] || seq 100000 > "$SIMWEB_OUT/big"', units=2)
    assert [result.outcome for result in results] == ["failed", "succeeded"]
    assert "'big' was not kept" in results[0].message


def test_the_cache_is_bounded_but_outputs_kept_on_the_host_stay(own_rig):
    rig = own_rig
    rig.start_worker("--cache-size", "100kB", "--keep-failed", "1s")
    failed = rig.run_one("false", outcome="failed")
    made = rig.run_one(
        {"shell": 'cd "$SIMWEB_OUT"; seq 100000 > big; echo {} > summary.json', "keep": "host"}
    )
    assert [entry["sha256"] in rig.blobs for entry in made.outputs] == [False, True]
    files = {"mesh": os.urandom(500_000)}
    rig.run_one("rm mesh", files)
    until(lambda: sum(path.stat().st_size for path in (rig.data / "cache").iterdir()) <= 100_000)
    reader = rig.run_one(
        'wc -c < mesh; tail -1 "$SIMWEB_INPUT_a/big"', files, [{"inputs": {"a": made.outputs}}]
    )
    assert rig.text(reader) == "500000\n100000\n"
    until(lambda: not os.path.exists(failed.folder))


def test_kept_outputs_go_once_nobody_has_read_them_for_the_keep_time(tmp_path):
    cache = BlobCache(tmp_path, server=None)
    unread, read, in_use = (cache.add(name, io.BytesIO(name.encode()), keep=True)[0] for name in "abc")
    for path in (tmp_path / "kept").iterdir():
        os.utime(path, (0, 0))
    cache.fetch("b", [read])
    cache.release_all_but(["c"])
    cache.expire_kept(3600)
    assert {unread, read, in_use} - set(os.listdir(tmp_path / "kept")) == {unread}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run units as another user")
def test_units_run_as_another_user_cannot_read_the_workers_files(own_rig):
    rig = own_rig
    strict = ["sh", "-c", 'umask 077; exec "$@"', "-"]
    rig.start_worker("--run-as", "nobody", env={"PATH": "/usr/bin:/bin"}, prefix=strict)
    script = f"""
        id -un > /dev/stderr; echo x >> f; echo 1 > "$SIMWEB_OUT/o"; echo {{}} >> "$SIMWEB_PROGRESS"
        for path in {rig.data}/spool {rig.data}/cache {rig.data}/slots /proc/{rig.worker.pid}/environ; do
            [ ! -r $path ]; done
    """
    for result in rig.run(script, {"f": "f"}, units=2):
        assert (result.outcome, rig.text(result), rig.files(result.outputs)) == (
            "succeeded",
            "nobody\n",
            {"o": b"1\n"},
        )
    assert rig.summary(rig.run_one({"call": "os:getuid"})) != {"result": 0}
    rig.run_one("touch here ../above", {"f": "f"}, directory="new/folder")
    (private := rig.folder / "private").mkdir(mode=0o700)
    (private / "open").mkdir()
    (private / "open/secret").write_text("hush")
    result = rig.run_one("cat secret", {"in": ("link", f"{private}/open")}, directory="in", outcome="failed")
    assert "hush" not in rig.text(result)


@pytest.mark.slow
def test_a_huge_log_leaves_the_workers_memory_bounded(own_rig):
    rig = own_rig
    worker = psutil.Process(rig.start_worker().pid)
    rig.run_one("true")
    before = worker.memory_info().rss
    assert len(rig.log(rig.run_one("yes | head -c 400000000 || true"))) == 400_000_000
    with open(f"/proc/{worker.pid}/status") as status:
        assert int(status.read().split("VmHWM:")[1].split()[0]) * 1024 - before < 60e6
