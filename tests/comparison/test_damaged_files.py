"""A comparison never takes a damaged file, log or finding at its word."""

import hashlib
import json

from runs.store import blobs, findings, logs
from simweb_formats.findings import by_hash


def test_a_damaged_output_or_log_is_named_and_none_of_it_is_shown(ran, compare, browse):
    first = ran(result={"outputs": {"t.csv": "x,y\n1,2\n"}, "log": b"said 1\n"})
    second = ran(result={"outputs": {"t.csv": "x,y\n1,3\n"}, "log": b"said 1\n"})
    blobs.verified_path(hashlib.sha256(b"x,y\n1,3\n").hexdigest()).write_text("x,y\n1,2\n")
    (log,) = logs.run_folder(second).glob("*.log")
    log.write_bytes(b"said 987\n")

    assert "is damaged" in json.dumps(compare(first, second, route="compare/units/"))
    page = browse(f"/compare/unit/?runs={first},{second}&task=a&units=0,0")
    assert "t.csv&#x27; is damaged" in page and ".log is damaged" in page
    assert "said 987" not in page


def test_a_finding_that_changed_on_the_disk_is_not_believed(settings, tmp_path):
    settings.DATA = tmp_path
    findings.keep("ab", by_hash("off by 1", "hash"))
    assert findings.read("ab")
    (path,) = tmp_path.glob("findings/*/*")
    path.write_bytes(path.read_bytes().replace(b"off by 1", b"off by 2"))
    assert findings.read("ab") is None
