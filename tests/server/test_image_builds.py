"""Which tasks may name an image to build, and which hosts get them."""

import pytest

FILES = {"box/Containerfile": "FROM base", "environment.yml": ""}


def workflow(environment="{image: {build: box/Containerfile, context: .}}"):
    return f"tasks: [{{id: a, run: solve, environment: {environment}}}]"


def refusal(api, text):
    return api.refusal(text, sources=[{"name": "source", "snapshot": api.snapshot(FILES)}])


def test_only_a_host_that_says_it_builds_images_gets_one(admin, fleet):
    older = fleet.add("older", container_runtime="docker")
    assert "can't build images" in refusal(admin, workflow())
    able = fleet.add("able", container_runtime="docker", builds_images=True)
    admin.submit(f"environment: {{image: other}}\n{workflow()}", FILES)
    environment = able.lease().work.environment
    assert (environment.image, environment.build, environment.context) == ("", "box/Containerfile", ".")
    assert not older.leases()


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ("{image: {build: Containerfile}}", "is not in the snapshot"),
        ("{image: {biuld: box/Containerfile}}", 'did you mean "build"'),
        ("{image: {context: box}}", "or a file to build"),
        ("{image: {build: box/Containerfile, context: ..}}", "inside the source"),
        ("{image: {build: box/Containerfile, context: environment.yml}}", "must be a folder"),
        ("{image: box/Containerfile}", "{build: box/Containerfile}"),
        ("{image: {build: box/Containerfile}, conda: environment.yml}", 'combined with "image"'),
    ],
)
def test_what_cannot_be_built_is_refused(admin, environment, message):
    assert message in refusal(admin, workflow(environment))
