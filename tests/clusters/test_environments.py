"""`environment.python` on a cluster. Images need real Apptainer, and are in tests/containers."""

import pytest

from tests.workers.test_environments import offline  # noqa: F401

CODE = "import meshlib, own\ndef f(): return [meshlib.VERSION, own.NAME]"


@pytest.mark.slow
def test_a_python_environment_is_built_on_the_login_node_once_and_again_after_a_purge(new_site, offline):  # noqa: F811
    site = new_site().start()
    work = {"call": "m.py:f", "environment": {"python": "."}, "env": offline}

    def run(run, name, pin="meshlib==1", outcome="succeeded"):
        project = f'[project]\nname = "p"\nversion = "1"\ndependencies = ["{pin}"]'
        files = {"pyproject.toml": project, "m.py": CODE, "src/own.py": f"NAME = {name!r}"}
        return site.run_one(work, files, run=run, outcome=outcome)

    first = run(1, "a")
    assert site.summary(first) == {"result": [1, "a"]} and "simweb: building" in site.text(first)
    assert site.described(first).facts["python"]["packages"]["meshlib"] == "1"
    second = run(2, "b")
    assert (site.summary(second), site.text(second)) == ({"result": [1, "b"]}, "")

    next(site.remote.glob("*/built/*.*/lib/*/site-packages/meshlib.py")).unlink()
    assert "simweb: building" in site.text(run(3, "b"))
    failed = run(4, "b", "meshlib==9", "failed")
    assert "could not be built" in failed.message and "meshlib==9" in site.text(failed)

    missing = site.run_one({"shell": "true", "environment": {"image": "/no.sif"}}, run=5, outcome="failed")
    assert missing.message == "The cluster has no image at /no.sif."
