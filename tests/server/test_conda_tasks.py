"""Which tasks may name a conda environment, and which hosts get them."""

import pytest

FILES = {"environment.yml": "dependencies: [jq]", "requirements.txt": ""}


def workflow(environment="{conda: environment.yml}"):
    return f"tasks: [{{id: a, run: jq, environment: {environment}}}]"


def refusal(api, text):
    return api.refusal(text, sources=[{"name": "source", "snapshot": api.snapshot(FILES)}])


def test_only_a_host_that_says_it_builds_them_gets_one(admin, fleet):
    without = fleet.add("without")
    cluster = fleet.add("cluster", cluster={"scheduler": "slurm", "overflow": True})
    assert "can't build conda environments" in refusal(admin, workflow())
    able = fleet.add("able", builds_conda=True)
    admin.submit(workflow(), FILES)
    run = admin.submit(workflow(), FILES)
    assert able.lease().work.environment.conda == "environment.yml"
    assert not without.leases() and not cluster.leases()
    why = " ".join(admin.read(f"runs/{run}/why/")["tasks"][0]["waiting_for"])
    assert "needs micromamba or conda" in why and "on a cluster, activate one" in why


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ("{conda: env.yml}", "is not in the snapshot"),
        ("{conda: myenv}", "not a name"),
        ("{conda: environment.yml, python: requirements.txt}", 'combined with "python"'),
        ("{conda: environment.yml, image: solver}", 'combined with "image"'),
    ],
)
def test_what_cannot_be_built_is_refused(admin, environment, message):
    assert message in refusal(admin, workflow(environment))
