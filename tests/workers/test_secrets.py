"""A real worker gives a unit its secrets, and keeps them out of all that the unit leaves."""

import json
import os
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.stack import until
from workers.local.keeper.masking import MASK, Masker, blanked, masked
from workers.local.secrets import spellings
from workers.local.secrets.spellings import Secrets
from workers.protocol.orders import Peek

KEY = "k3y/'tr0ub4dor\" &é"
MARK = b"tr0ub4dor"  # in every spelling of it
PEM = "-----BEGIN KEY-----\nc2Vjb25kLXRy-tr0ub4dor\n}\n-----END KEY-----"


def work(rig, script=None, **fields):
    rig.secrets = {"KEY": KEY, "PEM": PEM}
    return {"shell": script, "secrets": ["KEY", "PEM"], **fields}


def assert_nowhere(rig):
    """On the host's disk, or in what the server was sent."""
    for folder, folders, names in os.walk(rig.folder):
        assert MARK not in os.fsencode(" ".join([*folders, *names]))
        for name in names:
            with suppress(OSError), open(f"{folder}/{name}", "rb") as file:
                assert MARK not in file.read(), f"{folder}/{name}"
    sent = [*rig.blobs.values(), *rig.streams.values(), repr(rig.events).encode()]
    assert not [data for data in sent if MARK in data]


def letters(least, most):
    return st.lists(st.sampled_from(b"ab\n"), min_size=least, max_size=most).map(bytes)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(letters(1, 5), min_size=1, max_size=3), st.lists(letters(0, 6), max_size=8))
@example([b"aba", b"bab"], [b"ab", b"a", b"b", b"ab\n"])
def test_masking_hides_every_secret_and_nothing_else_wherever_the_stream_is_cut(secrets, chunks):
    masker = Masker(secrets)
    streamed = b"".join(map(masker.feed, chunks)) + masker.finish()
    whole = b"".join(chunks)
    hidden = {
        at + step
        for secret in secrets
        for at in range(len(whole))
        if whole.startswith(secret, at)
        for step in range(len(secret))
    }
    rest = bytes(byte for at, byte in enumerate(whole) if at not in hidden)
    assert streamed == masked(whole, secrets)
    assert streamed.replace(MASK, b"") == rest == blanked(whole, secrets).replace(b"*", b"")
    assert not any(secret in streamed for secret in secrets)


def test_only_what_may_be_the_start_of_a_secret_is_held_back():
    masker = Masker([b"topsecret"])
    assert masker.feed(b"step 1\nkey tops") == b"step 1\nkey "
    assert masker.feed(b"oil\ntopsecr") == b"topsoil\n"
    assert masker.finish(cut_short=True) == b"***secret***"


def test_the_start_of_a_secret_is_masked_where_a_message_or_a_pattern_cut_it_off():
    secrets = Secrets({"KEY": "correct horse battery"})
    assert secrets.masked_text('"key correct hor…" is no number') == '"key ***secret***…" is no number'
    assert secrets.masked_document(["correct", "core", 1.5]) == ["***secret***", "core", 1.5]


def test_a_secret_is_found_across_the_blocks_in_which_a_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(spellings, "READ_BYTES", 8)
    secrets = Secrets({"KEY": "topsecret"})
    for before in range(18):
        (tmp_path / "file").write_bytes(b"." * before + b"topsecret.top")
        with open(tmp_path / "file", "r+b", buffering=0) as file:
            assert secrets.name_in_file(file) == "KEY"
            assert b"".join(secrets.masked_blocks(file)) == b"." * before + b"***secret***.top"
            parts = [secrets.read_blanked(file.fileno(), at, 4, growing=True) for at in range(0, 32, 4)]
            assert b"".join(parts) == b"." * before + b"*********."
            secrets.blank_in_place(file.fileno(), 0)
            assert not secrets.name_in_file(file)


def test_a_unit_gets_its_secrets_and_its_log_shows_none_however_they_are_printed(rig):
    script = """
        echo ${#PEM}
        for ((i = 0; i < ${#KEY}; i++)); do printf %s "${KEY:i:1}"; sleep 0.001; done; echo
        echo "$PEM" >&2
        echo $PEM
        echo "$PEM" | sed -n '2s/^/> /p'
        /bin/echo "$KEY" | tee licence.dat "$TMPDIR/licence"
        python3 -c 'import json, os; print(json.dumps(os.environ["KEY"]), [os.environ["PEM"]])'
        set -x; : "$KEY"
    """
    result = rig.run_one(work(rig, script))
    assert (
        rig.text(result).replace(MASK.decode(), "#") == f"{len(PEM)}\n#\n#\n#\n> #\n#\n\"#\" ['#']\n+ : '#'\n"
    )
    assert_nowhere(rig)
    assert rig.text(rig.run_one('echo "[$KEY]"; ls . "$TMPDIR" | grep licence || true')) == "[]\n"


