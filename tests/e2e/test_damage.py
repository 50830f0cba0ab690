"""Each kind of stored file is damaged or removed in turn. No wrong byte may reach anyone unannounced."""

import hashlib
import json
import random
import tarfile
import zipfile

import httpx
import pytest

import simweb
from tests.damage import HARMS, SEED, harm
from tests.stack import Stack
from workers.protocol.verification import LARGE

STUDY = """
tasks:
  - id: make
    cache: true
    shell: |
      cat code; cat code >> "$SIMWEB_PROGRESS"
      cat code code > "$SIMWEB_OUT/small"
      { cat code; head -c PADDING /dev/zero; } > "$SIMWEB_OUT/large"
      echo "{\\"energy\\": $(cat code)}" > "$SIMWEB_OUT/summary.json"
  - id: use
    inputs: {made: make}
    shell: cat code "$SIMWEB_INPUT_made"/{small,large,summary.json} | sha256sum
""".replace("PADDING", str(LARGE))


@pytest.fixture(scope="module")
def stack():
    with Stack() as own:
        yield own


@pytest.fixture
def study(stack, tmp_path, request):
    return Study(stack, tmp_path, random.Random(f"{SEED} {request.node.name}"))


class Study:
    """A run that has succeeded, whose every file is its own."""

    def __init__(self, stack, folder, chance):
        self.stack, self.folder, self.chance = stack, folder, chance
        self.client = simweb.Client(stack.url, stack.token, progress=False)
        self.energy = chance.randrange(10**9)
        self.code = b"%d\n" % self.energy
        self.outputs = {
            "large": self.code + bytes(LARGE),
            "small": self.code * 2,
            "summary.json": b'{"energy": %d}\n' % self.energy,
        }
        self.tree = folder / "tree"
        self.tree.mkdir()
        (self.tree / "code").write_bytes(self.code)
        (self.tree / "workflow.yaml").write_text(STUDY)
        self.run = self.submit()
        self.require_right(self.run)

    def submit(self):
        return self.stack.wait(self.client.submit(self.tree / "workflow.yaml", sources=self.tree))

    def require_right(self, run):
        assert run["state"] == "succeeded", self.stack.cli("status", run["id"]).stdout
        assert run["tasks"][0]["summary"] == {"energy": self.energy}
        read = self.code + b"".join(self.outputs[name] for name in ("small", "large", "summary.json"))
        assert self.stack.unit_log(run, "use").split()[0].decode() == hashlib.sha256(read).hexdigest()
        assert self.stack.unit_log(run, "make") == self.code
        for name, content in self.outputs.items():
            assert self.client.read_output(run, "make", name) == content

    def stored(self, content):
        return self.blob(hashlib.sha256(content).hexdigest())

    def blob(self, sha256):
        return self.stack.data / "blobs" / sha256[:2] / sha256

    def harm(self, path, how):
        harm(path, how, self.chance)


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("name", ["small", "large", "summary.json"])
def test_a_harmed_output_is_named_withheld_and_mended_by_the_next_run(study, name, how):
    stack, client, run = study.stack, study.client, study.run
    study.harm(study.stored(study.outputs[name]), how)
    told = f"'{name}' is {'missing' if how == 'remove' else 'damaged'}"

    with pytest.raises(simweb.Damaged, match=told):
        client.read_output(run, "make", name)
    with pytest.raises(simweb.Damaged, match=told) as raised:
        client.download(run, "make", study.folder / "out")
    others = {path: content for path, content in study.outputs.items() if path != name}
    assert {path.name: path.read_bytes() for path in (study.folder / "out").iterdir()} == others
    assert len(raised.value.written) == 2
    with pytest.raises(simweb.Damaged, match=told):
        client.export(run, study.folder / "run.zip")
    assert not (study.folder / "run.zip").exists()
    plain_tar = stack.http.get(f"runs/{run['id']}/tasks/make/outputs/")
    assert plain_tar.status_code == 410 and told in plain_tar.json()["detail"]

    again = study.submit()
    study.require_right(again)
    assert told in json.dumps(stack.get("events/", run=again["id"]))  # why the cache was passed over
    study.require_right(run)


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("kind", ["file", "manifest"])
def test_a_harmed_snapshot_is_named_and_mended_by_the_next_submission(study, kind, how):
    path = study.stored(study.code) if kind == "file" else study.blob(study.run["sources"][0]["snapshot"])
    study.harm(path, how)
    with pytest.raises(simweb.Damaged, match="'code'" if kind == "file" else "list of files"):
        study.client.checkout(study.run, study.folder / "checkout")
    study.require_right(study.submit())
    study.client.export(study.run, study.folder / "run.zip")
    with zipfile.ZipFile(study.folder / "run.zip") as crate:
        assert [crate.read(name) for name in crate.namelist() if name.endswith("/code")] == [study.code]


