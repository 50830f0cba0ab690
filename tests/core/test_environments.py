"""What differs between two runs' environments, and what can't be told."""

from runs.core.comparison import environments

OLD = {"os": "Debian", "executable": {"path": "/bin/bash", "sha256": "b"}}
NEW = OLD | {
    "variables": {"PATH": "/bin"},
    "programs": {"/bin/bash": "b", "/bin/lmp": "l"},
    "libraries": {"/lib/liblammps.so.0": "1"},
    "pythons": {"/bin/python": {"version": "3.12", "packages": {"m": "1"}, "contents": {"m": "x"}}},
    "conda": {"/env": {"fftw": "3.3 h1"}},
}


def task(facts, **options):
    return {"t": environments.flatten(facts, **options)}


def differing(before, after, with_use=True):
    return environments.differing(task(before), [task(after)], with_use=with_use)


def unchecked(before, after):
    return environments.unchecked(task(before), [task(after)])


def test_a_library_is_compared_by_name_and_content_wherever_it_is_and_whatever_its_version():
    assert differing(NEW, NEW | {"libraries": {"/opt/liblammps.so.0": "1"}, "variables": {}}) == []
    assert differing(NEW, NEW | {"libraries": {"/lib/liblammps.so.1.2": "2"}}) == ["liblammps.so"]
    assert unchecked(NEW, NEW) == []


def test_a_conda_build_and_a_packages_content_are_named():
    python = {"version": "3.12", "packages": {"m": "1"}, "contents": {"m": "y"}}
    other = NEW | {"conda": {"/env": {"fftw": "3.3 h2"}}, "pythons": {"/bin/python": python}}
    assert differing(NEW, other) == ["m", "fftw"]


def test_what_an_earlier_release_did_not_record_is_said_and_does_not_differ():
    assert differing(OLD, NEW) == differing(NEW, OLD) == []
    assert unchecked(OLD, NEW) == ["programs, libraries and packages' contents, which were not recorded"]
    assert differing(OLD, NEW | {"os": "Rocky"}) == ["os"]


def test_data_that_an_earlier_cluster_worker_fingerprinted_is_compared_only_with_its_like():
    old = task(OLD | {"data": {"mesh": "listing:1"}}, on_cluster=True)
    changed = task(OLD | {"data": {"mesh": "listing:2"}}, on_cluster=True)
    new = task(NEW | {"data": {"mesh": "listing:3"}}, on_cluster=True)
    assert environments.differing(old, [new], with_use=True) == []
    assert "the data mesh, which was not recorded comparably" in environments.unchecked(old, [new])
    assert environments.differing(old, [changed], with_use=True) == ["data.mesh"]


def test_a_file_that_could_not_be_read_neither_differs_nor_is_the_same():
    other = NEW | {"libraries": {"/lib/liblammps.so.0": None}, "unseen": ["liblammps.so.0, which changed"]}
    assert differing(NEW, other) == []
    assert unchecked(NEW, other) == ["liblammps.so.0, which changed"]


def test_a_program_that_one_run_alone_used_is_told_apart_from_one_that_changed():
    other = NEW | {"programs": NEW["programs"] | {"/bin/sed": "s", "/bin/lmp": "2"}}
    assert differing(NEW, other, with_use=False) == ["lmp"]
    sentences = environments.file_sentences(1, task(NEW), {2: task(other)})
    assert list(sentences) == ["lmp differs in content.", "Only run 2 used sed."]