def test_text_outputs_results_and_progress_are_masked_and_the_unit_says_so(rig):
    script = """
        echo "key=$KEY" | tee solver.log "$SIMWEB_PROGRESS"; echo e=1.5 >> solver.log
        { seq 100000; echo "$PEM"; } > "$SIMWEB_OUT/large"; printf '\\0clean' > "$SIMWEB_OUT/binary"
    """
    results = {name: {"file": "solver.log", "pattern": f"{name}=(.+)"} for name in ("key", "e")}
    result = rig.run_one(work(rig, script, outputs=["solver.log"], results=results))
    files = rig.files(result.outputs)
    assert (files["solver.log"], files["binary"]) == (b"key=***secret***\ne=1.5\n", b"\0clean")
    assert files["large"].endswith(b"\n100000\n***secret***\n")
    assert {name: json.loads(taken.value) for name, taken in result.results.items()} == {
        "key": "***secret***",
        "e": 1.5,
    }
    assert rig.log(result, stream="progress") == b"key=" + b"*" * len(KEY.encode()) + b"\n"
    assert "'solver.log' held the secret KEY, and was kept with that masked." in result.warnings
    assert_nowhere(rig)


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ('printf "\\0%s" "$KEY" > state.bin', "'state.bin' could not be kept: it holds the secret KEY"),
        (
            'touch "$(echo "$PEM" | sed -n 2p)"',
            "'***secret***' could not be kept: its name holds the secret PEM",
        ),
        (
            'ln -s "$(echo "$PEM" | sed -n 2p)" link',
            "'link' could not be kept: its name holds the secret PEM",
        ),
    ],
)
def test_an_output_that_cannot_be_masked_is_not_kept_and_fails_its_unit(rig, script, why):
    result = rig.run_one(
        work(rig, f'echo 1 > notes; cd "$SIMWEB_OUT"; echo 1 > ok; {script}'), outcome="failed"
    )
    assert why in result.message
    assert rig.files(result.outputs) == {"ok": b"1\n"}
    assert os.listdir(result.folder) == ["notes"]
    assert_nowhere(rig)


def test_a_checkpoint_that_holds_a_secret_is_neither_changed_nor_saved(rig):
    result = rig.run_one(work(rig, 'echo "$KEY" > "$SIMWEB_CHECKPOINT/state"; exit 3'), outcome="failed")
    assert result.checkpoint is None
    assert "not saved. The file 'state' could not be kept: it holds the secret KEY." in result.warnings[0]
    assert_nowhere(rig)


def test_a_calls_summary_and_exception_are_masked_and_a_changed_secret_gets_a_new_process(rig):
    code = """import os
def go():
    if os.environ["SIMWEB_INDEX"] == "1":
        raise ValueError("." * 970 + os.environ["KEY"] * 3)
    return {"key": os.environ["KEY"], "length": len(os.environ["KEY"])}
"""
    call = work(rig, call="m.py:go")
    returned, raised = rig.run(call, {"m.py": code}, units=2)
    assert rig.summary(returned) == {"key": "***secret***", "length": len(KEY)}
    assert raised.message.endswith("...***secret***")
    rig.secrets["KEY"] = "another"
    assert rig.summary(rig.run_one(call, {"m.py": code}))["length"] == 7
    assert_nowhere(rig)


def test_a_unit_fails_unstarted_if_the_server_refuses_its_secrets(rig, monkeypatch):
    monkeypatch.setattr(rig, "refuse", lambda route: route.endswith("/secrets/") and 409)
    result = rig.run_one(work(rig, "echo started"), outcome="failed")
    assert (result.message, rig.text(result)) == ("It was not given its secrets. the test says no.", "")


WAITING = """
    echo "before $KEY" | tee "$SIMWEB_OUT/said"
    until [ -e "$TEST_RIG/go" ]; do sleep 0.01; done
    /bin/echo "after $KEY"
"""


def test_a_running_units_log_and_files_are_shown_masked(rig):
    lease = rig.lease(work(rig, WAITING))
    assert rig.wait_for_log(lease, "\n") == "before ***secret***\n"

    def peeked():
        rig.send(Peek(id=lease.id, lease=lease.id, index=0, path="out/said"))
        return next(
            (e.content for e in rig.events if e.kind == "peeked" and e.id == lease.id and e.size), None
        )

    assert until(peeked) == b"before " + b"*" * len(KEY.encode()) + b"\n"
    (rig.folder / "go").touch()
    rig.results(lease)
    (rig.folder / "go").unlink()


@pytest.mark.slow
@pytest.mark.parametrize("refused", [False, True])
def test_a_restarted_worker_masks_its_unit_or_else_keeps_nothing_of_it(own_rig, refused):
    rig = own_rig
    rig.start_worker()
    lease = rig.lease(work(rig, WAITING))
    rig.wait_for_log(lease, "before")
    rig.stop_worker()
    rig.refuse = lambda route: refused and route.endswith("/secrets/") and 409
    (rig.folder / "go").touch()
    until(lambda: list(rig.data.glob("slots/*/exit")), what="the unit to end with no worker")
    rig.restart_worker()
    [result] = rig.results(lease)
    assert rig.text(result) == "before ***secret***\nafter ***secret***\n"
    assert result.outcome == ("lost" if refused else "succeeded")
    assert rig.files(result.outputs) == ({} if refused else {"said": b"before ***secret***\n"})
    assert_nowhere(rig)