@pytest.mark.parametrize("how", HARMS)
def test_harmed_file_times_refuse_a_rerun_and_are_mended_by_the_next_submission(study, how):
    times = study.run["sources"][0]["times"]
    study.harm(study.blob(times), how)
    assert "file times" in study.stack.http.post(f"runs/{study.run['id']}/rerun/", json={}).text
    study.require_right(study.submit())


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("stream", ["log", "progress"])
def test_a_harmed_log_is_withheld_and_never_reused(study, stream, how):
    stack, run = study.stack, study.run
    logs = (stack.data / "logs" / str(run["id"])).glob(f"*.{stream}")
    (path,) = [path for path in logs if path.read_bytes() == study.code]
    study.harm(path, how)
    address = f"runs/{{}}/tasks/make/units/0/{stream}/"
    assert stack.http.get(address.format(run["id"])).status_code == 410
    again = study.submit()
    study.require_right(again)
    assert stack.http.get(address.format(again["id"])).content == study.code


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("kind", ["file", "manifest"])
def test_a_unit_that_needs_a_harmed_file_fails_and_names_it(stack, kind, how):
    content = f"{kind} {how}\n".encode()
    host = stack.get("hosts/")["results"][0]["name"]
    stack.http.post(f"hosts/{host}/drain/").raise_for_status()
    run = stack.submit("tasks: [{id: a, shell: cat deck}]", {"deck": content})
    snapshot = run["sources"][0]["snapshot"]
    sha256 = snapshot if kind == "manifest" else hashlib.sha256(content).hexdigest()
    harm(stack.data / "blobs" / sha256[:2] / sha256, how, random.Random(SEED))
    stack.http.post(f"hosts/{host}/resume/").raise_for_status()
    assert stack.wait(run)["state"] == "failed"
    (attempt,) = stack.units(run, "a")[0]["attempts"]
    assert ("'deck'" if kind == "file" else "list of files") in attempt["message"]

    stack.snapshot({"deck": content})  # a PUT of the right bytes
    stack.http.post(f"runs/{run['id']}/retry/").raise_for_status()
    assert stack.wait(run)["state"] == "succeeded"
    assert stack.unit_log(run, "a") == content


def test_the_command_line_and_the_pages_name_a_damaged_file_and_log(study):
    stack, run = study.stack, study.run["id"]
    study.harm(study.stored(study.outputs["small"]), "flip")
    for log in (stack.data / "logs" / str(run)).glob("*.log"):
        study.harm(log, "flip")
    done = stack.cli("outputs", run, "make", "--to", study.folder / "out")
    assert done.returncode == 2 and "'small' is damaged" in done.stderr and "The other 2" in done.stderr
    found = stack.admin("verify", check=False).stdout
    assert f"the output 'small' of run {run}" in found and f"the log of a unit 0 of run {run}" in found

    done = stack.admin("backup", study.folder / "backup.tar", check=False)
    name = f"blobs/{study.stored(study.outputs['small']).relative_to(stack.data / 'blobs')}"
    assert done.returncode == 1 and f"logs/{run}/" in done.stderr
    with tarfile.open(study.folder / "backup.tar") as backup:
        assert name not in backup.getnames()

    with httpx.Client(base_url=stack.url, follow_redirects=True, trust_env=False) as browser:
        page = browser.get(stack.admin("token", "link", "admin").stdout.strip())
        browser.post(page.url, data={"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        unit = f"/runs/{run}/tasks/make/units/0/"
        assert "this log is damaged" in browser.get(unit).text
        assert "small&#x27; is damaged" in browser.get(f"{unit}outputs/?path=small").text


def test_a_cached_result_whose_kept_output_is_damaged_is_computed_again(stack):
    workflow = """
    tasks:
      - {id: make, cache: true, keep: host, shell: 'echo on the host > "$SIMWEB_OUT/field"'}
      - id: use
        inputs: {made: make}
        shell: cd "$SIMWEB_INPUT_made"; echo >> field; cat field  # a changed copy is laid out anew
    """
    assert stack.wait(stack.submit(workflow))["state"] == "succeeded"
    (kept,) = (stack.data / "worker/kept").iterdir()
    harm(kept, "flip", random.Random(SEED))
    again = stack.wait(stack.submit(workflow))
    assert not stack.units(again, "make")[0]["attempts"][0]["cached_from"]
    assert stack.unit_log(again, "use") == b"on the host\n\n"
    reusing = stack.wait(stack.submit(workflow))
    assert stack.units(reusing, "make")[0]["attempts"][0]["cached_from"] == again["id"]
