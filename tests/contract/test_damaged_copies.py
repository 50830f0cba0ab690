"""A host's own copies are damaged or removed in turn, and no unit may read a wrong byte."""

import hashlib
import random

import pytest

from tests.damage import HARMS, SEED, harm
from workers.protocol.verification import LARGE

SIZES = {"small": 20_000, "large": LARGE + 1}


@pytest.fixture
def chance(request):
    return random.Random(f"{SEED} {request.node.name}")


def harm_copies(host, sha256, how, chance):
    """Wherever the worker or its cluster keeps that content."""
    places = ("worker/cache", "worker/kept", "*/*/blobs", "*/kept")
    copies = {path for place in places for path in host.folder.glob(f"{place}/{sha256}")}
    assert copies
    for path in sorted(copies):
        harm(path, how, chance)


def digest(content):
    return hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("kind", [*SIZES, "manifest"])
def test_a_harmed_copy_is_fetched_again(host, kind, how, chance):
    content = chance.randbytes(SIZES.get(kind, 100))
    tree = host.tree({"mesh": content})

    def read_as(name):
        result = host.run_one(f'sha256sum <"$SIMWEB_INPUT_{name}/mesh"', inputs={name: tree})
        return host.text(result).split()[0]

    assert read_as("first") == digest(content)
    harm_copies(host, tree if kind == "manifest" else digest(content), how, chance)
    assert read_as("second") == digest(content)


@pytest.mark.parametrize("how", HARMS)
@pytest.mark.parametrize("kind", SIZES)
def test_a_harmed_kept_output_fails_its_reader_until_it_is_made_again(host, kind, how, chance):
    content = chance.randbytes(SIZES[kind])

    def make():
        work = {"shell": 'cp seed "$SIMWEB_OUT/field"; echo >>"$SIMWEB_OUT/field"', "keep": "host"}
        return host.run_one(work, files={"seed": content}).outputs

    def read(outputs, outcome):
        units = [{"inputs": {"made": outputs}}]
        return host.run_one('sha256sum <"$SIMWEB_INPUT_made/field"', units=units, outcome=outcome)

    outputs = make()
    harm_copies(host, outputs[0]["sha256"], how, chance)
    assert outputs[0]["sha256"] in read(outputs, "failed").message
    assert host.text(read(make(), "succeeded")).split()[0] == digest(content + b"\n")


def test_a_cached_result_is_not_reused_once_its_host_has_lost_a_kept_output(host, chance):
    work = {"shell": 'echo cached and kept >"$SIMWEB_OUT/field"', "keep": "host"}
    result = host.run_one(work, cached=True)
    offer = {"earlier": host.described(result).dependencies}
    units = [{"results": ["earlier"], "on_host": {"earlier": result.outputs}}]

    def runs_again():
        return bool(host.results(host.lease(work, units=units, dependencies=offer, cached=True)))

    assert not runs_again()
    harm_copies(host, result.outputs[0]["sha256"], "remove", chance)
    assert runs_again()
    assert not runs_again()
